"""A camera for tests: the real SDK, with a software device instead of the hardware.

    camera = SoftwareCamera(tmp_path, frames)
    subprocess.Popen(["kiosk", "run", "--source", "camera"], env=os.environ | camera.env)
    camera.unplug_device()

The product has no hook for injecting a camera. `env` puts a `sitecustomize` on the path, which
replaces the SDK's device list inside capture processes; a state file in `directory` controls it.
"""

import gc
import itertools
import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyrealsense2 as rs

SITECUSTOMIZE = """
import runpy, sys
if any("kiosk.sources.realsense" in argument for argument in sys.orig_argv[:4]):
    runpy.run_path({module!r})["install_software_devices"]({directory!r})
"""
SERIAL = "012345678901"


class SoftwareCamera:
    """Streams `frames` in a loop. Depth and colour share one lens, so registration does not change them."""

    def __init__(self, directory, frames, *, serials=(SERIAL,), usb="3.2", fps=30, is_plugged=True):
        self._directory = Path(directory) / "software-camera"
        self._directory.mkdir()
        hook = SITECUSTOMIZE.format(module=__file__, directory=str(self._directory))
        (self._directory / "sitecustomize.py").write_text(hook)
        self.env = {"PYTHONPATH": f"{self._directory}:{Path(__file__).parents[2]}"}
        self._state = {"serials": serials, "usb": usb, "fps": fps, "is_plugged": is_plugged, "fault": None}
        self._sequence_ids = itertools.count()
        self.show_frames(frames)

    def show_frames(self, frames):
        """Switch to `frames`, which must have depth and the same size as the initial frames."""
        frames, sequence_id = list(frames), next(self._sequence_ids)
        np.save(self._directory / f"color{sequence_id}.npy", [frame.color for frame in frames])
        np.save(self._directory / f"depth{sequence_id}.npy", [frame.depth for frame in frames])
        self._update_state(sequence_id=sequence_id, intrinsics=asdict(frames[0].intrinsics))

    def unplug_device(self):
        self._update_state(is_plugged=False)

    def plug_device(self):
        self._update_state(is_plugged=True)

    def freeze_images(self):
        """Repeat the current images while the frame numbers advance."""
        self._update_state(fault="freeze")

    def stall_color(self):
        self._update_state(fault="stall_color")

    def skew_timestamps(self):
        self._update_state(fault="skew")

    def use_separate_clocks(self):
        """Timestamp colour in system time, as the SDK does for a stream without metadata, 0.1 s late."""
        self._update_state(fault="separate_clocks")

    def restart_frame_counter(self):
        self._update_state(fault="restart_counter")

    def clear_fault(self):
        self._update_state(fault=None)

    def suspend_process(self):
        """Simulate a hung driver with SIGSTOP. The next capture process finds a working camera."""
        os.kill(self.capture_pid, signal.SIGSTOP)

    def kill_process(self):
        os.kill(self.capture_pid, signal.SIGKILL)

    @property
    def capture_pid(self):
        """The id of the capture process that last enumerated the devices."""
        return int((self._directory / "pid").read_text())

    def _update_state(self, **changes):
        self._state |= changes
        _write_atomically(self._directory / "state.json", json.dumps(self._state, default=float))


class SoftwareDevice:
    """An SDK device with a depth and a colour sensor. Lenses are `rs.intrinsics`."""

    def __init__(
        self, depth_lens, color_lens, *, depth_unit_m=0.001, fps=30, extrinsics=None, serial=SERIAL, usb="3.2"
    ):
        self.handle, self._depth_unit_m = rs.software_device(), depth_unit_m
        self.handle.register_info(rs.camera_info.name, "Software D400")
        self.handle.register_info(rs.camera_info.serial_number, serial)
        self.handle.register_info(rs.camera_info.usb_type_descriptor, usb)
        self.depth = self._add_sensor("Depth", rs.stream.depth, rs.format.z16, 2, depth_lens, fps)
        self.color = self._add_sensor("Color", rs.stream.color, rs.format.rgb8, 3, color_lens, fps)
        self.depth.sensor.add_read_only_option(rs.option.depth_units, depth_unit_m)
        self.depth.profile.register_extrinsics_to(
            self.color.profile, extrinsics or make_sdk_extrinsics(np.eye(3), [0] * 3)
        )
        self.handle.create_matcher(rs.matchers.default)

    def push_image(self, stream, pixels, frame_number, time_s, domain=rs.timestamp_domain.hardware_clock):
        frame = rs.software_video_frame()
        frame.bpp, frame.stride = stream.bpp, pixels.shape[1] * stream.bpp
        frame.pixels = np.ascontiguousarray(pixels)
        frame.frame_number, frame.timestamp = frame_number, time_s * 1000
        frame.domain = domain
        frame.profile = stream.profile.as_video_stream_profile()
        frame.depth_units = self._depth_unit_m
        stream.sensor.on_video_frame(frame)

    def record_db3(self, path, images, compress=True, missing_depth_indices=()):
        """Have the SDK write a .db3. Each item of `images` is (time_s, color, depth)."""
        recorder = rs.recorder(str(path), self.handle, compress)
        sensors = recorder.query_sensors()
        for sensor in sensors:
            sensor.open(sensor.get_stream_profiles()[0])
            sensor.start(rs.frame_queue(1))
        for index, (time_s, color, depth) in enumerate(images):
            if index not in missing_depth_indices:
                self.push_image(self.depth, depth, index + 1, time_s + 0.005)
            self.push_image(self.color, color, index + 1, time_s)
        for sensor in sensors:
            sensor.stop()
            sensor.close()
        del recorder, sensors, sensor  # The file is closed when the last reference is released.
        gc.collect()
        return path

    def _add_sensor(self, name, kind, pixel_format, bpp, intrinsics, fps):
        sensor, stream = self.handle.add_sensor(name), rs.video_stream()
        stream.type, stream.fmt, stream.bpp, stream.fps = kind, pixel_format, bpp, fps
        stream.index, stream.uid = 0, next(_UIDS)
        stream.width, stream.height, stream.intrinsics = intrinsics.width, intrinsics.height, intrinsics
        return SimpleNamespace(sensor=sensor, profile=sensor.add_video_stream(stream), bpp=bpp)


_UIDS = itertools.count(100)


def make_sdk_intrinsics(width, height, fx, fy, cx, cy, distortion=(0,) * 5):
    intrinsics = rs.intrinsics()
    intrinsics.width, intrinsics.height, intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy = (
        width,
        height,
        fx,
        fy,
        cx,
        cy,
    )
    intrinsics.model, intrinsics.coeffs = rs.distortion.inverse_brown_conrady, list(distortion)
    return intrinsics


def make_sdk_extrinsics(rotation, translation_m):
    extrinsics = rs.extrinsics()
    extrinsics.rotation, extrinsics.translation = list(np.ravel(rotation, order="F")), list(translation_m)
    return extrinsics


def install_software_devices(directory):
    """Replace the SDK's device list. This runs in the capture process, before kiosk is imported."""
    directory, devices = Path(directory), {}

    def query_devices(_context):
        state = _read_state(directory)
        if "kiosk.sources.realsense" in sys.orig_argv:
            _write_atomically(directory / "pid", str(os.getpid()))
        if not state["is_plugged"]:
            return []
        for serial in set(state["serials"]) - set(devices):
            *intrinsics, depth_unit_m, min_range_m = state["intrinsics"].values()
            devices[serial] = SoftwareDevice(
                make_sdk_intrinsics(*intrinsics),
                make_sdk_intrinsics(*intrinsics),
                depth_unit_m=depth_unit_m,
                fps=state["fps"],
                serial=serial,
                usb=state["usb"],
            )
            if min_range_m:
                baseline_mm = 1000 * min_range_m * 126 / intrinsics[2]
                devices[serial].depth.sensor.add_read_only_option(rs.option.stereo_baseline, baseline_mm)
            threading.Thread(target=_stream_images, args=(devices[serial], directory), daemon=True).start()
        return [device.handle for device in devices.values()]

    rs.context.query_devices = query_devices


def _stream_images(device, directory):
    """Push images until the device is unplugged: as with hardware, the old handle then stays invalid."""
    sequence_id = images = None
    due_s = time.monotonic()
    for frame_number in itertools.count(1):
        state = _read_state(directory)
        if not state["is_plugged"]:
            return
        if state["sequence_id"] != sequence_id:
            sequence_id = state["sequence_id"]
            arrays = [
                np.load(directory / f"{kind}{sequence_id}.npy", mmap_mode="r") for kind in ("color", "depth")
            ]
            image_pairs = itertools.cycle(zip(*arrays, strict=True))
        if state["fault"] != "freeze" or images is None:
            images = color, depth = [np.array(image) for image in next(image_pairs)]
            color[0, 0], depth[0, 0] = (
                frame_number % 256,
                1000 + frame_number % 256,
            )  # Simulated sensor noise.
        with suppress(RuntimeError):  # The stream has not been started yet.
            is_restarted = state["fault"] == "restart_counter"
            device.push_image(device.depth, depth, frame_number + (0 if is_restarted else 10_000), due_s)
            if state["fault"] == "separate_clocks":
                device.push_image(
                    device.color, color, frame_number, time.time() - 0.1, rs.timestamp_domain.system_time
                )
            elif state["fault"] != "stall_color":
                device.push_image(
                    device.color, color, frame_number, due_s - (0.2 if state["fault"] == "skew" else 0)
                )
        due_s = max(due_s + 1 / state["fps"], time.monotonic())
        time.sleep(max(0, due_s - time.monotonic()))


def _read_state(directory):
    return json.loads((directory / "state.json").read_text())


def _write_atomically(path, text):
    temporary_path = path.with_suffix(f".{os.getpid()}")
    temporary_path.write_text(text)
    temporary_path.replace(path)
