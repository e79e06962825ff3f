"""The five landmarks: the eyes, the nose tip and the mouth corners, left to right in the image."""

import math

import numpy as np

from kiosk.face.pose import Array

# On a frontal face, from the nose tip, with y down as in an image.
LANDMARKS_MM = np.array([(-31.0, -32.0), (31.0, -32.0), (0.0, 1.0), (-27.0, 33.0), (27.0, 33.0)])


def fit_similarity(source: Array, target: Array) -> Array:
    """Return the 2x3 rotation, scale and translation that maps `source` to `target` in least squares."""
    source_mean, target_mean = source.mean(0), target.mean(0)
    source_offsets, target_offsets = (source - source_mean) @ (1, 1j), (target - target_mean) @ (1, 1j)
    factor = np.vdot(source_offsets, target_offsets) / np.vdot(source_offsets, source_offsets)
    linear = np.array([[factor.real, -factor.imag], [factor.imag, factor.real]])
    return np.column_stack([linear, target_mean - linear @ source_mean])


def is_turned(landmarks_px: Array) -> bool:
    """Return whether the nose tip is off the midpoint of the eyes by over a sixth of their distance."""
    left_eye, right_eye, nose = landmarks_px[:3]
    axis = right_eye - left_eye
    return bool(abs((nose - (left_eye + right_eye) / 2) @ axis) > axis @ axis / 6)


def compute_roll_deg(landmarks_px: Array) -> float:
    """Return the roll, positive anticlockwise in the image."""
    matrix = fit_similarity(LANDMARKS_MM, landmarks_px)
    return math.degrees(math.atan2(matrix[0, 1], matrix[0, 0]))
