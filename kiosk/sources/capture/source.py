"""What every live source does: return a recent frame or report an error, and never block past a timeout."""

import time
from abc import abstractmethod
from collections.abc import Iterator

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.sources.base import Source, SourceStatus
from kiosk.sources.capture.channel import Capture
from kiosk.sources.capture.supervisor import CaptureSupervisor
from kiosk.sources.mounting import rotate_frame

ITERATION_TIMEOUT_S = 10.0


class LiveSource(Source):
    """`status` also reports an error when no frame has followed the previous one within `stall_timeout_s`."""

    is_live = True

    def __init__(self, supervisor: CaptureSupervisor, rotation_deg: int, stall_timeout_s: float) -> None:
        self._supervisor, self._rotation_deg, self._stall_timeout_s = (
            supervisor,
            rotation_deg,
            stall_timeout_s,
        )
        self._last_read_s: float | None = None
        self._is_stalled = False

    @abstractmethod
    def _convert_capture(self, capture: Capture) -> Frame | None:
        """Return the frame for `capture`, or None to discard it."""

    @property
    def status(self) -> SourceStatus:
        stall_message = "the camera has stopped sending frames" if self._is_stalled else None
        return SourceStatus(
            has_started=self._last_read_s is not None,
            has_ended=self._supervisor.is_closed,
            error_message=self._supervisor.error_message or stall_message,
            notice=self._supervisor.notice,
            dropped_frame_count=self._supervisor.dropped_frame_count,
        )

    def read(self, timeout_s: float) -> Frame | None:
        """Return the newest unread frame, or None after `timeout_s`. Recovery runs inside this call."""
        capture = self._supervisor.read(timeout_s)
        frame = self._convert_capture(capture) if capture else None
        if frame is None:
            if self._last_read_s is not None:
                self._is_stalled = time.monotonic() - self._last_read_s > self._stall_timeout_s
            return None
        self._last_read_s, self._is_stalled = time.monotonic(), False
        return rotate_frame(frame, self._rotation_deg)

    def get_frame_age_s(self, frame: Frame) -> float:
        return time.monotonic() - frame.time_s

    def __iter__(self) -> Iterator[Frame]:
        """Yield frames for an interactive command, which fails where the daemon would keep retrying."""
        frame = None
        # A camera that has delivered frames may recover. An error before that needs an operator.
        while not (frame or self.status.error_message or self.status.has_ended):
            frame = self.read(0.1)
        while frame:
            yield frame
            frame = self.read(ITERATION_TIMEOUT_S)
        if not self.status.has_ended:
            raise KioskError(
                self.status.error_message or f"the camera sent no frame within {ITERATION_TIMEOUT_S:g} s"
            )

    def close(self) -> None:
        self._supervisor.close()
