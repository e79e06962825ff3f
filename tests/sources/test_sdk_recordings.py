"""The SDK is the oracle here: it writes the files, and its own alignment checks ours."""

import re

import cv2
import numpy as np
import pyrealsense2 as rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from kiosk import Intrinsics, KioskError
from kiosk.sources import open_source
from kiosk.sources.mounting import rotate_frame
from kiosk.sources.recovery import recover_frames
from kiosk.sources.registration import Registration
from kiosk.sources.rig import Lens, Rig
from kiosk.sources.ros import images
from tests.support.realsense import SoftwareDevice, make_sdk_extrinsics, make_sdk_intrinsics
from tests.support.recordings import get_frame_contents, make_noise_frames
from tests.support.sdk_alignment import align_with_sdk

DEPTH_INTRINSICS, COLOR_INTRINSICS = (160, 120, 98, 98, 82, 60), (160, 120, 150, 151, 80, 59)
ROTATION, TRANSLATION_M = cv2.Rodrigues(np.array([0.02, -0.04, 0.03]))[0], (0.05, 0.004, -0.003)
DEPTH_UNIT_M = 0.0001


def render_scene(index):
    """Return the colour and depth of a slanted wall with a box in front of it."""
    depth = (9000 + 10 * np.arange(160) + np.zeros((120, 1))).astype(np.uint16)
    depth[40:80, 60:100] = 5000 + 100 * index
    return np.full((120, 160, 3), (index, 100, 200), np.uint8), depth


def write_db3(path, times_s, compress=True, missing_depth_indices=()):
    device = SoftwareDevice(
        make_sdk_intrinsics(*DEPTH_INTRINSICS),
        make_sdk_intrinsics(*COLOR_INTRINSICS),
        depth_unit_m=DEPTH_UNIT_M,
        extrinsics=make_sdk_extrinsics(ROTATION, TRANSLATION_M),
    )
    images = ((time_s, *render_scene(index)) for index, time_s in enumerate(times_s))
    return device.record_db3(path, images, compress, missing_depth_indices)


@pytest.fixture(scope="module")
def bag_file(data_directory):
    return data_directory / "realsense" / "single_depth_color_640x480.bag"


@pytest.fixture(scope="module")
def db3_file(tmp_path_factory):
    return write_db3(tmp_path_factory.mktemp("sdk") / "a.db3", 100 + np.arange(6) / 30)


def test_the_real_bag_is_registered_as_the_sdk_does_it(bag_file, tmp_path, monkeypatch):
    raw_depth, sdk_depth, rotation, translation_m = align_with_sdk(bag_file, tmp_path)
    # The SDK's playback takes the further of the file's two depth images: start from the same one.
    monkeypatch.setattr(images, "decode_depth", lambda _: raw_depth)
    (frame,) = open_source(bag_file)
    assert (frame.intrinsics.depth_unit_m, frame.intrinsics.min_range_m) == (0.001, 0.155)
    assert frame.intrinsics.fx == pytest.approx(613.2, abs=0.01)
    # The SDK moves each reading but leaves it measured along the depth camera's axis; so convert ours back.
    camera, (y, x) = frame.intrinsics, np.indices(sdk_depth.shape)
    rays = np.dstack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones(x.shape)])
    actual_depth = frame.depth * (rays @ rotation[2::3]) + translation_m[2] * 1000
    is_valid = (sdk_depth > 0) & (frame.depth > 0)
    assert is_valid.mean() > 0.95
    assert np.median(np.abs(actual_depth[is_valid] / sdk_depth[is_valid] - 1)) < 0.002


def test_the_sdks_conversion_to_db3_gives_the_same_frame(bag_file, tmp_path):
    rs.context().convert_bag_to_db3(str(bag_file), str(tmp_path / "a.db3"))
    (bag_frame,), (db3_frame,) = (
        open_source(bag_file),
        open_source((tmp_path / "a.db3").rename(tmp_path / "a #1?.db3")),
    )
    assert bag_frame.time_s == pytest.approx(db3_frame.time_s)
    assert np.array_equal(bag_frame.color, db3_frame.color)
    assert (bag_frame.depth == db3_frame.depth).mean() > 0.999  # The .db3 rounds its calibration.


@pytest.mark.parametrize("compress", [True, False])
def test_images_are_paired_by_the_sensors_clock(tmp_path, compress):
    times_s = 100 + np.arange(5) / 30
    frames = list(open_source(write_db3(tmp_path / "a.db3", times_s, compress, missing_depth_indices=[2])))
    assert [frame.time_s for frame in frames] == pytest.approx(times_s)
    assert [frame.color[0, 0].tolist() for frame in frames] == [[n, 100, 200] for n in range(5)]
    assert frames.pop(2).depth is None
    assert [round(frame.depth[60, 85], -2) for frame in frames] == [5000, 5100, 5300, 5400]
    assert frames[0].intrinsics == Intrinsics(*COLOR_INTRINSICS, DEPTH_UNIT_M)


@pytest.mark.parametrize("step_s", [0.04, 0.1, 0.5, 90])
def test_a_clock_step_loses_no_frame_and_keeps_each_pair(tmp_path, step_s):
    times_s = 100 + np.arange(9) / 30 - step_s * (np.arange(9) >= 3)
    with capture_logs() as logs:
        frames = list(open_source(write_db3(tmp_path / "a.db3", times_s, compress=False)))
    assert [round(frame.depth[60, 85], -2) for frame in frames] == list(range(5000, 5900, 100))
    assert all(0 < interval_s < 0.1 for interval_s in np.diff([frame.time_s for frame in frames]))
    assert "steps backwards" in logs[0]["event"]


def test_registered_depth_matches_the_sdks_projection(db3_file):
    frame, depth = next(iter(open_source(db3_file))), render_scene(0)[1]
    for x, y in [(62, 42), (97, 77), (45, 30), (115, 85)]:
        point = rs.rs2_deproject_pixel_to_point(
            make_sdk_intrinsics(*DEPTH_INTRINSICS), [x, y], depth[y, x] * DEPTH_UNIT_M
        )
        point = rs.rs2_transform_point_to_point(make_sdk_extrinsics(ROTATION, TRANSLATION_M), point)
        u, v = rs.rs2_project_point_to_pixel(make_sdk_intrinsics(*COLOR_INTRINSICS), point)
        assert frame.depth[round(v), round(u)] * DEPTH_UNIT_M == pytest.approx(point[2], abs=0.0015)
    assert frame.depth[45:75, 65:100].all(), "a smooth surface has no gaps"


def test_both_images_are_undistorted():
    distortion, point = (-0.3, 0.06, 0.001, 0.002, -0.02), [0.44, 0.3, 1]
    x, y = map(
        round, rs.rs2_project_point_to_pixel(make_sdk_intrinsics(*COLOR_INTRINSICS, distortion), point)
    )
    color, depth = np.zeros((120, 160, 3), np.uint8), np.zeros((120, 160), np.uint16)
    color[y - 1 : y + 2, x - 1 : x + 2], depth[y - 1 : y + 2, x - 1 : x + 2] = 255, 1000
    distorted_lens = Lens(Intrinsics(*COLOR_INTRINSICS), "inverse_brown_conrady", distortion)
    frame = Registration(Rig(distorted_lens, distorted_lens)).register_frame(color, depth, 0.001, 0)
    for image in (frame.color[..., 0] > 128, frame.depth):
        assert np.argwhere(image).mean(0) == pytest.approx([59 + 151 * 0.3, 80 + 150 * 0.44], abs=0.8)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotating_a_frame_rotates_its_3d_points(quarter_turns):
    def compute_points(frame):
        camera, (y, x) = frame.intrinsics, np.indices(frame.depth.shape)
        return ((x - camera.cx) / camera.fx + 1j * (y - camera.cy) / camera.fy) * frame.depth

    (frame,) = make_noise_frames(1)
    rotated_frame = rotate_frame(frame, 90 * quarter_turns)
    assert np.array_equal(rotated_frame.color, np.rot90(frame.color, -quarter_turns))
    assert np.allclose(
        compute_points(rotated_frame), np.rot90(compute_points(frame), -quarter_turns) * 1j**quarter_turns
    )


def test_a_bag_truncated_before_its_index_is_still_read(bag_file, tmp_path):
    (tmp_path / "truncated.bag").write_bytes(bag_file.read_bytes()[:-3000])
    assert get_frame_contents(open_source(tmp_path / "truncated.bag")) == get_frame_contents(
        open_source(bag_file)
    )


def test_the_start_of_a_truncated_db3_is_recovered(tmp_path):
    complete_file = write_db3(tmp_path / "complete.db3", 100 + np.arange(60) / 30)
    (tmp_path / "truncated.db3").write_bytes(
        complete_file.read_bytes()[: complete_file.stat().st_size * 3 // 4]
    )
    recovered_frames = get_frame_contents(recover_frames(tmp_path / "truncated.db3"))
    assert len(recovered_frames) > 20
    assert recovered_frames == get_frame_contents(open_source(complete_file))[: len(recovered_frames)]


# A wrapped exception must be a decoder's own; any other type indicates a missing check in the reader.
CORRUPTION_MESSAGE = re.compile(
    r"not a (ROS bag|ROS 2 recording|RealSense recording of both colour and depth: it has no [a-z ]+)"
    r"|contains no complete colour image|has no colour topic .*"
    r"|damaged \(([a-z]|RuntimeError: LZ4F|ValueError: (could not convert|invalid literal)"
    r"|(Database|Operational|Serde|UnicodeDecode)Error: ).*\); "
    r"`kiosk recording recover` saves the readable frames"
)
FILE_FRACTIONS = st.floats(0, 1) | st.floats(0, 0.01)


@pytest.fixture(scope="module", params=["bag_file", "db3_file"])
def valid_recording(request):
    """Return the path and the frames of a recording in each format."""
    path = request.getfixturevalue(request.param)
    return path, list(open_source(path))


def read_corrupt_file(path, data):
    """Return the readable frames, and whether there was an error. Its message must be known."""
    path.write_bytes(data)
    frames, error_message = [], None
    try:
        with capture_logs() as logs:
            frames.extend(open_source(path))
        error_message = next((log["error"] for log in logs if "error" in log), None)
    except KioskError as error:
        error_message = str(error)
    if error_message is not None:
        assert error_message.startswith(f"{path}: ")
        assert CORRUPTION_MESSAGE.fullmatch(error_message.removeprefix(f"{path}: ")), error_message
    return frames, error_message is not None


@given(fraction=FILE_FRACTIONS)
def test_a_truncated_file_gives_its_first_frames_exactly_and_an_error_if_any_are_lost(
    tmp_path_factory, valid_recording, fraction
):
    path, expected_frames = valid_recording
    data, truncated_path = path.read_bytes(), tmp_path_factory.getbasetemp() / f"truncated{path.suffix}"
    frames, has_error = read_corrupt_file(truncated_path, data[: int(len(data) * fraction)])
    assert get_frame_contents(frames) == get_frame_contents(expected_frames[: len(frames)])
    assert has_error == (len(frames) < len(expected_frames))


@given(fraction=FILE_FRACTIONS, garbage=st.binary(min_size=1, max_size=8))
def test_a_corrupt_file_gives_unchanged_colour_images_and_an_error_if_any_are_lost(
    tmp_path_factory, valid_recording, fraction, garbage
):
    """Timestamps and calibration have no checksum in a .db3, so only the colour images are compared."""
    path, expected_frames = valid_recording
    data, corrupt_path = path.read_bytes(), tmp_path_factory.getbasetemp() / f"corrupt{path.suffix}"
    offset = int(len(data) * fraction)
    frames, has_error = read_corrupt_file(
        corrupt_path, data[:offset] + garbage + data[offset + len(garbage) :]
    )
    expected_images = (frame.color.tobytes() for frame in expected_frames)
    assert all(frame.color.tobytes() in expected_images for frame in frames)  # A subsequence.
    assert has_error or len(frames) == len(expected_frames)


def test_a_db3_truncated_inside_its_last_page_reports_an_error_and_changes_no_frame(db3_file, tmp_path):
    data, expected_contents = db3_file.read_bytes(), get_frame_contents(open_source(db3_file))
    for lost_bytes in range(100, 4096, 200):
        frames, has_error = read_corrupt_file(tmp_path / "truncated.db3", data[:-lost_bytes])
        assert has_error
        assert all(contents in expected_contents for contents in get_frame_contents(frames))
