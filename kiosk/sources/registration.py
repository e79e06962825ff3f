"""Depth registration: reproject depth to the viewpoint of an ideal pinhole colour camera."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.sources.deferred import create_deferred_frame
from kiosk.sources.rig import Lens, Rig

OVERLAP_PX = 0.2  # Without it, gaps appear between depth pixels on a slanted surface.
NEGLIGIBLE_DISTORTION_PX = 0.25
MIN_DISTANCE_M = 0.07  # Only a D405 measures nearer, and its two images share a viewpoint.
_NO_READING = 65535


class Registration:
    """Registers the frames of one rig, with precomputed lookup tables."""

    def __init__(self, rig: Rig) -> None:
        self._depth_intrinsics = rig.depth.pinhole
        self._color_intrinsics = replace(rig.color.pinhole, min_range_m=rig.min_range_m)
        self._radius_px = np.array(rig.focal_ratio, np.float32) / 2 + OVERLAP_PX
        # A depth pixel at distance z projects to the homogeneous colour pixel z * ray + translation.
        projection = _build_camera_matrix(rig.color) @ np.reshape(rig.rotation, (3, 3), order="F")
        rays = _compute_rays(rig.depth) @ projection.T
        self._translation = _build_camera_matrix(rig.color) @ rig.translation_m
        self._window = self._find_overlap_window(rays)
        self._rays = np.ascontiguousarray(rays[self._window].transpose(0, 2, 1), np.float32)
        self._undistortion_maps = _build_undistortion_maps(rig.color)

    def _find_overlap_window(self, rays: NDArray[np.float64]) -> tuple[slice, slice]:
        """Return the window of depth pixels that can project into the colour image: about half on a D435."""
        far, near = (
            points[..., :2] / points[..., 2:] for points in (rays, MIN_DISTANCE_M * rays + self._translation)
        )
        min_px, max_px = np.minimum(far, near) - self._radius_px, np.maximum(far, near) + self._radius_px
        is_visible = (
            (max_px > -1) & (min_px < (self._color_intrinsics.width, self._color_intrinsics.height))
        ).all(axis=2)
        x, y, width, height = cv2.boundingRect(np.asarray(is_visible, np.uint8))
        return np.s_[y : y + height, x : x + width]

    def register_frame(
        self, color: NDArray[np.uint8], depth: NDArray[np.uint16] | None, depth_unit_m: float, time_s: float
    ) -> Frame:
        intrinsics = replace(self._color_intrinsics, depth_unit_m=depth_unit_m)
        for name, image, pinhole in (
            ("colour", color, self._color_intrinsics),
            ("depth", depth, self._depth_intrinsics),
        ):
            if image is not None and image.shape[:2] != (pinhole.height, pinhole.width):
                raise KioskError(
                    f"{name} is {image.shape[1]}x{image.shape[0]}, "
                    f"but its calibration says {pinhole.width}x{pinhole.height}"
                )
        if self._undistortion_maps:
            color = np.asarray(cv2.remap(color, *self._undistortion_maps, cv2.INTER_LINEAR), np.uint8)
        if depth is None:
            return Frame(color, None, intrinsics, time_s)
        return create_deferred_frame(
            color, partial(self.register_depth, depth, depth_unit_m), intrinsics, time_s
        )

    def register_depth(self, depth: NDArray[np.uint16], depth_unit_m: float) -> NDArray[np.uint16]:
        # Values are stored minus one, so that "no reading" is the maximum, and overflows to 0 at the end.
        z_buffer = np.full(
            (self._color_intrinsics.height, self._color_intrinsics.width), _NO_READING, np.uint16
        )
        translation = (self._translation / depth_unit_m).astype(np.float32)
        cropped_depth = np.require(depth[self._window], np.uint16, ["C", "W"])
        _reproject_depth(cropped_depth, self._rays, translation, self._radius_px, z_buffer)
        z_buffer += 1
        return z_buffer


def _build_camera_matrix(lens: Lens) -> NDArray[np.float64]:
    pinhole = lens.pinhole
    return np.array([[pinhole.fx, 0, pinhole.cx], [0, pinhole.fy, pinhole.cy], [0, 0, 1]], np.float64)


def _build_pixel_grid(lens: Lens) -> NDArray[np.float32]:
    """Return the (x, y) coordinates of every pixel."""
    rows, columns = np.indices((lens.pinhole.height, lens.pinhole.width), np.float32)
    return np.dstack([columns, rows])


def _compute_rays(lens: Lens) -> NDArray[np.float32]:
    pixels, pinhole = _build_pixel_grid(lens), lens.pinhole
    if any(lens.distortion):
        normalized = cv2.undistortPoints(
            pixels.reshape(-1, 1, 2), _build_camera_matrix(lens), np.array(lens.distortion)
        )
    else:
        normalized = (pixels - (pinhole.cx, pinhole.cy)) / (pinhole.fx, pinhole.fy)
    return np.dstack([normalized.reshape(pixels.shape), np.ones(pixels.shape[:2])]).astype(np.float32)


def _build_undistortion_maps(lens: Lens) -> tuple[cv2.typing.MatLike, cv2.typing.MatLike] | None:
    """Return the maps for `cv2.remap`, or None if the distortion is too small to justify the blur."""
    size = (lens.pinhole.width, lens.pinhole.height)
    matrix, distortion = _build_camera_matrix(lens), np.array(lens.distortion)
    x, y = cv2.initUndistortRectifyMap(matrix, distortion, np.eye(3), matrix, size, cv2.CV_32FC1)
    max_displacement_px = np.abs(np.dstack([x, y]) - _build_pixel_grid(lens)).max()
    return (x, y) if max_displacement_px > NEGLIGIBLE_DISTORTION_PX else None


@njit(cache=True, nogil=True, error_model="numpy")
def _reproject_depth(
    depth: NDArray[np.uint16],
    rays: NDArray[np.float32],
    translation: NDArray[np.float32],
    radius_px: NDArray[np.float32],
    z_buffer: NDArray[np.uint16],
) -> None:
    """Write each depth pixel to the colour pixels that it covers, keeping the minimum distance."""
    height, width = z_buffer.shape
    lefts, rights, tops, bottoms, values = [np.empty(depth.shape[1], np.uint16) for _ in range(5)]
    max_x, max_y, zero = np.float32(width - 1), np.float32(height - 1), np.float32(0)
    radius_x, radius_y = radius_px[0], radius_px[1]
    translation_x, translation_y, translation_z = translation[0], translation[1], translation[2]
    for row in range(depth.shape[0]):
        distances, rays_x, rays_y, rays_z = depth[row], rays[row, 0], rays[row, 1], rays[row, 2]
        # This loop is branch-free, so that the compiler vectorises it.
        for column in range(len(distances)):
            distance = np.float32(distances[column])
            z = distance * rays_z[column] + translation_z
            x = (distance * rays_x[column] + translation_x) / z
            y = (distance * rays_y[column] + translation_y) / z
            left, right = max(zero, np.ceil(x - radius_x)), min(max_x, np.floor(x + radius_x))
            top, bottom = max(zero, np.ceil(y - radius_y)), min(max_y, np.floor(y + radius_y))
            is_visible = (distance > 0) & (z >= 1) & (z <= _NO_READING) & (left <= right) & (top <= bottom)
            lefts[column], rights[column], tops[column], bottoms[column] = left, right, top, bottom
            values[column] = z - np.float32(0.5) if is_visible else np.float32(_NO_READING)
        for column in range(len(distances)):
            value = values[column]
            if value == _NO_READING:
                continue
            u0, u1, v0, v1 = lefts[column], rights[column], tops[column], bottoms[column]
            if max(u1 - u0, v1 - v0) <= 1:  # As on a D435: the four corners are the entire footprint.
                z_buffer[v0, u0] = min(z_buffer[v0, u0], value)
                z_buffer[v0, u1] = min(z_buffer[v0, u1], value)
                z_buffer[v1, u0] = min(z_buffer[v1, u0], value)
                z_buffer[v1, u1] = min(z_buffer[v1, u1], value)
            else:
                for v in range(v0, v1 + 1):
                    for u in range(u0, u1 + 1):
                        z_buffer[v, u] = min(z_buffer[v, u], value)
