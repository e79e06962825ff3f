"""Map a face without depth onto the canonical grid, by its landmarks or a generic face template."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.face import grid
from kiosk.face.anatomy import HeadShape
from kiosk.face.canonical import CanonicalFace
from kiosk.face.detector import BOX_MM, Box
from kiosk.face.grid import Plane
from kiosk.face.landmarks import LANDMARKS_MM, compute_roll_deg, fit_similarity
from kiosk.face.portrait import crop_portrait, crop_upright
from kiosk.face.pose import Array

_SEARCH_PITCH_MM = 3.0
_TEMPLATE_SIZE = (38, 40)
_TEMPLATE_CENTRE_MM = 10.0  # above the nose tip
_SEARCH_MARGIN_PX = 5


class Alignment(NamedTuple):
    correlation: float  # with the template
    centre_px: Array
    px_per_mm: float
    roll_deg: float

    def get_midline_px(self, height_mm: float) -> Array:
        """Return the pixel on the face's midline at `height_mm` above the nose tip."""
        roll = np.radians(self.roll_deg)
        up = -np.array([np.sin(roll), np.cos(roll)])
        return np.asarray(self.centre_px + up * (height_mm - _TEMPLATE_CENTRE_MM) * self.px_per_mm)


def align_face(grey: NDArray[np.uint8], box: Box) -> Alignment:
    """Hill-climb from the detector's `box` to the scale, roll and position that match the template best."""

    def score_alignment(alignment: Alignment) -> float:
        """Return the correlation, less a penalty for deviating from `box`: the template is coarse."""
        log_scale, shift = (
            np.log(alignment.px_per_mm * BOX_MM / box.width),
            (alignment.centre_px - box.centre) / box.width,
        )
        return float(
            alignment.correlation
            - 8 * log_scale**2
            - 4 * shift @ shift
            - 0.03 * (alignment.roll_deg / 10) ** 2
        )

    best = max(
        (_match_template(grey, box.centre, box.width / BOX_MM, roll) for roll in (0, -12, 12)),
        key=score_alignment,
    )
    for scale_step, roll_step_deg in ((1.08, 6), (1.04, 3), (1.02, 1.5)):
        for steps in (
            [(scale_step, 0.0), (1 / scale_step, 0.0)],
            [(1.0, roll_step_deg), (1.0, -roll_step_deg)],
        ):
            candidates = [
                _match_template(grey, best.centre_px, best.px_per_mm * a, best.roll_deg + b) for a, b in steps
            ]
            best = max([best, *candidates], key=score_alignment)
    return best


def align_landmarks(landmarks_px: Array) -> Alignment:
    """Return the alignment that fits a detector's five landmarks. It replaces the template search."""
    matrix = fit_similarity(LANDMARKS_MM, landmarks_px)
    centre_px = matrix @ (0, -_TEMPLATE_CENTRE_MM, 1)
    return Alignment(1.0, centre_px, float(np.hypot(*matrix[0, :2])), compute_roll_deg(landmarks_px))


def build_photo_face(
    color: NDArray[np.uint8], grey: NDArray[np.uint8], alignment: Alignment
) -> CanonicalFace:
    centre_px, step_px = (
        alignment.get_midline_px(float(grid.Y_MM.mean())),
        alignment.px_per_mm * grid.PITCH_MM,
    )
    intensity = crop_upright(grey, centre_px, step_px, alignment.roll_deg, (grid.COLUMNS, grid.ROWS)).astype(
        np.float32
    )
    portrait = crop_portrait(color, alignment.get_midline_px(0), alignment.px_per_mm, alignment.roll_deg)
    return CanonicalFace(intensity, None, grid.get_frontal_visibility(), portrait)


def _match_template(
    grey: NDArray[np.uint8], centre_px: Array, px_per_mm: float, roll_deg: float
) -> Alignment:
    size = (_TEMPLATE_SIZE[0] + 2 * _SEARCH_MARGIN_PX, _TEMPLATE_SIZE[1] + 2 * _SEARCH_MARGIN_PX)
    step_px = px_per_mm * _SEARCH_PITCH_MM
    view = _filter_band_pass(
        np.log(crop_upright(grey, centre_px, step_px, roll_deg, size).astype(np.float32) + 8)
    )
    correlation = cv2.matchTemplate(view, _get_template(), cv2.TM_CCOEFF_NORMED)
    upsampled = cv2.resize(correlation, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    _, peak, _, peak_location = cv2.minMaxLoc(upsampled)
    dx, dy = ((np.array(peak_location) + 0.5) / 4 - 0.5 - _SEARCH_MARGIN_PX) * step_px
    cos, sin = np.cos(np.radians(roll_deg)), np.sin(np.radians(roll_deg))
    shift = np.array([cos * dx + sin * dy, cos * dy - sin * dx])
    return Alignment(peak, centre_px + shift, px_per_mm, roll_deg)


def _filter_band_pass(image: Plane) -> Plane:
    band = cv2.GaussianBlur(image, (0, 0), 0.7) - cv2.GaussianBlur(image, (0, 0), 3)
    return np.asarray(np.tanh(band / (2 * np.abs(band).mean() + 1e-6)), np.float32)


@cache
def _get_template() -> Plane:
    """Return a template of the dark regions of every face: eyes, brows, nostrils and mouth."""
    shape, (width, height) = HeadShape(), _TEMPLATE_SIZE
    abs_x = np.abs(np.arange(width) - (width - 1) / 2) * _SEARCH_PITCH_MM
    y = _TEMPLATE_CENTRE_MM - (np.arange(height)[:, None] - (height - 1) / 2) * _SEARCH_PITCH_MM
    eye_x, eye_y = shape.eye_spacing_mm / 2 + 2, shape.eye_height_mm
    marks = [  # darkness, x, y, half-width, half-height
        (1.0, eye_x - 1, eye_y, 11, 4.5),
        (0.6, eye_x + 1, eye_y + 16, 15, 4),
        (0.3, eye_x - 14, eye_y + 4, 5, 8),
        (0.6, 10, -11, 8, 3.5),
        (0.7, 0, -shape.mouth_drop_mm, 20, 4),
        (-0.3, 0, 15, 5, 20),
    ]
    darkness = sum(
        a * np.exp(-0.5 * (((abs_x - mx) / w) ** 2 + ((y - my) / h) ** 2)) for a, mx, my, w, h in marks
    )
    return _filter_band_pass(-np.asarray(darkness, np.float32))
