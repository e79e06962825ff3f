"""Reads of the enrolled people."""

import json
from typing import Any

from kiosk.errors import KioskError
from kiosk.store.database import Database
from kiosk.store.person import Person, compute_bucket, normalize_id


class PersonQueries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def __len__(self) -> int:
        return int(self._database.fetch_value("SELECT count(*) FROM subjects"))

    def list_all(self) -> list[Person]:
        """Return every person, sorted by id."""
        rows = self._database.execute("SELECT record FROM people ORDER BY slot")
        return sorted((_parse_person(record_json) for (record_json,) in rows), key=lambda person: person.id)

    def load_with_face_counts(self, after_seq: int | None) -> dict[bytes, tuple[Person, int] | None]:
        """Return everyone by subject, or only those changed after the audit entry `after_seq`.

        The value of an erased subject is None.
        """
        columns = "subject, record, (SELECT count(*) FROM faces WHERE faces.subject = people.subject)"
        if after_seq is None:
            rows = self._database.execute(f"SELECT {columns} FROM people ORDER BY slot")
        else:
            rows = self._database.execute(
                f"SELECT {columns} FROM (SELECT DISTINCT subject FROM audit NOT INDEXED"
                " WHERE seq > ? AND action != 'decision' AND subject IS NOT NULL)"
                " LEFT JOIN people USING (subject)",
                after_seq,
            )
        return {subject: record and (_parse_person(record), count) for subject, record, count in rows}

    def list_subjects(self) -> list[bytes]:
        return [subject for (subject,) in self._database.execute("SELECT subject FROM subjects")]

    def get(self, person_id: str) -> Person | None:
        record_json = self._fetch_column("record", person_id)
        return _parse_person(record_json) if record_json else None

    def get_by_subject(self, subject: bytes) -> Person | None:
        record_json = self._database.fetch_value("SELECT record FROM people WHERE subject = ?", subject)
        return _parse_person(record_json) if record_json else None

    def get_required(self, person_id: str) -> Person:
        """Return the person, or raise KioskError if `person_id` is not enrolled."""
        if person := self.get(person_id):
            return person
        raise KioskError(f"no person is enrolled as {person_id!r}; see `kiosk people list`")

    def get_id(self, subject: bytes) -> str | None:
        person_id: str | None = self._database.fetch_value("SELECT id FROM people WHERE subject = ?", subject)
        return person_id

    def get_subject(self, person_id: str) -> bytes:
        """Return the pseudonym by which the other tables refer to an enrolled person."""
        return bytes(self._fetch_column("subject", self.get_required(person_id).id))

    def get_salt(self, person_id: str) -> str:
        return str(self._fetch_column("record ->> 'salt'", self.get_required(person_id).id))

    def get_card_holder(self, card: int | None) -> str | None:
        sql = "SELECT id FROM people WHERE card_bucket = ? AND record ->> 'card' = ?"
        holder_id: str | None = self._database.fetch_value(sql, compute_bucket(card), card)
        return holder_id

    def list_visitors(self) -> list[Person]:
        rows = self._database.execute("SELECT record FROM people WHERE is_visitor")
        return [_parse_person(record_json) for (record_json,) in rows]

    def get_manual_restrictions(self, person_id: str) -> frozenset[str]:
        """Return the names of the restrictions that an operator set, which a list cannot undo."""
        sql = "SELECT name FROM manual_restrictions WHERE subject = ?"
        rows = self._database.execute(sql, self._fetch_column("subject", person_id))
        return frozenset(name for (name,) in rows)

    def _fetch_column(self, column: str, person_id: str) -> Any:
        person_id = normalize_id(person_id)
        sql = f"SELECT {column} FROM people WHERE id_bucket = ? AND id = ?"
        return self._database.fetch_value(sql, compute_bucket(person_id), person_id)


def _parse_person(record_json: str) -> Person:
    return Person.from_record(json.loads(record_json))
