"""A second copy of each person's access, in a file beside the database, so that it outlasts its loss.

The file is encrypted. It identifies people only by subjects and keyed hashes, so it needs no vault.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Any

import structlog

from kiosk.errors import KioskError
from kiosk.runtime.files import copy_owner
from kiosk.store.database import Database, Row, StoreError
from kiosk.store.erased_ids import ErasedIds
from kiosk.store.fleet import FleetState, Role
from kiosk.store.person import Person, compute_bucket

FILL_BATCH_SIZE = 250
_MARK_COMPLETE = "PRAGMA user_version = 1"  # every enrolled person has an entry
_CREATE_TABLE = "CREATE TABLE IF NOT EXISTS entries (subject BLOB PRIMARY KEY, id_digest BLOB, entry TEXT)"
_SELECT_PERSON = """
    SELECT record, (SELECT json_group_array(name) FROM manual_restrictions WHERE subject = ?1)
    FROM people WHERE subject = ?1
"""

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class JournalEntry:
    subject: bytes
    id_digest: bytes
    record: dict[str, Any]  # `Person.to_record` without id, name, card and consent
    card_bucket: int | None
    manual_restrictions: frozenset[str]

    def apply_to(self, person: Person) -> Person:
        """Return `person` with this entry's access. It keeps its card only if the entry has the same one."""
        card = person.card if compute_bucket(person.card) == self.card_bucket else None
        return replace(Person.from_record(person.to_record() | self.record), card=card)


class AccessJournal:
    def __init__(self, database: Database, fleet: FleetState, erased_ids: ErasedIds) -> None:
        self._database = database
        self._fleet = fleet
        self._erased_ids = erased_ids
        self.path = database.path.with_name(f"{database.path.name}-access")
        self._changed_subjects: dict[bytes, None] = {}  # an ordered set

    def mark_changed(self, subject: bytes) -> None:
        """Copy the state of `subject` when the current transaction commits."""
        self._changed_subjects[subject] = None
        self._database.call_before_commit(self._write_changes)

    def fill_if_incomplete(self) -> None:
        """Copy everyone, as after an upgrade, in short transactions so that the daemon can still write.

        A door needs no copy: the fleet's list restores it.
        """
        if self._fleet.role is Role.DOOR or not self._needs_fill():
            return
        try:
            for subjects in batched(self._list_subjects(), FILL_BATCH_SIZE, strict=False):
                with self._database.transaction():
                    self._write_or_recreate(subjects)
            with self._database.transaction(), self._open_file() as journal:
                journal.execute(_MARK_COMPLETE)
        except (KioskError, OSError) as error:
            log.warning("cannot write the access journal", error=str(error))

    def load_entries(self) -> dict[bytes, JournalEntry]:
        """Return the entries by subject, oldest first. A missing or unreadable file has none."""
        try:
            with self._open_file() as journal:
                rows = journal.execute("SELECT * FROM entries ORDER BY rowid")
        except StoreError:
            return {}
        return {row[0]: _parse_entry(*row) for row in rows}

    def list_lost_entries(self, person_id: str) -> list[JournalEntry]:
        """Return the entries of `person_id` that a lost database wrote, oldest first."""
        digests = self._erased_ids.compute_digests(person_id) if self._lost_entries else []
        return [entry for digest in reversed(digests) for entry in self._lost_entries.get(digest, [])]

    @cached_property
    def _lost_entries(self) -> dict[bytes, list[JournalEntry]]:
        entries_by_digest: dict[bytes, list[JournalEntry]] = {}
        subjects = set(self._list_subjects())
        for subject, entry in self.load_entries().items():
            if subject not in subjects:
                entries_by_digest.setdefault(entry.id_digest, []).append(entry)
        return entries_by_digest

    def _needs_fill(self) -> bool:
        if not self._database.fetch_value("SELECT 1 FROM subjects LIMIT 1"):
            return False
        try:
            with self._open_file() as journal:
                return not journal.fetch_value("PRAGMA user_version")
        except StoreError:
            # An unreadable file may be another machine's, whose key a restore is about to supply.
            return not self.path.exists()

    def _write_changes(self) -> None:
        subjects, self._changed_subjects = list(self._changed_subjects), {}
        if self._fleet.role is Role.DOOR:
            return
        try:
            self._write_or_recreate(subjects)
        except (KioskError, OSError) as error:  # the change itself must still take effect
            log.warning("cannot write the access journal", error=str(error))

    def _write_or_recreate(self, subjects: Sequence[bytes]) -> None:
        """If the file must be recreated, `fill_if_incomplete` adds the other people at the next open."""
        self._erased_ids.retain_keys()
        try:
            self._write_entries(subjects)
        except StoreError:
            # The file is missing, damaged or under an unknown key. An outdated one must not remain.
            self.path.unlink(missing_ok=True)
            self.path.touch(mode=0o600)
            copy_owner(self._database.path, self.path)
            self._write_entries(subjects)
            if set(subjects).issuperset(self._list_subjects()):
                with self._open_file() as journal:
                    journal.execute(_MARK_COMPLETE)

    def _write_entries(self, subjects: Sequence[bytes]) -> None:
        current_key = self._erased_ids.list_keys()[0].hex()
        with self._open_file() as journal:
            if journal.key != current_key:
                journal.change_key(current_key)
            with journal.transaction():
                journal.execute(_CREATE_TABLE)
                for subject in subjects:
                    if rows := self._database.execute(_SELECT_PERSON, subject):
                        journal.execute(
                            "REPLACE INTO entries VALUES (?, ?, ?)", subject, *self._encode(*rows[0])
                        )
                    elif self._database.fetch_value("SELECT 1 FROM erased WHERE subject = ?", subject):
                        journal.execute("DELETE FROM entries WHERE subject = ?", subject)

    def _encode(self, record_json: str, restrictions_json: str) -> Row:
        record = json.loads(record_json)
        person_id, card = record.pop("person"), record.pop("card")
        del record["name"], record["consent"], record["salt"]
        entry_json = json.dumps([record, compute_bucket(card), json.loads(restrictions_json)])
        return self._erased_ids.compute_digests(person_id)[0], entry_json

    @contextmanager
    def _open_file(self) -> Iterator[Database]:
        for key in self._erased_ids.list_keys():
            with closing(Database(self.path, key.hex())) as journal:
                try:
                    journal.execute("SELECT count(*) FROM sqlite_schema")
                except StoreError:
                    continue
                yield journal
                return
        raise StoreError(f"{self.path}: is damaged, or belongs to another store")

    def _list_subjects(self) -> list[bytes]:
        return [subject for (subject,) in self._database.execute("SELECT subject FROM subjects")]


def _parse_entry(subject: bytes, id_digest: bytes, entry_json: str) -> JournalEntry:
    record, card_bucket, restrictions = json.loads(entry_json)
    return JournalEntry(subject, id_digest, record, card_bucket, frozenset(restrictions))
