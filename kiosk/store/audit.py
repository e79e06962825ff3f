"""The audit log: every decision and every administrative change. It contains no image or template."""

import json
import os
import pwd
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cache
from typing import Any

from kiosk.decisions import Decision, Outcome, Reason
from kiosk.store import chain, vault
from kiosk.store.changes import ChangeSource, FieldChange, parse_audit_details, split_audit_details
from kiosk.store.database import Database, Row
from kiosk.store.person import compute_bucket, normalize_id, normalize_text

# An earlier timestamp comes from a clock that was never set.
MIN_VALID_TIME = datetime(2025, 1, 1, tzinfo=UTC)
PRUNE_BATCH_SIZE = 1000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MAX_RANGE_SCAN = 50_000
_COMMON_VALUES = ("decision", "granted", "match")  # most entries have these
_NOTE_SALT_LENGTH = 32
_NOTE_SEPARATOR = "\x1f"  # precedes the erasable details; a note contains no control character
_INSERT_ENTRY = (
    f"INSERT INTO audit ({chain.CHAINED_COLUMNS}, note_slot, hash) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
)


class Action(StrEnum):
    DECISION = "decision"
    ENROL = "enrol"
    FACES = "faces"
    SET = "set"
    REVOKE = "revoke"
    REINSTATE = "reinstate"
    ERASE = "erase"
    EXPORT = "export"
    LOCKOUT = "lockout"
    ESCALATION = "escalation"
    LIFT = "lift"
    LOCKDOWN = "lockdown"
    RELEASE = "release"
    SETTING = "setting"
    BACKUP = "backup"
    RESTORE = "restore"
    ROTATE_KEY = "rotate_key"
    PRUNE = "prune"
    FLEET = "fleet"
    REFUSED = "refused"


@dataclass(frozen=True, slots=True)
class AuditEntry:
    seq: int
    time: datetime
    action: str
    person: str | None
    name: str | None
    erased: bool  # the entry's subject has since been erased
    outcome: str | None
    reason: str | None
    note: str | None
    details: Mapping[str, Any]

    @property
    def changes(self) -> tuple[FieldChange, ...]:
        """The changes to a person's record whose old and new values are known."""
        return parse_audit_details(self.details)

    @property
    def other_details(self) -> dict[str, object]:
        """The details that `changes` does not cover."""
        if "effects" not in self.details:
            return dict(self.details)
        covered_names = {"old", "effects", *(change.field for change in self.changes)}
        return {name: value for name, value in self.details.items() if name not in covered_names}

    def to_record(self) -> dict[str, object]:
        return {
            "seq": self.seq,
            "time": self.time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "action": self.action,
            "person": self.person,
            "name": self.name,
            "erased": self.erased,
            "outcome": self.outcome,
            "reason": self.reason,
            "note": self.note,
            "details": self.details,
            "changes": [change.to_record() for change in self.changes],
        }


@dataclass(frozen=True, slots=True)
class AuditQuery:
    person: str | None = None
    action: Action | None = None
    outcome: Outcome | None = None
    reason: Reason | None = None
    origin: str | None = None  # of a decision: "live" or "replay"
    since: datetime | None = None
    until: datetime | None = None  # exclusive
    after_seq: int | None = None
    before_seq: int | None = None
    last: int | None = None  # limits the result to this number of the newest matches

    @property
    def uses_time_index(self) -> bool:
        """Whether a time range must be searched for, because no range of `seq` contains it."""
        return bool(self.since or self.until) and None in (self.after_seq, self.before_seq)

    def matches(self, entry: AuditEntry) -> bool:
        """Apply the filters that an operator can give to an `entry` from another store."""
        expected_values = (self.person and normalize_id(self.person), self.action, self.outcome, self.reason)
        actual_values = (entry.person, entry.action, entry.outcome, entry.reason)
        value_pairs = zip(expected_values, actual_values, strict=True)
        return (
            all(not expected or expected == actual for expected, actual in value_pairs)
            and (self.origin is None or entry.details.get("origin") == self.origin)
            and (self.since is None or entry.time >= self.since)
            and (self.until is None or entry.time < self.until)
        )


class AuditLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.actor = get_login_name()  # the user to whom administrative changes are attributed

    def record_decision(
        self,
        decision: Decision,
        subject: bytes | None,
        time: datetime,
        context: Mapping[str, object],
        note: str = "",
    ) -> None:
        details = {"score": decision.score, "liveness": decision.liveness, "visit": decision.visit, **context}
        self._append_entry(
            time,
            Action.DECISION,
            subject,
            details,
            outcome=decision.outcome,
            reason=decision.reason,
            note=note,
        )

    def record_change(
        self,
        action: Action,
        subject: bytes | None = None,
        details: Mapping[str, object] | None = None,
        note: str = "",
    ) -> None:
        """Append an administrative entry.

        `details` survive an erasure, so they must not identify a person. `note` is erased with `subject`.
        """
        self._append_entry(
            datetime.now(UTC), action, subject, {"by": self.actor, **(details or {})}, note=note
        )

    def record_field_changes(
        self, action: Action, subject: bytes, changes: Sequence[FieldChange], source: ChangeSource, note: str
    ) -> None:
        """Append an entry with the old and new values of `changes`. Those that identify are erasable."""
        details, erasable_details = split_audit_details(changes)
        details = {"by": self.actor, "source": source, **details}
        self._append_entry(
            datetime.now(UTC), action, subject, details, note=note, erasable_details=erasable_details
        )

    def record_erasure(self, subject: bytes, note: str = "") -> None:
        """Delete the notes of `subject`, except those of erasures, and append an erasure entry."""
        self._database.execute(
            "UPDATE audit SET note_slot = NULL"
            " WHERE subject = ? AND note_slot IS NOT NULL AND +action != 'erase'",
            subject,
        )
        self.record_change(Action.ERASE, subject, note=note)

    def iter_entries(self, query: AuditQuery = AuditQuery()) -> Iterator[AuditEntry]:
        """Return an iterator over the entries that match `query`, oldest first."""
        where_clause, parameters = _build_where_clause(query)
        if query.last is not None:
            # "+seq" keeps SQLite from scanning the whole log backwards to reach a narrow time range.
            sort_key = "+seq" if query.uses_time_index else "seq"
            where_clause = (
                f"seq IN (SELECT seq FROM audit WHERE {where_clause} ORDER BY {sort_key} DESC LIMIT ?)"
            )
            parameters.append(query.last)
        elif query.uses_time_index:
            where_clause = f"seq IN (SELECT seq FROM audit WHERE {where_clause})"
        rows = self._database.iter_rows(
            "SELECT seq, time_us, action, subject, outcome, reason, note, details"
            f" FROM entries WHERE {where_clause} ORDER BY seq",
            *parameters,
        )
        # One lookup per person: a join would decrypt the record's page again for nearly every entry.
        get_id_and_name = cache(self._get_id_and_name)
        return (parse_entry((*row[:3], *get_id_and_name(row[3]), *row[3:])) for row in rows)

    def count_entries(self, query: AuditQuery, limit: int) -> int:
        """Return the number of entries that match `query`, or `limit` if there are more."""
        where_clause, parameters = _build_where_clause(query)
        sql = f"SELECT count(*) FROM (SELECT 1 FROM audit WHERE {where_clause} ORDER BY seq DESC LIMIT ?)"
        return int(self._database.fetch_value(sql, *parameters, limit))

    def add_seq_range(self, query: AuditQuery) -> AuditQuery:
        """Return `query` with a `seq` range that contains its time range, so that any index serves it."""
        if not query.uses_time_index:
            return query
        where_clause, parameters = _build_where_clause(AuditQuery(since=query.since, until=query.until))
        sql = f"SELECT min(seq), max(seq), count(*) FROM (SELECT seq FROM audit WHERE {where_clause} LIMIT ?)"
        [(first_seq, last_seq, count)] = self._database.execute(sql, *parameters, _MAX_RANGE_SCAN)
        if count == _MAX_RANGE_SCAN:  # a wide range fills a page before a lower bound matters
            sql = f"SELECT max(+seq) FROM audit WHERE {where_clause}"
            first_seq = 1
            last_seq = self._database.fetch_value(sql, *parameters) if query.until else self.get_last_seq()
        return replace(query, after_seq=(first_seq or 0) - 1, before_seq=(last_seq or 0) + 1)

    def get_chain_rows(self, after_seq: int, limit: int) -> list[Row]:
        """Return rows that may be sent to another site: with subjects and hashes, without ids or notes."""
        columns = "seq, time_us, action, subject, outcome, reason, details, hash"
        sql = f"SELECT {columns} FROM audit WHERE seq > ? ORDER BY seq LIMIT ?"
        return self._database.execute(sql, after_seq, limit)

    def get_last_seq(self) -> int:
        """Return the last sequence number assigned, even if its entry was deleted."""
        return chain.get_last_seq(self._database)

    def verify_chain(self, anchor: str | None = None) -> chain.Verification:
        return chain.verify_chain(self._database, anchor)

    def prune_entries(self, retention_days: int, now: datetime) -> int:
        """Delete one batch of the entries older than `retention_days`, oldest first, and return its size."""
        # The cutoff is a whole day; otherwise each expiring prune entry would at once cause another.
        cutoff = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        cutoff -= timedelta(days=retention_days)
        with self._database.transaction():
            # An entry with an invalid timestamp has no known age: it is deleted with the next valid entry.
            oldest_rows = self._database.execute(
                "SELECT seq, time_us, hash FROM audit WHERE +time_us BETWEEN ? AND ? ORDER BY seq LIMIT ?",
                _to_microseconds(MIN_VALID_TIME),
                _to_microseconds(now),
                PRUNE_BATCH_SIZE,
            )
            last_expired = None
            for seq, time_us, entry_hash in oldest_rows:
                if time_us >= _to_microseconds(cutoff):
                    break
                last_expired = {"through": seq, "hash": entry_hash.hex()}
            if last_expired is None:
                return 0
            details = {"by": self.actor, "retention_days": retention_days, **last_expired}
            self._append_entry(now, Action.PRUNE, None, details)
            sql = "DELETE FROM audit WHERE seq <= ? RETURNING 1"
            return len(self._database.execute(sql, last_expired["through"]))

    def extend_chain(self, fields: Row, salted_note: str | None) -> None:
        """Append an entry whose `fields` are the chained columns after `seq`."""
        with self._database.transaction():
            previous_hash = self._database.fetch_value("SELECT hash FROM audit ORDER BY seq DESC LIMIT 1")
            chained_values = (self.get_last_seq() + 1, *fields)
            entry_hash = chain.compute_entry_hash(previous_hash or chain.GENESIS_HASH, chained_values)
            self.insert_entry(chained_values, salted_note, entry_hash)

    def insert_entry(self, chained_values: Row, salted_note: str | None, entry_hash: bytes) -> None:
        """Insert an entry that is already hashed. Call it in a transaction."""
        note_slot = vault.store_bytes(self._database, salted_note.encode()) if salted_note else None
        self._database.execute(_INSERT_ENTRY, *chained_values, note_slot, entry_hash)

    def _get_id_and_name(self, subject: bytes | None) -> Row:
        rows = self._database.execute("SELECT id, record ->> 'name' FROM people WHERE subject = ?", subject)
        return rows[0] if rows else (None, None)

    def _append_entry(
        self,
        time: datetime,
        action: Action,
        subject: bytes | None,
        details: Mapping[str, object],
        *,
        outcome: str | None = None,
        reason: str | None = None,
        note: str = "",
        erasable_details: Mapping[str, object] | None = None,
    ) -> None:
        note = normalize_text(note, "the reason")
        if erasable_details:
            note += _NOTE_SEPARATOR + json.dumps(erasable_details)
        salted_note = secrets.token_hex(_NOTE_SALT_LENGTH // 2) + note if note else None
        note_digest = chain.compute_note_digest(salted_note) if salted_note else None
        details_json = json.dumps(details, separators=(",", ":"), default=float)
        self.extend_chain(
            (_to_microseconds(time), action, subject, outcome, reason, details_json, note_digest), salted_note
        )


def parse_entry(row: Row) -> AuditEntry:
    seq, time_us, action, person, name, subject, outcome, reason, salted_note, details_json = row
    note, _, erasable_json = (salted_note or "")[_NOTE_SALT_LENGTH:].partition(_NOTE_SEPARATOR)
    return AuditEntry(
        seq=seq,
        time=_EPOCH + time_us * _MICROSECOND,
        action=action,
        person=person,
        name=name,
        erased=subject is not None and person is None,
        outcome=outcome,
        reason=reason,
        note=note or None,
        details=json.loads(details_json) | (json.loads(erasable_json) if erasable_json else {}),
    )


def _build_where_clause(query: AuditQuery) -> tuple[str, list[object]]:
    # A person or a time range is the most selective filter; a unary "+" disables the other indexes.
    filters = {"reason": query.reason, "action": query.action, "outcome": query.outcome}
    indexed_column = min(filters, key=lambda column: (not filters[column], filters[column] in _COMMON_VALUES))
    if query.person or query.uses_time_index:
        indexed_column = ""
    time_column = "time_us" if query.uses_time_index else "+time_us"
    person = normalize_id(query.person) if query.person else None
    select_subject = f"SELECT subject FROM people WHERE id_bucket = {compute_bucket(person)} AND id = ?"
    conditions = {
        f"subject = ({select_subject})": person,
        **{f"{'+' * (column != indexed_column)}{column} = ?": value for column, value in filters.items()},
        "details ->> 'origin' = ?": query.origin,
        f"{time_column} >= ?": query.since and _to_microseconds(query.since),
        f"{time_column} < ?": query.until and _to_microseconds(query.until),
        "seq > ?": query.after_seq,
        "seq < ?": query.before_seq,
    }
    active_conditions = {sql: value for sql, value in conditions.items() if value is not None}
    return " AND ".join(active_conditions) or "1", list(active_conditions.values())


def _to_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def get_login_name() -> str:
    if os.getuid() == 0 and (name := os.environ.get("SUDO_USER")):
        return name
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user may have no passwd entry
        return f"uid {os.getuid()}"
