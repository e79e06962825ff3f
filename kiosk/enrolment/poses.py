"""Guided enrolment: collects one person's face in several poses, and gives the hint for the next pose."""

import math
from collections import deque

from kiosk.decisions import Liveness, Reason
from kiosk.face.canonical import CanonicalFace, average_faces
from kiosk.face.detector import Detector
from kiosk.face.finder import find_faces
from kiosk.face.pose import Pose
from kiosk.frames import Frame
from kiosk.liveness import assess_enrolment_liveness
from kiosk.visits.appearance import STEADY_SIMILARITY, AppearanceDescriptor

_FRONTAL_HINT = "look at the camera"
# The yaw and pitch in degrees of each pose, by its hint. The person's left is the image's right.
_TARGET_POSES = {
    _FRONTAL_HINT: (0, 0),
    "turn your head a little to your left": (17, 0),
    "turn your head a little to your right": (-17, 0),
    "lift your chin a little": (0, 14),
    "lower your chin a little": (0, -14),
}
_REJECTION_HINTS = {
    Reason.TOO_FAR: "come closer",
    Reason.TOO_CLOSE: "step back",
    Reason.TURN_TO_CAMERA: _FRONTAL_HINT,
    Reason.TOO_DARK: "more light is needed",
    Reason.TOO_BRIGHT: "less light is needed",
    Reason.FACE_COVERED: "uncover your face",
}
_LIVENESS_HINTS = {Liveness.UNCHECKED: "the camera sees no depth", Liveness.SPOOF: "this is not a real face"}
# Nearly all consecutive frames of one person reach this appearance similarity, and almost no two people do.
MIN_SAME_PERSON_SIMILARITY = 0.62
_MAX_AVERAGED_FRAMES = 3
_MAX_POSE_ERROR_DEG = 25.0
ABSENCE_TIMEOUT_S = 1.0
_COLLECTION_TIMEOUT_S = 30.0


class PoseCollector:
    """Complete when it has every pose, when the person leaves or is replaced, or after 30 s."""

    def __init__(self, detector: Detector) -> None:
        self.is_complete = False
        self._detector = detector
        self._best_by_pose: dict[str, tuple[float, CanonicalFace]] = {}  # the lowest cost, and its face
        self._recent_appearances: deque[AppearanceDescriptor] = deque(maxlen=_MAX_AVERAGED_FRAMES)
        self._first_seen_s = self._last_seen_s = math.inf

    @property
    def faces(self) -> list[CanonicalFace]:
        """The best face of each collected pose, the frontal one first."""
        return [self._best_by_pose[hint][1] for hint in _TARGET_POSES if hint in self._best_by_pose]

    def add_frame(self, frame: Frame) -> str | None:
        """Process `frame`, and return the hint to show, or None when the collection is complete."""
        self.is_complete |= (
            frame.time_s - self._last_seen_s > ABSENCE_TIMEOUT_S
            or frame.time_s - self._first_seen_s > _COLLECTION_TIMEOUT_S
        )
        if self.is_complete:
            return None
        observation = next(iter(find_faces(frame, self._detector)), None)
        if observation is None or observation.face is None:
            return "stand in front of the camera"
        if observation.rejection_reason:
            return _REJECTION_HINTS[observation.rejection_reason]
        liveness = assess_enrolment_liveness(observation)
        if liveness is not Liveness.LIVE or observation.pose is None:
            return _LIVENESS_HINTS.get(liveness, _REJECTION_HINTS[Reason.TOO_FAR])
        appearance, recent = AppearanceDescriptor(observation.face), self._recent_appearances
        similarity = appearance.compute_similarities([recent[-1]])[0] if recent else 1.0
        if similarity < MIN_SAME_PERSON_SIMILARITY:
            return "only one person, please"
        if similarity < STEADY_SIMILARITY:
            recent.clear()
        recent.append(appearance)
        self._first_seen_s, self._last_seen_s = min(self._first_seen_s, frame.time_s), frame.time_s
        self._update_best_face(observation.pose, observation.distance_m or 1.0)
        next_hint = next((hint for hint in _TARGET_POSES if hint not in self._best_by_pose), None)
        self.is_complete = next_hint is None
        return next_hint

    def _update_best_face(self, pose: Pose, distance_m: float) -> None:
        errors_deg = {
            hint: math.hypot(pose.yaw_deg - yaw_deg, pose.pitch_deg - pitch_deg)
            for hint, (yaw_deg, pitch_deg) in _TARGET_POSES.items()
        }
        nearest_pose = min(errors_deg, key=errors_deg.__getitem__)
        # The cost falls with a smaller pose error, a shorter distance and more averaged frames.
        cost = errors_deg[nearest_pose] + 30 * max(distance_m, 0.6) - 5 * len(self._recent_appearances)
        best_cost = self._best_by_pose.get(nearest_pose, (math.inf,))[0]
        if errors_deg[nearest_pose] < _MAX_POSE_ERROR_DEG and cost < best_cost:
            face = average_faces([appearance.face for appearance in self._recent_appearances])
            self._best_by_pose[nearest_pose] = cost, face
