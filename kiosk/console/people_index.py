"""Search and filters over the enrolled people."""

import threading
import unicodedata
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Literal

from anyascii import anyascii

from kiosk.store import Person, PersonState, Store
from kiosk.store.audit import Action, AuditQuery

EXPIRING_WITHIN = timedelta(days=30)

type StateFilter = Literal["active", "expiring", "expired", "not_yet_valid", "revoked", "no_face"]


@dataclass(frozen=True, slots=True)
class IndexEntry:
    person: Person
    face_count: int
    search_text: str

    def matches_term(self, term: str) -> bool:
        """A card is printed with leading zeros, and stored as a number."""
        return term in self.search_text or (
            term.startswith("0") and term.lstrip("0") == str(self.person.card).lstrip("0")
        )

    def has_state(self, state: StateFilter, now: datetime, zone: tzinfo | None) -> bool:
        if state == "no_face":
            return not self.face_count
        if state == "expiring":
            _, end = self.person.get_validity(zone)
            is_ending = end is not None and end <= now + EXPIRING_WITHIN
            return is_ending and self.person.get_state(now, zone) is PersonState.ACTIVE
        return self.person.get_state(now, zone) == state


class PeopleIndex:
    """Caches the records, and reloads those that the audit log names: decrypting thousands is slow."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries_by_subject: dict[bytes, IndexEntry] = {}
        self._last_seq: int | None = None

    def load_entries(self, store: Store) -> list[IndexEntry]:
        """Return everyone in `store`, sorted by id."""
        with self._lock, store.transaction(write=False):
            prunings = store.audit.iter_entries(AuditQuery(action=Action.PRUNE, last=1))
            pruned_seq = max((entry.details["through"] for entry in prunings), default=0)
            if self._last_seq is None or self._last_seq < pruned_seq:
                self._entries_by_subject, self._last_seq = {}, None
            for subject, row in store.people.load_with_face_counts(self._last_seq).items():
                if row:
                    self._entries_by_subject[subject] = IndexEntry(*row, _build_search_text(row[0]))
                else:
                    self._entries_by_subject.pop(subject, None)
            self._last_seq = store.audit.get_last_seq()
            return sorted(self._entries_by_subject.values(), key=lambda entry: entry.person.id)


def search_entries(entries: list[IndexEntry], query: str) -> list[IndexEntry]:
    """Return those whose id, name, groups or card contain each word of `query`."""
    for term in set(_fold_text(query).split()):
        entries = [entry for entry in entries if entry.matches_term(term)]
    return entries


def _build_search_text(person: Person) -> str:
    card = "" if person.card is None else str(person.card)
    return _fold_text(" ".join([person.id, person.name, *person.groups, card]))


def _fold_text(text: str) -> str:
    """Return `text` as lower-case ASCII without apostrophes."""
    return anyascii(unicodedata.normalize("NFC", text)).lower().replace("'", "").replace("`", "")
