"""The rule for every change to a person's record, as pure functions.

A change that narrows access takes effect even if the rest of its request is invalid. Every change is
reported with its old and new value. An invalid field is refused by name. A list never undoes a
revocation, or a manual restriction, which is one that an operator set.
"""

from collections.abc import Mapping, Set
from dataclasses import replace
from datetime import datetime, tzinfo
from typing import Any

from kiosk.errors import KioskError
from kiosk.store.changes import ChangeResult, ChangeSource, Effect, FieldChange
from kiosk.store.person import FIELD_NAMES, Person, compute_bucket, normalize_field
from kiosk.store.validity import get_end_instant, get_start_instant

type Fields = Mapping[str, Any]

_LIMIT_FIELDS = ("valid_from", "valid_until", "single_entry")  # an empty value is no limit
ACCESS_FIELDS = ("groups", "card", *_LIMIT_FIELDS, "revoked", "consent_withdrawn")

_WITHDRAWN_MESSAGE = "consent was withdrawn; record new consent first, with `kiosk people set --consent`"
_NO_END_MESSAGE = "a visitor needs valid_until"


def select_narrower(name: str, first: Any, second: Any, zone: tzinfo | None) -> Any:
    """Return the value of the field `name` that admits only when both `first` and `second` do."""
    if first == second or name not in ACCESS_FIELDS:
        return first
    if name == "groups":  # schedules and doors only add access, so fewer groups never admit more
        first_groups, second_groups = normalize_field(name, first), normalize_field(name, second)
        return tuple(group for group in first_groups if group in second_groups)
    if name == "card":
        return None
    if not first or not second:
        return first or second
    if name == "valid_from":
        return max(first, second, key=lambda bound: get_start_instant(bound, zone))
    return min(first, second, key=lambda bound: get_end_instant(bound, zone))


def merge_changes(first: Fields, second: Fields, zone: tzinfo | None) -> dict[str, Any]:
    """Combine two requests for one person. Where they disagree, the narrower value holds."""
    shared = {
        name: select_narrower(name, first[name], second[name], zone) for name in first if name in second
    }
    return {**first, **second, **shared}


def select_narrowing_changes(person: Person, changes: Fields, zone: tzinfo | None) -> dict[str, Any]:
    """Return the part of `changes` that does not widen the access of `person`."""
    return {
        name: select_narrower(name, getattr(person, name), value, zone)
        for name, value in changes.items()
        # A card that was to be replaced stays until its replacement is accepted.
        if name in ACCESS_FIELDS and not (name == "card" and value is not None)
    }


def narrow_person(person: Person, other: Person, zone: tzinfo | None) -> Person:
    """Return `person` with every restriction of `other` added."""
    return replace(person, **select_narrowing_changes(person, other.get_fields(), zone))


def classify_change(name: str, old: Any, new: Any, zone: tzinfo | None) -> Effect:
    if name not in ACCESS_FIELDS or old == new:
        return Effect.NEUTRAL
    return Effect.NARROWS if select_narrower(name, new, old, zone) == new else Effect.WIDENS


def diff_people(old: Person, new: Person, zone: tzinfo | None) -> tuple[FieldChange, ...]:
    """Return the fields that differ, except the time of enrolment."""
    if old == new:
        return ()
    old_record, new_record = old.to_record(), new.to_record()
    return tuple(
        FieldChange(
            name,
            old_record[name],
            new_record[name],
            classify_change(name, getattr(old, name), getattr(new, name), zone),
        )
        for name in FIELD_NAMES
        if name != "enrolled" and getattr(old, name) != getattr(new, name)
    )


def localize_bounds(values: Fields, zone: tzinfo | None) -> dict[str, Any]:
    """Return `values` with a fixed UTC offset on each validity time. A naive time is in `zone`."""
    localized = dict(values)
    for name, get_instant in ("valid_from", get_start_instant), ("valid_until", get_end_instant):
        if isinstance(bound := values.get(name), datetime):
            localized[name] = get_instant(bound, zone)
    return localized


def find_conflicts(
    person: Person, changes: Fields, source: ChangeSource, zone: tzinfo | None
) -> dict[str, str]:
    """Return an error message for each field of `changes` that contradicts another field."""
    if source in (ChangeSource.RESTORE, ChangeSource.FLEET):
        return {}  # these copy a record that was accepted before
    conflicts = {}
    start, end = changes.get("valid_from"), changes.get("valid_until")
    is_new_range = start and end and start != person.valid_from and end != person.valid_until
    if start and end and is_new_range and get_end_instant(end, zone) <= get_start_instant(start, zone):
        conflicts["valid_from"] = conflicts["valid_until"] = f"valid until {end} is before valid from {start}"
    if changes.get("visitor", person.visitor) and not changes.get("valid_until", person.valid_until):
        conflicts["valid_until" if person.visitor else "visitor"] = _NO_END_MESSAGE
    return conflicts


def resolve_changes(
    person: Person,
    changes: Fields,
    *,
    source: ChangeSource,
    errors: Mapping[str, str],
    manual_restrictions: Set[str],
    zone: tzinfo | None,
) -> ChangeResult:
    """Return what `changes` do to `person`. `errors` are the request's other failures, by field."""
    errors, accepted = dict(errors), {}
    for name, value in changes.items():
        try:
            accepted[name] = normalize_field(name, value)
        except KioskError as error:
            errors[name] = str(error)
    accepted = localize_bounds(accepted, zone)
    conflicts = find_conflicts(person, accepted, source, zone)
    withheld: dict[str, str] = {}
    if person.consent_withdrawn and source is ChangeSource.OPERATOR:
        if accepted.get("consent"):
            accepted.setdefault("consent_withdrawn", False)
        else:
            flags = ("revoked", "consent_withdrawn")
            conflicts |= {name: _WITHDRAWN_MESSAGE for name in flags if accepted.get(name) is False}
    if source is ChangeSource.LIST:
        # Conflicting dates still narrow: in a list, they describe a joiner who left before starting.
        accepted, withheld = _withhold_changes(person, accepted, manual_restrictions, zone)
    else:
        accepted = {name: value for name, value in accepted.items() if name not in conflicts}
    if errors := errors | conflicts:
        accepted = select_narrowing_changes(person, accepted, zone)
    is_changed = any(getattr(person, name) != value for name, value in accepted.items())
    updated = replace(person, **accepted) if is_changed else person
    return ChangeResult(updated, diff_people(person, updated, zone), errors, withheld)


def update_manual_restrictions(
    restrictions: Set[str], old: Person, new: Person, requested: Fields
) -> frozenset[str]:
    """Return `restrictions` after an operator's request, `requested`, turned `old` into `new`."""
    # A value that an operator repeats becomes manual too, even if a list set it first.
    names = {name for name in _LIMIT_FIELDS if requested.get(name)}
    names |= {_name_group_restriction(group) for group in old.groups}
    if old.card is not None:
        names.add(_name_card_restriction(old.card))
    lifted = {name for name in _LIMIT_FIELDS if not getattr(new, name)}
    lifted |= {_name_card_restriction(new.card), *map(_name_group_restriction, new.groups)}
    return frozenset((restrictions | names) - lifted)


def _withhold_changes(
    person: Person, changes: Fields, restrictions: Set[str], zone: tzinfo | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """Split a list's `changes` into those that may apply, and messages about the others."""
    permitted, withheld = dict(changes), {}
    for name, value in changes.items():
        old_value = getattr(person, name)
        is_widening = classify_change(name, old_value, value, zone) is Effect.WIDENS
        if (
            person.consent_withdrawn
            and value != old_value
            and name in ("consent", "revoked", "consent_withdrawn")
        ):
            withheld[name] = _WITHDRAWN_MESSAGE
        elif name == "visitor" and person.visitor and not value:
            withheld[name] = "a list cannot turn a visitor into staff; use `kiosk people set --no-visitor`"
        elif not is_widening:
            continue
        elif name == "groups":
            if groups := [group for group in value if _name_group_restriction(group) in restrictions]:
                permitted[name] = tuple(group for group in value if group not in groups)
                withheld[name] = f"groups: {', '.join(groups)} was removed by hand; use `kiosk people set`"
            continue
        elif name == "card" and _name_card_restriction(value) in restrictions:
            withheld[name] = f"card: {value} was removed by hand; use `kiosk people set`"
        elif name == "revoked":
            withheld[name] = "a list never lifts a revocation; use `kiosk people restore`"
        elif name in restrictions:
            withheld[name] = (
                f"{name} was set to {old_value} by hand, and the list has {value}; use `kiosk people set`"
            )
        else:
            continue
        del permitted[name]
    return permitted, withheld


def _name_group_restriction(group: str) -> str:
    return f"group:{group}"


def _name_card_restriction(card: int | None) -> str:
    """Use the card's index key, because restrictions are stored outside the vault."""
    return f"card:{compute_bucket(card)}"
