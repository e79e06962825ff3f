"""The position and orientation of a head."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kiosk.frames import Intrinsics

Array = NDArray[np.float64]


@dataclass(frozen=True, slots=True, eq=False)
class Pose:
    """The transform from head to camera coordinates: `rotation @ point + nose_mm`.

    The angles are relative to the line of sight, so all are 0 for a face that looks into the lens.
    """

    rotation: Array
    nose_mm: Array

    @property
    def yaw_deg(self) -> float:
        """Positive towards the right of the image."""
        forward = self._relative_rotation[:, 2]
        return float(np.degrees(np.arctan2(forward[0], forward[2])))

    @property
    def pitch_deg(self) -> float:
        """Positive upwards."""
        return float(np.degrees(np.arcsin(np.clip(self._relative_rotation[1, 2], -1, 1))))

    @property
    def roll_deg(self) -> float:
        """Positive anticlockwise in the image."""
        return float(np.degrees(np.arctan2(self._relative_rotation[1, 0], self._relative_rotation[1, 1])))

    @property
    def turn_deg(self) -> float:
        """The angle between the face's forward axis and the line of sight: yaw and pitch combined."""
        return float(np.degrees(np.arccos(np.clip(self._relative_rotation[2, 2], -1, 1))))

    @property
    def _relative_rotation(self) -> Array:
        return compute_frontal_rotation(self.nose_mm).T @ self.rotation

    def project_points(self, head_mm: Array, camera: Intrinsics) -> Array:
        """Return the pixel coordinates of the points `head_mm`, given in head coordinates."""
        points = head_mm @ self.rotation.T + self.nose_mm
        return np.asarray(points[..., :2] / points[..., 2:] * (camera.fx, camera.fy) + (camera.cx, camera.cy))


def compute_frontal_rotation(position_mm: Array) -> Array:
    """Return the rotation of an upright head at `position_mm` that looks into the lens."""
    x, y, z = -position_mm / np.linalg.norm(position_mm)
    horizontal_norm = np.hypot(x, z)
    return np.array(
        [
            [-z / horizontal_norm, x * y / horizontal_norm, x],
            [0, -horizontal_norm, y],
            [x / horizontal_norm, y * z / horizontal_norm, z],
        ]
    )


def estimate_pca_pose(points_mm: Array, nose_mm: Array, radius_mm: float = 90.0) -> Pose:
    """Apply ComFusFace's normalisation (equations 2 to 5): the major axis is up, the minor is forward."""
    offsets = points_mm - nose_mm
    face_points = offsets[np.einsum("ij,ij->i", offsets, offsets) < radius_mm**2]
    if len(face_points) < 3:
        return Pose(compute_frontal_rotation(nose_mm), nose_mm)
    face_points -= face_points.mean(0)
    axes = np.linalg.eigh(face_points.T @ face_points).eigenvectors
    # The sign of an eigenvector is arbitrary.
    forward = axes[:, 0] * (-1 if axes[:, 0] @ nose_mm > 0 else 1)
    up = axes[:, 2] * (-1 if axes[1, 2] > 0 else 1)
    right = axes[:, 1] * np.linalg.det(np.array([axes[:, 1], up, forward]))
    return Pose(np.array([right, up, forward]).T, nose_mm)
