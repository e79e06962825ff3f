"""Checks of the camera, from its libraries to its images."""

from collections.abc import Generator, Iterator
from contextlib import closing
from ctypes.util import find_library
from itertools import islice
from pathlib import Path

import numpy as np

from kiosk.config import Config
from kiosk.daemon.control import read_live_frames
from kiosk.doctor.account import DaemonAccount
from kiosk.doctor.findings import CheckStatus, Finding
from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.sources import open_source
from kiosk.sources.camera import list_cameras

WARM_UP_FRAME_COUNT = 30  # Auto-exposure converges in about this many frames.
MIN_DEPTH_COVERAGE = 0.5
MIN_MEAN_LEVEL, MAX_MEAN_LEVEL = 40, 220  # Of 255.


def check_camera(config: Config, source: str | None) -> Iterator[Finding]:
    scheme, _, serial = (source or config.daemon.source).partition(":")
    hardware_findings = (
        list(_check_hardware(serial or config.camera.serial, DaemonAccount.from_config(config)))
        if scheme == "camera"
        else []
    )
    yield from hardware_findings
    frame = None
    if not any(finding.status is CheckStatus.FAILED for finding in hardware_findings):
        try:
            frame = _read_sample_frame(config, source)
        except KioskError as error:
            remedy = "close other programs that use the camera, and plug it in again"
            yield Finding(
                "frames",
                CheckStatus.FAILED,
                str(error),
                remedy if hardware_findings else "name another source",
            )
    if frame and frame.intrinsics is None and config.mode == "monitor":
        yield from (Finding("depth", CheckStatus.SKIPPED, "monitor mode needs no depth"), _check_light(frame))
    elif frame:
        yield from (_check_depth(frame), _check_light(frame))
    else:
        yield from (Finding(check, CheckStatus.SKIPPED, "needs a frame") for check in ("depth", "light"))


def _check_hardware(serial: str | None, account: DaemonAccount) -> Iterator[Finding]:
    if library := find_library("usb-1.0"):
        yield Finding("libusb", CheckStatus.OK, library)
    else:
        yield Finding("libusb", CheckStatus.FAILED, "not installed", "`apt install libusb-1.0-0`")
    if inaccessible_nodes := account.list_inaccessible(_list_device_nodes(), "rw"):
        detail = f"{account.name} has no permission for {', '.join(map(str, inaccessible_nodes))}"
        remedy = "join the video group and log in again; `kiosk service install` adds the udev rule"
        yield Finding("camera access", CheckStatus.FAILED, detail, remedy)
    try:
        cameras = list_cameras()
    except KioskError as error:
        error_message, _, remedy = str(error).rpartition("; ")
        yield Finding("camera", CheckStatus.FAILED, error_message or remedy, remedy)
        return
    camera_list = ", ".join(f"{camera.name} {camera.serial}" for camera in cameras)
    match [camera for camera in cameras if serial in (None, camera.serial)]:
        case [camera]:
            yield Finding("camera", CheckStatus.OK, f"{camera.name} {camera.serial}")
            if camera.usb_version.startswith("2"):
                yield Finding(
                    "usb",
                    CheckStatus.WARNING,
                    f"USB {camera.usb_version}",
                    "use a USB 3 port and cable, with no hub",
                )
            else:
                yield Finding("usb", CheckStatus.OK, f"USB {camera.usb_version or 'speed not reported'}")
        case _ if cameras:
            cause = f"no camera has the serial {serial}" if serial else "several cameras"
            yield Finding(
                "camera",
                CheckStatus.FAILED,
                f"{cause}: found {camera_list}",
                "set camera.serial to one of them",
            )
        case _:
            yield Finding("camera", CheckStatus.FAILED, "no RealSense found", "plug it into a USB 3 port")


def _list_device_nodes() -> list[Path]:
    names = Path("/sys/class/video4linux").glob("*/name")
    return [Path("/dev", name.parent.name) for name in names if b"RealSense" in name.read_bytes()]


def _read_sample_frame(config: Config, source: str | None) -> Frame | None:
    frame = None
    with closing(
        _read_frames(source, config) if source else read_live_frames(config, allow_replay=True)
    ) as frames:
        for frame in islice(frames, WARM_UP_FRAME_COUNT):  # noqa: B007 (only the last one is used)
            pass
    return frame


def _read_frames(text: str, config: Config) -> Generator[Frame]:
    with open_source(text, config.camera) as source:
        yield from source


def _get_centre_region(frame: Frame) -> tuple[slice, slice]:
    """Return the region in which a face is expected."""
    height, width = frame.color.shape[:2]
    return slice(height // 4, height - height // 4), slice(width // 4, width - width // 4)


def _check_depth(frame: Frame) -> Finding:
    coverage = 0.0 if frame.depth is None else float(np.mean(frame.depth[_get_centre_region(frame)] > 0))
    detail = f"{coverage:.0%} of the centre of the image has depth"
    if coverage >= MIN_DEPTH_COVERAGE:
        return Finding("depth", CheckStatus.OK, detail)
    remedy = "stand at the door and check again; clean the lens, and keep glass and sunlight out of view"
    return Finding("depth", CheckStatus.WARNING if coverage else CheckStatus.FAILED, detail, remedy)


def _check_light(frame: Frame) -> Finding:
    level = float(frame.color[_get_centre_region(frame)].mean())
    detail = f"mean level {level:.0f} of 255"
    if level < MIN_MEAN_LEVEL:
        return Finding(
            "light", CheckStatus.FAILED, f"too dark: {detail}", "light the visitor's face from the front"
        )
    if level > MAX_MEAN_LEVEL:
        return Finding(
            "light",
            CheckStatus.FAILED,
            f"too bright: {detail}",
            "turn the camera away from windows and lamps",
        )
    return Finding("light", CheckStatus.OK, detail)
