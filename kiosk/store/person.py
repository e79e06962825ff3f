"""A person's record, and the validation of its fields."""

import hashlib
import json
import re
import unicodedata
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime, tzinfo
from enum import StrEnum
from typing import Any, Self

from kiosk.errors import KioskError
from kiosk.runtime.cells import fold_case
from kiosk.store.validity import Bound, get_end_instant, get_start_instant, normalize_bound, parse_bound

MAX_ID_LENGTH = 128
MAX_TEXT_LENGTH = 1000
MAX_GROUPS = 100
MAX_CARD = 2**63 - 1


def normalize_text(text: str, field_label: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Return `text` in NFC with collapsed whitespace: macOS decomposes accents, and spreadsheets pad cells.

    `field_label` names the field in error messages.
    """
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    if len(text) > max_length:
        raise KioskError(f"{field_label} {text[:20]!r}... is longer than {max_length} characters")
    if not text.isprintable() and any(unicodedata.category(char) in ("Cc", "Cs") for char in text):
        raise KioskError(f"{field_label} {text!r} contains a control character or is not UTF-8")
    return text


def normalize_id(text: str) -> str:
    if person_id := normalize_text(text, "the person's id", MAX_ID_LENGTH):
        return person_id
    raise KioskError("the person's id is empty")


def fold_id(person_id: str) -> str:
    """Return `person_id` without the differences that spreadsheets and file systems introduce."""
    if number := re.fullmatch(r"(\d+|\d{1,3}(?:[,.' ]\d{3})+)(?:\.00?)?", person_id):
        return re.sub(r"\D", "", number[1]).lstrip("0") or "0"
    return fold_case(person_id)


def normalize_group(text: str) -> str:
    return normalize_text(text, "the group", MAX_ID_LENGTH).casefold()


def compute_bucket(value: str | int | None) -> int | None:
    """Return the 14-bit index key of an id or a card number: selective, but too short to identify it."""
    return None if value is None else zlib.crc32(str(value).encode()) % 2**14


def normalize_field(name: str, value: Any) -> Any:
    """Return `value` as the field `name` of `Person` holds it, or raise KioskError if it is invalid."""
    match name, value:
        case "name" | "consent", str():
            return normalize_text(value, f"the {name}")
        case "groups", tuple() | list() | set() | frozenset():
            groups = tuple(sorted({normalize_group(group) for group in value} - {""}))
            if len(groups) > MAX_GROUPS:
                raise KioskError(f"more than {MAX_GROUPS} groups")
            return groups
        case "card", int() if not 0 <= value <= MAX_CARD:
            raise KioskError(f"the card number must be from 0 to {MAX_CARD}")
        case "valid_from" | "valid_until", date():
            return normalize_bound(value)
        case ("card", int() | None) | ("valid_from" | "valid_until", None) | ("enrolled", datetime()):
            return value
        case "revoked" | "visitor" | "single_entry" | "consent_withdrawn", bool():
            return value
    if name not in FIELD_NAMES:
        raise KioskError(f"{name!r} is not one of the fields {', '.join(FIELD_NAMES)}")
    raise KioskError(f"{name} cannot be the {type(value).__name__} {value!r:.60}")


class PersonState(StrEnum):
    ACTIVE = "active"
    REVOKED = "revoked"
    EXPIRED = "expired"
    NOT_YET_VALID = "not_yet_valid"


@dataclass(frozen=True, slots=True)
class Person:
    id: str
    name: str = ""
    groups: tuple[str, ...] = ()
    card: int | None = None
    valid_from: Bound = None
    valid_until: Bound = None  # if it precedes `valid_from`, the person is never valid
    consent: str = ""  # when and how it was given
    revoked: bool = False
    enrolled: datetime = field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    visitor: bool = False  # erased automatically after `valid_until`
    single_entry: bool = False  # revoked by the first grant
    consent_withdrawn: bool = False  # implies `revoked`, and an empty `consent`

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", normalize_id(self.id))
        for name in FIELD_NAMES:
            object.__setattr__(self, name, normalize_field(name, getattr(self, name)))
        if self.consent_withdrawn:
            object.__setattr__(self, "revoked", True)
            object.__setattr__(self, "consent", "")

    @property
    def revision(self) -> str:
        """An opaque value that differs between any two different records."""
        return hashlib.sha256(json.dumps(self.to_record()).encode()).hexdigest()[:16]

    def get_fields(self) -> dict[str, Any]:
        """Return every field but the id."""
        return {name: getattr(self, name) for name in FIELD_NAMES}

    def get_validity(self, zone: tzinfo | None) -> tuple[datetime | None, datetime | None]:
        """Return the first valid instant and the first expired instant. None is unbounded."""
        return (
            get_start_instant(self.valid_from, zone) if self.valid_from else None,
            get_end_instant(self.valid_until, zone) if self.valid_until else None,
        )

    def get_validity_state(self, now: datetime, zone: tzinfo | None) -> PersonState:
        """Return the state at `now`, regardless of a revocation."""
        start, end = self.get_validity(zone)
        if end and now >= end:
            return PersonState.EXPIRED
        return PersonState.NOT_YET_VALID if start and now < start else PersonState.ACTIVE

    def get_state(self, now: datetime, zone: tzinfo | None) -> PersonState:
        return PersonState.REVOKED if self.revoked else self.get_validity_state(now, zone)

    def to_record(self) -> dict[str, object]:
        """Return the JSON object that is stored, and that `--json` prints."""
        return {
            "person": self.id,
            "name": self.name,
            "groups": list(self.groups),
            "card": self.card,
            "valid_from": self.valid_from and self.valid_from.isoformat(),
            "valid_until": self.valid_until and self.valid_until.isoformat(),
            "consent": self.consent,
            "revoked": self.revoked,
            "enrolled": self.enrolled.isoformat().replace("+00:00", "Z"),
            "visitor": self.visitor,
            "single_entry": self.single_entry,
            "consent_withdrawn": self.consent_withdrawn,
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_record`. A field that an older record lacks takes its default."""
        values = {name: record[name] for name in FIELD_NAMES if name in record}
        values["valid_from"] = parse_bound(record["valid_from"])
        values["valid_until"] = parse_bound(record["valid_until"])
        values["enrolled"] = datetime.fromisoformat(record["enrolled"])
        return cls(record["person"], **values)


FIELD_NAMES = tuple(person_field.name for person_field in fields(Person) if person_field.name != "id")
