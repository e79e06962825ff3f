"""Validation of grants: which events a bridge may deliver, and their deadlines."""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from kiosk.events.schema import DecisionEvent, Origin

CLOCK_STEP_TOLERANCE_S = 0.05


class GrantDroppedError(Exception):
    """A grant will not be delivered. The message gives the reason, and contains no person id or card."""


@dataclass(frozen=True, slots=True)
class Grant:
    event: DecisionEvent
    deadline_s: float  # on the monotonic clock

    @property
    def remaining_s(self) -> float:
        """0 once expired on either clock: wall time can step back, and monotonic time stops in suspend."""
        if not self.event.is_valid_at(_get_wall_time()):
            return 0.0
        return max(0.0, self.deadline_s - time.monotonic())


class GrantValidator:
    """Accepts each grant once, and only before it expires."""

    def __init__(self, grant_life_s: float, act_on_replays: bool) -> None:
        self._grant_life_s = grant_life_s
        self._act_on_replays = act_on_replays
        self._expiry_by_used_id: dict[str, float] = {}
        self._clock_offset_s = -math.inf
        self._reject_until_s = -math.inf
        self.detect_clock_step()

    def accept_grant(self, event: DecisionEvent) -> Grant:
        """Return the grant of `event` and mark it as used, or raise GrantDroppedError."""
        monotonic_s, wall_time = time.monotonic(), _get_wall_time()
        self.detect_clock_step()
        self._expiry_by_used_id = {
            event_id: expiry_s
            for event_id, expiry_s in self._expiry_by_used_id.items()
            if expiry_s >= monotonic_s
        }
        if not event.is_valid_at(wall_time) or event.expires is None:
            raise GrantDroppedError("the event is not a valid grant")
        if event.origin is not Origin.LIVE and not self._act_on_replays:
            raise GrantDroppedError("its origin is a recording or the simulator; see --act-on-replays")
        if monotonic_s < self._reject_until_s:
            raise GrantDroppedError("the wall clock was just set back, so the grant's age is unknown")
        if event.id in self._expiry_by_used_id:
            raise GrantDroppedError("the grant was already used")
        remaining_s = (event.expires - wall_time).total_seconds()
        self._expiry_by_used_id[event.id] = monotonic_s + remaining_s
        return Grant(event, monotonic_s + min(remaining_s, (event.expires - event.time).total_seconds()))

    def detect_clock_step(self) -> None:
        """Reject all grants for `grant_life_s` after the wall clock steps back. Call it on every iteration.

        After such a step, an expired grant in a socket buffer would be valid again.
        """
        # Two monotonic readings bracket the wall clock's, so that preemption is never mistaken for a step.
        before_s, wall_s, after_s = time.monotonic(), _get_wall_time().timestamp(), time.monotonic()
        if wall_s - before_s < self._clock_offset_s - CLOCK_STEP_TOLERANCE_S:
            self._reject_until_s = after_s + self._grant_life_s
        self._clock_offset_s = wall_s - after_s


def _get_wall_time() -> datetime:
    return datetime.fromtimestamp(time.time(), UTC)
