"""Surface matching by iterative closest points: the baseline of the 2DHMM paper."""

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.features.extractor import FeatureExtractor, Features, Image

type Float64Array = NDArray[np.float64]

_ITERATION_COUNT = 10
_SPACING_MM = 5.0  # between the probe's points
_SEARCH_RADIUS = 2  # in cells, of the closest-point search
_OUTLIER_MM = 5.0


@dataclass(frozen=True)
class Icp(FeatureExtractor[Image]):
    """For roughly aligned depth images. The score is minus the RMS distance in mm after registration."""

    pitch_mm: float

    @property
    def id(self) -> str:
        return f"icp(pitch_mm={self.pitch_mm})"

    def extract_reference(self, image: Image) -> Features:
        """Return each cell's point and unit normal."""
        y_slope, x_slope = np.gradient(image, self.pitch_mm)
        normals = np.dstack([-x_slope, -y_slope, np.ones_like(image)])
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
        return np.dstack([self._compute_points(image), normals]).astype(np.float32)

    def extract_probe(self, image: Image) -> Features:
        """Return sparse central points, which stay within a template's bounds during registration."""
        stride = max(1, round(_SPACING_MM / self.pitch_mm))
        return self._compute_points(image)[::stride, ::stride][
            _compute_central_mask(image)[::stride, ::stride]
        ]

    def compare(self, probe: Features, templates: Features) -> NDArray[np.float32]:
        return np.array(
            [-_compute_rms_distance_mm(probe, template, self.pitch_mm) for template in templates], np.float32
        )

    def _compute_points(self, image: Image) -> Float64Array:
        """Return centred points, so that neither the camera's distance nor a lever arm has to be fitted."""
        y, x = np.indices(image.shape) * self.pitch_mm
        return np.dstack([x - x.mean(), y - y.mean(), image - np.median(image[_compute_central_mask(image)])])


def _compute_central_mask(image: Image) -> NDArray[np.bool_]:
    y, x = (np.linspace(-1, 1, size) for size in image.shape)
    return np.asarray(np.hypot(x, y[:, None]) < 0.8)


def _compute_rms_distance_mm(points: Float64Array, surface: Image, pitch_mm: float) -> float:
    for _ in range(_ITERATION_COUNT):
        jacobian, residuals = _linearise_residuals(points, surface, pitch_mm)
        # The identity damps directions that the surface does not constrain.
        step = np.linalg.solve(jacobian.T @ jacobian + np.eye(6), jacobian.T @ residuals)
        points = points @ np.asarray(cv2.Rodrigues(step[:3])[0], np.float64).T + step[3:]
    return float(np.sqrt(np.mean(residuals**2)))


@njit(cache=True)
def _linearise_residuals(
    points: Float64Array, surface: Image, pitch_mm: float
) -> tuple[Float64Array, Float64Array]:
    """Return the Jacobian for a small rigid motion, and each point's point-to-plane residual.

    Outliers do not affect the fit, and count as `_OUTLIER_MM`.
    """
    row_count, column_count = surface.shape[:2]
    jacobian, residuals = np.zeros((len(points), 6)), np.full(len(points), _OUTLIER_MM)
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        row, column = round(y / pitch_mm + (row_count - 1) / 2), round(x / pitch_mm + (column_count - 1) / 2)
        min_squared_distance, residual, nx, ny, nz = np.inf, np.inf, 0.0, 0.0, 0.0
        for r in range(max(row - _SEARCH_RADIUS, 0), min(row + _SEARCH_RADIUS + 1, row_count)):
            for c in range(max(column - _SEARCH_RADIUS, 0), min(column + _SEARCH_RADIUS + 1, column_count)):
                dx, dy, dz = surface[r, c, 0] - x, surface[r, c, 1] - y, surface[r, c, 2] - z
                squared_distance = dx * dx + dy * dy + dz * dz
                if squared_distance < min_squared_distance:
                    nx, ny, nz = surface[r, c, 3], surface[r, c, 4], surface[r, c, 5]
                    min_squared_distance, residual = squared_distance, dx * nx + dy * ny + dz * nz
        if abs(residual) < _OUTLIER_MM:
            residuals[index] = residual
            jacobian[index, 0], jacobian[index, 3] = y * nz - z * ny, nx
            jacobian[index, 1], jacobian[index, 4] = z * nx - x * nz, ny
            jacobian[index, 2], jacobian[index, 5] = x * ny - y * nx, nz
    return jacobian, residuals
