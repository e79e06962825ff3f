"""The canonical grid: a frontal view in millimetres from the nose tip, shared by colour and depth."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from kiosk.face import reference
from kiosk.face.reference import SurfaceSamples

Plane = NDArray[np.float32]

PITCH_MM = 2.0
COLUMNS, ROWS = 72, 80
TOP_MM = 85.0
X_MM, Y_MM = np.meshgrid(
    (np.arange(COLUMNS) - (COLUMNS - 1) / 2) * PITCH_MM, TOP_MM - np.arange(ROWS) * PITCH_MM
)
INNER_MASK = (X_MM / 54) ** 2 + ((Y_MM - 4) / 66) ** 2 < 1  # brows to chin, without hair and ears


@cache
def get_reference_samples() -> SurfaceSamples:
    """Return the reference head at every cell; NaN outside its outline."""
    return reference.sample_reference_head(X_MM, Y_MM)


@cache
def get_reference_depth_mm() -> Plane:
    """Return the reference head's z; outside its outline, the z of the ears."""
    return np.nan_to_num(get_reference_samples().points[..., 2], nan=-85).astype(np.float32)


@cache
def get_frontal_visibility() -> Plane:
    """Return each cell's visibility in a frontal view: the z component of its normal."""
    return np.nan_to_num(get_reference_samples().normals[..., 2]).astype(np.float32)
