"""Locate the heads of one frame cheaply, from its depth or else its colour, and analyse them on demand."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from kiosk.face.analyzer import FaceAnalyzer, analyze_color
from kiosk.face.detector import Box, Detection
from kiosk.face.finder import search_color
from kiosk.face.heads import CoarseDepthMap
from kiosk.face.min_range import check_min_range
from kiosk.face.observation import FaceObservation
from kiosk.face.pose import Array
from kiosk.frames import Frame
from kiosk.pipeline import Pipeline
from kiosk.visits.motion import MotionModel

MAX_FACE_COUNT = 8
_EXTRA_HEAD_COUNT = 4  # furniture can be detected as a head
_MAX_CARRIED_STEP_M, _MIN_HEAD_SEPARATION_MM = 0.08, 120.0
_MIN_FACE_WIDTH_PX = 38  # a narrower face fails the quality check
_MIN_FACE_FRACTION = 0.05  # of the frame's shorter side, which bounds the cost of detection


class Head(NamedTuple):
    position: FaceObservation  # only a box and a distance
    analyze: Callable[[], FaceObservation]
    is_confident: bool = False  # whether it is certainly a head, with a position that is stable
    centre_mm: Array | None = None


class DepthLocator:
    def __init__(self, frame: Frame, pipeline: Pipeline) -> None:
        assert frame.depth is not None
        assert frame.intrinsics is not None
        self._frame, self._max_distance_m = frame, pipeline.settings.max_distance_m
        self._depth_map = CoarseDepthMap(frame.depth, frame.intrinsics)
        self._analyzer = FaceAnalyzer(
            frame.color, frame.depth, frame.intrinsics, pipeline.detector, self._max_distance_m
        )

    def locate_heads(self) -> list[Head]:
        """Return the heads, nearest first."""
        candidates = self._depth_map.find_heads()[: MAX_FACE_COUNT + _EXTRA_HEAD_COUNT]
        return [self._create_head(each.centre_mm, is_confident=each.is_confident) for each in candidates]

    def carry_head(self, motion: MotionModel, other_heads: Iterable[Head]) -> Head | None:
        """Return a head at the last position of `motion`, if the depth there is unchanged and unclaimed."""
        centre_mm = self._analyzer.deproject_box(motion.box)
        if centre_mm is None or abs(centre_mm[2] / 1000 - (motion.distance_m or 0)) >= _MAX_CARRIED_STEP_M:
            return None
        other_centres_mm = (head.centre_mm for head in other_heads if head.centre_mm is not None)
        if any(math.dist(centre_mm, other_mm) <= _MIN_HEAD_SEPARATION_MM for other_mm in other_centres_mm):
            return None
        return self._create_head(centre_mm, is_confident=False)

    def search_faces(self, known: Sequence[FaceObservation], limit: int) -> list[FaceObservation]:
        """Return at most `limit` analysed faces that have no head in depth and are not `known`."""
        faces = search_color(self._depth_map, self._analyzer, 1000 * self._max_distance_m, known, limit)
        return [check_min_range(face, self._frame) for face in faces]

    def _create_head(self, centre_mm: Array, *, is_confident: bool) -> Head:
        return Head(
            self._analyzer.project_head(centre_mm),
            partial(self._analyze_head, centre_mm),
            is_confident,
            centre_mm,
        )

    def _analyze_head(self, centre_mm: Array) -> FaceObservation:
        return check_min_range(self._analyzer.analyze_at_any_distance(centre_mm), self._frame)


class ColorLocator:
    """For a frame without depth, where a head is located by its face."""

    def __init__(self, frame: Frame, pipeline: Pipeline) -> None:
        self._color, self._detector = frame.color, pipeline.detector

    def locate_heads(self) -> list[Head]:
        """Return the faces, largest first."""
        min_width_px = max(_MIN_FACE_WIDTH_PX, _MIN_FACE_FRACTION * min(self._color.shape[:2]))
        detections = self._detector.detect_in_region(self._color, min_width_px)
        return [self._create_head(detection) for detection in detections[:MAX_FACE_COUNT]]

    def carry_head(self, motion: MotionModel, other_heads: Iterable[Head]) -> Head | None:
        """Return the face at the last position of `motion`, if a closer search finds an unclaimed one."""
        detection = self._detect_near(motion.box)
        if detection is None or any(detection.box.overlaps_with(head.position.box) for head in other_heads):
            return None
        return self._create_head(detection)

    def search_faces(self, known: Sequence[FaceObservation], limit: int) -> list[FaceObservation]:
        """Return nothing: `locate_heads` has searched the colour already."""
        return []

    def _create_head(self, detection: Detection) -> Head:
        return Head(
            FaceObservation(detection.box), partial(self._analyze_detection, detection), is_confident=True
        )

    def _analyze_detection(self, detection: Detection) -> FaceObservation:
        # The landmarks from the downscaled frame are too coarse for matching.
        return analyze_color(self._color, self._detect_near(detection.box) or detection, None, math.inf)

    def _detect_near(self, box: Box) -> Detection | None:
        rows, columns = Box.from_centre(box.centre, 1.8 * box.width).slices
        detections = (
            detection.translate_by(columns.start, rows.start)
            for detection in self._detector.detect_on_head(self._color[rows, columns], 0.65 * box.width)
        )
        return next((detection for detection in detections if detection.box.overlaps_with(box)), None)


type Locator = DepthLocator | ColorLocator


def create_locator(frame: Frame, pipeline: Pipeline) -> Locator:
    return ColorLocator(frame, pipeline) if frame.depth is None else DepthLocator(frame, pipeline)
