"""The MCAP writer: standard ROS 2 images for viewers, and metadata for an exact round trip."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from mcap.writer import Writer
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.frames import Frame, Intrinsics
from kiosk.runtime.outputs import write_output
from kiosk.sources.files import add_error_context
from kiosk.sources.ros.messages import CAMERA_INFO, IMAGE, MAX_RECORD_BYTES, STRING, get_ros2_typestore

FORMAT_VERSION = 1
COLOR_TOPIC, DEPTH_TOPIC, METADATA_TOPIC = (
    "/camera/color/image_raw",
    "/camera/depth/image_raw",
    "/kiosk/frame",
)
CALIBRATION_TOPICS = ("/camera/color/camera_info", "/camera/depth/camera_info")
MESSAGE_TYPES = {COLOR_TOPIC: IMAGE, DEPTH_TOPIC: IMAGE, METADATA_TOPIC: STRING} | dict.fromkeys(
    CALIBRATION_TOPICS, CAMERA_INFO
)
# The ids are fixed, so that frames are recoverable when the start of the file is corrupt.
CHANNELS = dict(enumerate(MESSAGE_TYPES, start=1))

RESERVE_BYTES = 2**30  # Left free for the store and its audit log.
RESERVE_FRACTION = 0.05  # Of the disk size; used if that is less than RESERVE_BYTES.


class DiskFullError(KioskError):
    """The free space fell to the reserve before the last frame."""


@dataclass(frozen=True, slots=True)
class WriteResult:
    frame_count: int
    is_disk_full: bool


def write_mcap(path: Path | str, frames: Iterable[Frame]) -> WriteResult:
    """Write `frames` to a new file that only its owner can read, stopping before the disk is full.

    Each frame is a chunk, flushed immediately: a kill loses at most the frame being written.
    If `frames` raises, the file is finalised first. If no frame was written, the file is removed.
    """
    path = _check_name(Path(path))
    with add_error_context(path):
        file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
    return _write_frames(file, path, frames, path.unlink)


def write_complete_mcap(path: Path, frames: Iterable[Frame]) -> int:
    """Write a new file that appears only with all of `frames`, and return their count."""
    with write_output(_check_name(path)) as draft_path:
        result = _write_frames(draft_path.open("wb"), path, frames, lambda: None)
        if result.is_disk_full:
            raise DiskFullError(f"{path}: not written, as the disk is nearly full")
    return result.frame_count


def _check_name(path: Path) -> Path:
    if path.suffix.lower() != ".mcap":
        raise KioskError(f"{path}: the name of a recording must end in .mcap")
    return path


def _write_frames(
    file: BinaryIO, path: Path, frames: Iterable[Frame], discard_empty_file: Callable[[], None]
) -> WriteResult:
    """Write `frames`, then finalise and close `file`, whose name is or will be `path`."""
    writer = Writer(file, chunk_size=MAX_RECORD_BYTES)
    frame_count, last_s = 0, -math.inf
    try:
        _write_header(writer)
        for frame in frames:
            with add_error_context(path):
                if not last_s <= frame.time_s < math.inf:
                    raise KioskError(f"the timestamp of frame {frame_count} runs backwards")
                if not _has_free_space(path, frame):
                    return WriteResult(frame_count, is_disk_full=True)
                _write_frame(writer, frame, frame_count)
            frame_count, last_s = frame_count + 1, frame.time_s
        return WriteResult(frame_count, is_disk_full=False)
    finally:
        if not frame_count:
            discard_empty_file()
        with add_error_context(path), file:
            writer.finish()  # type: ignore[no-untyped-call]
            file.flush()
            os.fsync(file.fileno())


def _has_free_space(path: Path, frame: Frame) -> bool:
    disk = shutil.disk_usage(path.parent)
    return disk.free - 2 * frame.color.nbytes > min(RESERVE_BYTES, RESERVE_FRACTION * disk.total)


def _write_header(writer: Writer) -> None:
    writer.start(profile="ros2")
    writer.add_metadata("kiosk", {"notice": "This recording holds people's faces."})
    schemas = {
        name: writer.register_schema(
            name, "ros2msg", get_ros2_typestore().generate_msgdef(name, ros_version=2)[0].encode()
        )
        for name in dict.fromkeys(MESSAGE_TYPES.values())
    }
    for topic, name in MESSAGE_TYPES.items():
        writer.register_channel(topic, "cdr", schemas[name])


def _write_frame(writer: Writer, frame: Frame, frame_index: int) -> None:
    if frame.color.nbytes * 2 > MAX_RECORD_BYTES:
        raise KioskError(
            f"frame {frame_index} is over the limit of {MAX_RECORD_BYTES // 6_000_000} megapixels"
        )
    # ROS stamps are integer nanoseconds from 0 to 2**31 seconds, so the metadata stores the exact time.
    time_ns = round(min(max(frame.time_s, 0), 2**31 - 1) * 1e9)
    types = get_ros2_typestore().types
    stamp = types["builtin_interfaces/msg/Time"](*divmod(time_ns, 10**9))
    header = types["std_msgs/msg/Header"](stamp, "camera")
    messages = {COLOR_TOPIC: _build_image_message(header, frame.color, "rgb8")}
    if frame.depth is not None:
        messages[DEPTH_TOPIC] = _build_image_message(header, frame.depth, "16UC1")
    if frame.intrinsics:
        messages |= dict.fromkeys(CALIBRATION_TOPICS, _build_camera_info(header, frame.intrinsics))
    intrinsics = asdict(frame.intrinsics) if frame.intrinsics else {}
    metadata = {
        "version": FORMAT_VERSION,
        "time_s": frame.time_s,
        "has_depth": frame.depth is not None,
        # Outside `intrinsics`, where earlier readers of this format version reject an unknown key.
        "min_range_m": intrinsics.pop("min_range_m", None),
        "intrinsics": intrinsics or None,
    }
    messages[METADATA_TOPIC] = types[STRING](json.dumps(metadata, default=np.generic.item))
    channel_ids = {topic: channel for channel, topic in CHANNELS.items()}
    for topic, message in messages.items():
        data = bytes(get_ros2_typestore().serialize_cdr(message, MESSAGE_TYPES[topic]))
        writer.add_message(channel_ids[topic], time_ns, data, time_ns, sequence=frame_index)
    writer.flush()  # type: ignore[no-untyped-call]


def _build_image_message(header: Any, pixels: NDArray[Any], encoding: str) -> Any:
    height, width = pixels.shape[:2]
    data = np.ascontiguousarray(pixels).view(np.uint8).ravel()
    return get_ros2_typestore().types[IMAGE](header, height, width, encoding, 0, data.size // height, data)


def _build_camera_info(header: Any, intrinsics: Intrinsics) -> Any:
    projection = np.array(
        [[intrinsics.fx, 0, intrinsics.cx, 0], [0, intrinsics.fy, intrinsics.cy, 0], [0, 0, 1, 0]], float
    )
    return get_ros2_typestore().types[CAMERA_INFO](
        header=header,
        height=int(intrinsics.height),
        width=int(intrinsics.width),
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=projection[:, :3].ravel(),
        r=np.eye(3).ravel(),
        p=projection.ravel(),
        binning_x=0,
        binning_y=0,
        roi=get_ros2_typestore().types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False),
    )
