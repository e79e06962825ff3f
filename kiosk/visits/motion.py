"""Motion of heads, to associate them across frames and occlusions; and of the image, to skip idle frames."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from kiosk.face.detector import BOX_MM, Box
from kiosk.face.observation import FaceObservation
from kiosk.frames import Frame
from kiosk.visits.trajectory import FloorPosition, Trajectory

_MAX_LATERAL_STEP, _MAX_LATERAL_DRIFT_PER_S = 1.2, 1.5  # in face widths
_MAX_DEPTH_DRIFT_M_PER_S = 0.1
_MAX_LOG_SCALE_STEP = 0.5
_NO_FACE_PENALTY = 0.3  # the track of a shoulder must not capture the head that the shoulder was occluding
_VELOCITY_TIME_CONSTANT_S = 0.25

_THUMBNAIL_SIZE = (64, 48)
_MIN_PIXEL_DIFFERENCE = 24  # of 255: well above sensor noise
_MIN_CHANGED_VALUE_COUNT = 6
_MAX_ANALYSIS_INTERVAL_S = 2.0


class MotionModel:
    """The position and image velocity of one head."""

    def __init__(self, observation: FaceObservation, frame: Frame) -> None:
        self.box, self.distance_m, self.last_seen_s = observation.box, observation.distance_m, frame.time_s
        self.range_m = _project_to_floor(observation, frame).distance_m  # estimated if there is no depth
        self.has_shown_face = False
        self.trajectory = Trajectory(_project_to_floor(observation, frame))
        self._velocity = np.zeros(2)

    def update(self, observation: FaceObservation, frame: Frame) -> None:
        if (elapsed_s := frame.time_s - self.last_seen_s) > 0:
            velocity = (observation.box.centre - self.box.centre) / elapsed_s
            self._velocity += (
                (velocity - self._velocity) * elapsed_s / (elapsed_s + _VELOCITY_TIME_CONSTANT_S)
            )
        self.box, self.distance_m, self.last_seen_s = observation.box, observation.distance_m, frame.time_s
        self.range_m = _project_to_floor(observation, frame).distance_m

    def add_head(self, observation: FaceObservation, frame: Frame) -> None:
        self.trajectory.add_head(_project_to_floor(observation, frame))

    def add_face(self, observation: FaceObservation, frame: Frame) -> None:
        self.has_shown_face = True
        self.trajectory.add_face(_project_to_floor(observation, frame))

    def predict_box(self, time_s: float) -> Box:
        displacement_px = self._velocity * min(time_s - self.last_seen_s, 1.0)
        return Box.from_centre(self.box.centre + displacement_px, self.box.width)

    def compute_cost(self, observation: FaceObservation, time_s: float, max_depth_step_m: float) -> float:
        """Return below 1 if `observation` may be this head, which may have moved on or stopped since."""
        elapsed_s, box, distance_m = time_s - self.last_seen_s, observation.box, observation.distance_m
        centres = np.array([self.predict_box(time_s).centre, self.box.centre])
        errors = np.linalg.norm(centres - box.centre, axis=1) / max(self.box.width, box.width)
        max_error = _MAX_LATERAL_STEP + _MAX_LATERAL_DRIFT_PER_S * elapsed_s
        lateral_cost = min(errors[0], errors[1] + 0.3) / max_error
        depth_step_m = abs(self.distance_m - distance_m) if self.distance_m and distance_m else 0.0
        depth_cost = depth_step_m / (max_depth_step_m + _MAX_DEPTH_DRIFT_M_PER_S * elapsed_s)
        if not (self.distance_m or distance_m):  # only the size separates two faces that cross
            depth_cost = abs(math.log(box.width / self.box.width)) / (_MAX_LOG_SCALE_STEP + elapsed_s / 2)
        return float(np.hypot(lateral_cost, depth_cost))


def _project_to_floor(observation: FaceObservation, frame: Frame) -> FloorPosition:
    """Without intrinsics, assume a field of view of 53 degrees; without depth, a face of average size."""
    camera, width_px = frame.intrinsics, frame.color.shape[1]
    fx, cx = (camera.fx, camera.cx) if camera else (width_px, width_px / 2)
    distance_m = observation.distance_m or BOX_MM / 1000 * fx / observation.box.width
    right_m = float(observation.box.centre[0] - cx) / fx * distance_m
    is_from_depth = bool(observation.pose or (observation.distance_m and not observation.face))
    # In a tight crop, a centred face also reaches the edge.
    max_offset_px = max(width_px / 4, width_px / 2 - 0.6 * observation.box.width)
    is_at_edge = bool(abs(observation.box.centre[0] - width_px / 2) > max_offset_px)
    return FloorPosition(frame.time_s, right_m, distance_m, is_from_depth, is_at_edge)


def associate_observations(
    motions: Sequence[MotionModel],
    observations: Sequence[FaceObservation],
    time_s: float,
    max_depth_step_m: float,
) -> dict[int, int]:
    """Map the index of each observation that continues a motion to that motion's index, greedily by cost."""
    candidates = [
        (motion.compute_cost(observation, time_s, max_depth_step_m), observation_index, motion_index)
        for observation_index, observation in enumerate(observations)
        for motion_index, motion in enumerate(motions)
    ]
    candidates.sort(key=lambda pair: pair[0] + _NO_FACE_PENALTY * (not motions[pair[2]].has_shown_face))
    assignments: dict[int, int] = {}
    for cost, observation_index, motion_index in candidates:
        if cost < 1 and observation_index not in assignments and motion_index not in assignments.values():
            assignments[observation_index] = motion_index
    return assignments


class MotionDetector:
    """Selects the frames to analyse, at a small fraction of the cost of searching for faces.

    A changed image is selected immediately; a static one with exponential backoff.
    """

    def __init__(self) -> None:
        self._thumbnail: cv2.typing.MatLike | None = None
        self._changed_s = self._analyzed_s = 0.0

    def reset_background(self) -> None:
        self._thumbnail = None

    def should_analyze(self, frame: Frame) -> bool:
        thumbnail, time_s = cv2.resize(frame.color, _THUMBNAIL_SIZE), frame.time_s
        interval_s = min(_MAX_ANALYSIS_INTERVAL_S, (self._analyzed_s - self._changed_s) / 2)
        if self._has_changed(thumbnail):
            self._thumbnail, self._changed_s = thumbnail, time_s
        elif time_s - self._analyzed_s < interval_s:
            return False
        self._analyzed_s = time_s
        return True

    def _has_changed(self, thumbnail: cv2.typing.MatLike) -> bool:
        if self._thumbnail is None:
            return True
        changed_count = np.count_nonzero(cv2.absdiff(self._thumbnail, thumbnail) > _MIN_PIXEL_DIFFERENCE)
        return bool(changed_count >= _MIN_CHANGED_VALUE_COUNT)
