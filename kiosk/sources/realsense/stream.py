"""One camera's colour and depth streams, read through the SDK. Use only in a process that can be killed."""

import re
import time
from contextlib import suppress
from typing import Any

import numpy as np

from kiosk.errors import KioskError
from kiosk.frames import Intrinsics
from kiosk.sources.capture.channel import Capture, format_error
from kiosk.sources.capture.worker import WARM_UP_FRAME_COUNT
from kiosk.sources.realsense.devices import Device, import_sdk, query_devices
from kiosk.sources.realsense.validation import PairValidator, StreamImage
from kiosk.sources.rig import Lens, Rig, round_float32

type VideoMode = tuple[int, int, int]  # Width, height and frames per second.

USB2_FALLBACK_MODES: list[VideoMode] = [(640, 480, 30), (640, 480, 15)]
READ_TIMEOUT_MS = 250
D415_DEPTH_SIZE, DEFAULT_DEPTH_SIZE = (1280, 720), (848, 480)  # From the maker's tuning guide.
MIN_FRAME_INTERVAL_S = 0.001


class RealSenseStream:
    warm_up_frame_count = WARM_UP_FRAME_COUNT

    def __init__(self, serial: str | None, requested_mode: VideoMode) -> None:
        rs = import_sdk()
        device, self._handle = _select_device(serial)
        formats = {rs.stream.depth: rs.format.z16, rs.stream.color: rs.format.rgb8}
        depth_modes, color_modes = (_get_supported_modes(self._handle, *item) for item in formats.items())
        depth_rates = {fps for _, _, fps in depth_modes}
        usable_modes = {mode for mode in color_modes if mode[2] in depth_rates}
        color_mode, self.notice = _select_mode(device, usable_modes, requested_mode)
        modes = select_depth_mode(device, depth_modes, color_mode), color_mode
        sdk_config = rs.config()
        for (stream, pixel_format), (width, height, fps) in zip(formats.items(), modes, strict=True):
            sdk_config.enable_stream(stream, width, height, pixel_format, fps)
        _hold_frame_rate(self._handle)
        self._pipeline = rs.pipeline()
        self._pipeline.set_device(self._handle)
        try:
            profile = self._pipeline.start(sdk_config)
        except RuntimeError as error:
            raise KioskError(
                f"camera {device.serial} does not start ({format_error(error)}); is another program using it?"
            ) from error
        depth, color = (profile.get_stream(stream).as_video_stream_profile() for stream in formats)
        extrinsics = depth.get_extrinsics_to(color)
        self._rig = Rig(
            _read_lens(depth),
            _read_lens(color),
            tuple(extrinsics.rotation),
            tuple(extrinsics.translation),
            _read_baseline_m(self._handle),
        )
        self._validator = PairValidator(color_mode[2])
        self._time_s = 0.0

    def read_capture(self) -> Capture:
        """Return the next capture. Raise KioskError after `READ_TIMEOUT_MS`, or if the pair is invalid."""
        has_arrived, frames = self._pipeline.try_wait_for_frames(READ_TIMEOUT_MS)
        if not has_arrived or not frames.get_color_frame() or not frames.get_depth_frame():
            raise KioskError("the camera has stopped sending frames")
        color, depth = _copy_image(frames.get_color_frame()), _copy_image(frames.get_depth_frame())
        if error_message := self._validator.check_pair(color, depth):
            raise KioskError(error_message)
        # Read the unit with each frame, because another program can change it.
        depth_unit_m = round_float32(frames.get_depth_frame().get_units())
        if depth_unit_m <= 0:
            raise KioskError(f"the camera reports an invalid depth_unit_m={depth_unit_m}")
        capture_time_s = time.monotonic() - color.get_age_s(time.time())
        self._time_s = max(capture_time_s, self._time_s + MIN_FRAME_INTERVAL_S)
        return Capture(color.pixels, color.frame_number, self._time_s, depth.pixels, self._rig, depth_unit_m)

    def reset_device(self) -> None:
        """Request a hardware reset, which is equivalent to reconnecting the camera."""
        with suppress(RuntimeError):  # Raised if the camera is already disconnected.
            self._handle.hardware_reset()


def _select_device(serial: str | None) -> tuple[Device, Any]:
    handles = query_devices()
    matches = [device for device in handles if serial in (None, device.serial)]
    if len(matches) == 1:
        return matches[0], handles[matches[0]]
    serials = ", ".join(sorted(device.serial for device in handles))
    if not handles:
        raise KioskError("no RealSense camera is connected")
    if not matches:
        raise KioskError(f"camera {serial} is not connected; found {serials}")
    raise KioskError(f"several cameras are connected; set camera.serial to one of {serials}")


def _get_supported_modes(handle: Any, stream: Any, pixel_format: Any) -> set[VideoMode]:
    profiles = (
        profile.as_video_stream_profile()
        for sensor in handle.query_sensors()
        for profile in sensor.get_stream_profiles()
        if (profile.stream_type(), profile.format()) == (stream, pixel_format)
    )
    return {(profile.width(), profile.height(), profile.fps()) for profile in profiles}


def select_depth_mode(device: Device, depth_modes: set[VideoMode], color_mode: VideoMode) -> VideoMode:
    """Return the model's most accurate depth mode at the frame rate of `color_mode`, or the nearest."""
    fps = color_mode[2]
    width, height = D415_DEPTH_SIZE if re.search(r"\bD41\d", device.name) else DEFAULT_DEPTH_SIZE
    # On USB 2, a depth mode above the colour mode may be listed and still exceed the link's bandwidth.
    candidates = [color_mode] if device.usb_version.startswith("2") else [(width, height, fps), color_mode]
    nearest = min(
        (mode for mode in depth_modes if mode[2] == fps), key=lambda mode: (abs(mode[0] - width), mode)
    )
    return next((mode for mode in candidates if mode in depth_modes), nearest)


def _hold_frame_rate(handle: Any) -> None:
    """Prevent auto-exposure from lowering the colour frame rate in dim light."""
    option = import_sdk().option.auto_exposure_priority
    for sensor in handle.query_sensors():
        if sensor.supports(option):
            with suppress(RuntimeError):  # The camera is usable without it.
                sensor.set_option(option, 0)


def _select_mode(
    device: Device, supported_modes: set[VideoMode], requested_mode: VideoMode
) -> tuple[VideoMode, str | None]:
    """Return the mode to use, and a notice if the camera is on USB 2."""
    is_usb2 = device.usb_version.startswith("2")
    candidates = [requested_mode, *(USB2_FALLBACK_MODES if is_usb2 else [])]
    mode = next((candidate for candidate in candidates if candidate in supported_modes), None)
    if mode is None:
        choices = ", ".join(map(_format_mode, sorted(supported_modes, reverse=True)[:20]))
        raise KioskError(
            f"camera {device.serial} does not support {_format_mode(requested_mode)}; "
            f"it supports {choices or 'no mode with both colour and depth'}"
        )
    if not is_usb2:
        return mode, None
    suffix = "" if mode == requested_mode else f" instead of {_format_mode(requested_mode)}"
    return mode, f"the camera is on USB 2, using {_format_mode(mode)}{suffix}; use a USB 3 port and cable"


def _format_mode(mode: VideoMode) -> str:
    return "{}x{} at {} fps".format(*mode)


def _read_lens(profile: Any) -> Lens:
    lens = profile.get_intrinsics()
    pinhole = Intrinsics(lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy)
    return Lens(pinhole, lens.model.name, tuple(lens.coeffs))


def _read_baseline_m(handle: Any) -> float | None:
    option = import_sdk().option.stereo_baseline  # In millimetres.
    sensors = (sensor for sensor in handle.query_sensors() if sensor.supports(option))
    return next((sensor.get_option(option) / 1000 for sensor in sensors), None)


def _copy_image(frame: Any) -> StreamImage:
    # The SDK stops delivering frames, with no error, when too many of its buffers are retained.
    pixels = np.array(frame.get_data())
    arrival = import_sdk().frame_metadata_value.time_of_arrival
    arrival_s = frame.get_frame_metadata(arrival) / 1000 if frame.supports_frame_metadata(arrival) else None
    domain = frame.get_frame_timestamp_domain().name
    return StreamImage(pixels, frame.get_frame_number(), frame.get_timestamp() / 1000, domain, arrival_s)
