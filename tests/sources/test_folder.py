import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from structlog.testing import capture_logs

from kiosk import KioskError
from kiosk.sources import open_source
from kiosk.sources.folder import write_folder
from kiosk.sources.pairing import pair_by_timestamp
from tests.support.recordings import CAMERA, get_frame_contents, make_noise_frames


def test_every_iteration_returns_the_written_frames(tmp_path):
    frames = make_noise_frames(5, start_s=1305031102.175304)
    frames[2] = replace(frames[2], depth=None)
    with open_source(write_folder(tmp_path / "방문", frames)) as source:
        assert not source.is_live
        assert get_frame_contents(source) == get_frame_contents(source) == get_frame_contents(frames)


def test_depth_is_paired_by_time_not_by_line(tmp_path):
    write_folder(tmp_path, frames := make_noise_frames(3))
    listing = "\ufeff# depth\r\n-1 depth/000000.png\r\n\r\n0.04\tdepth\\000001.png \r\n0.06 depth/000002.png"
    (tmp_path / "depth.txt").write_text(listing)
    assert get_frame_contents(open_source(tmp_path)) == get_frame_contents(
        [replace(frames[0], depth=None), *frames[1:]]
    )


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


FRAME_CORRUPTIONS = {
    r"rgb/000001.png: no such file": lambda root: (root / "rgb/000001.png").unlink(),
    r"depth/000001.png: .*truncated": lambda root: (path := root / "depth/000001.png").write_bytes(
        path.read_bytes()[:500]
    ),
    r"depth/000001.png: .*16-bit": lambda root: Image.new("L", (32, 24)).save(root / "depth/000001.png"),
    r"depth/000001.png: .*8x8.*32x24": lambda root: Image.fromarray(np.ones((8, 8), "u2")).save(
        root / "depth/000001.png"
    ),
}
CORRUPTIONS = {
    r"rgb/000000.png: .*32x24.*64x24": lambda root: replace_text(root / "intrinsics.json", "32", "64"),
    r"depth.txt, line 1: expected": lambda root: replace_text(root / "depth.txt", "0.0 ", "nan "),
    r"depth.txt: no timestamp": lambda root: (root / "depth.txt").write_text("7 depth/000000.png"),
    r"rgb.txt: lists no": lambda root: (root / "rgb.txt").write_text("# nothing"),
    r"intrinsics.json: no such file": lambda root: (root / "intrinsics.json").unlink(),
    r"intrinsics.json: depth_unit_m is missing": lambda root: replace_text(
        root / "intrinsics.json", "depth_unit_m", "unit"
    ),
    r"intrinsics.json: fx is -30.5": lambda root: replace_text(root / "intrinsics.json", "30.5", "-30.5"),
    r"intrinsics.json: cx is 1e\+308": lambda root: replace_text(root / "intrinsics.json", "15.1", "1e308"),
    r"intrinsics.json: cy is 900, .*plausible": lambda root: replace_text(
        root / "intrinsics.json", "12.2", "900"
    ),
    r"intrinsics.json: fx is 0.9, .*plausible": lambda root: replace_text(
        root / "intrinsics.json", "30.5", "0.9"
    ),
    r"intrinsics.json: depth_unit_m is 1, ": lambda root: replace_text(
        root / "intrinsics.json", "0.0002", "1"
    ),
    r"rgb.txt: the timestamps are 33 apart": lambda root: (root / "rgb.txt").write_text("0 a\n33 b\n66 c"),
    r"intrinsics.json: not valid JSON": lambda root: (root / "intrinsics.json").write_text("[" * 100_000),
}


@pytest.mark.parametrize("expected_message", CORRUPTIONS)
def test_the_error_names_the_invalid_file(tmp_path, expected_message):
    CORRUPTIONS[expected_message](write_folder(tmp_path, make_noise_frames(3)))
    with pytest.raises(KioskError, match=expected_message):
        list(open_source(tmp_path))


@pytest.mark.parametrize("expected_message", FRAME_CORRUPTIONS)
def test_an_unreadable_frame_is_skipped_counted_and_named(tmp_path, expected_message):
    FRAME_CORRUPTIONS[expected_message](write_folder(tmp_path, frames := make_noise_frames(3)))
    with open_source(tmp_path) as source, capture_logs() as logs:
        assert get_frame_contents(source) == get_frame_contents(frames[::2])
        assert source.status.dropped_frame_count == 1
    assert re.search(expected_message, logs[0]["error"])


@pytest.mark.parametrize(("depth_unit_m", "depth_scale"), [(0.0001, 1), (0.01, 10)])
def test_a_depth_unit_that_contradicts_the_images_is_rejected(tmp_path, depth_unit_m, depth_scale):
    depth = np.linspace(600, 3200, 24 * 32).reshape(24, 32) * depth_scale
    intrinsics = replace(CAMERA, depth_unit_m=depth_unit_m)
    write_folder(
        tmp_path, [replace(frame, depth=depth.astype("u2")) for frame in make_noise_frames(2, intrinsics)]
    )
    with pytest.raises(KioskError, match=f"depth_unit_m is {depth_unit_m}, which is not plausible"):
        open_source(tmp_path)


@pytest.mark.parametrize(("start_s", "units_per_second"), [(0, 1e9), (1.7e9, 1e9), (5, 1e6), (1.7e9, 1e3)])
def test_timestamps_in_a_smaller_unit_are_converted_to_seconds(tmp_path, start_s, units_per_second):
    frames = make_noise_frames(3, start_s=start_s)
    write_folder(tmp_path, [replace(frame, time_s=frame.time_s * units_per_second) for frame in frames])
    assert [(frame.time_s, frame.depth is None) for frame in open_source(tmp_path)] == [
        (pytest.approx(frame.time_s, abs=1e-4), False) for frame in frames
    ]


def test_a_clock_step_loses_no_frame_and_keeps_each_pair(tmp_path):
    frames = make_noise_frames(3, start_s=60) + make_noise_frames(3, seed=1)
    loaded_frames = list(open_source(write_folder(tmp_path, frames)))
    assert [frame.time_s for frame in loaded_frames] == pytest.approx(60 + np.arange(6) / 30)
    assert [frame.depth.tobytes() for frame in loaded_frames] == [frame.depth.tobytes() for frame in frames]


def test_the_minimum_range_is_preserved(tmp_path):
    write_folder(tmp_path, make_noise_frames(1, intrinsics := replace(CAMERA, min_range_m=0.34)))
    assert next(iter(open_source(tmp_path))).intrinsics == intrinsics


def write_open3d(
    directory,
    frames,
    color_directory="color",
    depth_name="{}.png",
    camera_file="camera_intrinsic.json",
    **settings,
):
    for name in (color_directory, "depth"):
        (directory / name).mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame.color).save(directory / color_directory / f"{index}.png")
        Image.fromarray(frame.depth).save(directory / "depth" / depth_name.format(index))
    matrix = [CAMERA.fx, 0, 0, 0, CAMERA.fy, 0, CAMERA.cx, CAMERA.cy, 1]
    camera = {"width": 32, "height": 24, "intrinsic_matrix": matrix, "depth_scale": 5000}
    (directory / camera_file).write_text(json.dumps(camera | settings))
    return directory


@pytest.mark.parametrize(
    "layout", [{}, {"color_directory": "image", "depth_name": "d{}.png", "camera_file": "intrinsic.json"}]
)
def test_open3d_images_are_read_in_numeric_order(tmp_path, layout):
    write_open3d(tmp_path, frames := make_noise_frames(11), **layout)
    assert get_frame_contents(open_source(tmp_path)) == get_frame_contents(frames)


def test_a_missing_open3d_depth_image_does_not_shift_the_others(tmp_path):
    write_open3d(tmp_path, frames := make_noise_frames(3))
    (tmp_path / "depth/1.png").unlink()
    frames[1] = replace(frames[1], depth=None)
    assert get_frame_contents(open_source(tmp_path)) == get_frame_contents(frames)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"intrinsic_matrix": [30, 0, 16, 0, 30, 12, 0, 0, 1]}, "must be column-major"),
        ({"depth_scale": 0}, "depth_scale is 0"),
        ({"fps": "30"}, "fps is '30'"),
        ({"camera_file": "other.json"}, "neither rgb.txt .* nor camera_intrinsic.json"),
    ],
)
def test_an_invalid_open3d_camera_file_is_named(tmp_path, settings, expected_message):
    with pytest.raises(KioskError, match=expected_message):
        open_source(write_open3d(tmp_path, make_noise_frames(1), **settings))


def test_writing_never_replaces_a_recording(tmp_path):
    write_folder(tmp_path, frames := make_noise_frames(2))
    with pytest.raises(KioskError):
        write_folder(tmp_path, make_noise_frames(2, seed=1))
    assert get_frame_contents(open_source(tmp_path)) == get_frame_contents(frames)


TIMESTAMPS = st.lists(st.integers(0, 60), unique=True).map(sorted)


@given(TIMESTAMPS, TIMESTAMPS)
def test_each_colour_image_gets_the_nearest_later_unused_depth(colors, depths):
    pairs = list(pair_by_timestamp(((time, time) for time in colors), ((time, time) for time in depths), 2))
    assert [color for _, color, _ in pairs] == colors
    last_used = -1
    for _, color, depth in pairs:
        skews = [abs(time - color) for time in depths if time > last_used and abs(time - color) <= 2]
        if skews:
            assert depth > last_used
            assert abs(depth - color) == min(skews)
            last_used = depth
        else:
            assert depth is None
