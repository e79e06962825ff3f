"""The daemon's frame rate and latency measurements."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class PerformanceMeter:
    def __init__(self) -> None:
        self.frame_count = 0
        self.fps = 0.0
        self.frame_ms = 0.0
        self.decision_ms: float | None = None
        self._started_s = self._interval_start_s = time.monotonic()
        self._interval_start_count = 0
        self._busy_s = 0.0

    @property
    def uptime_s(self) -> float:
        return round(time.monotonic() - self._started_s, 1)

    @contextmanager
    def measure_frame(self) -> Iterator[None]:
        start_s = time.monotonic()
        yield
        self._busy_s += time.monotonic() - start_s
        self.frame_count += 1

    def update_rates(self) -> None:
        """Compute `fps` and `frame_ms` over the interval since the previous call."""
        now_s, frame_count = time.monotonic(), self.frame_count - self._interval_start_count
        self.fps = round(frame_count / max(now_s - self._interval_start_s, 0.05), 1)
        self.frame_ms = round(1000 * self._busy_s / max(frame_count, 1), 2)
        self._interval_start_s, self._interval_start_count, self._busy_s = now_s, self.frame_count, 0.0
