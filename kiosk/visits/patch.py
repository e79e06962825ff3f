"""A thumbnail of a face, to detect a change of person or pose at a fraction of the cost of an analysis."""

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.face.detector import Box

_SIDE_PX, _SEARCH_MARGIN_PX = 24, 4
_FACE_FRACTION = 0.6  # of the box's side: brows to mouth, without background
_MIN_CORRELATION = 0.8  # two people reached 0.76; consecutive frames of one, at least 0.87


class FacePatch:
    def __init__(self, color: NDArray[np.uint8], box: Box) -> None:
        inner = slice(_SEARCH_MARGIN_PX, -_SEARCH_MARGIN_PX)
        self._template = _extract_thumbnail(color, box)[inner, inner]

    def is_unchanged(self, color: NDArray[np.uint8], box: Box) -> bool:
        correlations = cv2.matchTemplate(_extract_thumbnail(color, box), self._template, cv2.TM_CCOEFF_NORMED)
        return bool(correlations.max() >= _MIN_CORRELATION)


def _extract_thumbnail(color: NDArray[np.uint8], box: Box) -> NDArray[np.float32]:
    """Return the band-passed intensity: shading, which is alike on all faces, would dominate otherwise."""
    side_px = 2 * (_SIDE_PX + 2 * _SEARCH_MARGIN_PX)  # oversampled, against aliasing
    step_px = _FACE_FRACTION * box.width / (2 * _SIDE_PX)
    left, top = box.centre - step_px * side_px / 2
    matrix = np.array([[step_px, 0, left], [0, step_px, top]])
    crop = cv2.warpAffine(color, matrix, (side_px, side_px), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    grey = cv2.pyrDown(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32))
    return np.asarray(grey - cv2.blur(grey, (7, 7)), np.float32)
