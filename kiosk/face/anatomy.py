"""A parametric face, built from adult anthropometric figures, not from a scan.

Head coordinates are millimetres from the nose tip: x to the viewer's right, y up, z out of the face. The
defaults are the reference head that poses are measured against; the simulator varies them.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator

Field = NDArray[np.float64]

_build_spline = lru_cache(maxsize=128)(PchipInterpolator)  # construction costs more than evaluation


@dataclass(frozen=True, slots=True)
class HeadShape:
    width_mm: float = 146.0
    crown_mm: float = 142.0  # above the nose tip, as are the eyes
    eye_height_mm: float = 31.0
    eye_spacing_mm: float = 63.0  # between the pupils
    eye_socket_mm: float = 8.0
    mouth_drop_mm: float = 36.0  # below the nose tip, as is the chin
    mouth_width_mm: float = 50.0
    lips_mm: float = 4.5
    chin_drop_mm: float = 84.0
    chin_mm: float = 0.0  # chin protrusion relative to the reference
    brow_mm: float = 0.0
    cheeks_mm: float = 3.0
    jaw_ratio: float = 0.84  # width at the mouth over width at the eyes
    nose_mm: float = 24.0  # height of the tip above the underlying face
    nose_width_mm: float = 35.0


def compute_half_width_mm(shape: HeadShape, y: Field) -> Field:
    """Return the half-width of the head's frontal outline at height `y`."""
    eye_y, mouth_y, chin_y, crown_y = (
        shape.eye_height_mm,
        -shape.mouth_drop_mm,
        -shape.chin_drop_mm,
        shape.crown_mm,
    )
    heights = [
        chin_y - 6,
        chin_y,
        (chin_y + mouth_y) / 2,
        mouth_y,
        5,
        eye_y,
        eye_y + 45,
        crown_y - 30,
        crown_y - 8,
        crown_y,
    ]
    jaw_ratio = shape.jaw_ratio
    ratios = [0, 0.5 * jaw_ratio, 0.88 * jaw_ratio, jaw_ratio + 0.04, 0.98, 1, 1, 0.8, 0.45, 0]
    return shape.width_mm / 2 * _interpolate_curve(heights, ratios, y)


def compute_surface_mm(shape: HeadShape, x: Field, y: Field) -> Field:
    """Return the skin's z at (`x`, `y`) on the front half of the head; NaN outside its outline."""
    z = (
        _compute_skull_mm(shape, x, y)
        + _compute_features_mm(shape, np.abs(x), y)
        + _compute_nose_mm(shape, x, y)
    )
    origin = np.zeros(1)
    return z - (
        _compute_skull_mm(shape, origin, origin) + _compute_features_mm(shape, origin, origin) + shape.nose_mm
    )


def _compute_skull_mm(shape: HeadShape, x: Field, y: Field) -> Field:
    eye_y, mouth_y, chin_y, crown_y = (
        shape.eye_height_mm,
        -shape.mouth_drop_mm,
        -shape.chin_drop_mm,
        shape.crown_mm,
    )
    chin_offset, brow_offset = shape.chin_mm, shape.brow_mm
    profile = [
        (chin_y - 6, -75),
        (chin_y, -34.5 + chin_offset),
        (chin_y + 13, -18.5 + chin_offset),
        (mouth_y - 17, -17.4 + chin_offset / 2),
        (mouth_y, -14.2),
        (mouth_y / 2, -18.6),
        (5, -26),
        (eye_y, -26.6),
        (eye_y + 22, -19.6 + brow_offset),
        (eye_y + 50, -24.7 + brow_offset / 2),
        (crown_y - 30, -43),
        (crown_y - 8, -70),
        (crown_y, -105),
    ]
    midline = _interpolate_curve([height for height, _ in profile], [z for _, z in profile], y)
    relative_x = np.abs(x) / np.maximum(compute_half_width_mm(shape, y), 1e-6)
    # Sections are superellipses back to the ears: flatter across the brow than around the mouth.
    exponent = _interpolate_curve([mouth_y, eye_y, eye_y + 50], [1.8, 2.45, 2.2], y)
    section = (1 - np.minimum(relative_x, 1) ** exponent) ** (1 / exponent)
    ear_z = -105.0
    return np.where(relative_x < 1, ear_z + (midline - ear_z) * section, np.nan)


def _compute_features_mm(shape: HeadShape, abs_x: Field, y: Field) -> Field:
    eye_x, eye_y, mouth_y = shape.eye_spacing_mm / 2, shape.eye_height_mm, -shape.mouth_drop_mm
    return (
        -shape.eye_socket_mm * _evaluate_gaussian(abs_x - eye_x + 6, y - eye_y, 15, 11)
        + 0.35 * shape.eye_socket_mm * _evaluate_gaussian(abs_x - eye_x, y - eye_y, 8, 6)
        + shape.cheeks_mm * _evaluate_gaussian(abs_x - eye_x - 10, y - 2, 16, 18)
        + shape.lips_mm * _evaluate_gaussian(abs_x, y - mouth_y - 6, shape.mouth_width_mm / 3.2, 5)
        + 0.8 * shape.lips_mm * _evaluate_gaussian(abs_x, y - mouth_y + 6, shape.mouth_width_mm / 3.6, 4)
    )


def _compute_nose_mm(shape: HeadShape, x: Field, y: Field) -> Field:
    eye_y = shape.eye_height_mm
    ridge = _interpolate_curve(
        [-18, -13, -8, -1.5, 7, eye_y * 0.65, eye_y + 3, eye_y + 16],
        [0, 0.25, 0.74, 1, 0.96, 0.66, 0.28, 0],
        y,
    )
    sigma = shape.nose_width_mm * _interpolate_curve([-12, -2, 14, eye_y], [0.25, 0.27, 0.24, 0.18], y)
    wings = 0.12 * _evaluate_gaussian(np.abs(x) - 0.38 * shape.nose_width_mm, y + 3, 4, 6)
    return shape.nose_mm * (ridge * np.exp(-0.5 * (x / sigma) ** 2) + wings)


def _evaluate_gaussian(dx: Field, dy: Field, width_mm: float, height_mm: float) -> Field:
    return np.exp(-0.5 * ((dx / width_mm) ** 2 + (dy / height_mm) ** 2))


def _interpolate_curve(knots: list[float], values: list[float], positions: Field) -> Field:
    """Evaluate a monotone cubic spline, which never overshoots `values` and is constant outside `knots`."""
    return np.asarray(_build_spline(tuple(knots), tuple(values))(np.clip(positions, knots[0], knots[-1])))
