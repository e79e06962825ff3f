"""Measurements of a face's depth: of the registered relief, and of the raw patch under the face's box."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.face.analyzer import PATCH_SIZE
from kiosk.face.grid import Plane
from kiosk.face.observation import FaceObservation
from kiosk.face.pose import Array
from kiosk.face.relief import Relief, extract_relief, get_relief_coordinates_mm
from kiosk.liveness.classifier import score_relief

_MAX_PATCH_OFFSET_MM = 60.0  # from the median; other readings are the background or an occluder
_MAX_HEIGHT_MM = 8.0  # limits the influence of hair and spikes
_MIN_CELL_COVERAGE = 0.5
_PROFILE_TURN_DEG = 90.0
_ROW_SHIFTS = np.arange(-2, 3)


@dataclass(frozen=True, slots=True, eq=False)
class DepthMeasurement:
    """One frame's depth at a face. `patch` has the layout of a relief, in the camera's view."""

    patch: Relief
    turn_deg: float = 0.0
    registration_error: float = 1.0
    relief: Relief | None = None  # None if the depth failed registration
    score: float = 0.0  # the classifier's log odds for `relief`


class SheetFit(NamedTuple):
    sag_mm: float  # from the centre of the patch to its left and right edges
    quadric_residual_mm: float
    sheet_residual_mm: float  # from any horizontal profile with a vertical bend, which no nose fits


def measure_depth(observation: FaceObservation) -> DepthMeasurement | None:
    """Return None without a face, without depth, or for a registered face that fails a quality check."""
    view, pose, patch_mm = observation.frontal_view, observation.pose, observation.depth_patch_mm
    if patch_mm is None or (view is not None and observation.rejection_reason):
        return None
    offsets_mm = patch_mm - (np.median(patch_mm[patch_mm > 0]) if patch_mm.any() else 0)
    is_measured = (patch_mm > 0) & (np.abs(offsets_mm) < _MAX_PATCH_OFFSET_MM)
    patch = np.stack([offsets_mm * is_measured, is_measured], axis=-1, dtype=np.float32)
    if view is None or pose is None:
        return DepthMeasurement(patch, _PROFILE_TURN_DEG if observation.is_turned else 0.0)
    relief = extract_relief(view.depth_mm, view.visibility)
    return DepthMeasurement(
        patch, pose.turn_deg, observation.registration_error, relief, score_relief(relief)
    )


def measure_noise_mm(relief: Relief) -> float:
    """Return the RMS of the antisymmetric part of `relief`.

    A face is nearly symmetric, and depth errors are independent across its midline. This therefore measures
    the error that remains at the scale of the facial features, including any that is fixed between frames.
    """
    heights_mm, mask = _get_smoothed_heights(relief)
    mask &= mask[:, ::-1]
    differences_mm = (heights_mm - heights_mm[:, ::-1])[mask] / 2
    return float(np.sqrt(np.mean(differences_mm**2))) if mask.any() else _MAX_HEIGHT_MM


def measure_coverage(relief: Relief) -> float:
    """Return the measured fraction of the eyes, nose and cheeks."""
    return float(relief[..., 1][_get_central_mask()].mean())


def compute_similarity(relief: Relief, references: Sequence[Relief]) -> float:
    """Return the best correlation of `relief` with any of `references`, over their symmetric parts.

    An expression moves the registration up or down the face, so small vertical shifts are searched too.
    """
    heights_mm, mask = _get_symmetric_heights(relief)
    rows = (np.arange(len(mask)) + _ROW_SHIFTS[:, None]) % len(mask)
    reference_mm, reference_mask = map(np.array, zip(*map(_get_symmetric_heights, references), strict=True))
    weights = (mask[rows][:, None] & reference_mask).reshape(len(rows), len(references), -1)
    planes = heights_mm[rows].reshape(len(rows), 1, -1), reference_mm.reshape(len(references), -1)
    first, second = (plane * weights for plane in planes)
    counts = np.maximum(weights.sum(-1, dtype=np.float32), 1)

    def compute_covariance(a: Plane, b: Plane) -> Plane:
        return np.asarray(np.vecdot(a, b) - a.sum(-1) * b.sum(-1) / counts)

    variances = compute_covariance(first, first) * compute_covariance(second, second)
    return float(np.max(compute_covariance(first, second) / np.sqrt(np.maximum(variances, 1e-6))))


def fit_sheet(patch: Relief) -> SheetFit:
    """Fit the shapes that paper can take to the measured cells of `patch`, of which there must be some."""
    sums_mm, coverage = patch.reshape(-1, 2).T
    mask = coverage > _MIN_CELL_COVERAGE
    heights_mm = sums_mm[mask] / coverage[mask]
    (coefficients, quadric_residual_mm), (_, sheet_residual_mm) = (
        _fit_basis(basis[mask], heights_mm) for basis in _get_sheet_bases()
    )
    return SheetFit(abs(float(coefficients[0])), quadric_residual_mm, sheet_residual_mm)


def _fit_basis(basis: Array, heights_mm: Plane) -> tuple[Array, float]:
    """Return the least-squares coefficients and the RMS residual."""
    gram = basis.T @ basis + 1e-6 * np.eye(basis.shape[1])
    coefficients = np.linalg.solve(gram, basis.T @ heights_mm)
    residuals_mm = heights_mm - basis @ coefficients
    return coefficients, float(np.sqrt(residuals_mm @ residuals_mm / len(residuals_mm)))


def _get_smoothed_heights(relief: Relief) -> tuple[Plane, NDArray[np.bool_]]:
    """Return the heights without pixel noise, and the mask of the measured central cells."""
    blurred = np.asarray(cv2.GaussianBlur(relief, (3, 3), 0.6), np.float32)
    heights_mm = blurred[..., 0] / np.maximum(blurred[..., 1], 1e-3)
    mask = (relief[..., 1] > _MIN_CELL_COVERAGE) & _get_central_mask()
    return heights_mm.clip(-_MAX_HEIGHT_MM, _MAX_HEIGHT_MM), mask


def _get_symmetric_heights(relief: Relief) -> tuple[Plane, NDArray[np.bool_]]:
    """Average each cell with its mirror image, or use whichever of the two was measured."""
    return _get_smoothed_heights(np.add(relief, relief[:, ::-1], dtype=np.float32))


@cache
def _get_central_mask() -> NDArray[np.bool_]:
    """Return the cells that expressions and hair rarely change."""
    x_mm, y_mm = get_relief_coordinates_mm()
    return (np.abs(x_mm) < 44) & (y_mm > -20) & (y_mm < 56)


@cache
def _get_sheet_bases() -> tuple[Array, Array]:
    """Return a quadric's terms, the horizontal sag first; and a term for each column with a vertical bend."""
    rows, columns = np.indices((PATCH_SIZE, PATCH_SIZE)).reshape(2, -1)
    x, y = 2 * columns / (PATCH_SIZE - 1) - 1, 2 * rows / (PATCH_SIZE - 1) - 1
    vertical_terms = [y, x * y, y * y]
    return (
        np.column_stack([x * x, x, np.ones_like(x), *vertical_terms]),
        np.column_stack([np.eye(PATCH_SIZE)[columns], *vertical_terms]),
    )
