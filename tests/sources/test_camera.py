"""The real SDK and a real capture process, with a software device instead of the hardware."""

import math
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyrealsense2 as rs
import pytest

from kiosk import Intrinsics, KioskError
from kiosk.config.camera import CameraConfig
from kiosk.sources import SourceStatus, open_source
from kiosk.sources.camera import Device, list_cameras
from kiosk.sources.capture import source as source_module
from kiosk.sources.capture import supervisor
from kiosk.sources.realsense.devices import import_sdk
from kiosk.sources.realsense.stream import RealSenseStream, select_depth_mode
from kiosk.sources.realsense.validation import PairValidator, StreamImage
from tests.support.realsense import SERIAL, SoftwareCamera, SoftwareDevice, make_sdk_intrinsics
from tests.support.recordings import make_noise_frames
from tests.support.waiting import wait_until

INTRINSICS = Intrinsics(640, 480, 600, 601, 321, 239, 0.0001, min_range_m=0.34)
FRAMES = make_noise_frames(3, INTRINSICS)
TIMEOUT_S = 30  # Only bounds a failing test; tools/benchmark_sources.py measures the times.


@pytest.fixture
def create_device(tmp_path, monkeypatch):
    def create_software_camera(**options):
        device = SoftwareCamera(tmp_path, FRAMES, **options)
        monkeypatch.setenv("PYTHONPATH", device.env["PYTHONPATH"])
        return device

    return create_software_camera


@pytest.fixture
def open_camera():
    with ExitStack() as stack:
        yield lambda text="camera", **config: stack.enter_context(open_source(text, CameraConfig(**config)))


def wait_for_error(camera, expected_message):
    """Read until the camera reports `expected_message`, and return the frames read before that."""
    frames = []

    def poll_camera():
        frames.extend(filter(None, [camera.read(0.05)]))
        return expected_message in (camera.problem or "")

    wait_until(poll_camera, TIMEOUT_S, get_diagnostics=lambda: camera.problem)
    return frames


def count_descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


def test_read_returns_the_newest_frame_with_the_devices_calibration(create_device, open_camera):
    create_device(serials=["1", "2"])
    camera = open_camera("camera:2")
    first = camera.read(TIMEOUT_S)
    assert (camera.is_live, camera.has_depth, first.intrinsics) == (True, True, INTRINSICS)
    assert camera.status == SourceStatus(has_started=True)
    assert any(np.array_equal(first.color[1:], frame.color[1:]) for frame in FRAMES)
    assert any(np.array_equal(first.depth[1:], frame.depth[1:]) for frame in FRAMES)
    time.sleep(1)
    assert camera.read(TIMEOUT_S).time_s > first.time_s + 0.5
    assert camera.status.dropped_frame_count >= 3


def test_usb_2_falls_back_with_a_notice_and_rotation_is_applied(create_device, open_camera):
    create_device(usb="2.1")
    camera = open_camera(width=1280, height=720, rotation_deg=90)
    assert camera.read(TIMEOUT_S).depth.shape == (640, 480)
    assert "USB 2, using 640x480 at 30 fps instead of 1280x720" in camera.status.notice


@pytest.mark.parametrize(
    ("serials", "config", "expected_message"),
    [
        (["1", "2"], {}, "set camera.serial to one of 1, 2"),
        (["1"], {"serial": "2"}, "camera 2 is not connected; found 1"),
        (["1"], {"fps": 60}, "does not support 640x480 at 60 fps; it supports 640x480 at 30 fps"),
    ],
)
def test_another_camera_or_mode_is_never_substituted(
    create_device, open_camera, serials, config, expected_message
):
    create_device(serials=serials)
    assert wait_for_error(open_camera(**config), expected_message) == []


def test_the_camera_recovers_without_leaking_descriptors_or_processes(create_device, open_camera):
    device, descriptor_count, capture_pids = create_device(is_plugged=False), count_descriptors(), set()
    camera = open_camera()
    wait_for_error(camera, "no RealSense camera")
    for inject_fault, expected_message in [
        (device.suspend_process, "sent no report within timeout_s=1.5"),
        (device.kill_process, "ended"),
        (device.unplug_device, "no RealSense"),
    ]:
        device.plug_device()
        assert camera.read(TIMEOUT_S)
        assert camera.problem is None
        capture_pids.add(device.capture_pid)
        inject_fault()
        wait_for_error(camera, expected_message)
    device.plug_device()
    assert camera.read(TIMEOUT_S)
    camera.close()
    assert count_descriptors() == descriptor_count
    assert not any(map(is_running, capture_pids | {device.capture_pid}))


def test_a_stalled_frozen_or_skewed_stream_is_never_delivered(create_device, open_camera):
    device, camera = create_device(), open_camera()
    for inject_fault, expected_message in [
        (device.stall_color, "stalled"),
        (device.freeze_images, "frozen"),
        (device.skew_timestamps, "not synchronised"),
    ]:
        assert camera.read(TIMEOUT_S)
        inject_fault()
        wait_for_error(camera, expected_message)
        assert camera.read(0.3) is None
        device.clear_fault()


def test_separate_timestamp_domains_and_a_restarted_counter_cause_no_reset(create_device, open_camera):
    device = create_device()
    device.use_separate_clocks()
    camera = open_camera()
    assert camera.get_frame_age_s(camera.read(TIMEOUT_S)) > 0.099  # The capture time, not the dequeue time.
    capture_pid = device.capture_pid
    device.restart_frame_counter()
    assert all(camera.read(TIMEOUT_S) for _ in range(20))
    assert device.capture_pid == capture_pid


@pytest.mark.parametrize(
    ("name", "usb_version", "color_mode", "expected_mode"),
    [
        ("Intel RealSense D435I", "3.2", (640, 480, 30), (848, 480, 30)),
        ("RealSense D455", "3.2", (1920, 1080, 30), (848, 480, 30)),
        ("Intel RealSense D415", "3.2", (640, 480, 30), (1280, 720, 30)),
        ("Intel RealSense D415", "3.2", (960, 540, 60), (848, 480, 60)),
        ("Intel RealSense D435", "2.1", (640, 480, 30), (640, 480, 30)),
    ],
)
def test_each_model_gets_its_recommended_depth_mode(name, usb_version, color_mode, expected_mode):
    depth_modes = {(640, 480, 30), (848, 480, 30), (1280, 720, 30), (640, 480, 60), (848, 480, 60)}
    assert select_depth_mode(Device(SERIAL, name, usb_version), depth_modes, color_mode) == expected_mode


def test_the_depth_mode_is_independent_and_the_frame_rate_has_priority_over_exposure(monkeypatch):
    device = SoftwareDevice(
        make_sdk_intrinsics(848, 480, 425, 425, 424, 240), make_sdk_intrinsics(640, 480, 600, 600, 320, 240)
    )
    option, option_range = rs.option.auto_exposure_priority, rs.option_range()
    option_range.min, option_range.max, option_range.step, option_range.default = 0, 1, 1, 1
    device.color.sensor.add_option(option, option_range, True)
    monkeypatch.setattr(rs.context, "query_devices", lambda _: [device.handle])
    stream = RealSenseStream(None, (640, 480, 30))
    stream._pipeline.stop()
    assert (stream._rig.depth.pinhole.width, device.color.sensor.get_option(option)) == (848, 0)


def test_on_aarch64_the_missing_sdk_must_be_built(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(KioskError, match=r"no aarch64 wheel .* build librealsense"):
        import_sdk()


def test_a_stale_frame_is_not_delivered(create_device, open_camera):
    device, camera = create_device(), open_camera()
    assert camera.read(TIMEOUT_S)
    time.sleep(0.2)
    device.suspend_process()
    time.sleep(supervisor.MAX_FRAME_AGE_S + 0.1)
    assert camera.read(0) is None


def test_iteration_raises_the_error_and_does_so_immediately_before_the_first_frame(
    create_device, open_camera, monkeypatch
):
    device = create_device(is_plugged=False)
    monkeypatch.setattr(source_module, "ITERATION_TIMEOUT_S", math.inf)
    with pytest.raises(KioskError, match="no RealSense camera is connected"), open_camera() as camera:
        next(iter(camera))
    device.plug_device()
    next(frames := iter(camera := open_camera()))
    device.unplug_device()
    wait_for_error(camera, "camera")
    monkeypatch.setattr(source_module, "ITERATION_TIMEOUT_S", 0.1)
    with pytest.raises(KioskError, match="camera"):
        next(frames)


def test_a_hung_capture_process_exits_with_its_parent(create_device):
    device = create_device()
    script = "from kiosk.sources import open_source; c = open_source('camera'); c.read(60); print(); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        parent.stdout.readline()
        device.suspend_process()
        os.kill(parent.pid, signal.SIGKILL)
    wait_until(lambda: not is_running(device.capture_pid), TIMEOUT_S)


def test_the_status_reports_a_stall_before_the_supervisor_does(create_device):
    device = create_device()
    with open_source("camera", stall_timeout_s=0.1) as camera:
        assert camera.read(0.2) is None
        assert camera.status == SourceStatus()  # Start-up is not a stall.
        assert camera.read(TIMEOUT_S)
        device.suspend_process()
        wait_for_error(camera, "has stopped sending frames")
        assert camera.read(TIMEOUT_S)
        assert camera.status.error_message is None
    assert camera.status.has_ended


def test_connected_cameras_are_listed(create_device):
    create_device(usb="2.1")
    assert list_cameras() == [Device(SERIAL, "Software D400", "2.1")]


def test_a_missing_libusb_is_named(tmp_path, monkeypatch, open_camera):
    (tmp_path / "pyrealsense2.py").write_text("raise ImportError('libusb-1.0.so.0: cannot open')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(KioskError, match=r"install libusb-1\.0-0"):
        list_cameras()
    wait_for_error(open_camera(), "install libusb-1.0-0")


def list_accepted_pairs(pairs, make_pixels=lambda number: np.array([[0, number]])):
    validator = PairValidator(fps=30)
    return [
        pair
        for pair in pairs
        if not validator.check_pair(*(StreamImage(make_pixels(n), n, n / 30) for n in pair))
    ]


def test_images_that_arrive_separately_are_paired_by_timestamp():
    assert list_accepted_pairs([(1, 2), (2, 2), (2, 3), (3, 3), (3, 4), (4, 4)]) == [(2, 2), (3, 3), (4, 4)]


def test_a_steady_skew_of_one_frame_is_tolerated_but_not_of_two():
    assert list_accepted_pairs([(n, n + 1) for n in range(4)]) == [(1, 2), (3, 4)]
    assert list_accepted_pairs([(n, n + 2) for n in range(4)]) == []


def test_a_restarted_frame_counter_loses_no_pair():
    assert list_accepted_pairs([(90, 90), (1, 1), (1, 1), (2, 2)]) == [(90, 90), (1, 1), (2, 2)]


@pytest.mark.parametrize(("depth_arrival_s", "is_accepted"), [(50.01, True), (None, True), (50.2, False)])
def test_images_in_different_domains_are_compared_by_arrival_time(depth_arrival_s, is_accepted):
    color = StreamImage(np.zeros((1, 1)), 1, 1.7e9, "global_time", 50.0)
    depth = StreamImage(np.zeros((1, 1)), 1, 3.0, "hardware_clock", depth_arrival_s)
    assert (PairValidator(fps=30).check_pair(color, depth) is None) == is_accepted


def test_a_uniform_image_is_not_reported_as_frozen():
    assert list_accepted_pairs([(1, 1), (2, 2)], make_pixels=lambda _: np.zeros((2, 2))) == [(1, 1), (2, 2)]
