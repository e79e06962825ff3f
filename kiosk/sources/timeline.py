"""Repair of a recording's timestamps, so that they increase strictly. No frame is discarded."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import structlog

DEFAULT_INTERVAL_S = 1 / 30
MIN_INTERVAL_S = 0.001
MAX_JITTER_S = 0.11  # After a smaller step, frames are `MIN_INTERVAL_S` apart until the clock catches up.
STEP_TOLERANCE_S = 0.5  # Two streams that step to within this of each other share one offset.


class Timeline:
    """Repairs the streams of one pass over a recording, and keeps them synchronised across a clock step."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._step_time_s, self._step_offset_s = math.inf, 0.0  # Of the latest step in any stream.
        self._has_warned = False

    def repair_timestamps[T](self, items: Iterable[tuple[float, T]]) -> Iterator[tuple[float, T]]:
        """Yield every item. Timestamps that already increase are unchanged, up to the first step."""
        last_s, interval_s, offset_s = -math.inf, DEFAULT_INTERVAL_S, 0.0
        for raw_s, item, next_raw_s in _attach_next_timestamp(items):
            time_s, next_s = raw_s + offset_s, next_raw_s + offset_s
            if not math.isfinite(time_s):
                self.warn_once(raw_s)
                time_s = last_s + MIN_INTERVAL_S if math.isfinite(last_s) else 0.0
            elif (
                -math.inf < last_s < next_s < math.inf
                and not last_s - MAX_JITTER_S < time_s < next_s + MAX_JITTER_S
            ):
                self.warn_once(raw_s)
                time_s = (last_s + next_s) / 2  # A single outlier.
            elif time_s <= last_s:
                self.warn_once(raw_s)
                offset_s = self._select_offset(raw_s, offset_s, last_s, interval_s)
                time_s = max(raw_s + offset_s, last_s + MIN_INTERVAL_S)
            elif MIN_INTERVAL_S < time_s - last_s < 1:
                interval_s = time_s - last_s
            last_s = time_s
            yield time_s, item

    def warn_once(self, time_s: float) -> None:
        if not self._has_warned:
            self._has_warned = True
            structlog.get_logger().warning(
                "the recording's clock steps backwards or repeats; correcting the timestamps",
                file=str(self._path),
                time_s=time_s,
            )

    def _select_offset(self, raw_s: float, offset_s: float, last_s: float, interval_s: float) -> float:
        is_known_step = (
            abs(raw_s - self._step_time_s) < STEP_TOLERANCE_S
            and raw_s + self._step_offset_s > last_s - 2 * MAX_JITTER_S
        )
        if not is_known_step:
            is_jitter = raw_s + offset_s > last_s - MAX_JITTER_S
            self._step_time_s = raw_s
            self._step_offset_s = offset_s if is_jitter else last_s + interval_s - raw_s
        return self._step_offset_s


def _attach_next_timestamp[T](items: Iterable[tuple[float, T]]) -> Iterator[tuple[float, T, float]]:
    """Add the next item's timestamp, or NaN. If `items` raises, yield the pending item first."""
    pending: tuple[float, T] | None = None
    try:
        for item in items:
            if pending:
                yield *pending, item[0]
            pending = item
    except Exception:
        if pending:
            yield *pending, math.nan
        raise
    if pending:
        yield *pending, math.nan
