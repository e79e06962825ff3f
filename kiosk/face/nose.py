"""Nose tip candidates.

The nearest point is often a cap, a fringe, a chin or a shoulder. So every local maximum along each candidate
orientation of the head is returned, and registration selects among them.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from kiosk.face.pose import Array, compute_frontal_rotation

ALL_ROTATIONS = Rotation.from_euler(
    "YX",
    [(yaw, pitch) for yaw in (0, -25, 25, -50, 50, -75, 75) for pitch in (0, -28, 28)],
    degrees=True,
).as_matrix()
FRONTAL_ROTATIONS = ALL_ROTATIONS[:3]  # every pitch, since one alone can miss a flat nose
_PEAKS_PER_ROTATION = 6
_HEAD_RADIUS_MM = 140.0
_PEAK_RADIUS_MM = 18.0


def find_nose_candidates(
    points_mm: NDArray[np.float32], centre_mm: Array, pitch_mm: float, relative_rotations: Array
) -> tuple[Array, Array]:
    """Return rotations, and a nose tip for each, from an image of points that are `pitch_mm` apart."""
    rotations = compute_frontal_rotation(centre_mm) @ relative_rotations
    radius_px = max(2, round(_PEAK_RADIUS_MM / pitch_mm))
    prominences = np.zeros((len(rotations), _PEAKS_PER_ROTATION))
    tips = np.zeros((*prominences.shape, 3))
    heights = np.full([side + 2 * radius_px for side in points_mm.shape[:2]], -1e6, np.float32)
    _find_peaks(points_mm, centre_mm, rotations, radius_px, heights, prominences, tips)
    peak_indices = prominences.nonzero()
    return rotations[peak_indices[0]], tips[peak_indices]


@njit(cache=True, fastmath=True)
def _find_peaks(
    points: NDArray[np.float32],
    centre: Array,
    rotations: Array,
    radius_px: int,
    heights: NDArray[np.float32],
    prominences: Array,
    tips: Array,
) -> None:
    """Fill `prominences` and `tips` with each rotation's highest peaks. `heights` is a padded buffer."""
    row_count, column_count, _ = points.shape
    head_mask = np.empty((row_count, column_count), np.bool_)
    for row in range(row_count):
        for column in range(column_count):
            x, y, z = points[row, column]
            head_mask[row, column] = (x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (
                z - centre[2]
            ) ** 2 < _HEAD_RADIUS_MM**2
    for rotation_index in range(len(rotations)):
        a, b, c = rotations[rotation_index, :, 2]
        for row in range(row_count):
            for column in range(column_count):
                if head_mask[row, column]:
                    height = (
                        a * points[row, column, 0] + b * points[row, column, 1] + c * points[row, column, 2]
                    )
                    heights[row + radius_px, column + radius_px] = height
        for row in range(row_count):
            for column in range(column_count):
                if head_mask[row, column]:
                    prominence = _compute_prominence(heights, row + radius_px, column + radius_px, radius_px)
                    if prominence > 0:
                        min_index = 0
                        for index in range(1, _PEAKS_PER_ROTATION):
                            if prominences[rotation_index, index] < prominences[rotation_index, min_index]:
                                min_index = index
                        if prominence > prominences[rotation_index, min_index]:
                            prominences[rotation_index, min_index] = prominence
                            for axis in range(3):
                                tips[rotation_index, min_index, axis] = points[row, column, axis]


@njit(cache=True, fastmath=True, forceinline=True)
def _compute_prominence(heights: NDArray[np.float32], row: int, column: int, radius_px: int) -> float:
    """Return a local maximum's summed height above its neighbours at `radius_px`; 0 for other points."""
    height = heights[row, column]
    for i in range(-1, 2):
        for j in range(-1, 2):
            if heights[row + i, column + j] > height:
                return 0.0
    prominence = 0.0
    for i in range(-1, 2):
        for j in range(-1, 2):
            difference = height - heights[row + i * radius_px, column + j * radius_px]
            # A neighbour outside the head's outline gets half the maximum weight.
            prominence += min(difference, 15.0) if difference < 1e5 else 7.0
    return prominence
