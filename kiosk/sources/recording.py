"""The source for stored and simulated frames."""

import math
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import structlog

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.sources.base import Source, SourceStatus
from kiosk.sources.timeline import Timeline

MAX_GAP_S = 10.0  # `read` shortens a longer gap between two frames to this.
ERROR_RUN_LENGTH = 5  # This many consecutive unreadable frames set `status.error_message`.
MAX_PROBED_FRAMES = 300  # Searched for the first readable frame, and for depth.
MAX_WARNINGS = 5  # For each pass.


@dataclass(frozen=True, slots=True)
class UnreadableFrame:
    """A frame that could not be decoded, in a recording whose later frames may be intact."""

    error_message: str
    time_s: float | None = None


def repair_frame_timestamps(
    path: Path, frames: Iterable[Frame | UnreadableFrame]
) -> Iterator[Frame | UnreadableFrame]:
    """Make the timestamps of decoded frames increase. A frame without one follows its predecessor."""

    def attach_timestamps() -> Iterator[tuple[float, Frame | UnreadableFrame]]:
        time_s = -sys.float_info.max
        for frame in frames:
            time_s = math.nextafter(time_s, math.inf) if frame.time_s is None else frame.time_s
            yield time_s, frame

    for time_s, frame in Timeline(path).repair_timestamps(attach_timestamps()):
        yield frame if frame.time_s in (None, time_s) else replace(frame, time_s=time_s)


class Recording(Source):
    """A repeatable frame sequence: `read_frames` must yield the same frames on every call.

    Each iteration starts from the first frame and is not paced. `read` keeps its own position.
    Both skip an `UnreadableFrame`, and `status` counts those of the latest pass.
    """

    is_live = False

    def __init__(
        self,
        name: str,
        read_frames: Callable[[], Iterable[Frame | UnreadableFrame]],
        has_depth: bool | None = None,
    ) -> None:
        self._name, self._read_frames, self._declared_has_depth = name, read_frames, has_depth
        self.cleanup = ExitStack()  # Runs at `close`.
        self._require_readable_frame()
        self._paced_frames = self._start_pass()
        self._pending_frame: Frame | UnreadableFrame | None = None
        self._clock_offset_s: float | None = None  # From frame timestamps to the monotonic clock.
        self._max_gap_s = MAX_GAP_S
        self._has_ended = False
        self._error_message: str | None = None
        self._skipped_frame_count = self._run_length = 0

    @cached_property
    def has_depth(self) -> bool:
        """Whether the format declares depth or, if it does not say, one of the first frames has it."""
        if self._declared_has_depth is not None:
            return self._declared_has_depth
        with closing(self._start_pass()) as frames, suppress(KioskError):  # `read` reports the error.
            probed_frames = islice(frames, MAX_PROBED_FRAMES)
            return any(isinstance(frame, Frame) and frame.depth is not None for frame in probed_frames)
        return False

    @property
    def status(self) -> SourceStatus:
        return SourceStatus(
            has_started=True,
            has_ended=self._has_ended,
            error_message=self._error_message,
            dropped_frame_count=self._skipped_frame_count,
        )

    def disable_pacing(self) -> None:
        """Make every frame due at once. Timestamps do not change, so neither do decisions."""
        self._max_gap_s = 0.0

    def read(self, timeout_s: float) -> Frame | None:
        """Return the next frame when its timestamp is due, or None if that is after `timeout_s`.

        A slow caller falls behind and skips nothing, so it gets the same frames as a replay.
        An error that ends the recording is reported in `status`.
        """
        deadline_s = time.monotonic() + timeout_s
        while frame := self._peek_frame():
            delay_s = 0.0 if frame.time_s is None else self._schedule_frame(frame.time_s)
            remaining_s = max(0.0, deadline_s - time.monotonic())
            if delay_s > 0:
                time.sleep(min(delay_s, remaining_s))
            if delay_s > remaining_s:
                break
            self._pending_frame = None
            if isinstance(frame, Frame):
                self._run_length, self._error_message = 0, None
                return frame
            self._skip_frame(frame)
            self._run_length += 1
            if self._run_length == ERROR_RUN_LENGTH:
                self._error_message = f"consecutive frames are unreadable: {frame.error_message}"
            if time.monotonic() >= deadline_s:
                break
        return None

    def get_frame_age_s(self, frame: Frame) -> float:
        return time.monotonic() - frame.time_s - (self._clock_offset_s or 0.0)

    def __iter__(self) -> Generator[Frame]:
        self._skipped_frame_count = 0
        with closing(self._start_pass()) as frames:
            for frame in frames:
                if isinstance(frame, Frame):
                    yield frame
                else:
                    self._skip_frame(frame)
        if self._skipped_frame_count > MAX_WARNINGS:
            structlog.get_logger().warning(
                "skipped unreadable frames", file=self._name, frame_count=self._skipped_frame_count
            )

    def close(self) -> None:
        self._pending_frame, self._has_ended = None, True
        self.cleanup.close()

    def _require_readable_frame(self) -> None:
        """Reject an empty or unreadable recording before the caller starts anything else."""
        error_message = None
        with closing(self._start_pass()) as frames:
            for frame in islice(frames, MAX_PROBED_FRAMES):
                if isinstance(frame, Frame):
                    return
                error_message = error_message or frame.error_message
        raise KioskError(error_message or f"{self._name}: contains no frames")

    def _start_pass(self) -> Generator[Frame | UnreadableFrame]:
        def generate_frames() -> Generator[Frame | UnreadableFrame]:
            yield from self._read_frames()

        return self.cleanup.enter_context(closing(generate_frames()))

    def _peek_frame(self) -> Frame | UnreadableFrame | None:
        try:
            self._pending_frame = self._pending_frame or next(self._paced_frames, None)
        except KioskError as error:
            self._error_message = str(error)
        self._has_ended = self._pending_frame is None
        return self._pending_frame

    def _schedule_frame(self, time_s: float) -> float:
        """Return the delay until `time_s` is due, which is at most `_max_gap_s`."""
        now_s = time.monotonic()
        offset_s = now_s - time_s if self._clock_offset_s is None else self._clock_offset_s
        self._clock_offset_s = min(offset_s, now_s + self._max_gap_s - time_s)
        return self._clock_offset_s - (now_s - time_s)

    def _skip_frame(self, frame: UnreadableFrame) -> None:
        self._skipped_frame_count += 1
        if self._skipped_frame_count <= MAX_WARNINGS:
            structlog.get_logger().warning("skipped an unreadable frame", error=frame.error_message)
