"""The RealSense SDK's recordings, read without the SDK, whose playback repeats and mispairs frames.

A .bag has ROS 1 messages. In a .db3, every message except an image is `key=value;` text.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.frames import Intrinsics
from kiosk.sources.rig import Lens, Rig, check_intrinsics, round_float32
from kiosk.sources.ros import images, messages
from kiosk.sources.ros.container import Container, Message
from kiosk.sources.ros.geometry import build_pose_matrix, build_rig, convert_camera_info, convert_transform
from kiosk.sources.ros.rgbd import EncodedImage, RgbdReader

COLOR, DEPTH = "Color", "Depth"
TOPIC_PREFIX = "/device_0/"

_STREAM_TOPIC = re.compile(r"/device_0/sensor_\d+/(Color|Depth)_\d+/(.+)")
_OPTION_TOPIC = re.compile(r"/device_0/sensor_\d+/option/(?:Depth[ _](Unit)s|Stereo[ _](Baseline))/value")


@dataclass(slots=True)
class Calibration:
    """The calibration read so far, by stream. A pose maps a common origin to the stream's coordinates."""

    lenses: dict[str, Lens] = field(default_factory=dict)
    poses: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    fps: dict[str, int] = field(default_factory=dict)
    depth_unit_m: float = 0.0
    baseline_m: float | None = None

    def add_message(self, message: Message) -> None:
        stream, subtopic = _split_topic(message.topic)
        if subtopic == "unit":
            self.depth_unit_m = _parse_option(message)
        elif subtopic == "baseline":
            self.baseline_m = _parse_option(message) / 1000
        elif subtopic == "info":
            self.fps[stream] = _parse_fps(message)
        elif subtopic.endswith("camera_info"):
            self.lenses[stream] = _parse_lens(message)
        elif subtopic.startswith("tf/"):
            self.poses[stream] = _parse_pose(message)

    def list_missing_fields(self) -> list[str]:
        fields: dict[str, dict[str, Any]]
        fields = {"intrinsics": self.lenses, "extrinsics": self.poses, "frame rate": self.fps}
        missing_fields = [
            f"{stream} {name}"
            for stream in (COLOR, DEPTH)
            for name, values in fields.items()
            if stream not in values
        ]
        return missing_fields if self.depth_unit_m else [*missing_fields, "depth unit"]

    def build_rig(self) -> Rig:
        depth_to_color = self.poses[COLOR] @ np.linalg.inv(self.poses[DEPTH])
        return build_rig(self.lenses[DEPTH], self.lenses[COLOR], depth_to_color, self.baseline_m)


def read_calibration(container: Container) -> Calibration:
    calibration = Calibration()
    for message in container.read_messages(_is_calibration_topic):
        calibration.add_message(message)
        if not calibration.list_missing_fields():
            break
    if missing_fields := calibration.list_missing_fields():
        raise KioskError(
            f"not a RealSense recording of both colour and depth: it has no {missing_fields[0].lower()}"
        )
    return calibration


def create_sdk_reader(path: Path, container: Container) -> RgbdReader:
    calibration = read_calibration(container)
    read_colors, read_depths = (partial(read_images, container, stream) for stream in (COLOR, DEPTH))
    return RgbdReader(
        path,
        calibration.build_rig(),
        calibration.depth_unit_m,
        read_colors,
        read_depths,
        calibration.fps[DEPTH],
    )


def _split_topic(topic: str) -> tuple[str, str]:
    """Return the stream and subtopic: ("Depth", "image/data"), ("Depth", "unit") or ("", "")."""
    if option := _OPTION_TOPIC.fullmatch(topic):
        return DEPTH, (option[1] or option[2]).lower()
    match = _STREAM_TOPIC.fullmatch(topic)
    return (match[1], match[2]) if match else ("", "")


def _is_calibration_topic(topic: str) -> bool:
    stream, subtopic = _split_topic(topic)
    return bool(stream) and not subtopic.startswith("image/")


def read_images(
    container: Container, stream: str, *, warn_if_unfinished: bool = False
) -> Iterator[EncodedImage]:
    """In a .db3, an image's own stamp is its write time, and the metadata after it has the sensor's."""
    image = None
    for message in container.read_messages(
        lambda topic: _split_topic(topic)[0] == stream and "/image/" in topic,
        warn_if_unfinished=warn_if_unfinished,
    ):
        if "/image/data" in message.topic:
            image = message
        if image and image.is_ros1:
            time_s = image.stamp_s
        elif image and message.topic.endswith("/image/metadata"):
            time_s = float(_parse_key_values(message)["timestamp"]) / 1000
        else:
            continue
        yield EncodedImage(
            time_s, image.arrival_s, partial(images.decode_message, image, is_depth=stream == DEPTH)
        )
        image = None


def _parse_option(message: Message) -> float:
    if message.is_ros1:
        return round_float32(*struct.unpack("<f", message.data))
    return float(message.parse_as(messages.STRING).data)


def _parse_fps(message: Message) -> int:
    return (
        int.from_bytes(message.data[:4], "little")
        if message.is_ros1
        else int(_parse_key_values(message)["fps"])
    )


def _parse_lens(message: Message) -> Lens:
    if message.is_ros1:
        return convert_camera_info(message)
    info = _parse_key_values(message)
    fx, fy, cx, cy = (float(info[name]) for name in ("fx", "fy", "ppx", "ppy"))
    pinhole = check_intrinsics(Intrinsics(int(info["width"]), int(info["height"]), fx, fy, cx, cy))
    return Lens(pinhole, info["model"], tuple(_parse_floats(info["coeffs"])))


def _parse_pose(message: Message) -> NDArray[np.float64]:
    if message.is_ros1:
        return convert_transform(message.parse_as("geometry_msgs/msg/Transform"))
    transform = _parse_key_values(message)
    rotation = np.reshape(_parse_floats(transform["rotation"]), (3, 3), order="F")
    return build_pose_matrix(rotation, _parse_floats(transform["translation"]))


def _parse_key_values(message: Message) -> dict[str, str]:
    return dict(
        part.split("=", 1) for part in message.parse_as(messages.STRING).data.split(";") if "=" in part
    )


def _parse_floats(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
