"""IPC with the capture process: a single-frame slot in shared memory, and a socket for reports.

The slot is an unnamed file in /dev/shm. The kernel frees it when its last descriptor closes, and releases
its lock when the holder exits, so a kill at any moment leaks nothing and blocks no other process.
"""

import errno
import fcntl
import json
import os
import socket
import tempfile
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kiosk.frames import Intrinsics
from kiosk.runtime.redaction import redact_urls
from kiosk.sources.rig import Lens, Rig

SLOT_DIRECTORY = "/dev/shm"  # A tmpfs, so frames are not written to a disk's file system.
_MAX_JSON_BYTES = 4096  # For a report, and for the header that precedes the slot's pixels.


@dataclass(frozen=True, slots=True)
class Report:
    """The capture process's state. It is killed unless its next report arrives within `timeout_s`."""

    timeout_s: float
    error_message: str | None = None
    notice: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Capture:
    """Colour and, with `rig`, depth before registration. `time_s` is on the monotonic clock."""

    color: NDArray[np.uint8]
    frame_number: int
    time_s: float
    depth: NDArray[np.uint16] | None = None
    rig: Rig | None = None
    depth_unit_m: float = 0.001


def is_repeated_image(pixels: NDArray[Any], previous_pixels: NDArray[Any]) -> bool:
    """Sensor noise never repeats, but a dark or covered sensor may repeat a uniform image."""
    return np.array_equal(pixels, previous_pixels) and bool((pixels != pixels[0, 0]).any())


def format_error(error: BaseException) -> str:
    """Return the message of `error` as one line that is short enough for a report."""
    return redact_urls(" ".join(str(error).split()))[:300] or type(error).__name__


def send_report(report_socket: socket.socket, report: Report) -> None:
    with suppress(BlockingIOError):  # A busy reader must not block capture.
        report_socket.send(json.dumps(asdict(report)).encode(), socket.MSG_DONTWAIT)


def receive_report(report_socket: socket.socket) -> Report | None:
    """Return the next pending report, if any. Raise EOFError once the capture process has exited."""
    try:
        data = report_socket.recv(_MAX_JSON_BYTES, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None
    if not data:
        raise EOFError
    return Report(**json.loads(data))


def create_slot() -> IO[bytes]:
    """Return an empty slot. It has no directory entry, so it is shared by passing its descriptor."""
    return tempfile.TemporaryFile(dir=SLOT_DIRECTORY, buffering=0)


def write_slot(slot_fd: int, capture: Capture) -> None:
    """Replace the slot's content with `capture`."""
    rig_fields = capture.rig and astuple(capture.rig)
    header = json.dumps(
        [capture.color.shape, rig_fields, capture.depth_unit_m, capture.frame_number, capture.time_s]
    )
    images = [image.data for image in (capture.color, capture.depth) if image is not None]
    fcntl.lockf(slot_fd, fcntl.LOCK_EX)
    try:
        # The header is written last, so an interrupted write leaves an empty slot, not a torn frame.
        written_bytes = os.pwritev(slot_fd, [b" " * _MAX_JSON_BYTES, *images], 0)
        if written_bytes < _MAX_JSON_BYTES + sum(image.nbytes for image in images):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), SLOT_DIRECTORY)
        os.pwrite(slot_fd, header.encode(), 0)
    finally:
        fcntl.lockf(slot_fd, fcntl.LOCK_UN)


def read_slot(slot_fd: int, after_s: float) -> Capture | None:
    """Return a copy of the slot's capture if its timestamp is later than `after_s`. Never block."""
    try:
        fcntl.lockf(slot_fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError, PermissionError:
        return None  # A newer frame is being written, and its report will follow.
    try:
        if not (header := os.pread(slot_fd, _MAX_JSON_BYTES, 0).strip()):
            return None
        color_shape, rig_fields, depth_unit_m, frame_number, time_s = json.loads(header)
        if time_s <= after_s:
            return None
        color, rig = np.empty(color_shape, np.uint8), _build_rig(rig_fields) if rig_fields else None
        depth = np.empty((rig.depth.pinhole.height, rig.depth.pinhole.width), np.uint16) if rig else None
        os.preadv(slot_fd, [image.data for image in (color, depth) if image is not None], _MAX_JSON_BYTES)
        return Capture(color, frame_number, time_s, depth, rig, depth_unit_m)
    finally:
        fcntl.lockf(slot_fd, fcntl.LOCK_UN)


def _build_rig(fields: list[Any]) -> Rig:
    *lenses, rotation, translation_m, baseline_m = fields
    depth_lens, color_lens = (
        Lens(Intrinsics(*pinhole), model, tuple(distortion)) for pinhole, model, distortion in lenses
    )
    return Rig(depth_lens, color_lens, tuple(rotation), tuple(translation_m), baseline_m)
