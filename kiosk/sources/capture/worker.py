"""The child's side of capture: copy a driver's frames into the slot, and report to the supervisor.

The process never repairs a stream. It reports the error and exits, and the supervisor starts another.
"""

import ctypes
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, Protocol

from kiosk.errors import KioskError
from kiosk.sources.capture.channel import Capture, Report, format_error, send_report, write_slot

ERROR_REPORT_DELAY_S = 0.5  # Time without a valid frame before the error is reported.
RESET_TIMEOUT_S = 2.0  # Time without a valid frame before the device is reset.
WARM_UP_FRAME_COUNT = 30  # Auto-exposure converges in about this many frames, at any frame rate.
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True, slots=True)
class Timeouts:
    """A driver's timing. The defaults suit a USB camera."""

    open_s: float = 5.0
    retry_interval_s: float = 0.25
    first_frame_s: float = 2.0  # Extends `ERROR_REPORT_DELAY_S` and `RESET_TIMEOUT_S` for the first frame.
    read_s: float = 1.5


class StreamClosedError(KioskError):
    """The stream will deliver no further frames."""


class Stream(Protocol):
    """What a driver provides: one open camera."""

    warm_up_frame_count: int  # Frames to skip at the start.
    notice: str | None  # Why the frames are degraded.

    def read_capture(self) -> Capture:
        """Return the next capture. Raise KioskError, within `Timeouts.read_s`, if none is valid."""

    def reset_device(self) -> None:
        """Reset the camera before the process exits."""


def run_capture_process(open_stream: Callable[[], Stream], timeouts: Timeouts) -> NoReturn:
    """Deliver frames until the stream fails. `open_stream` is retried while it raises KioskError.

    The last two command-line arguments are the descriptors of the frame slot and of the report socket.
    """
    # Exit with the parent even when blocked in the driver, or the camera would remain in use.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    slot_fd, socket_fd = map(int, sys.argv[-2:])
    report_socket = socket.socket(fileno=socket_fd)
    try:
        stream = _open_with_retry(open_stream, timeouts, report_socket)
        _deliver_captures(stream, timeouts, slot_fd, report_socket)
    except Exception as error:
        with suppress(OSError):
            send_report(report_socket, Report(0, f"the camera failed: {format_error(error)}"))
    finally:
        os._exit(1)  # A driver's own clean-up can hang after a disconnection.


def _open_with_retry(
    open_stream: Callable[[], Stream], timeouts: Timeouts, report_socket: socket.socket
) -> Stream:
    send_report(report_socket, Report(timeouts.open_s))
    while True:
        try:
            return open_stream()
        except KioskError as error:
            send_report(report_socket, Report(timeouts.open_s + timeouts.retry_interval_s, str(error)))
            time.sleep(timeouts.retry_interval_s)


def _deliver_captures(stream: Stream, timeouts: Timeouts, slot_fd: int, report_socket: socket.socket) -> None:
    frames_to_skip = stream.warm_up_frame_count
    last_valid_s = time.monotonic() + timeouts.first_frame_s
    while (elapsed_s := time.monotonic() - last_valid_s) < RESET_TIMEOUT_S:
        error_message = None
        try:
            capture = stream.read_capture()
        except StreamClosedError as error:
            send_report(report_socket, Report(timeouts.read_s, str(error)))
            return
        except KioskError as error:
            error_message = str(error) if elapsed_s > ERROR_REPORT_DELAY_S else None
        else:
            last_valid_s = capture.time_s
            if frames_to_skip:
                frames_to_skip -= 1
            else:
                write_slot(slot_fd, capture)
        send_report(report_socket, Report(timeouts.read_s, error_message, stream.notice))
    stream.reset_device()
