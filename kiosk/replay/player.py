"""Runs every frame through the daemon's recogniser, with time taken from the frame timestamps."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from kiosk.config import Config, load_config
from kiosk.config.policy import LockoutConfig
from kiosk.decisions import Decision
from kiosk.errors import KioskError
from kiosk.events.factory import EventFactory
from kiosk.events.schema import DecisionEvent, Origin
from kiosk.frames import Frame
from kiosk.recognizer import Recognizer
from kiosk.sources.faults import inject

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MIN_YEAR, MAX_YEAR = 1900, 9000  # Leaves room for time zones, schedules and a grant's lifetime.


def replay(
    site: Config | str | Path, frames: Iterable[Frame], start: datetime | None = None
) -> Iterator[DecisionEvent]:
    """Yield the decisions that `site` makes on `frames`. Nothing is published or audited.

    `start` is the capture time of the first frame; without it, timestamps are relative to the Unix epoch.
    """
    if start and not MIN_YEAR < start.year < MAX_YEAR:
        raise KioskError(
            f"the start time (--at) {start.isoformat()} must be between the years {MIN_YEAR} and {MAX_YEAR}"
        )
    config = _make_deterministic(site if isinstance(site, Config) else load_config(site))
    event_factory = EventFactory(
        config.terminal, Origin.REPLAY, config.events.grant_life_s, run_id=uuid.UUID(int=0)
    )
    first_time_s, now = None if start else 0.0, EPOCH
    with Recognizer.open(config) as recognizer:
        for frame in frames:
            first_time_s = frame.time_s if first_time_s is None else first_time_s
            now = _add_offset(start or EPOCH, frame.time_s - first_time_s)
            results = recognizer.step(frame, now)
            yield from (
                event_factory.create_decision(result, now)
                for result in results
                if isinstance(result, Decision)
            )
        yield from (
            event_factory.create_decision(result, now)
            for result in recognizer.finish(now)
            if isinstance(result, Decision)
        )


def with_faults(frames: Iterable[Frame], faults: Sequence[str]) -> Iterator[Frame]:
    """Yield what a camera with `faults` would deliver. Frozen images are omitted, as in live capture."""
    previous_frame = None
    for frame in inject(frames, faults):
        if not (faults and previous_frame and frame.color is previous_frame.color):
            yield frame
        previous_frame = frame


def _make_deterministic(config: Config) -> Config:
    """Return `config` with lockouts and the system clock check disabled, so neither affects a replay."""
    overrides = {"clock": "trusted", "lockout": LockoutConfig(spoofs=0, failures=0)}
    return config.model_copy(update={"policy": config.policy.model_copy(update=overrides)})


def _add_offset(start: datetime, offset_s: float) -> datetime:
    with suppress(OverflowError):
        # Formats differ below the microsecond, and a converted recording must give the same times.
        now = start.astimezone(UTC) + timedelta(milliseconds=round(offset_s * 1000))
        if MIN_YEAR <= now.year <= MAX_YEAR:
            return now
    raise KioskError(f"frame time {offset_s:g} is outside the date range; time_s must be in seconds")
