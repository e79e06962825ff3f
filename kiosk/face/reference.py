"""The reference head, sampled for registration and on the canonical grid."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kiosk.face.anatomy import Field, HeadShape, compute_surface_mm

# Standard deviations of the shape parameters that vary most between adults.
_SHAPE_STD = {
    "width_mm": 8.0,
    "eye_height_mm": 4.0,
    "eye_socket_mm": 3.0,
    "mouth_drop_mm": 3.5,
    "lips_mm": 2.0,
    "chin_drop_mm": 7.0,
    "chin_mm": 3.0,
    "brow_mm": 4.5,
    "cheeks_mm": 3.0,
    "jaw_ratio": 0.06,
    "nose_mm": 5.0,
    "nose_width_mm": 4.0,
}
_SCALE_STD = 0.04
MODE_COUNT = len(_SHAPE_STD) + 1


class SurfaceSamples(NamedTuple):
    """Points of the reference head in head millimetres. `modes` move each along its normal."""

    points: NDArray[np.float64]
    normals: NDArray[np.float64]
    modes: NDArray[np.float64]
    relief_mm: NDArray[np.float64]  # height of each point above the smoothed face


def sample_reference_head(x: Field, y: Field) -> SurfaceSamples:
    """Sample the reference head at (`x`, `y`); all fields are NaN outside its outline."""
    shape = HeadShape()
    z = compute_surface_mm(shape, x, y)
    dx = (compute_surface_mm(shape, x + 1, y) - compute_surface_mm(shape, x - 1, y)) / 2
    dy = (compute_surface_mm(shape, x, y + 1) - compute_surface_mm(shape, x, y - 1)) / 2
    normals = np.stack([-dx, -dy, np.ones_like(z)], axis=-1)
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    modes = [
        compute_surface_mm(replace(shape, **{name: getattr(shape, name) + std / 4}), x, y) - z
        for name, std in _SHAPE_STD.items()
    ]
    points = np.stack([x, y, z], axis=-1)
    scale_mode = _SCALE_STD * np.sum(points * normals, axis=-1, keepdims=True)
    along_normal = np.concatenate([4 * np.stack(modes, axis=-1) * normals[..., 2:], scale_mode], axis=-1)
    return SurfaceSamples(
        points, normals, np.nan_to_num(along_normal), _compute_relief_mm(x, y) * normals[..., 2]
    )


def _compute_relief_mm(x: Field, y: Field) -> Field:
    """Return the residual of a low-order polynomial fit to the face: the nose, eye sockets and lips."""

    def build_basis(x: Field, y: Field) -> Field:
        return np.stack([(x / 60) ** (2 * i) * (y / 60) ** j for i in range(3) for j in range(5 - 2 * i)], -1)

    grid_x, grid_y = np.meshgrid(np.arange(-54.0, 55, 3), np.arange(-63.0, 79, 3))
    face_mask = (grid_x / 58) ** 2 + ((grid_y - 8) / 74) ** 2 < 1
    coefficients = np.linalg.lstsq(
        build_basis(grid_x[face_mask], grid_y[face_mask]),
        compute_surface_mm(HeadShape(), grid_x[face_mask], grid_y[face_mask]),
    )[0]
    return np.asarray(compute_surface_mm(HeadShape(), x, y) - build_basis(x, y) @ coefficients)


@cache
def get_registration_samples(spacing_mm: float) -> SurfaceSamples:
    """Return samples from brow to chin, twice as dense on the nose, which constrains the pose most."""
    half_axis = np.arange(0, 66, spacing_mm / 2)
    x, y = np.meshgrid(np.r_[-half_axis[:0:-1], half_axis], np.r_[-half_axis[:0:-1], half_axis])
    columns, rows = np.rint(2 * x / spacing_mm).astype(int), np.rint(2 * y / spacing_mm).astype(int)
    face_mask = (columns % 2 == 0) & (rows % 2 == 0) & ((x / 64) ** 2 + ((y - 8) / 76) ** 2 < 1)
    nose_mask = ((columns + rows) % 2 == 0) & (np.abs(x) < 26) & (y > -18) & (y < 42)
    samples = sample_reference_head(x[face_mask | nose_mask], y[face_mask | nose_mask])
    is_front_facing = samples.normals[:, 2] > 0.25
    return SurfaceSamples(*(field[is_front_facing] for field in samples))
