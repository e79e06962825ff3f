"""Changes to a person's record, as they are reported and audited."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from kiosk.errors import KioskError
from kiosk.store.person import Person

# The audit log survives an erasure, so its permanent details say only that these fields changed.
_IDENTIFYING_FIELDS = ("name", "card", "consent")


class ChangeSource(StrEnum):
    OPERATOR = "operator"  # a command, the console or Python
    LIST = "list"
    RESTORE = "restore"
    FLEET = "fleet"


class Effect(StrEnum):
    NARROWS = "narrows"
    WIDENS = "widens"  # also if it narrows in part, as when one group replaces another
    NEUTRAL = "neutral"


@dataclass(frozen=True, slots=True)
class FieldChange:
    """The old and new value of one field, as `Person.to_record` has them."""

    field: str
    old: object
    new: object
    effect: Effect

    def describe(self) -> str:
        suffix = "" if self.effect is Effect.NEUTRAL else f" ({self.effect} access)"
        return f"{self.field}: {_format_value(self.old)} -> {_format_value(self.new)}{suffix}"

    def to_record(self) -> dict[str, object]:
        values = {"field": self.field, "old": self.old, "new": self.new, "effect": self.effect.value}
        return values | {"text": self.describe()}


@dataclass(frozen=True, slots=True)
class ChangeResult:
    person: Person  # the record after `changes`
    changes: tuple[FieldChange, ...] = ()
    errors: Mapping[str, str] = field(default_factory=dict)  # by field; if any, `changes` only narrow
    withheld: Mapping[str, str] = field(
        default_factory=dict
    )  # by field: restrictions that a list cannot undo

    def describe_errors(self) -> str:
        """Return the errors, and the changes that took effect in spite of them."""
        text = f"{self.person.id}: {'; '.join(dict.fromkeys(self.errors.values()))}"
        if self.changes:
            text += f". Applied nevertheless: {'; '.join(change.describe() for change in self.changes)}"
        return text


class RevisionConflictError(KioskError):
    """The record changed after the caller read it."""

    def __init__(self, current: Person) -> None:
        super().__init__(
            f"{current.id} was changed by someone else, and is now at revision {current.revision}"
        )
        self.current = current


def split_audit_details(changes: Sequence[FieldChange]) -> tuple[dict[str, object], dict[str, object]]:
    """Return an audit entry's permanent details, and the erasable details that override them."""
    permanent_changes = [change for change in changes if change.field not in _IDENTIFYING_FIELDS]
    details: dict[str, object] = {change.field: "changed" for change in changes}
    details |= {change.field: change.new for change in permanent_changes}
    old_values = {change.field: change.old for change in permanent_changes}
    effects = {change.field: change.effect for change in changes}
    if changes:
        details |= {"old": old_values, "effects": effects}
    # A card decides access, so its values are recorded until the person is erased.
    card = next((change for change in changes if change.field == "card"), None)
    return details, {"card": card.new, "old": old_values | {"card": card.old}} if card else {}


def parse_audit_details(details: Mapping[str, Any]) -> tuple[FieldChange, ...]:
    """Return the changes of which `details` has both values."""
    return tuple(
        FieldChange(name, details["old"][name], details[name], Effect(effect))
        for name, effect in details.get("effects", {}).items()
        if name in details["old"]
    )


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        value = ", ".join(value)
    return "none" if value in (None, "") else str(value)
