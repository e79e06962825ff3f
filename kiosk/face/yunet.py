"""A face detector that uses the YuNet network. It provides landmarks, and levels rotated faces.

YuNet's landmarks follow only about half of a face's roll, and it reports most inverted faces as upright ones.
So each face is detected again in a rotated crop, until the crop is level.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.face import portrait
from kiosk.face.canonical import CanonicalFace
from kiosk.face.detector import BOX_MM, Box, Detection, Detector
from kiosk.face.landmarks import compute_roll_deg
from kiosk.face.pose import Array

if TYPE_CHECKING:
    from kiosk.models.yunet import YuNet

_MIN_CANDIDATE_CONFIDENCE, _MIN_CONFIDENCE = 0.2, 0.6
_UPRIGHT_CONFIDENCE = 0.9  # no inverted face among 891 reached it
_MIN_ROTATED_CONFIDENCE = 0.85  # for a face that is rolled by more than _MAX_UPRIGHT_ROLL_DEG
_MAX_UPRIGHT_ROLL_DEG, _UPRIGHT_PRIOR = 60.0, 0.02

_MIN_FACE_PX, _MIN_HEAD_FACE_PX = 16, 36  # in the network's input, for a region and for one head
_PHOTO_SIDES_PX = (200, 600)  # of the shorter side, tried in turn
_PHOTO_PADDING_PX = 12  # so that a tightly cropped face has a border
_MAX_ASPECT_RATIO = 4  # a panorama is scaled as if it had this ratio, which bounds the input's area
_MAX_PHOTO_FACE_COUNT = 16

_SCREENING_SIDE_PX, _MIN_SCREENED_LEVEL = 64, 20  # the network may miss a face in a darker crop
_CROP_SIDE_PX, _CROP_FACE_PX = 128, 80
_MAX_LEVELLING_STEP_COUNT, _LEVEL_TOLERANCE_DEG, _MAX_STEP_DEG = 5, 2.5, 35.0

# The check of a registered face and the embedding network need the same detection.
_portrait_detections: WeakKeyDictionary[CanonicalFace, Detection | None] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class YuNetDetector(Detector):
    network: YuNet

    has_high_recall: ClassVar[bool] = True

    def detect_in_photo(self, color: NDArray[np.uint8]) -> list[Detection]:
        """Fall back to a rotated photo and then to smaller faces, unless a face is clearly upright."""
        height, width = color.shape[:2]
        best: list[Detection] = []
        for side_px, quarter_turns in (
            *((_PHOTO_SIDES_PX[0], turns) for turns in (0, 1, 3, 2)),
            (_PHOTO_SIDES_PX[1], 0),
        ):
            scale = side_px / max(min(height, width), max(height, width) / _MAX_ASPECT_RATIO)
            candidates = self._detect_scaled(color, min(scale, 3.0), quarter_turns)[:_MAX_PHOTO_FACE_COUNT]
            detections = _suppress_overlaps([self._orient_face(color, each) for each in candidates])
            if _get_best_confidence(detections) > _get_best_confidence(best) + _UPRIGHT_PRIOR:
                best = detections
            if _get_best_confidence(best) >= _MIN_ROTATED_CONFIDENCE:
                break
        return sorted(best, key=lambda detection: -detection.box.compute_prominence(width, height))

    def detect_in_region(self, color: NDArray[np.uint8], min_width_px: float) -> list[Detection]:
        """Run the network once: in a camera's frame, faces are about upright."""
        detections = [
            detection
            for detection in self._detect_scaled(color, min(1.0, _MIN_FACE_PX / min_width_px), padding_px=0)
            if detection.confidence >= _MIN_CONFIDENCE and detection.box.width >= min_width_px
        ]
        return sorted(detections, key=lambda detection: -detection.box.width)

    def detect_on_head(self, color: NDArray[np.uint8], min_width_px: float) -> list[Detection]:
        candidates = self._detect_scaled(color, _MIN_HEAD_FACE_PX / min_width_px)
        levelled = _suppress_overlaps([self._level_face(color, each) for each in candidates])
        return [detection for detection in levelled if detection.box.width >= min_width_px]

    def may_have_face(self, color: NDArray[np.uint8]) -> bool:
        if not color.size or color[::8, ::8].mean() < _MIN_SCREENED_LEVEL:
            return True
        return bool(self._detect_scaled(color, _SCREENING_SIDE_PX / max(color.shape), padding_px=0))

    def verify_face(self, face: CanonicalFace) -> bool:
        detection = self.detect_in_portrait(face)
        return detection is not None and detection.confidence >= _MIN_CONFIDENCE

    def detect_in_portrait(self, face: CanonicalFace) -> Detection | None:
        """Return the face at the centre of `face.portrait`, which is level already."""
        if face not in _portrait_detections:
            side_px = BOX_MM / portrait.PITCH_MM
            _portrait_detections[face] = self._detect_in_crop(
                face.portrait, portrait.FACE_CENTRE_PX, side_px, 0.0
            )
        return _portrait_detections[face]

    def _detect_scaled(
        self,
        color: NDArray[np.uint8],
        scale: float,
        quarter_turns: int = 0,
        padding_px: int = _PHOTO_PADDING_PX,
    ) -> list[Detection]:
        """Run the network once on the scaled image, rotated anticlockwise by `quarter_turns`."""
        size = np.rint(np.multiply(color.shape[1::-1], scale)).astype(int)
        if size.min() < 1:
            return []
        # Halving is much faster than an arbitrary area resize, and about as free of aliasing.
        halving_count = min(max(math.ceil(-math.log2(scale) - 1), 0), 2)
        scaled = cv2.resize(color, (size << halving_count).tolist())
        for _ in range(halving_count):
            scaled = cv2.resize(scaled, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        padded = cv2.copyMakeBorder(
            scaled, padding_px, padding_px, padding_px, padding_px, cv2.BORDER_CONSTANT
        )
        image = np.rot90(np.asarray(padded, np.uint8), quarter_turns)
        to_source = _build_transform(
            image.shape[1::-1], np.subtract(color.shape[1::-1], 1) / 2, 1 / scale, -90 * quarter_turns
        )
        return self._predict_detections(image, to_source)

    def _detect_in_crop(
        self, color: NDArray[np.uint8], centre_px: Array, side_px: float, roll_deg: float
    ) -> Detection | None:
        """Detect the face near `centre_px` in a crop of the best scale, rotated to undo `roll_deg`."""
        size, step_px = (_CROP_SIDE_PX, _CROP_SIDE_PX), side_px / _CROP_FACE_PX
        crop = portrait.crop_upright(color, centre_px, step_px, roll_deg, size, border=cv2.BORDER_CONSTANT)
        detections = self._predict_detections(crop, _build_transform(size, centre_px, step_px, roll_deg))
        return next(
            (each for each in detections if math.dist(each.box.centre, centre_px) < side_px / 2), None
        )

    def _predict_detections(self, image: NDArray[np.uint8], to_source: Array) -> list[Detection]:
        linear, offset = to_source[:, :2].T, to_source[:, 2]
        return [
            Detection(
                Box.from_centre(face.centre_px @ linear + offset, face.side_px * math.hypot(*linear[0])),
                face.confidence,
                face.landmarks_px @ linear + offset,
            )
            for face in self.network.predict_faces(image)
            if face.confidence >= _MIN_CANDIDATE_CONFIDENCE
        ]

    def _level_face(
        self, color: NDArray[np.uint8], candidate: Detection, roll_offset_deg: float = 0.0
    ) -> Detection | None:
        """Start `roll_offset_deg` from the candidate's roll, and rotate until the landmarks are level."""
        detection, roll_deg = candidate, _get_roll_deg(candidate) + roll_offset_deg
        gain, previous_error_deg = 1.6, 0.0
        for _ in range(_MAX_LEVELLING_STEP_COUNT):
            if not (
                refined := self._detect_in_crop(color, detection.box.centre, detection.box.width, roll_deg)
            ):
                return None
            detection, error_deg = refined, math.remainder(_get_roll_deg(refined) - roll_deg, 360)
            if abs(error_deg) < _LEVEL_TOLERANCE_DEG:
                break
            if error_deg * previous_error_deg < 0:  # the last step overshot
                gain /= 2
            roll_deg += np.clip(gain * error_deg, -_MAX_STEP_DEG, _MAX_STEP_DEG)
            previous_error_deg = error_deg
        is_upright = abs(_get_roll_deg(detection)) <= _MAX_UPRIGHT_ROLL_DEG
        return (
            detection
            if detection.confidence >= (_MIN_CONFIDENCE if is_upright else _MIN_ROTATED_CONFIDENCE)
            else None
        )

    def _orient_face(self, color: NDArray[np.uint8], candidate: Detection) -> Detection | None:
        """Level the face from each of four orientations, and return the most confident result."""
        best = self._level_face(color, candidate)
        for offset_deg in 180, 90, -90:
            if best and best.confidence >= _UPRIGHT_CONFIDENCE:
                break
            rotated = self._level_face(color, candidate, offset_deg)
            best = max(filter(None, (best, rotated)), key=_rank_orientation, default=None)
        return best


def _get_roll_deg(detection: Detection) -> float:
    assert detection.landmarks is not None
    return compute_roll_deg(detection.landmarks)


def _rank_orientation(detection: Detection) -> float:
    return detection.confidence + _UPRIGHT_PRIOR * (abs(_get_roll_deg(detection)) <= _MAX_UPRIGHT_ROLL_DEG)


def _get_best_confidence(detections: list[Detection]) -> float:
    return max((detection.confidence for detection in detections), default=0.0)


def _suppress_overlaps(detections: list[Detection | None]) -> list[Detection]:
    """Return the most confident detection of each face."""
    kept: list[Detection] = []
    for detection in sorted(filter(None, detections), key=lambda detection: -detection.confidence):
        if not any(detection.box.overlaps_with(other.box) for other in kept):
            kept.append(detection)
    return kept


def _build_transform(size: tuple[int, ...], centre_px: Array, step_px: float, roll_deg: float) -> Array:
    """Return the 2x3 map from an image of `size` to the source in which it is centred at `centre_px`."""
    image_centre_px = (size[0] - 1) / 2, (size[1] - 1) / 2
    matrix = np.asarray(cv2.getRotationMatrix2D(image_centre_px, roll_deg, step_px), np.float64)
    matrix[:, 2] += centre_px - image_centre_px
    return matrix
