"""The tracker of door mode: it follows every head, and serves one of the nearest people at a time."""

from typing import override

from kiosk.frames import Frame
from kiosk.visits.context import TrackingContext
from kiosk.visits.locator import Head, Locator
from kiosk.visits.track import Track
from kiosk.visits.tracker import OpenVisit, Tracker

# How much further than the nearest person another may be to become, and to remain, the one served.
_SELECTION_MARGIN_M, _RETENTION_MARGIN_M = 0.1, 0.18
_MAX_FRONT_ROW_SIZE = 3
_RANGE_MARGIN_M = 0.1  # a head's distance differs from that of its nose by less than this
_OUT_OF_RANGE_INTERVAL_S = 0.3  # between analyses


class DoorTracker(Tracker):
    _max_depth_step_m = 0.35

    def __init__(self, context: TrackingContext) -> None:
        super().__init__(context)
        self._served: Track | None = None

    @override
    def get_open_visits(self) -> dict[int, OpenVisit]:
        return {
            track.last_decision.visit: OpenVisit(track.last_visit_started_s, track.motion.last_seen_s)
            for track in self.tracks
            if track.last_decision and track.last_decision.visit
        }

    @override
    def _analyze_heads(self, frame: Frame, locator: Locator, heads: dict[Track, Head]) -> None:
        served = self._served if self._served in heads else None
        nearest_m = min((track.motion.range_m for track in ([served] if served else heads)), default=0)
        contenders = [track for track in heads if track.motion.range_m < nearest_m + _RETENTION_MARGIN_M]
        is_served_skipped = served is not None and self._skip_frame(served, frame)
        due_tracks = [track for track in contenders if track is not served and self._is_due(track, frame)]
        if is_served_skipped and not due_tracks:
            self.visible_tracks = [track for track in self.visible_tracks if track in heads]
            return

        if frame.depth is None:
            observations = {track: heads[track].analyze() for track in contenders[:_MAX_FRONT_ROW_SIZE]}
        else:
            # The whole frame is searched, since the nearest person may have no head in depth.
            limit = sum(
                heads[track].is_confident or track.has_face or track in due_tracks for track in contenders
            )
            faces = self.context.pipeline.find_faces(frame, min(max(limit, 1), _MAX_FRONT_ROW_SIZE))
            observations = dict(zip(self._assign_tracks(faces, self.tracks, frame), faces, strict=True))
        for track in contenders:
            if track not in observations:
                track.schedule.record_analysis(frame.color, track.motion.box, frame.time_s)
        for track, observation in observations.items():
            track.face_observation = observation
            if track not in heads or not heads[track].is_confident:
                track.update_position(observation, frame)
        self._located_tracks = list(heads | observations)

        front_row = self._select_front_row(list(observations))
        self._served = min(front_row, key=self._rank_track, default=None)
        self.visible_tracks = sorted(observations, key=lambda track: track is not self._served)
        for track in reversed(self.visible_tracks):
            # `skip_frame` has already counted this frame for the visit that it skipped.
            is_counted = track is served and is_served_skipped
            if track in front_row and (track is self._served or track.visit.decision) and not is_counted:
                self._report_results(track, track.update_face(observations[track], frame))
            else:
                track.schedule.record_analysis(frame.color, track.motion.box, frame.time_s)

    def _skip_frame(self, track: Track, frame: Frame) -> bool:
        max_distance_m = self.context.pipeline.settings.max_distance_m + _RANGE_MARGIN_M
        if (track.motion.distance_m or 0) > max_distance_m:
            return frame.time_s - track.schedule.last_analyzed_s < _OUT_OF_RANGE_INTERVAL_S
        return track.skip_frame(frame)

    def _is_due(self, track: Track, frame: Frame) -> bool:
        """Return whether `track`, which is not served, may have to be."""
        if track.visit.decision:
            return not self._skip_frame(track, frame)
        served = self._served
        is_next = (
            served is not None
            and served.visit.decision is not None
            and track.face_observation.rejection_reason is None
            and track.motion.range_m < served.motion.range_m + _SELECTION_MARGIN_M
        )
        is_overtaking = (
            served is not None
            and track.has_face
            and (served.motion.range_m - track.motion.range_m > _RETENTION_MARGIN_M)
        )
        return (
            is_next
            or is_overtaking
            or track.schedule.is_recheck_due(frame.color, track.motion.box, frame.time_s)
        )

    def _select_front_row(self, tracks: list[Track]) -> list[Track]:
        nearest_m = min((track.motion.range_m for track in tracks), default=0)
        return [
            track
            for track in tracks
            if track.motion.range_m - nearest_m
            < (_RETENTION_MARGIN_M if track is self._served else _SELECTION_MARGIN_M)
        ]

    def _rank_track(self, track: Track) -> tuple[bool, bool]:
        """Rank first whoever is waiting for a decision, and then whoever is served already."""
        is_waiting = not (track.visit.decision or track.is_passing or track.face_observation.rejection_reason)
        return not is_waiting, track is not self._served

    @override
    def _check_occlusion(self, track: Track) -> bool:
        return any(other.motion.range_m < track.motion.range_m for other in self.visible_tracks)
