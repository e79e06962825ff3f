"""A face detector that uses OpenCV's AdaBoost cascades. It provides no landmarks."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.face.canonical import CanonicalFace
from kiosk.face.detector import Box, Detection, Detector

_PRIMARY_CASCADE, _SECONDARY_CASCADE = "frontalface_alt2", "frontalface_alt"
_WINDOW_PX = 20
_MIN_NEIGHBORS = 3
_thread_cascades = threading.local()  # a CascadeClassifier keeps state while it runs


class CascadeDetector(Detector):
    has_high_recall = False

    def detect_in_photo(self, color: NDArray[np.uint8]) -> list[Detection]:
        """Fall back to smaller faces, another cascade and either profile: a photo has no next frame."""
        height, width = color.shape[:2]
        side_px = min(height, width)
        detections = (
            _detect_faces(color, side_px / 6)
            or _detect_faces(color, side_px / 16)
            or _detect_with_mirroring(color, side_px / 5, _SECONDARY_CASCADE)
            or _detect_with_mirroring(color, side_px / 5, "profileface")
        )
        if detections and side_px / 16 < (min_width_px := detections[0].box.width / 2) < side_px / 6:
            # Whether one face is dominant depends on faces just below the minimum width of the first search.
            smaller_detections = _detect_faces(color, min_width_px)
            detections += [
                smaller for smaller in smaller_detections if not _overlaps_any(smaller, detections)
            ]
        return sorted(detections, key=lambda detection: -detection.box.compute_prominence(width, height))

    def detect_in_region(self, color: NDArray[np.uint8], min_width_px: float) -> list[Detection]:
        return _detect_faces(color, min_width_px, scale_factor=1.15)

    def detect_on_head(self, color: NDArray[np.uint8], min_width_px: float) -> Iterator[Detection]:
        for cascade_name in _PRIMARY_CASCADE, _SECONDARY_CASCADE:
            yield from _detect_faces(color, min_width_px, cascade_name, 1.06)

    def may_have_face(self, color: NDArray[np.uint8]) -> bool:
        return True  # a cascade misses too many faces to rule one out

    def verify_face(self, face: CanonicalFace) -> bool:
        downscaled = cv2.resize(face.intensity, None, fx=1 / 3, fy=1 / 3, interpolation=cv2.INTER_AREA)
        padded = cv2.copyMakeBorder(_stretch_contrast(downscaled), 3, 3, 4, 4, cv2.BORDER_REPLICATE)
        padded = cv2.resize(padded, None, fx=1.5, fy=1.5)
        # The depth registration is evidence already, so one positive window of either cascade suffices.
        return any(
            len(
                _load_cascade(cascade_name).detectMultiScale(
                    image, 1.08, 0, minSize=(side_px, side_px), maxSize=(side_px + 4, side_px + 4)
                )
            )
            for image in (padded, cv2.equalizeHist(padded))
            for cascade_name in (_PRIMARY_CASCADE, "frontalface_default")
            for side_px in (38, 33, 43, 28)
        )


def _detect_faces(
    color: NDArray[np.uint8],
    min_width_px: float,
    cascade_name: str = _PRIMARY_CASCADE,
    scale_factor: float = 1.1,
) -> list[Detection]:
    """Return faces by descending width. The cost falls with the square of `min_width_px`."""
    downscale = max(1.0, min_width_px / _WINDOW_PX)
    stride = max(1, int(downscale / 2))
    height, width = color.shape[:2]
    if min(height, width) < downscale * _WINDOW_PX:
        return []
    grey = cv2.cvtColor(cv2.resize(color, (width // stride, height // stride)), cv2.COLOR_RGB2GRAY)
    size = round(width / downscale), round(height / downscale)
    image = _stretch_contrast(cv2.resize(grey, size, interpolation=cv2.INTER_AREA))
    rectangles, neighbor_counts = _load_cascade(cascade_name).detectMultiScale2(
        image, scale_factor, _MIN_NEIGHBORS
    )
    detections: list[Detection] = []
    for count, rectangle in sorted(zip(neighbor_counts, map(tuple, rectangles), strict=True), reverse=True):
        # A cascade gives no probability, so the confidence is a monotonic function of the neighbour count.
        confidence = float(count / (count + _MIN_NEIGHBORS))
        detection = Detection(Box(*(round(value * downscale) for value in rectangle)), confidence)
        if not _overlaps_any(detection, detections):
            detections.append(detection)
    return sorted(detections, key=lambda detection: -detection.box.width)


def _detect_with_mirroring(
    color: NDArray[np.uint8], min_width_px: float, cascade_name: str
) -> list[Detection]:
    """Search the mirrored image if the original has no detection, because no cascade is symmetrical."""
    return _detect_faces(color, min_width_px, cascade_name, 1.05) or [
        replace(mirrored, box=mirrored.box._replace(x=color.shape[1] - mirrored.box.x - mirrored.box.width))
        for mirrored in _detect_faces(color[:, ::-1], min_width_px, cascade_name, 1.05)
    ]


def _overlaps_any(detection: Detection, others: list[Detection]) -> bool:
    return any(detection.box.overlaps_with(other.box) for other in others)


def _stretch_contrast(image: cv2.typing.MatLike) -> cv2.typing.MatLike:
    """Scale the maximum to 255. A cascade skips low-contrast windows, which in a dim image are all."""
    return cv2.convertScaleAbs(image, alpha=255 / max(float(image.max()), 1))


def _load_cascade(name: str) -> cv2.CascadeClassifier:
    cascades: dict[str, cv2.CascadeClassifier] = vars(_thread_cascades)
    if name not in cascades:
        path = Path(cv2.__file__).parent / "data" / f"haarcascade_{name}.xml"
        cascades[name] = cv2.CascadeClassifier(str(path))
    return cascades[name]
