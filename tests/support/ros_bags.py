"""Bags with the topics of realsense-ros, written by the rosbags library."""

from contextlib import contextmanager

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

TYPESTORES = {True: get_typestore(Stores.ROS1_NOETIC), False: get_typestore(Stores.ROS2_HUMBLE)}
_EXTRINSICS, _EXTRINSICS_FIELDS = (
    "realsense2_camera/msg/Extrinsics",
    "float64[9] rotation\nfloat64[3] translation",
)
TYPESTORES[False].register(get_types_from_msg(_EXTRINSICS_FIELDS, _EXTRINSICS))
TYPESTORES[True].register(get_types_from_msg(f"std_msgs/Header header\n{_EXTRINSICS_FIELDS}", _EXTRINSICS))
TYPESTORES[True].register(
    get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
)


@contextmanager
def write_bag(path, storage="sqlite3", compression=None):
    """Yield a `BagWriter`. `storage` is `ros1`, `sqlite3` or `mcap`; `compression` names an enum member."""
    if storage == "ros1":
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        yield BagWriter(writer, storage == "ros1")


class BagWriter:
    """`arrival_s` is the time at which the following messages are recorded."""

    def __init__(self, writer, is_ros1):
        self._writer, self._is_ros1, self._connections = writer, is_ros1, {}
        self._typestore = TYPESTORES[is_ros1]
        self.arrival_s = 1.0

    def write_frames(self, frames, namespace="/camera"):
        """Write raw colour and aligned depth, with their camera info."""
        for frame in frames:
            self.arrival_s = frame.time_s
            for stream, encoding, pixels in (
                ("color", "rgb8", frame.color),
                ("aligned_depth_to_color", "16UC1", frame.depth),
            ):
                self.write_camera_info(f"{namespace}/{stream}/camera_info", frame.intrinsics)
                self.write_image(f"{namespace}/{stream}/image_raw", frame.time_s, encoding, pixels)

    def write_image(self, topic, time_s, encoding, pixels, frame_id="", padding_bytes=0):
        rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
        rows, is_big_endian = np.pad(rows, ((0, 0), (0, padding_bytes))), int(pixels.dtype.byteorder == ">")
        fields = *pixels.shape[:2], encoding, is_big_endian, rows.shape[1], rows.ravel()
        self._write_message(topic, "sensor_msgs/msg/Image", self._build_header(time_s, frame_id), *fields)

    def write_compressed_image(self, topic, time_s, image_format, data):
        fields = self._build_header(time_s), image_format, np.frombuffer(data, np.uint8)
        self._write_message(topic, "sensor_msgs/msg/CompressedImage", *fields)

    def write_camera_info(self, topic, camera, distortion=(0,) * 5):
        matrix = np.array([[camera.fx, 0, camera.cx, 0], [0, camera.fy, camera.cy, 0], [0, 0, 1, 0]], float)
        calibration = np.array(distortion, float), matrix[:, :3].ravel(), np.eye(3).ravel(), matrix.ravel()
        region = self._typestore.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        fields = camera.height, camera.width, "plumb_bob", *calibration, 0, 0, region
        self._write_message(topic, "sensor_msgs/msg/CameraInfo", self._build_header(0), *fields)

    def write_extrinsics(self, topic, rotation, translation_m):
        header = [self._build_header(0, "depth_to_color_extrinsics")] * self._is_ros1
        self._write_message(topic, _EXTRINSICS, *header, rotation.ravel("F"), np.array(translation_m, float))

    def write_transform(self, parent, child, quaternion, translation_m):
        def build_message(name, *fields):
            return self._typestore.types[f"geometry_msgs/msg/{name}"](*fields)

        transform = build_message(
            "Transform", build_message("Vector3", *translation_m), build_message("Quaternion", *quaternion)
        )
        stamped = build_message("TransformStamped", self._build_header(0, parent), child, transform)
        self._write_message("/tf_static", "tf2_msgs/msg/TFMessage", [stamped])

    def declare_topic(self, topic, type_name="sensor_msgs/msg/Image"):
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, type_name, typestore=self._typestore
            )
        return self._connections[topic]

    def _build_header(self, time_s, frame_id=""):
        stamp = self._typestore.types["builtin_interfaces/msg/Time"](*divmod(round(time_s * 1e9), 10**9))
        return self._typestore.types["std_msgs/msg/Header"](*[0] * self._is_ros1, stamp, frame_id)

    def _write_message(self, topic, type_name, *fields):
        serialize = self._typestore.serialize_ros1 if self._is_ros1 else self._typestore.serialize_cdr
        data = serialize(self._typestore.types[type_name](*fields), type_name)
        self._writer.write(self.declare_topic(topic, type_name), round(self.arrival_s * 1e9), data)
