"""The live source for webcams and network streams. The driver (`stream`) runs in a capture process."""

import sys
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray

from kiosk.config.camera import CameraConfig
from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.runtime.redaction import redact_urls
from kiosk.sources.capture.channel import Capture, is_repeated_image
from kiosk.sources.capture.source import LiveSource
from kiosk.sources.capture.supervisor import CaptureSupervisor

SCHEMES = ("rtsp", "rtsps", "http", "https")
MAX_URL_LENGTH = 1000  # FFmpeg truncates at 1024 bytes.
FREEZE_TIMEOUT_S = 4.0
MOTION_THRESHOLD = 32  # Grey levels. A new key frame of the same scene differs by less.


class VideoCamera(LiveSource):
    """A colour-only camera. `address` is a V4L2 device's absolute path, or a URL."""

    has_depth = False

    def __init__(self, address: str, config: CameraConfig, stall_timeout_s: float) -> None:
        if not address.startswith("/"):
            address = _normalize_url(address)
        mode = map(str, (config.width, config.height, config.fps))
        # The address may contain a password, and any user can read a process's arguments.
        supervisor = CaptureSupervisor([sys.executable, "-P", "-m", __package__, *mode], address.encode())
        super().__init__(supervisor, config.rotation_deg, stall_timeout_s)
        self._freeze_detector = FreezeDetector()

    def _convert_capture(self, capture: Capture) -> Frame | None:
        if self._freeze_detector.check_image(capture.color, capture.time_s):
            self._supervisor.restart_child(
                f"the image has been frozen for {FREEZE_TIMEOUT_S:g} s; reconnecting"
            )
            return None
        return Frame(capture.color, time_s=capture.time_s)


class FreezeDetector:
    """Tells a frozen stream from a static scene, which an encoder may also repeat exactly.

    A freeze is reported once. If a new connection shows the same scene, it is static until it changes.
    """

    def __init__(self) -> None:
        self._previous_image = np.zeros((0, 0, 3), np.uint8)
        self._last_change_s = 0.0
        self._static_thumbnail: NDArray[np.int16] | None = None

    def check_image(self, image: NDArray[np.uint8], time_s: float) -> bool:
        """Return whether to report a freeze and reconnect."""
        thumbnail, static_thumbnail = image[::16, ::16].astype(np.int16), self._static_thumbnail
        if static_thumbnail is not None:
            if (
                thumbnail.shape == static_thumbnail.shape
                and (abs(thumbnail - static_thumbnail) <= MOTION_THRESHOLD).all()
            ):
                return False
            self._static_thumbnail = None
        if not is_repeated_image(image, self._previous_image):
            self._previous_image, self._last_change_s = image, time_s
        elif time_s - self._last_change_s > FREEZE_TIMEOUT_S:
            self._static_thumbnail = thumbnail
        return self._static_thumbnail is not None


def _normalize_url(url: str) -> str:
    """Return `url` with a lower-case scheme, as FFmpeg requires. No error message quotes its credentials."""
    scheme, separator, remainder = url.partition("://")
    if scheme.lower() not in SCHEMES:
        raise KioskError(f"the URL scheme {scheme[:20]!r} is not supported; use {', '.join(SCHEMES)}")
    if len(url.encode(errors="replace")) > MAX_URL_LENGTH:
        raise KioskError(f"the stream's URL is over the limit of {MAX_URL_LENGTH} bytes")
    try:
        parts = urlsplit(url)
        is_valid = (
            parts.hostname
            and parts.port != 0
            and url.isprintable()
            and "@" not in parts.path + parts.fragment
        )
    except ValueError:
        is_valid = False
    if not is_valid:
        raise KioskError(
            f"{redact_urls(url)}: not a valid URL; in a password, write / ? # @ as %2F %3F %23 %40"
        )
    return scheme.lower() + separator + remainder
