"""Bags as realsense-ros records them. The rosbags library writes them, and OpenCV compresses their images."""

import itertools
import struct
import tempfile
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from structlog.testing import capture_logs

from kiosk import Intrinsics, KioskError
from kiosk.sources import open_source
from kiosk.sources.recovery import recover_frames
from tests.support import recordings
from tests.support.ros_bags import write_bag

CAMERA = replace(recordings.CAMERA, depth_unit_m=0.001)
FRAMES = recordings.make_noise_frames(6, CAMERA, start_s=100)
COLOR, DEPTH = (
    np.full((24, 32, 3), (200, 100, 50), np.uint8),
    FRAMES[0].depth // 16 * (FRAMES[0].depth > 9000),
)
COLOR_TOPIC, DEPTH_TOPIC = "/camera/color/image_raw", "/camera/aligned_depth_to_color/image_raw"


@pytest.fixture
def bag_path(tmp_path):
    return tmp_path / "a.bag"


def get_contents(frames):
    """ROS timestamps are whole nanoseconds."""
    return recordings.get_frame_contents(replace(frame, time_s=round(frame.time_s, 6)) for frame in frames)


@pytest.mark.parametrize(
    ("storage", "compression", "namespace"),
    [
        ("ros1", None, "/camera"),
        ("ros1", "LZ4", ""),
        ("ros1", "BZ2", "robot/head"),
        ("sqlite3", None, "/camera/camera"),
        ("sqlite3", "MESSAGE", "/d455"),
        ("sqlite3", "FILE", "/camera"),
        ("mcap", None, "/camera"),
        ("mcap", "STORAGE", "/camera"),
        ("mcap", "FILE", "/camera"),
    ],
)
def test_each_storage_format_is_read_exactly(
    tmp_path, monkeypatch, bag_path, storage, compression, namespace
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with write_bag(bag_path, storage, compression) as bag:
        bag.write_frames(FRAMES, namespace)
    for path in [bag_path, *bag_path.glob("*.db3"), *bag_path.glob("*.mcap")]:
        with open_source(path) as source:
            assert (source.has_depth, get_contents(source)) == (True, get_contents(FRAMES))
        assert get_contents(recover_frames(path)) == get_contents(FRAMES)
    assert list(tmp_path.iterdir()) == [bag_path]


def test_a_split_bag_without_metadata_is_read_in_numeric_order(tmp_path, bag_path):
    bag_path.mkdir()
    for index, frames in zip((0, 2, 10), itertools.batched(FRAMES, 2, strict=True), strict=True):
        with write_bag(tmp_path / str(index)) as bag:
            bag.write_frames(frames)
        next((tmp_path / str(index)).glob("*.db3")).rename(bag_path / f"a_{index}.db3")
    assert get_contents(open_source(bag_path)) == get_contents(FRAMES)


def test_an_unfinished_mcap_gives_its_complete_frames(bag_path):
    with write_bag(bag_path, "mcap") as bag:
        bag.write_frames(
            frames := recordings.make_noise_frames(8, Intrinsics(320, 240, 300, 300, 160, 120), 1)
        )
    (path,) = bag_path.glob("*.mcap")
    path.write_bytes(path.read_bytes()[:2_000_000])
    with capture_logs() as logs:
        assert get_contents(open_source(path)) == get_contents(frames[:3])
    assert "unfinished" in logs[0]["event"]


def encode_image(suffix, pixels):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def encode_rvl(depth):
    """A scalar implementation of the encoder in Wilson's paper."""
    values, previous = [] if depth.flat[0] == 0 else [0], 0
    for is_zero, run in itertools.groupby(depth.ravel().tolist(), lambda value: value == 0):
        values.append(len(run := list(run)))
        for value in [] if is_zero else run:
            values.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    digits = ""
    for value in values + [0] * is_zero:
        while value > 7:
            digits, value = digits + f"{value & 7 | 8:x}", value >> 3
        digits += str(value)
    words = [int(digits[index : index + 8].ljust(8, "0"), 16) for index in range(0, len(digits), 8)]
    return struct.pack(f"<{2 + len(words)}I", *depth.shape[::-1], *words)


def read_encoded_frame(path, color=("rgb8", COLOR), depth=("16UC1", DEPTH)):
    with write_bag(path, "ros1") as bag:
        bag.write_camera_info("/camera/color/camera_info", CAMERA, distortion=())
        for topic, (encoding, data) in ((COLOR_TOPIC, color), (DEPTH_TOPIC, depth)):
            if isinstance(data, bytes):
                transport = "compressedDepth" if "compressedDepth" in encoding else "compressed"
                bag.write_compressed_image(f"{topic}/{transport}", 1, encoding, data)
            else:
                bag.write_image(topic, 1, encoding, data, padding_bytes=4)
    (frame,) = open_source(path)
    return frame


COLOR_ENCODINGS = {
    "bgr8": COLOR[..., ::-1],
    "rgba8": cv2.cvtColor(COLOR, cv2.COLOR_RGB2RGBA),
    "bgra8": cv2.cvtColor(COLOR, cv2.COLOR_RGB2BGRA),
    "yuv422": cv2.cvtColor(COLOR, cv2.COLOR_RGB2YUV_UYVY),
    "yuv422_yuy2": cv2.cvtColor(COLOR, cv2.COLOR_RGB2YUV_YUY2),
    "rgb8; jpeg compressed bgr8": encode_image(".jpg", COLOR[..., ::-1]),
    "rgb8; png compressed rgb8": encode_image(".png", COLOR),
    "jpeg": encode_image(".jpg", COLOR[..., ::-1]),
}
INVERSE_DEPTH = np.where(DEPTH, np.rint(30_000_000 / np.maximum(DEPTH, 1) - 3000), 0).astype(np.uint16)
DEPTH_ENCODINGS = {
    "mono16": DEPTH.astype(">u2"),
    "32FC1": np.where(DEPTH, DEPTH / 1000, np.nan).astype(np.float32),
    "16UC1; png compressed": encode_image(".png", DEPTH),
    "16UC1; compressedDepth": bytes(12) + encode_image(".png", DEPTH),
    "16UC1; compressedDepth rvl": bytes(12) + encode_rvl(DEPTH),
    "32FC1; compressedDepth png": struct.pack("<iff", 0, 30_000, -3000) + encode_image(".png", INVERSE_DEPTH),
}


@pytest.mark.parametrize("encoding", COLOR_ENCODINGS)
def test_each_colour_encoding_is_decoded_to_rgb(bag_path, encoding):
    assert np.allclose(
        read_encoded_frame(bag_path, color=(encoding, COLOR_ENCODINGS[encoding])).color,
        COLOR.astype(int),
        atol=3,
    )


@pytest.mark.parametrize("encoding", DEPTH_ENCODINGS)
def test_each_depth_encoding_is_decoded_to_millimetres(bag_path, encoding):
    assert np.array_equal(
        read_encoded_frame(bag_path, depth=(encoding, DEPTH_ENCODINGS[encoding])).depth, DEPTH
    )


@pytest.mark.parametrize("storage", ["ros1", "sqlite3"])
@pytest.mark.parametrize("extrinsics_source", ["topic", "tf"])
def test_unaligned_depth_is_registered_with_its_extrinsics(bag_path, storage, extrinsics_source):
    color_camera, depth_camera = (
        Intrinsics(160, 120, 150, 150, 80, 60),
        Intrinsics(212, 120, 105, 105, 106, 60),
    )
    rotation, translation_m = Rotation.from_rotvec([0.03, -0.05, 0.04]), np.array([0.05, 0.01, 0.002])
    depth = np.zeros((120, 212), np.uint16)
    depth[39:42, 129:132] = 600
    with write_bag(bag_path, storage) as bag:
        bag.declare_topic(DEPTH_TOPIC)
        for stream, camera, encoding, pixels in (
            ("color", color_camera, "rgb8", np.zeros((120, 160, 3), np.uint8)),
            ("depth", depth_camera, "16UC1", depth),
        ):
            bag.write_camera_info(f"/camera/{stream}/camera_info", camera)
            bag.write_image(f"/camera/{stream}/image_rect_raw", 1, encoding, pixels, f"{stream}_optical")
        if extrinsics_source == "topic":
            bag.write_extrinsics("/camera/extrinsics/depth_to_color", rotation.as_matrix(), translation_m)
        else:  # A transform is the child's pose in its parent.
            optical = Rotation.from_quat([-0.5, 0.5, -0.5, 0.5])
            color_rotation = optical * rotation.inv()
            bag.write_transform("link", "depth_optical", optical.as_quat(), (0, 0, 0))
            bag.write_transform("link", "color", (0, 0, 0, 1), -color_rotation.apply(translation_m))
            bag.write_transform("/color", "color_optical", color_rotation.as_quat(), (0, 0, 0))
    (frame,) = open_source(bag_path)
    x, y, z = rotation.apply(np.array([24 / 105, -20 / 105, 1]) * 0.6) + translation_m
    assert np.argwhere(frame.depth).mean(0) == pytest.approx([60 + 150 * y / z, 80 + 150 * x / z], abs=0.6)
    assert np.median(frame.depth[frame.depth > 0]) == pytest.approx(z * 1000, abs=1)


def test_one_of_several_cameras_is_selected_by_namespace(bag_path):
    with write_bag(bag_path, "ros1") as bag:
        bag.write_frames(FRAMES[:3], "/left")
        bag.write_frames(FRAMES[3:], "/right/camera")
    with pytest.raises(KioskError, match=r"several cameras: /left, /right/camera; .*a\.bag#/left"):
        open_source(bag_path)
    with pytest.raises(KioskError, match="has no camera rear; its cameras are: /left, /right/camera"):
        open_source(f"{bag_path}#rear")
    assert get_contents(open_source(f"{bag_path}#/right/camera")) == get_contents(FRAMES[3:])


@pytest.mark.parametrize(
    ("topics", "expected_message"),
    [
        (["infra1/image_rect_raw"], "has no colour topic .* /camera/infra1/image_rect_raw"),
        (["color/image_raw", "color/camera_info"], "has no depth images"),
        (
            ["color/image_raw", "aligned_depth_to_color/image_raw"],
            "no camera info .* /camera/color/camera_info",
        ),
        (
            ["color/image_raw", "color/camera_info", "depth/image_rect_raw"],
            "record /camera/depth/camera_info",
        ),
        (
            ["color/image_raw", "color/camera_info", "depth/image_rect_raw", "depth/camera_info"],
            "no extrinsics",
        ),
    ],
)
def test_the_error_names_the_missing_topic(bag_path, topics, expected_message):
    with write_bag(bag_path) as bag:
        for topic in topics:
            if topic.endswith("info"):
                bag.write_camera_info(f"/camera/{topic}", CAMERA)
            else:
                bag.write_image(
                    f"/camera/{topic}",
                    1,
                    *(("16UC1", DEPTH) if "depth" in topic else ("rgb8", COLOR)),
                    frame_id=topic,
                )
    with pytest.raises(KioskError, match=rf"a\.bag: .*{expected_message}"):
        open_source(bag_path)


def test_an_unsupported_encoding_is_named(bag_path):
    with pytest.raises(KioskError, match="colour is stored as 'bayer_rggb8'"):
        read_encoded_frame(bag_path, color=("bayer_rggb8", COLOR[..., 0]))


def test_an_image_that_does_not_decode_is_skipped_and_counted(bag_path):
    with write_bag(bag_path) as bag:
        bag.write_camera_info("/camera/color/camera_info", CAMERA)
        for index, frame in enumerate(FRAMES):
            png = encode_image(".png", frame.color[..., ::-1])
            bag.write_compressed_image(
                f"{COLOR_TOPIC}/compressed", frame.time_s, "png", png[: 99 if index == 2 else None]
            )
            bag.write_image(DEPTH_TOPIC, frame.time_s, "16UC1", frame.depth)
    with open_source(bag_path) as source:
        assert get_contents(source) == get_contents(FRAMES[:2] + FRAMES[3:])
        assert source.status.dropped_frame_count == 1


@pytest.mark.parametrize(
    "get_timestamps",
    [
        pytest.param(lambda time_s: (time_s, time_s), id="one clock"),
        pytest.param(lambda time_s: (time_s + 1.7e9, time_s * 1.005), id="two domains that drift"),
        pytest.param(lambda time_s: (time_s, time_s - 5 * (time_s > 11)), id="the depth clock steps"),
        pytest.param(lambda time_s: (time_s - 5 * (time_s > 10.65),) * 2, id="a step where depth is missing"),
        pytest.param(lambda time_s: (0, 0), id="no timestamps"),
    ],
)
def test_each_colour_image_keeps_its_own_depth(bag_path, get_timestamps):
    frames = recordings.make_noise_frames(200, CAMERA, start_s=10)
    with write_bag(bag_path) as bag:
        bag.write_camera_info("/camera/color/camera_info", CAMERA)
        for index, frame in enumerate(frames):
            bag.arrival_s, (color_s, depth_s) = frame.time_s, get_timestamps(frame.time_s)
            bag.write_image(COLOR_TOPIC, color_s, "rgb8", frame.color)
            if index != 20:
                bag.write_image(DEPTH_TOPIC, depth_s, "16UC1", frame.depth)
    frames[20] = replace(frames[20], depth=None)
    assert [item[1:] for item in get_contents(open_source(bag_path))] == [
        item[1:] for item in get_contents(frames)
    ]
