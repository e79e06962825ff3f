"""Validity dates and schedules, as pure functions of a person, the configuration and the time."""

from dataclasses import replace
from datetime import date, datetime, timedelta

from kiosk.config.policy import HOLIDAY_INDEX, PolicyConfig, TimeWindow
from kiosk.decisions import Reason
from kiosk.store.fleet import Member
from kiosk.store.person import Person, PersonState, normalize_group

EVERYONE_GROUP = "everyone"  # the group that contains every person


def get_schedule_windows(person: Person, config: PolicyConfig) -> list[TimeWindow]:
    groups = {EVERYONE_GROUP, *person.groups}
    return [
        window
        for group, windows in config.schedules.items()
        if normalize_group(group) in groups
        for window in windows
    ]


def restrict_to_door(person: Person, door: Member) -> Person | None:
    """Return `person` with only the groups that count at a fleet's `door`, or None if it admits none."""
    if door.removed:
        return None
    if EVERYONE_GROUP in door.groups:
        return person
    # One group's schedule must not open another group's door.
    groups = tuple(set(person.groups) & set(door.groups))
    return replace(person, groups=groups) if groups else None


def is_time_bound(person: Person, config: PolicyConfig) -> bool:
    """Return whether access for `person` depends on the date or the time."""
    windows = get_schedule_windows(person, config)
    is_scheduled = bool(windows) and not any(window.is_always_open for window in windows)
    return is_scheduled or person.valid_from is not None or person.valid_until is not None


def check_schedule(
    person: Person, config: PolicyConfig, now: datetime, is_clock_trusted: bool
) -> Reason | None:
    """Return the reason why `person` may not enter at `now`, or None."""
    if not is_clock_trusted and is_time_bound(person, config):
        return Reason.CLOCK_UNTRUSTED
    if (state := person.get_validity_state(now, config.timezone)) is not PersonState.ACTIVE:
        return Reason.EXPIRED if state is PersonState.EXPIRED else Reason.NOT_YET_VALID
    # Schedules are in local time, so daylight saving transitions need no special case.
    local_time = now.astimezone(config.timezone)
    if config.schedules and not any(
        _is_within_window(window, local_time, config) for window in get_schedule_windows(person, config)
    ):
        return Reason.OUTSIDE_SCHEDULE
    return None


def _is_within_window(window: TimeWindow, local_time: datetime, config: PolicyConfig) -> bool:
    def is_open_on(day: date) -> bool:
        return (HOLIDAY_INDEX if day in config.holidays else day.weekday()) in window.days

    minute, today = local_time.hour * 60 + local_time.minute, local_time.date()
    if window.start_minute < window.end_minute:
        return is_open_on(today) and window.start_minute <= minute < window.end_minute
    # A window that crosses midnight belongs to the day on which it starts.
    if minute >= window.start_minute:
        return is_open_on(today)
    return minute < window.end_minute and is_open_on(today - timedelta(days=1))
