"""Write a simulated scene in the RealSense SDK's two formats. Depth and colour share one lens."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.rosbag1 import Writer

from kiosk.simulator import FPS, Scene
from kiosk.sources.ros import messages
from tests.support.realsense import SoftwareDevice, make_sdk_intrinsics

STREAMS = "/device_0/sensor_0/Depth_0", "/device_0/sensor_1/Color_0"


def write_db3(path: Path, scene: Scene) -> Path:
    intrinsics = make_sdk_intrinsics(*astuple(scene.camera)[:6])
    images = ((100 + frame.time_s, frame.color, frame.depth) for frame in scene)
    SoftwareDevice(intrinsics, intrinsics).record_db3(path, images)
    return path


def write_bag(path: Path, scene: Scene) -> Path:
    """Write a ROS 1 bag, which the SDK no longer does, with only the topics that kiosk reads."""
    typestore, camera, connections = messages.get_ros1_typestore(), scene.camera, {}
    writer = Writer(path)
    writer.set_compression(Writer.CompressionFormat.LZ4)

    def create_message(message_type: str, *fields: Any) -> Any:
        return typestore.types[message_type.replace("/", "/msg/")](*fields)

    def create_header(time_s: float) -> object:
        return create_message(
            "std_msgs/Header",
            0,
            create_message("builtin_interfaces/Time", *divmod(round(time_s * 1e9), 10**9)),
            "",
        )

    def write_message(topic: str, message_type: str, *fields: object) -> None:
        message = create_message(message_type, *fields)
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=typestore)
        writer.write(connections[topic], 1, typestore.serialize_ros1(message, message.__msgtype__))

    size = camera.height, camera.width
    matrix = np.array([camera.fx, 0, camera.cx, 0, camera.fy, camera.cy, 0, 0, 1])
    calibration = "None", np.zeros(5), matrix, np.zeros(9), np.zeros(12), 0, 0
    empty_region = create_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    identity_transform = (
        create_message("geometry_msgs/Vector3", 0, 0, 0),
        create_message("geometry_msgs/Quaternion", 0, 0, 0, 1),
    )
    with writer:
        write_message("/device_0/sensor_0/option/Depth Units/value", "std_msgs/Float32", camera.depth_unit_m)
        for stream in STREAMS:
            write_message(f"{stream}/info", "std_msgs/UInt32", FPS)
            write_message(
                f"{stream}/info/camera_info",
                "sensor_msgs/CameraInfo",
                create_header(0),
                *size,
                *calibration,
                empty_region,
            )
            write_message(f"{stream}/tf/0", "geometry_msgs/Transform", *identity_transform)
        for frame in scene:
            assert frame.depth is not None
            images: list[tuple[NDArray[Any], str]] = [(frame.depth, "mono16"), (frame.color, "rgb8")]
            for stream, (pixels, encoding) in zip(STREAMS, images, strict=True):
                image = *size, encoding, 0, pixels[0].nbytes, pixels.ravel().view(np.uint8)
                write_message(
                    f"{stream}/image/data", "sensor_msgs/Image", create_header(frame.time_s), *image
                )
    return path
