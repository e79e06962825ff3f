"""A face in a Frame, measured in millimetres, so that it can be printed or rendered in another scene."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kiosk.errors import KioskError
from kiosk.face.anatomy import Field
from kiosk.face.heads import CoarseDepthMap
from kiosk.face.pose import Pose
from kiosk.face.registration import register_face
from kiosk.face.surface import crop_surface
from kiosk.frames import Frame, Intrinsics
from kiosk.simulator.mesh import Image, Mesh, build_grid_mesh
from kiosk.simulator.render import HEAD_TO_CAMERA_AXES

EYES_BEHIND_NOSE_MM = 25.0
BODY_RANGE_MM = (-150.0, 350.0)  # behind the nose tip
MAX_HEAD_CANDIDATES = 3
DETECTOR_BOX_MM = 155.0


@dataclass(frozen=True, slots=True, eq=False)
class Portrait:
    """A photograph of one roughly frontal face."""

    color: Image
    nose_px: tuple[float, float]
    mm_per_px: float  # at the eyes
    silhouette: NDArray[np.bool_]

    def compute_texels(self, x_mm: Field, y_mm: Field) -> Field:
        """Return the photograph's pixel for each point of a life-size print, measured from the nose."""
        return np.asarray(np.dstack([x_mm, -y_mm]) / self.mm_per_px + self.nose_px)


class _Person(NamedTuple):
    depth_mm: Field  # with small holes filled and noise smoothed; NaN outside the person
    camera: Intrinsics
    nose_px: tuple[int, int]
    rotation: Field  # from the head's axes to the camera's


def extract_portrait(frame: Frame) -> Portrait:
    """Extract the face. Its scale comes from depth or, without depth, from the face detector's box."""
    if frame.depth is None:
        return _extract_photo_portrait(frame.color)
    body_mm, camera, (column, row), _ = _segment_person(frame)
    scale = (body_mm[row, column] + EYES_BEHIND_NOSE_MM) / camera.fx
    return Portrait(frame.color, (column, row), float(scale), np.isfinite(body_mm))


def extract_surface_mesh(frame: Frame, *, is_frontal: bool = False) -> tuple[Mesh, float]:
    """Return the nearest person's visible surface around the nose tip, and its distance in metres.

    With `is_frontal`, the surface is rotated so that the face looks along z.
    """
    body_mm, camera, (column, row), rotation = _segment_person(frame)
    rows, columns = np.indices(body_mm.shape, float)
    rays = np.dstack([(columns - camera.cx) / camera.fx, (camera.cy - rows) / camera.fy, -np.ones_like(rows)])
    points = rays * body_mm[..., None]
    stride = max(1, round(2 * camera.fx / body_mm[row, column]))  # about one vertex per 2 mm
    subsample = np.s_[row % stride :: stride, column % stride :: stride]
    texels = np.dstack([columns, rows])
    head_points = points[subsample] - points[row, column]
    if is_frontal:
        head_points = head_points @ HEAD_TO_CAMERA_AXES @ rotation
    mesh = build_grid_mesh(head_points, texels[subsample], frame.color, max_edge_mm=60)
    return mesh, float(body_mm[row, column] / 1000)


def _extract_photo_portrait(color: Image) -> Portrait:
    cascade_directory = Path(cv2.__file__).parent / "data"
    detector = cv2.CascadeClassifier(str(cascade_directory / "haarcascade_frontalface_alt2.xml"))
    boxes = detector.detectMultiScale(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY))
    if not len(boxes):
        raise KioskError("the photo to print shows no frontal face")
    left, top, side, _ = map(float, max(boxes, key=lambda box: box[2]))
    nose = (left + 0.5 * side, top + 0.6 * side)
    return Portrait(color, nose, DETECTOR_BOX_MM / side, np.ones(color.shape[:2], bool))


def _segment_person(frame: Frame) -> _Person:
    camera = frame.intrinsics
    if frame.depth is None or camera is None or not frame.depth.any():
        raise KioskError("the frame has no depth to take a head's shape from")
    pose = _register_head(frame.depth, camera)
    nose_px = np.rint(pose.project_points(np.zeros(3), camera)).astype(int)
    column, row = nose_px.clip(0, (camera.width - 1, camera.height - 1)).tolist()
    depth_mm = frame.depth * (1000.0 * camera.depth_unit_m)
    near_mm, far_mm = pose.nose_mm[2] + BODY_RANGE_MM
    opened_mask = ndimage.binary_opening((depth_mm > max(near_mm, 0)) & (depth_mm < far_mm))
    opened_mask[row, column], depth_mm[row, column] = True, depth_mm[row, column] or pose.nose_mm[2]
    gap_px = math.ceil(0.006 * camera.fx)
    # Without dilation, missing readings under the chin would disconnect the head from the shoulders.
    labels, _ = ndimage.label(ndimage.binary_dilation(opened_mask, iterations=gap_px))
    body_mask = opened_mask & (labels == labels[row, column])
    outline = ndimage.binary_fill_holes(body_mask | ndimage.binary_closing(body_mask, iterations=gap_px))
    nearest_indices = ndimage.distance_transform_edt(~body_mask, return_distances=False, return_indices=True)
    smoothed_mm = ndimage.gaussian_filter(depth_mm[tuple(nearest_indices)], 0.002 * camera.fx)
    return _Person(np.where(outline, smoothed_mm, np.nan), camera, (column, row), pose.rotation)


def _register_head(depth: NDArray[np.uint16], camera: Intrinsics) -> Pose:
    """Return the pose of the best face near the head candidates or the centroid of the nearest readings."""
    rows, columns = np.nonzero((depth > 0) & (depth <= np.percentile(depth[depth > 0], 5)))
    ray = [(np.median(columns) - camera.cx) / camera.fx, (np.median(rows) - camera.cy) / camera.fy, 1]
    centres_mm = [head.centre_mm for head in CoarseDepthMap(depth, camera).find_heads()[:MAX_HEAD_CANDIDATES]]
    centres_mm.append(np.multiply(ray, 1000 * camera.depth_unit_m * np.median(depth[rows, columns])))
    registrations = [
        registration
        for centre_mm in centres_mm
        if (surface := crop_surface(depth, camera, centre_mm))
        and (registration := register_face(surface, centre_mm))
    ]
    if not registrations:
        raise KioskError("the frame's depth contains no person")
    return min(registrations, key=lambda registration: registration.error).pose
