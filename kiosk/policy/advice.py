"""Tells an operator in advance how the policy treats a person."""

from collections.abc import Iterable
from datetime import UTC, datetime
from difflib import get_close_matches

from kiosk.config.policy import PolicyConfig
from kiosk.policy.clock import Clock
from kiosk.policy.schedules import EVERYONE_GROUP, get_schedule_windows, is_time_bound
from kiosk.store import Person
from kiosk.store.fleet import FleetState
from kiosk.store.person import normalize_group


def describe_access_blocker(person: Person, config: PolicyConfig) -> str | None:
    """Return what denies `person` at all hours, as the predicate of a sentence about them, or None."""
    now = datetime.now(UTC)
    start, end = person.get_validity(config.timezone)
    if person.consent_withdrawn:
        return "has withdrawn consent, and is revoked; delete their data with `kiosk people erase`"
    if person.revoked:
        return "is revoked; see `kiosk people restore`"
    if start and end and now < end <= start:
        return "has an end date before the start date, and will be refused"
    if config.schedules and not get_schedule_windows(person, config):
        return "is in no group that has a schedule, and will be refused"
    if is_time_bound(person, config) and not Clock(config).is_trusted(now):
        return "will be refused until this machine's clock is synchronised, or policy.clock is `trusted`"
    return None


def list_policy_groups(config: PolicyConfig, fleet: FleetState) -> set[str]:
    """Return the groups that a schedule or a fleet's door names."""
    rules = fleet.rules
    door_groups = (group for door in rules.members.values() if not door.removed for group in door.groups)
    return {*map(normalize_group, (*config.schedules, *rules.hours.schedules, *door_groups))}


def describe_unknown_groups(groups: Iterable[str], config: PolicyConfig, fleet: FleetState) -> list[str]:
    """Return a warning for each of `groups` that has no effect, at a site where groups decide access."""
    policy_groups = list_policy_groups(config, fleet)
    if not config.schedules and policy_groups <= {EVERYONE_GROUP}:
        return []
    return [
        f"no schedule or door names the group {group!r}{suggest_group(group, policy_groups)}"
        for group in sorted(set(groups) - policy_groups - {EVERYONE_GROUP})
    ]


def suggest_group(group: str, known_groups: Iterable[str]) -> str:
    """Return a suffix for a message that names the most similar of `known_groups`, if one is similar."""
    close_matches = get_close_matches(group, known_groups, n=1)
    return f"; did you mean {close_matches[0]!r}?" if close_matches else ""


def list_effective_hours(person: Person, config: PolicyConfig) -> list[str]:
    """Return the windows in which the schedules admit `person`, within their validity. Empty means never."""
    windows = get_schedule_windows(person, config)
    if not config.schedules or any(window.is_always_open for window in windows):
        return ["always"]
    return list(dict.fromkeys(window.text for window in windows))
