"""Conversion of ROS calibration messages to lenses and 4x4 poses."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from kiosk.frames import Intrinsics
from kiosk.sources.files import add_error_context
from kiosk.sources.rig import Lens, Rig, check_intrinsics
from kiosk.sources.ros import messages
from kiosk.sources.ros.container import Container, Message

MAX_TF_FRAMES = 10_000
MAX_TF_DEPTH = 32

type Pose = NDArray[np.float64]

_OPENCV_MODELS = ("plumb_bob", "rational_polynomial")
_EXTRINSICS = struct.Struct("<12d")


def build_pose_matrix(rotation: NDArray[np.float64], translation_m: Sequence[float]) -> Pose:
    return np.vstack([np.column_stack([rotation, translation_m]), [0, 0, 0, 1]])


def build_rig(depth: Lens, color: Lens, depth_to_color: Pose, baseline_m: float | None = None) -> Rig:
    return Rig(
        depth, color, tuple(depth_to_color[:3, :3].ravel("F")), tuple(depth_to_color[:3, 3]), baseline_m
    )


def convert_camera_info(message: Message) -> Lens:
    info = message.parse_as(messages.CAMERA_INFO)
    matrix, distortion = (info.K, info.D.tolist()) if message.is_ros1 else (info.k, info.d.tolist())
    fx, _, cx, _, fy, cy, *_ = matrix.tolist()
    model = "brown_conrady" if info.distortion_model in _OPENCV_MODELS else info.distortion_model
    with add_error_context(message.topic):
        pinhole = check_intrinsics(Intrinsics(info.width, info.height, fx, fy, cx, cy))
        return Lens(pinhole, model, tuple(distortion + [0.0] * (5 - len(distortion))))


def convert_transform(transform: Any) -> Pose:
    quaternion, translation = transform.rotation, transform.translation
    rotation = Rotation.from_quat([quaternion.x, quaternion.y, quaternion.z, quaternion.w]).as_matrix()
    return build_pose_matrix(rotation, [translation.x, translation.y, translation.z])


def convert_extrinsics(message: Message) -> Pose:
    """Every version of realsense-ros ends the message with a column-major rotation and a translation."""
    values = _EXTRINSICS.unpack(message.data[-_EXTRINSICS.size :])
    return build_pose_matrix(np.reshape(values[:9], (3, 3), order="F"), values[9:])


def find_transform(container: Container, source_frame: str, target_frame: str) -> Pose | None:
    """Return the pose that maps `source_frame` to `target_frame`, from the first tf messages to link them."""
    parents: dict[str, tuple[str, Pose]] = {}
    for message in container.read_messages(lambda topic: topic.endswith(("/tf_static", "/tf"))):
        frame_count = len(parents)
        for stamped in message.parse_as(messages.TF_MESSAGE).transforms:
            if (child := stamped.child_frame_id.lstrip("/")) not in parents and len(parents) < MAX_TF_FRAMES:
                parents[child] = stamped.header.frame_id.lstrip("/"), convert_transform(stamped.transform)
        if len(parents) > frame_count:
            source_poses, target_poses = (
                _get_ancestor_poses(parents, name) for name in (source_frame, target_frame)
            )
            if ancestor := next((name for name in source_poses if name in target_poses), None):
                return np.asarray(np.linalg.inv(target_poses[ancestor]) @ source_poses[ancestor], np.float64)
    return None


def _get_ancestor_poses(parents: dict[str, tuple[str, Pose]], frame: str) -> dict[str, Pose]:
    """Return the pose of `frame` in itself and in each of its ancestors, nearest first."""
    name, pose = frame.lstrip("/"), np.eye(4)
    poses = {name: pose}
    while name in parents and parents[name][0] not in poses and len(poses) < MAX_TF_DEPTH:
        name, parent_pose = parents[name]
        poses[name] = pose = parent_pose @ pose
    return poses
