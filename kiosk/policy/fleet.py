"""The age of a site's copy of the fleet's list. It reads only the store, so it needs no fleet process."""

import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from kiosk.policy.clock import Clock
from kiosk.store.fleet import FleetState, Role

LAST_SYNC_KEY = "proof"  # the last `Timestamp` at which this site is known to have had the complete list


class Timestamp(BaseModel, frozen=True):
    boot: str
    uptime_s: float
    wall_s: float

    @classmethod
    def now(cls) -> Timestamp:
        return cls(boot=_read_boot_id(), uptime_s=time.clock_gettime(time.CLOCK_BOOTTIME), wall_s=time.time())

    def get_elapsed_s(self, earlier: Timestamp, *, is_clock_trusted: bool) -> float | None:
        """Return the seconds since `earlier`, or None if unknown.

        Within one boot, a step of the wall clock has no effect.
        """
        if self.boot == earlier.boot:
            return self.uptime_s - earlier.uptime_s if self.uptime_s >= earlier.uptime_s else None
        if is_clock_trusted and self.wall_s >= earlier.wall_s:
            return max(self.wall_s - earlier.wall_s, self.uptime_s)
        return None


def describe_staleness(fleet: FleetState, clock: Clock, max_offline_hours: float) -> str | None:
    """Return why the list is too old for grants, or None. The text contains no value that varies."""
    role = fleet.role
    if role is None:
        return None
    if not (last_sync := fleet.get_value(LAST_SYNC_KEY)):
        return "the fleet's list has not been loaded yet"
    if role is Role.ADMIN:
        return None
    is_clock_trusted = clock.is_trusted(datetime.now(UTC))
    age_s = Timestamp.now().get_elapsed_s(
        Timestamp.model_validate_json(last_sync), is_clock_trusted=is_clock_trusted
    )
    if age_s is None:
        return "restarted while cut off from the fleet, and the clock cannot say for how long"
    if age_s > max_offline_hours * 3600:
        return f"the fleet's list has not been confirmed for over {max_offline_hours:g} hours"
    return None


@cache
def _read_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
