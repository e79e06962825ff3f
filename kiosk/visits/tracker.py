"""Turn a stream of frames into hints and decisions, without I/O and with the frames' times as the clock."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from kiosk.decisions import Decision, Departure, Hint
from kiosk.face.observation import FaceObservation
from kiosk.frames import Frame
from kiosk.pipeline import Pipeline
from kiosk.visits.context import TrackingContext
from kiosk.visits.locator import Head, Locator, create_locator
from kiosk.visits.motion import MotionDetector, associate_observations
from kiosk.visits.track import Track

type TrackingResult = Decision | Hint | Departure

_TRACK_TIMEOUT_S = 0.49  # a track that is not observed for this long ends
_COLOR_TRACK_TIMEOUT_S = 1.0  # the same without depth, where a head is lost whenever its face turns away
_OCCLUDED_TRACK_TIMEOUT_S = 3.0  # the same, while another person is nearer
_SETTLED_INTERVAL_S = 0.09
_MAX_FRAME_GAP_S = 2.0  # a longer gap between two frames ends all tracks


class OpenVisit(NamedTuple):
    started_s: float
    last_seen_s: float


class Tracker(ABC):
    """Follows every head in every frame. Each mode's subclass selects the faces to analyse."""

    _max_depth_step_m: float  # the largest change of a head's distance between two frames

    def __init__(self, context: TrackingContext) -> None:
        self.context = context
        self.tracks: list[Track] = []
        self.visible_tracks: list[Track] = []  # in the last frame; at a door, the person served is first
        self._located_tracks: list[Track] = []  # those, and the heads that are only followed
        self._pending_results: list[TrackingResult] = []  # kept if a later stage of their frame raises
        self._time_s, self._timeout_s = 0.0, _TRACK_TIMEOUT_S
        self._frame_interval_s = 0.0  # between the last two frames; 0 after a gap
        self._motion_detector = MotionDetector()

    @property
    def face_observations(self) -> Sequence[FaceObservation]:
        return [track.face_observation for track in self.visible_tracks]

    @abstractmethod
    def get_open_visits(self) -> dict[int, OpenVisit]:
        """Return each visit that has been decided and has not ended, by visit number."""

    def track_frame(self, frame: Frame) -> list[TrackingResult]:
        self._frame_interval_s = frame.time_s - self._time_s
        if not 0 <= self._frame_interval_s < _MAX_FRAME_GAP_S:
            self._pending_results, self._frame_interval_s = self.close_tracks(), 0.0
        self._time_s = frame.time_s
        self._timeout_s = _COLOR_TRACK_TIMEOUT_S if frame.depth is None else _TRACK_TIMEOUT_S
        if any(track.has_face for track in self.visible_tracks):
            self._motion_detector.reset_background()
        if not self._is_settled(frame) and self._motion_detector.should_analyze(frame):
            locator = create_locator(frame, self.context.pipeline)
            try:
                self._analyze_heads(frame, locator, self._follow_heads(frame, locator))
            except Exception:
                self._motion_detector.reset_background()  # so that a lasting fault fails every frame
                raise
        self._expire_tracks()
        return self._take_results()

    def replace_pipeline(self, pipeline: Pipeline) -> None:
        """Continue with new settings of the same mode. Decisions and attempt counts are kept."""
        self.context.pipeline = pipeline
        for track in self.tracks:
            track.invalidate_scores()

    def close_tracks(self) -> list[TrackingResult]:
        """End all tracks because the stream has stopped, and refuse their undecided visits."""
        self.visible_tracks, self._located_tracks = [], []
        self._motion_detector.reset_background()
        for track in list(self.tracks):
            self._close_track(track)
        return self._take_results()

    @abstractmethod
    def _analyze_heads(self, frame: Frame, locator: Locator, heads: dict[Track, Head]) -> None:
        """Update `visible_tracks`, and append the frame's results to `_pending_results`."""

    @abstractmethod
    def _check_occlusion(self, track: Track) -> bool:
        """Return whether `track`, which is not in view, may be behind another person."""

    def _is_settled(self, frame: Frame) -> bool:
        """Return whether every face is decided, and every head was just located and looks unchanged."""
        return any(track.is_decided for track in self._located_tracks) and all(
            (track.is_decided or not track.has_face)
            and frame.time_s - track.motion.last_seen_s < _SETTLED_INTERVAL_S
            and not track.schedule.has_changed(frame.color, track.motion.box)
            for track in self._located_tracks
        )

    def _follow_heads(self, frame: Frame, locator: Locator) -> dict[Track, Head]:
        located_heads = locator.locate_heads()
        tracks = self._assign_tracks([head.position for head in located_heads], self.tracks, frame)
        heads = dict(zip(tracks, located_heads, strict=True))
        # A face may have no head in depth, as on a print or in a dense row.
        for track in self._located_tracks:
            if (
                track not in heads
                and track.face_observation.face
                and (head := locator.carry_head(track.motion, heads.values()))
            ):
                heads[track] = head
        for track, head in heads.items():
            track.update_position(head.position, frame)
            if head.is_confident:
                track.motion.add_head(head.position, frame)
        self._located_tracks = list(heads)
        return heads

    def _assign_tracks(
        self, observations: Sequence[FaceObservation], tracks: Sequence[Track], frame: Frame
    ) -> list[Track]:
        """Return each observation's track: one of `tracks`, or a new one."""
        motions = [track.motion for track in tracks]
        assignments = associate_observations(motions, observations, self._time_s, self._max_depth_step_m)
        assigned_tracks = [
            tracks[assignments[index]] if index in assignments else Track(observation, frame, self.context)
            for index, observation in enumerate(observations)
        ]
        self.tracks += [track for track in assigned_tracks if track not in self.tracks]
        return assigned_tracks

    def _expire_tracks(self) -> None:
        for track in [track for track in self.tracks if track not in self._located_tracks]:
            track.was_lost = True
            is_occluded = track.motion.has_shown_face and self._check_occlusion(track)
            timeout_s = _OCCLUDED_TRACK_TIMEOUT_S if is_occluded else self._timeout_s
            if self._time_s - track.motion.last_seen_s > timeout_s:
                self._close_track(track)

    def _close_track(self, track: Track) -> None:
        self.tracks.remove(track)
        self._report_results(track, track.close())

    def _report_results(self, track: Track, results: Sequence[Decision | Hint]) -> None:
        self._pending_results += results

    def _take_results(self) -> list[TrackingResult]:
        results, self._pending_results = self._pending_results, []
        return results
