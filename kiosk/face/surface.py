"""The depth around one head, denoised and resampled to about the same resolution for every camera."""

from typing import NamedTuple

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.frames import Intrinsics

_CROP_RADIUS_MM = 150.0
_PITCH_MM = 2.2
_MAX_DEPTH_STEP_MM = 14.0


class Surface(NamedTuple):
    """A small depth image in millimetres, 0 for no reading, with its own pinhole camera."""

    depth_mm: NDArray[np.float32]
    fx: float
    fy: float
    cx: float
    cy: float

    def compute_points(self, step: int = 1) -> NDArray[np.float32]:
        """Return every `step`th pixel as (x, y, z) in camera millimetres."""
        z = self.depth_mm[::step, ::step]
        rows, columns = np.ogrid[: self.depth_mm.shape[0] : step, : self.depth_mm.shape[1] : step]
        x, y = (columns - self.cx) / self.fx * z, (rows - self.cy) / self.fy * z
        return np.stack([x, y, z], axis=-1, dtype=np.float32)


def crop_surface(
    depth: NDArray[np.uint16], camera: Intrinsics, centre_mm: NDArray[np.float64]
) -> Surface | None:
    """Return the surface around `centre_mm`, or None if too little of the head is in the image."""
    x, y, z = centre_mm
    u, v, radius_px = (
        camera.cx + camera.fx * x / z,
        camera.cy + camera.fy * y / z,
        camera.fx * _CROP_RADIUS_MM / z,
    )
    left, top = max(0, int(u - radius_px)), max(0, int(v - radius_px))
    window = depth[top : max(0, int(v + radius_px) + 1), left : max(0, int(u + radius_px) + 1)]
    step = max(1, round(_PITCH_MM * camera.fx / z))
    if min(window.shape) < 8 * step:
        return None
    despiked = cv2.medianBlur(window, 3 if step < 3 else 5)[::step, ::step]
    depth_mm = _smooth_depth(despiked.astype(np.float32) * np.float32(camera.depth_unit_m * 1000))
    return Surface(
        depth_mm, camera.fx / step, camera.fy / step, (camera.cx - left) / step, (camera.cy - top) / step
    )


@njit(cache=True, fastmath=True)
def _smooth_depth(depth_mm: NDArray[np.float32]) -> NDArray[np.float32]:
    """Average each reading with its neighbours within `_MAX_DEPTH_STEP_MM`, which preserves edges."""
    smoothed = depth_mm.copy()
    for row in range(1, depth_mm.shape[0] - 1):
        for column in range(1, depth_mm.shape[1] - 1):
            z = depth_mm[row, column]
            total = count = np.float32(0)
            for i in range(-1, 2):
                for j in range(-1, 2):
                    neighbour = depth_mm[row + i, column + j]
                    weight = np.float32(abs(neighbour - z) < _MAX_DEPTH_STEP_MM)
                    total += weight * neighbour
                    count += weight
            smoothed[row, column] = total / count
    return smoothed


@njit(cache=True, fastmath=True, forceinline=True)
def sample_depth(surface: Surface, x: float, y: float, z: float) -> float:
    """Return the measured z on the line of sight through (`x`, `y`, `z`), or 0 if there is none."""
    depth = surface.depth_mm
    u, v = surface.cx + surface.fx * x / z, surface.cy + surface.fy * y / z
    if not (z > 0 and 0 <= u < depth.shape[1] - 1 and 0 <= v < depth.shape[0] - 1):
        return 0.0
    column, row = int(u), int(v)
    a, b, c, d = (
        depth[row, column],
        depth[row, column + 1],
        depth[row + 1, column],
        depth[row + 1, column + 1],
    )
    if max(a, b, c, d) - min(a, b, c, d) > 2 * _MAX_DEPTH_STEP_MM:
        return float(depth[int(v + 0.5), int(u + 0.5)])
    u_fraction, v_fraction = u - column, v - row
    return float((a + (b - a) * u_fraction) * (1 - v_fraction) + (c + (d - c) * u_fraction) * v_fraction)
