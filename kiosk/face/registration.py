"""Robust point-to-plane registration of the reference head to a measured surface."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.face import reference
from kiosk.face.least_squares import accumulate_normal_equations, solve_normal_equations
from kiosk.face.nose import ALL_ROTATIONS, FRONTAL_ROTATIONS, find_nose_candidates
from kiosk.face.pose import Array, Pose, estimate_pca_pose
from kiosk.face.reference import SurfaceSamples
from kiosk.face.surface import Surface, sample_depth

# Coarse-to-fine search. Each stage has a sample spacing (mm), an iteration count, a tolerance (mm), the
# maximum number of candidates that it keeps, and the margin by which their error may exceed the lowest.
_SEARCH_STAGES = ((18.0, 0, 9.0, 60, 0.45), (18.0, 3, 7.0, 14, 0.25), (10.0, 5, 5.0, 3, 0.12))
_FINAL_SPACING_MM, _FINAL_ITERATIONS, _FINAL_TOLERANCE_MM = 7.0, 5, 4.0
_MAX_DEPTH_GAP_MM = 40.0
# Within these limits, the full search clearly lowers the error for about 1 real face in 100.
_MAX_FRONTAL_ERROR, _MAX_FRONTAL_TURN_DEG = 0.46, 40.0


@dataclass(frozen=True, slots=True, eq=False)
class Registration:
    pose: Pose
    shape_coefficients: Array  # the reference's modes, in standard deviations
    error: float  # 0 if the surface equals the fitted head, 1 if it is unrelated


def register_face(surface: Surface, centre_mm: Array) -> Registration | None:
    """Register the reference head near `centre_mm`. Return None if there is no nose tip candidate."""
    pitch_mm = centre_mm[2] / surface.fx
    step = max(1, round(4.5 / pitch_mm))
    points = surface.compute_points(step)
    # Most visitors face the camera, and a good frontal registration makes the full search unnecessary.
    frontal = _select_registration(
        surface, points, *find_nose_candidates(points, centre_mm, step * pitch_mm, FRONTAL_ROTATIONS)
    )
    if frontal and frontal.error < _MAX_FRONTAL_ERROR and frontal.pose.turn_deg < _MAX_FRONTAL_TURN_DEG:
        return frontal
    return _select_registration(
        surface, points, *find_nose_candidates(points, centre_mm, step * pitch_mm, ALL_ROTATIONS)
    )


def _select_registration(
    surface: Surface, points: NDArray[np.float32], rotations: Array, tips: Array
) -> Registration | None:
    if not len(tips):
        return None
    for stage_index, (spacing_mm, iterations, tolerance_mm, max_candidates, error_margin) in enumerate(
        _SEARCH_STAGES
    ):
        rigid_shapes = np.zeros((len(tips), 0))
        errors = _refine_candidates(
            surface,
            reference.get_registration_samples(spacing_mm),
            rotations,
            tips,
            rigid_shapes,
            iterations,
            tolerance_mm,
        )
        order = np.argsort(errors, kind="stable")
        kept_indices = _select_distinct(
            order[errors[order] <= errors[order[0]] + error_margin], rotations, tips, max_candidates
        )
        rotations, tips = rotations[kept_indices], tips[kept_indices]
        if stage_index == 1:
            pca_pose = estimate_pca_pose(points[::3, ::3].reshape(-1, 3).astype(np.float64), tips[0])
            rotations, tips = np.vstack([rotations, [pca_pose.rotation]]), np.vstack([tips, pca_pose.nose_mm])
    shapes = np.zeros((len(tips), reference.MODE_COUNT))
    samples = reference.get_registration_samples(_FINAL_SPACING_MM)
    errors = _refine_candidates(
        surface, samples, rotations, tips, shapes, _FINAL_ITERATIONS, _FINAL_TOLERANCE_MM
    )
    best_index = errors.argmin()
    return Registration(
        Pose(rotations[best_index], tips[best_index]), shapes[best_index], float(errors[best_index])
    )


@njit(cache=True)
def _select_distinct(order: NDArray[np.intp], rotations: Array, tips: Array, count: int) -> NDArray[np.intp]:
    """Return the first `count` indices of `order` whose poses have not converged on an earlier one."""
    kept_indices = np.empty(count, np.int64)
    kept_count = 0
    for i in order:
        for j in kept_indices[:kept_count]:
            squared_distance = trace = 0.0
            for a in range(3):
                squared_distance += (tips[i, a] - tips[j, a]) ** 2
                for b in range(3):
                    trace += rotations[i, a, b] * rotations[j, a, b]
            if squared_distance < 6.0**2 and trace > 2.97:  # trace of a 10 degree rotation
                break
        else:
            kept_indices[kept_count] = i
            kept_count += 1
            if kept_count == count:
                break
    return kept_indices[:kept_count]


@njit(cache=True, fastmath=True)
def _refine_candidates(
    surface: Surface,
    samples: SurfaceSamples,
    rotations: Array,
    tips: Array,
    shapes: Array,
    iterations: int,
    tolerance_mm: float,
) -> Array:
    """Refine each candidate in place by damped Gauss-Newton steps, and return the errors."""
    unknown_count = 6 + shapes.shape[1]
    errors = np.empty(len(tips))
    rows = np.empty((unknown_count + 1, len(samples.points)), np.float32)
    system = np.empty((unknown_count, unknown_count + 1))
    for index in range(len(tips)):
        rotation, tip, shape = rotations[index], tips[index], shapes[index]
        for _ in range(iterations):
            _linearise_residuals(surface, samples, rotation, tip, shape, tolerance_mm, rows)
            accumulate_normal_equations(rows, system)
            damping = len(samples.points) / 25
            for i in range(3):
                system[i, i] += 20 * damping
                system[3 + i, 3 + i] += 0.01 * damping
            for i in range(len(shape)):
                system[6 + i, 6 + i] += damping
                system[6 + i, unknown_count] -= damping * shape[i]
            solve_normal_equations(system)
            _apply_step(rotation, tip, shape, system[:, unknown_count])
        errors[index] = _linearise_residuals(surface, samples, rotation, tip, shape, tolerance_mm, rows)
    return errors


@njit(cache=True, fastmath=True)
def compute_camera_position(r: Array, tip: Array) -> tuple[float, float, float]:
    """Return the camera's position in the coordinates of a head with rotation `r` and nose at `tip`."""
    return (
        -(r[0, 0] * tip[0] + r[1, 0] * tip[1] + r[2, 0] * tip[2]),
        -(r[0, 1] * tip[0] + r[1, 1] * tip[1] + r[2, 1] * tip[2]),
        -(r[0, 2] * tip[0] + r[1, 2] * tip[1] + r[2, 2] * tip[2]),
    )


@njit(cache=True, fastmath=True)
def _linearise_residuals(
    surface: Surface,
    samples: SurfaceSamples,
    rotation: Array,
    tip: Array,
    shape: Array,
    tolerance_mm: float,
    rows: NDArray[np.float32],
) -> float:
    """Fill `rows` with the weighted Jacobian and, in the last row, the residuals. Return the error."""
    points, normals, modes, relief = samples
    r = rotation
    ex, ey, ez = compute_camera_position(r, tip)
    inverse_distance = 1 / np.sqrt(ex * ex + ey * ey + ez * ez)
    rows[:] = 0
    error = visible_weight = missing_relief = total_relief = 1e-9
    for k in range(len(points)):
        nx, ny, nz = normals[k, 0], normals[k, 1], normals[k, 2]
        displacement = 0.0
        for m in range(len(shape)):
            displacement += modes[k, m] * shape[m]
        px, py, pz = (
            points[k, 0] + displacement * nx,
            points[k, 1] + displacement * ny,
            points[k, 2] + displacement * nz,
        )
        view_projection = nx * (ex - px) + ny * (ey - py) + nz * (ez - pz)
        weight = min(1.0, 2.5 * view_projection * inverse_distance - 0.25)
        if weight <= 0:
            continue
        visible_weight += weight
        total_relief += weight * relief[k] ** 2
        x = r[0, 0] * px + r[0, 1] * py + r[0, 2] * pz + tip[0]
        y = r[1, 0] * px + r[1, 1] * py + r[1, 2] * pz + tip[1]
        z = r[2, 0] * px + r[2, 1] * py + r[2, 2] * pz + tip[2]
        gap = z - sample_depth(surface, x, y, z)
        if abs(gap) > _MAX_DEPTH_GAP_MM:
            error += weight
            missing_relief += weight * relief[k] ** 2
            continue
        residual = gap / z * view_projection
        robust_weight = 1 / (1 + (residual / tolerance_mm) ** 2)
        error += weight * (1 - robust_weight)
        # A cheek or a crown is close to a face nearly everywhere, but lacks its relief.
        relief_deficit = -(residual + displacement) * relief[k]
        missing_relief += weight * min(relief[k] ** 2 + 10, max(-0.3 * relief[k] ** 2, relief_deficit))
        w = np.sqrt(weight) * robust_weight
        rows[0, k], rows[1, k], rows[2, k] = (
            w * (py * nz - pz * ny),
            w * (pz * nx - px * nz),
            w * (px * ny - py * nx),
        )
        rows[3, k], rows[4, k], rows[5, k] = w * nx, w * ny, w * nz
        for m in range(len(shape)):
            rows[6 + m, k] = w * modes[k, m]
        rows[-1, k] = w * residual
    # Penalise hidden samples: a rotated head has fewer visible ones, and would fit any smooth surface.
    hidden_weight = 0.25 * (len(points) - visible_weight)
    error += 0.5 * hidden_weight + 0.25 * visible_weight * max(0.0, 0.55 - ez * inverse_distance)
    shape_energy = 0.0
    for m in range(len(shape)):
        shape_energy += shape[m] * shape[m]
    return float(
        error / (visible_weight + hidden_weight) + 0.3 * missing_relief / total_relief + 0.003 * shape_energy
    )


@njit(cache=True, fastmath=True)
def _apply_step(rotation: Array, tip: Array, shape: Array, step: Array) -> None:
    """Apply a small rotation, translation and shape update in place, all in head coordinates."""
    gx, gy, gz = step[0] / 2, step[1] / 2, step[2] / 2
    scale = 2 / (1 + gx * gx + gy * gy + gz * gz)
    for i in range(3):
        a, b, c = rotation[i, 0], rotation[i, 1], rotation[i, 2]
        tip[i] += a * step[3] + b * step[4] + c * step[5]
        # Cayley's formula keeps the rotation proper.
        u, v, w = b * gz - c * gy, c * gx - a * gz, a * gy - b * gx
        rotation[i, 0] = a + scale * (u + v * gz - w * gy)
        rotation[i, 1] = b + scale * (v + w * gx - u * gz)
        rotation[i, 2] = c + scale * (w + u * gy - v * gx)
    for m in range(len(shape)):
        shape[m] += step[6 + m]
