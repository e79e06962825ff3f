"""Enumeration of the connected RealSense cameras."""

import json
import platform
import subprocess
import sys
from dataclasses import asdict, dataclass
from types import ModuleType
from typing import Any

from kiosk.errors import KioskError
from kiosk.sources.capture.channel import format_error

ENUMERATION_TIMEOUT_S = 10


@dataclass(frozen=True, slots=True)
class Device:
    serial: str
    name: str
    usb_version: str  # "3.2" or "2.1"; empty if the camera does not report it.


def list_cameras() -> list[Device]:
    """Query the SDK in a child process, since it may hang. A camera that is in use is not affected."""
    command = [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.print_cameras()"]
    try:
        process = subprocess.run(command, capture_output=True, timeout=ENUMERATION_TIMEOUT_S, check=True)
    except subprocess.SubprocessError:
        raise KioskError(
            "the RealSense SDK hung or crashed; unplug the camera and plug it in again"
        ) from None
    response = json.loads(process.stdout.splitlines()[-1])
    if isinstance(response, str):
        raise KioskError(response)
    return [Device(**fields) for fields in response]


def print_cameras() -> None:
    """Print the response that `list_cameras` parses: a JSON list of devices, or an error message."""
    try:
        print(json.dumps([asdict(device) for device in query_devices()]))
    except KioskError as error:
        print(json.dumps(str(error)))


def query_devices() -> dict[Device, Any]:
    """Return each camera with its SDK handle. Call this only in a process that can be killed."""
    rs = import_sdk()
    keys = (rs.camera_info.serial_number, rs.camera_info.name, rs.camera_info.usb_type_descriptor)
    try:
        handles = {
            Device(*(handle.get_info(key) if handle.supports(key) else "" for key in keys)): handle
            for handle in list(rs.context().query_devices())
        }
    except RuntimeError as error:
        raise KioskError(f"cannot open the camera ({format_error(error)}); check the udev rule") from error
    # The SDK also lists ordinary webcams.
    return {device: handle for device, handle in handles.items() if device.name != "Platform Camera"}


def import_sdk() -> ModuleType:
    try:
        import pyrealsense2
    except ImportError as error:
        if "libusb" in str(error):
            remedy = "install libusb-1.0-0"
        elif platform.machine() == "x86_64":
            remedy = "install pyrealsense2"
        else:
            remedy = (
                f"pyrealsense2 has no {platform.machine()} wheel for this Python, so build librealsense with "
                f"-DBUILD_PYTHON_BINDINGS=ON -DPYTHON_EXECUTABLE={sys.executable} (see docs/sources.md)"
            )
        raise KioskError(f"the RealSense SDK does not load ({format_error(error)}); {remedy}") from error
    module: ModuleType = pyrealsense2
    return module
