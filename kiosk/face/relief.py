"""A face's relief: its frontal depth from the mouth to the forehead, without its overall curvature."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.face import grid
from kiosk.face.grid import Plane

# The last axis has the height in millimetres (0 where nothing was measured) and the cell's measured fraction.
type Relief = NDArray[np.float32]

RELIEF_ID = "relief/1"  # change it with the output of `extract_relief`, so that cached templates are rebuilt
_MIN_VISIBILITY = 0.25
_CURVATURE_SIGMA_CELLS = 2.5
_REGION = np.s_[4:35, 4:32]


def extract_relief(depth_mm: Plane, visibility: Plane) -> Relief:
    """Return the relief of canonical planes, at half their resolution."""
    # Unmeasured cells hold a fitted or inpainted face, which must not count as evidence.
    measured = (visibility > _MIN_VISIBILITY).astype(np.float32)
    deviation_mm = _downsample_plane((depth_mm - grid.get_reference_depth_mm()) * measured)
    coverage = _downsample_plane(measured)
    curvature_mm = _blur_plane(deviation_mm) / (_blur_plane(coverage) + 1e-3)
    height_mm = deviation_mm + (_get_reference_height_mm() - curvature_mm) * coverage
    return np.stack([height_mm[_REGION], coverage[_REGION]], axis=-1, dtype=np.float32)


@cache
def get_relief_coordinates_mm() -> tuple[Plane, Plane]:
    """Return the x and the y of each cell of a relief."""
    x_mm, y_mm = (_downsample_plane(axis.astype(np.float32))[_REGION] for axis in (grid.X_MM, grid.Y_MM))
    return x_mm, y_mm


@cache
def _get_reference_height_mm() -> Plane:
    reference_mm = _downsample_plane(grid.get_reference_depth_mm())
    return reference_mm - _blur_plane(reference_mm)


def _downsample_plane(plane: Plane) -> Plane:
    return np.asarray(cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.float32)


def _blur_plane(plane: Plane) -> Plane:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), _CURVATURE_SIGMA_CELLS), np.float32)
