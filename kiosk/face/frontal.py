"""Resample a registered head's colour and depth onto the canonical grid."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.face import grid
from kiosk.face.canonical import CanonicalFace
from kiosk.face.grid import Plane
from kiosk.face.portrait import CENTRE_MM, crop_portrait
from kiosk.face.pose import Array, Pose
from kiosk.face.registration import Registration, compute_camera_position
from kiosk.face.surface import Surface, sample_depth
from kiosk.frames import Intrinsics

_MAX_DEVIATION_MM = 22.0
_BACKGROUND_Z_MM = -85.0
_ITERATIONS = 3


class FrontalView(NamedTuple):
    """The measurements of each cell, before occluded cells are inpainted."""

    intensity: Plane
    depth_mm: Plane  # head z; the fitted head's where nothing was measured
    visibility: Plane  # from 0 (occluded) to 1 (facing the camera)


def compute_frontal_view(
    color: NDArray[np.uint8], camera: Intrinsics, surface: Surface, registration: Registration
) -> FrontalView:
    pose = registration.pose
    pinhole = np.array([camera.fx, camera.fy, camera.cx, camera.cy], float)
    depth_mm, visibility, pixels = _project_onto_surface(
        surface,
        *_get_reference_planes(),
        pose.rotation,
        pose.nose_mm,
        registration.shape_coefficients,
        pinhole,
    )
    intensity, coverage = _sample_intensity(color, pixels, grid.PITCH_MM * camera.fx / pose.nose_mm[2])
    return FrontalView(intensity, depth_mm, visibility * coverage)


def build_canonical_face(
    color: NDArray[np.uint8], camera: Intrinsics, pose: Pose, view: FrontalView
) -> CanonicalFace:
    """Inpaint occluded cells from their mirror image if that is more visible, else from neighbours."""
    confidence = np.clip((view.visibility - 0.15) / 0.35, 0, 1)
    confidence = _blur_plane(cv2.erode(confidence, np.ones((3, 3), np.uint8)), 1) * (confidence > 0)
    mirrored = confidence[:, ::-1]
    direct_weight, mirror_weight = confidence**2, 4 * mirrored**2 * np.maximum(mirrored - confidence, 0)
    known_weight = np.minimum(3 * (direct_weight + mirror_weight), 1)
    blurred_weight = _blur_long_tailed(known_weight)

    def inpaint_plane(plane: Plane) -> Plane:
        merged = (
            known_weight
            * (direct_weight * plane + mirror_weight * plane[:, ::-1])
            / (direct_weight + mirror_weight + 1e-6)
        )
        return np.asarray(
            merged + (1 - known_weight) * _blur_long_tailed(merged) / (blurred_weight + 1e-9), np.float32
        )

    reference_mm = grid.get_reference_depth_mm()
    centre_px, above_px = pose.project_points(CENTRE_MM + np.array([[0, 0, 0], [0, 50, 0]]), camera)
    dx, dy = above_px - centre_px
    portrait = crop_portrait(color, centre_px, camera.fx / pose.nose_mm[2], np.degrees(np.arctan2(-dx, -dy)))
    return CanonicalFace(
        inpaint_plane(view.intensity),
        inpaint_plane(view.depth_mm - reference_mm) + reference_mm,
        view.visibility,
        portrait,
    )


def _blur_long_tailed(plane: Plane) -> Plane:
    """Blur `plane` with a long-tailed kernel, whose support covers any hole."""
    return np.asarray(
        _blur_plane(plane, 2) + 0.02 * cv2.blur(plane, (25, 25)) + 1e-4 * plane.mean(), np.float32
    )


def _blur_plane(plane: cv2.typing.MatLike, sigma: float) -> Plane:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE), np.float32)


def _sample_intensity(color: NDArray[np.uint8], pixels: Plane, cell_px: float) -> tuple[Plane, Plane]:
    """Return the intensity at `pixels`, and the fraction of each cell that has colour data."""
    height, width = color.shape[:2]
    left, top, box_width, box_height = cv2.boundingRect(pixels.reshape(-1, 2))
    right, bottom = np.clip(left + box_width + 4, 1, width), np.clip(top + box_height + 4, 1, height)
    left, top = np.clip(left - 4, 0, right - 1), np.clip(top - 4, 0, bottom - 1)
    grey = cv2.cvtColor(color[top:bottom, left:right], cv2.COLOR_RGB2GRAY)
    # Colour-to-depth alignment writes pure black where it has no colour sample.
    layers = cv2.merge([grey, (grey > 0).view(np.uint8)]).astype(np.float32)
    if cell_px > 1.3:
        layers = _blur_plane(layers, 0.45 * cell_px)
    cells = cv2.remap(layers, pixels - np.array([left, top], np.float32), None, cv2.INTER_LINEAR)
    total, coverage = np.asarray(cells, np.float32).transpose(2, 0, 1)
    return total / np.maximum(coverage, 1e-3), coverage


@cache
def _get_reference_planes() -> tuple[Plane, Plane, Plane]:
    """Return the reference head's points, normals (zero where it is too steep) and modes along z."""
    head = grid.get_reference_samples()
    is_usable = (np.nan_to_num(head.normals[..., 2]) > 0.15)[..., None]
    points = np.dstack(
        [grid.X_MM, grid.Y_MM, np.where(is_usable[..., 0], head.points[..., 2], _BACKGROUND_Z_MM)]
    )
    normals, modes = (
        np.where(is_usable, head.normals, 0),
        np.where(is_usable, head.modes / head.normals[..., 2:], 0),
    )
    return (
        points.astype(np.float32),
        normals.astype(np.float32),
        modes.transpose(2, 0, 1).astype(np.float32, "C"),
    )


@njit(cache=True, fastmath=True)
def _project_onto_surface(
    surface: Surface,
    points: Plane,
    normals: Plane,
    modes: Plane,
    r: Array,
    tip: Array,
    shape: Array,
    pinhole: Array,
) -> tuple[Plane, Plane, Plane]:
    """Move each cell of the fitted head along z onto `surface`. Return its z, visibility and pixel."""
    ex, ey, ez = compute_camera_position(r, tip)
    inverse_distance = 1 / np.sqrt(ex * ex + ey * ey + ez * ez)
    row_count, column_count, _ = points.shape
    fitted_mm = np.empty((row_count, column_count), np.float32)
    depth_mm = np.empty((row_count, column_count), np.float32)
    visibility = np.empty((row_count, column_count), np.float32)
    pixels = np.empty((row_count, column_count, 2), np.float32)
    for row in range(row_count):
        for column in range(column_count):
            fitted_mm[row, column] = points[row, column, 2]
        for mode in range(len(shape)):
            coefficient = np.float32(shape[mode])
            for column in range(column_count):
                fitted_mm[row, column] += modes[mode, row, column] * coefficient
        for column in range(column_count):
            depth_mm[row, column] = fitted_mm[row, column]
    for iteration in range(_ITERATIONS + 1):
        for row in range(row_count):
            for column in range(column_count):
                px, py, pz = points[row, column, 0], points[row, column, 1], depth_mm[row, column]
                x = r[0, 0] * px + r[0, 1] * py + r[0, 2] * pz + tip[0]
                y = r[1, 0] * px + r[1, 1] * py + r[1, 2] * pz + tip[1]
                z = max(r[2, 0] * px + r[2, 1] * py + r[2, 2] * pz + tip[2], 1.0)
                nx, ny, nz = normals[row, column, 0], normals[row, column, 1], normals[row, column, 2]
                if iteration == _ITERATIONS:
                    pixels[row, column, 0] = pinhole[2] + pinhole[0] * x / z
                    pixels[row, column, 1] = pinhole[3] + pinhole[1] * y / z
                    continue
                if iteration == 0:
                    view_cosine = (nx * (ex - px) + ny * (ey - py) + nz * (ez - pz)) * inverse_distance
                    visibility[row, column] = min(1.0, view_cosine) if view_cosine > 0.1 else 0.0
                if visibility[row, column] > 0:
                    pz += (z - sample_depth(surface, x, y, z)) * min(1.2, visibility[row, column] / nz)
                    if abs(pz - fitted_mm[row, column]) * nz > _MAX_DEVIATION_MM:
                        pz, visibility[row, column] = fitted_mm[row, column], 0
                    depth_mm[row, column] = pz
    return depth_mm, visibility, pixels
