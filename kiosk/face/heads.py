"""Head-sized blobs in a depth image, which are far cheaper to find than faces in the colour image."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.face.detector import Box
from kiosk.face.pose import Array
from kiosk.frames import Intrinsics

MIN_DISTANCE_MM = 150.0
MAX_DISTANCE_MM = 2500.0
_COARSE_FOCAL_PX = 80.0  # a head at 2.5 m is still five samples wide
_HEAD_RADIUS_MM = 150.0
_MIN_CONVEXITY_MM = 7.0
_MIN_FACE_MM = 90.0
_EDGE_ON_SLOPE = 1.7  # 60 degrees
_BODY_GAP_MM, _BODY_AREA_MM2 = 300.0, 15_000.0
_MIN_HEAD_SCORE, _CONFIDENT_HEAD_SCORE = 0.6, 0.93

_FACE_OFFSET_MM = np.array([0.0, 30.0, 0.0])  # the score peaks on the forehead

_INNER_ANGLES = np.linspace(0, np.pi, 4, endpoint=False)  # and the four opposite
_OUTER_ANGLES = np.radians(np.linspace(-10, 190, 10))
_INNER_OFFSETS_MM = np.stack([44 * np.cos(_INNER_ANGLES), 56 * np.sin(_INNER_ANGLES)], axis=1)
_OUTER_OFFSETS_MM = np.stack([140 * np.cos(_OUTER_ANGLES), -175 * np.sin(_OUTER_ANGLES)], axis=1)


class HeadCandidate(NamedTuple):
    centre_mm: Array  # of its visible side, in the camera's axes
    is_confident: bool  # if False, it counts as a head only if a face is found on it


class CoarseDepthMap:
    """A subsampled depth image."""

    def __init__(self, depth: NDArray[np.uint16], camera: Intrinsics) -> None:
        self._camera = camera
        self._step = step = max(1, round(camera.fx / _COARSE_FOCAL_PX))
        self._depth_mm = depth[::step, ::step].astype(np.float32) * np.float32(camera.depth_unit_m * 1000)

    def find_heads(self, *, confident_only: bool = False) -> list[HeadCandidate]:
        """Return the head candidates, nearest first."""
        scores = _compute_head_scores(
            self._depth_mm, self._camera.fx / self._step, self._camera.fy / self._step
        )
        min_score = _CONFIDENT_HEAD_SCORE if confident_only else 0.0
        candidate_mask = scores >= _MIN_HEAD_SCORE
        if not candidate_mask.any() or scores.max() <= min_score:
            return []
        candidate_mask &= ~self._edge_on_mask
        points, weights = (
            self._deproject_pixels(candidate_mask),
            scores[candidate_mask].astype(np.float64) ** 8,
        )
        heads: list[HeadCandidate] = []
        while weights.max(initial=0) > min_score**8:
            near_mask = _mask_head_points(points, points[weights.argmax()])
            head = weights[near_mask] @ points[near_mask] / weights[near_mask].sum()
            is_confident = weights.max() > _CONFIDENT_HEAD_SCORE**8
            if near_mask.sum() > 1 and (
                is_confident or not any(_is_torso_of(head, other.centre_mm) for other in heads)
            ):
                heads.append(HeadCandidate(head + _FACE_OFFSET_MM, bool(is_confident)))
            remaining_mask = ~(near_mask | _mask_head_points(points, head))
            points, weights = points[remaining_mask], weights[remaining_mask]
        return sorted(heads, key=lambda head: head.centre_mm[2])

    def find_search_region(self, max_distance_mm: float) -> Box | None:
        """Return the box around all face-sized patches that are within `max_distance_mm` or have no depth."""
        side = max(2, round(_MIN_FACE_MM * self._camera.fx / self._step / max_distance_mm))
        near_mask = self._depth_mm < max_distance_mm
        if np.count_nonzero(near_mask) <= 0.8 * side**2:
            return None
        facing_mask = (near_mask & ~self._edge_on_mask).view(np.uint8)
        patches = cv2.boxFilter(facing_mask, cv2.CV_32F, (side, side), borderType=cv2.BORDER_CONSTANT) > 0.8
        x, y, width, height = cv2.boundingRect(patches.view(np.uint8))
        margin = round(1.5 * side + min(width, height) / 4)  # the detector's box exceeds the face
        x, y = x - margin, y - margin
        bounds = max(0, x), max(0, y), min(0, x) + width + 2 * margin, min(0, y) + height + 2 * margin
        return Box(*(self._step * value for value in bounds)) if width else None

    def find_foreground_body(self, face_distance_mm: float) -> Array | None:
        """Return the centroid of a body in the image centre, well in front of `face_distance_mm`.

        Its head need not be in view. Return None if there is no such body.
        """
        row_count, column_count = self._depth_mm.shape
        if min(row_count, column_count) < 4:
            return None
        body_mask = np.zeros((row_count, column_count), np.bool_)
        body_mask[: 2 * row_count // 3, column_count // 4 : -column_count // 4] = True
        body_mask &= (self._depth_mm > 0) & (self._depth_mm < face_distance_mm - _BODY_GAP_MM)
        if not body_mask.any():
            return None
        # A side wall or a counter is as near, but is seen edge on.
        points = self._deproject_pixels(body_mask & self._compute_slope_mask(1.0))
        area_mm2 = np.sum((points[:, 2] * self._step / self._camera.fx) ** 2)
        return points.mean(0) if area_mm2 > _BODY_AREA_MM2 else None

    @cached_property
    def _edge_on_mask(self) -> NDArray[np.bool_]:
        """The pixels of side walls and floors. The rim of a head is as steep, but narrow."""
        steep_mask = (~self._compute_slope_mask(_EDGE_ON_SLOPE)).view(np.uint8)
        return np.asarray(cv2.morphologyEx(steep_mask, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)), np.bool_)

    def _compute_slope_mask(self, max_slope: float) -> NDArray[np.bool_]:
        """Return the mask of pixels whose slope is at most `max_slope`."""
        gradient_x, gradient_y = (cv2.Sobel(self._depth_mm, -1, *axis, ksize=1) for axis in ((1, 0), (0, 1)))
        max_gradient = self._depth_mm * np.float32(2 * max_slope * self._step / self._camera.fx)
        return np.asarray(cv2.magnitude(gradient_x, gradient_y) <= max_gradient)

    def _deproject_pixels(self, mask: NDArray[np.bool_]) -> Array:
        camera, z = self._camera, self._depth_mm[mask].astype(np.float64)
        v, u = np.array(np.nonzero(mask)) * self._step
        return np.stack([(u - camera.cx) / camera.fx * z, (v - camera.cy) / camera.fy * z, z], axis=1)


def _mask_head_points(points_mm: Array, centre_mm: Array) -> NDArray[np.bool_]:
    offsets_mm = points_mm - centre_mm
    return np.asarray(np.vecdot(offsets_mm, offsets_mm) < _HEAD_RADIUS_MM**2)


def _is_torso_of(blob_mm: Array, head_mm: Array) -> bool:
    """Return whether `blob_mm` is at the shoulders or chest of the head at `head_mm`."""
    dx, dy, dz = blob_mm - head_mm
    return bool(abs(dx) < 350 and 70 < dy < 600 and abs(dz) < 350)


@njit(cache=True)
def _compute_head_scores(depth_mm: NDArray[np.float32], fx: float, fy: float) -> NDArray[np.float32]:
    """Score each pixel for a convex surface around it, with background above and beside it."""
    height, width = depth_mm.shape
    scores = np.zeros((height, width), np.float32)
    for row in range(height):
        for column in range(width):
            z = depth_mm[row, column]
            if not MIN_DISTANCE_MM < z < MAX_DISTANCE_MM:
                continue
            scale_x, scale_y = fx / z, fy / z
            background_count = sample_count = 0
            for i in range(len(_OUTER_OFFSETS_MM)):
                u, v = (
                    round(column + _OUTER_OFFSETS_MM[i, 0] * scale_x),
                    round(row + _OUTER_OFFSETS_MM[i, 1] * scale_y),
                )
                if 0 <= u < width and 0 <= v < height and not 0 < depth_mm[v, u] < z - 250:
                    sample_count += 1
                    background_count += depth_mm[v, u] == 0 or depth_mm[v, u] > z + 60
                    if sample_count - background_count > 4:
                        break
            # Samples outside the image, or occluded by something much nearer, are not counted.
            if sample_count - background_count > 4:
                continue
            surface_count = pair_count = 0
            convexity_mm = 0.0
            for i in range(len(_INNER_OFFSETS_MM)):
                du, dv = round(_INNER_OFFSETS_MM[i, 0] * scale_x), round(_INNER_OFFSETS_MM[i, 1] * scale_y)
                if abs(du) <= column < width - abs(du) and abs(dv) <= row < height - abs(dv):
                    first, second = depth_mm[row + dv, column + du] - z, depth_mm[row - dv, column - du] - z
                    surface_count += (abs(first) < 60) + (abs(second) < 60)
                    if max(abs(first), abs(second)) < 60:
                        pair_count += 1
                        convexity_mm += (first + second) / 2
            # An oblique wall also has background on one side, but it is not convex.
            shape_weight = (
                1.0
                if background_count >= 3 and convexity_mm > _MIN_CONVEXITY_MM * pair_count
                else _CONFIDENT_HEAD_SCORE - 0.02
            )
            scores[row, column] = (
                shape_weight
                * surface_count
                / (2 * len(_INNER_OFFSETS_MM))
                * (background_count + 0.5)
                / (sample_count + 0.5)
            )
    return scores
