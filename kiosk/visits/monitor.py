"""The tracker of monitor mode: it follows every head in every frame, and analyses the faces round-robin."""

import math
from collections.abc import Sequence
from typing import NamedTuple, override

from kiosk.decisions import Decision, Departure, Hint
from kiosk.frames import Frame
from kiosk.visits.context import TrackingContext
from kiosk.visits.locator import MAX_FACE_COUNT, Head, Locator
from kiosk.visits.track import Track
from kiosk.visits.tracker import OpenVisit, Tracker

_MAX_ANALYSES_PER_FRAME = 2
_LOW_RATE_INTERVAL_S = 0.3  # between frames; above it, a visit has too few frames to skip any face
_REANALYSIS_DELAY_S = 0.3  # for a track that is decided or has no face
_COLOR_SEARCH_INTERVAL_S = 0.19  # for faces that head detection in depth misses


class _Report(NamedTuple):
    decision: Decision
    started_s: float


class MonitorTracker(Tracker):
    _max_depth_step_m = 0.13  # in a crowd, the next head is only slightly further away

    def __init__(self, context: TrackingContext) -> None:
        super().__init__(context)
        self._last_search_s = -math.inf
        self._reports: dict[Track, _Report] = {}  # the `seen` decisions that have no departure yet

    @override
    def get_open_visits(self) -> dict[int, OpenVisit]:
        return {
            decision.visit: OpenVisit(started_s, track.motion.last_seen_s)
            for track, (decision, started_s) in self._reports.items()
            if decision.visit
        }

    @override
    def _analyze_heads(self, frame: Frame, locator: Locator, heads: dict[Track, Head]) -> None:
        time_s = frame.time_s
        self.visible_tracks = self._located_tracks
        due_tracks = [
            track for track in heads if _get_next_analysis_s(track) <= time_s and not track.skip_frame(frame)
        ]
        is_low_rate = self._frame_interval_s > _LOW_RATE_INTERVAL_S
        max_analysis_count = MAX_FACE_COUNT if is_low_rate else _MAX_ANALYSES_PER_FRAME
        for track in sorted(due_tracks, key=_get_next_analysis_s)[:max_analysis_count]:
            observation = heads[track].analyze()
            if observation.face and not heads[track].is_confident:
                track.update_position(observation, frame)
            self._report_results(track, track.update_face(observation, frame))

        limit = min(_MAX_ANALYSES_PER_FRAME, MAX_FACE_COUNT - len(heads))
        if limit > 0 and not 0 <= time_s - self._last_search_s < _COLOR_SEARCH_INTERVAL_S:
            self._last_search_s = time_s
            faces = locator.search_faces(self.face_observations, limit)
            tracks = self._assign_tracks(faces, [track for track in self.tracks if track not in heads], frame)
            self.visible_tracks = self._located_tracks = [*heads, *tracks]
            for track, observation in zip(tracks, faces, strict=True):
                track.update_position(observation, frame)
                self._report_results(track, track.update_face(observation, frame))

    @override
    def _check_occlusion(self, track: Track) -> bool:
        """Return whether a nearer head, or its shoulders, has covered the track since it was last seen."""
        motion = track.motion
        box = motion.predict_box(self._time_s)
        track.was_occluded |= any(
            abs(box.centre[0] - other.motion.box.centre[0]) < 1.5 * other.motion.box.width
            for other in self.visible_tracks
            if other.motion.range_m < motion.range_m or motion.distance_m is None  # size is a weak cue
        )
        return track.was_occluded

    @override
    def _close_track(self, track: Track) -> None:
        super()._close_track(track)
        self._report_departure(track)

    @override
    def _report_results(self, track: Track, results: Sequence[Decision | Hint]) -> None:
        """Drop hints, and decisions that repeat one for a person who is still present on another track."""
        for decision in (result for result in results if isinstance(result, Decision)):
            previous_track = next(
                (
                    other
                    for other, report in self._reports.items()
                    if _is_duplicate(report.decision, decision)
                ),
                None,
            )
            if previous_track is None:
                self._report_departure(track)
                self._pending_results.append(decision)
                self._reports[track] = _Report(decision, track.last_visit_started_s)
                continue
            track.adopt_visit_number(self._reports[previous_track].decision.visit)
            if previous_track is not track:
                # The two tracks may have been swapped when they crossed.
                displaced_report = self._reports.pop(track, None)
                self._reports[track] = self._reports.pop(previous_track)
                if displaced_report:
                    self._reports[previous_track] = displaced_report

    def _report_departure(self, track: Track) -> None:
        report = self._reports.pop(track, None)
        if report and (visit := report.decision.visit):
            self._pending_results.append(Departure(report.decision.person, track.motion.last_seen_s, visit))


def _get_next_analysis_s(track: Track) -> float:
    is_low_priority = track.is_decided or not track.face_observation.face
    return track.schedule.last_analyzed_s + (_REANALYSIS_DELAY_S if is_low_priority else 0)


def _is_duplicate(first: Decision, second: Decision) -> bool:
    return first.person is not None and (first.person, first.reason) == (second.person, second.reason)
