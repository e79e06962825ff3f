"""Analyse the face at one position: by depth registration if that succeeds, otherwise from colour alone."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.decisions import Reason
from kiosk.face.detector import BOX_MM, Box, Detection, Detector
from kiosk.face.frontal import build_canonical_face, compute_frontal_view
from kiosk.face.grid import Plane
from kiosk.face.landmarks import is_turned
from kiosk.face.observation import FaceObservation
from kiosk.face.photo import align_face, align_landmarks, build_photo_face
from kiosk.face.portrait import CENTRE_MM
from kiosk.face.pose import Array
from kiosk.face.quality import check_quality
from kiosk.face.registration import register_face
from kiosk.face.surface import crop_surface
from kiosk.frames import Intrinsics

_MAX_REGISTRATION_ERROR, _CONFIDENT_REGISTRATION_ERROR = 0.6, 0.5
# Below this error the detector is overruled: the cascades miss some faces, most often dark ones.
_CONCLUSIVE_REGISTRATION_ERROR = 0.42
_UNDETECTABLE_REASONS = (Reason.TOO_DARK, Reason.TOO_BRIGHT, Reason.TURN_TO_CAMERA)
_MIN_HEAD_DISTANCE_MM = 150.0  # nearer, the reference head reaches the camera and registration is singular
_MAX_HEAD_OFFSET_MM = 100.0
PATCH_SIZE = 23  # readings along each side of a depth patch: about 4 mm apart on a life-size face


def has_confident_registration(observation: FaceObservation) -> bool:
    """Return whether the depth fits a face so well that no search of the colour image is needed."""
    return observation.registration_error < _CONFIDENT_REGISTRATION_ERROR


def analyze_color(
    color: NDArray[np.uint8], detection: Detection, distance_m: float | None, max_distance_m: float
) -> FaceObservation:
    """Align a face in 2D. `distance_m` is given if there is depth at the face that failed registration."""
    grey = np.asarray(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY), np.uint8)
    landmarks = detection.landmarks
    alignment = align_face(grey, detection.box) if landmarks is None else align_landmarks(landmarks)
    face = build_photo_face(color, grey, alignment)
    checks = check_quality(face, alignment.px_per_mm, distance_m, None, max_distance_m)
    return FaceObservation(detection.box, distance_m, face, checks)


@dataclass(frozen=True, slots=True, eq=False)
class FaceAnalyzer:
    """Analyses positions in one frame that has depth."""

    color: NDArray[np.uint8]
    depth: NDArray[np.uint16]
    camera: Intrinsics
    detector: Detector
    max_distance_m: float

    def project_head(self, head_mm: Array) -> FaceObservation:
        """Return an observation that has only a box and a distance."""
        x, y, z = head_mm
        camera = self.camera
        centre_px = np.array([camera.cx + camera.fx * x / z, camera.cy + camera.fy * y / z])
        return FaceObservation(Box.from_centre(centre_px, BOX_MM * camera.fx / z), float(z) / 1000)

    def analyze_head(self, head_mm: Array) -> FaceObservation:
        """Register the depth around `head_mm`. On failure, return an observation without a face."""
        color, camera = self.color, self.camera
        surface = crop_surface(self.depth, camera, head_mm) if head_mm[2] >= _MIN_HEAD_DISTANCE_MM else None
        registration = register_face(surface, head_mm) if surface else None
        if not surface or not registration or registration.error > _MAX_REGISTRATION_ERROR:
            return self.project_head(head_mm)
        pose, view = registration.pose, compute_frontal_view(color, camera, surface, registration)
        face = build_canonical_face(color, camera, pose, view)
        px_per_mm, distance_m = camera.fx / pose.nose_mm[2], float(pose.nose_mm[2]) / 1000
        checks = check_quality(face, px_per_mm, distance_m, pose, self.max_distance_m)
        # With bad exposure or in profile the detector fails, and only the depth can confirm a face.
        is_undetectable = any(
            check.reason in _UNDETECTABLE_REASONS and not check.has_passed for check in checks
        )
        max_error = _CONFIDENT_REGISTRATION_ERROR if is_undetectable else _CONCLUSIVE_REGISTRATION_ERROR
        if not (registration.error < max_error or self.detector.verify_face(face)):
            return self.project_head(head_mm)
        box = Box.from_centre(pose.project_points(CENTRE_MM, camera), BOX_MM * px_per_mm)
        patch_mm = self._sample_depth_patch(box)
        return FaceObservation(box, distance_m, face, checks, pose, view, registration.error, patch_mm)

    def analyze_detection(self, detection: Detection) -> FaceObservation:
        """Analyse a face that was detected only in colour: in a hood, against a wall, or on a print."""
        position_mm = self.deproject_box(detection.box)
        if position_mm is None:
            return analyze_color(self.color, detection, None, self.max_distance_m)
        observation = self.analyze_head(position_mm)
        if has_confident_registration(observation) or not observation.rejection_reason:
            return observation
        return self._analyze_unregistered(detection, position_mm[2] / 1000)

    def analyze_at_any_distance(self, head_mm: Array) -> FaceObservation:
        """Fall back to colour beyond `max_distance_m`, where the depth is too noisy for registration."""
        is_in_range = head_mm[2] < 1000 * self.max_distance_m
        observation = self.analyze_head(head_mm) if is_in_range else self.project_head(head_mm)
        if not observation.face or observation.rejection_reason is Reason.TOO_FAR:
            return replace(self, max_distance_m=math.inf).search_head_region(head_mm)
        return observation

    def search_head_region(self, head_mm: Array) -> FaceObservation:
        """Search the colour around one head, more closely than is affordable for a whole frame."""
        head = self.project_head(head_mm)
        rows, columns = Box.from_centre(head.box.centre, 1.8 * head.box.width).slices
        for crop_detection in self.detector.detect_on_head(self.color[rows, columns], 0.65 * head.box.width):
            detection = crop_detection.translate_by(columns.start, rows.start)
            position_mm = self.deproject_box(detection.box)
            if position_mm is not None and np.linalg.norm(position_mm - head_mm) < _MAX_HEAD_OFFSET_MM:
                return self._analyze_unregistered(detection, head.distance_m)
        return head

    def deproject_box(self, box: Box) -> Array | None:
        """Return the 3D point at the centre of `box`, or None if too few pixels there have depth."""
        camera, patch = self.camera, self.depth[Box.from_centre(box.centre, box.width / 2).slices]
        if np.count_nonzero(patch) <= 0.6 * patch.size:
            return None
        z_mm = float(np.median(patch[patch > 0])) * camera.depth_unit_m * 1000
        x, y = (box.centre - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
        return np.array([x * z_mm, y * z_mm, z_mm])

    def _analyze_unregistered(self, detection: Detection, distance_m: float | None) -> FaceObservation:
        observation = analyze_color(self.color, detection, distance_m, self.max_distance_m)
        return replace(
            observation,
            depth_patch_mm=self._sample_depth_patch(detection.box),
            is_turned=detection.landmarks is not None and is_turned(detection.landmarks),
        )

    def _sample_depth_patch(self, box: Box) -> Plane:
        """Return a square grid of readings over the central half of `box`; 0 where there is none."""
        step_px = box.width / 2 / (PATCH_SIZE - 1)
        left, top = box.centre - box.width / 4
        matrix = np.array([[step_px, 0, left], [0, step_px, top]])
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        patch = cv2.warpAffine(self.depth, matrix, (PATCH_SIZE, PATCH_SIZE), flags=flags)
        return patch.astype(np.float32) * np.float32(1000 * self.camera.depth_unit_m)
