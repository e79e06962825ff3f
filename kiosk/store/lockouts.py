"""Recent failures and the resulting lockouts, stored so that they survive a restart."""

import json
from datetime import UTC, datetime

from kiosk.config.policy import LockoutConfig
from kiosk.store.audit import Action, AuditLog
from kiosk.store.database import Database
from kiosk.store.people import PersonRepository

_DOOR_SUBJECT = b""


class LockoutRepository:
    """In every method, a person id of None denotes the whole door.

    Replays have separate counters, so that a replay neither locks nor unlocks the live door.
    """

    def __init__(self, database: Database, people: PersonRepository, audit: AuditLog) -> None:
        self._database = database
        self._people = people
        self._audit = audit

    def get_active(self, now: datetime, *, is_replay: bool = False) -> dict[str | None, datetime]:
        """Return the expiry time of each active lockout by person id. Live lockouts also apply to replays."""
        rows = self._database.execute(
            "SELECT id, max(until_s) FROM lockouts LEFT JOIN people USING (subject)"
            " WHERE until_s > ? AND replay <= ? GROUP BY subject",
            now.timestamp(),
            is_replay,
        )
        return {person_id: datetime.fromtimestamp(until_s, UTC) for person_id, until_s in rows}

    def record_failure(
        self, person_id: str | None, now: datetime, config: LockoutConfig, *, is_replay: bool = False
    ) -> None:
        """Count one failure, and start a lockout if the count within `config.within_s` reaches its limit."""
        max_failures = config.spoofs if person_id else config.failures
        if not max_failures:
            return
        now_s = now.timestamp()
        with self._database.transaction():
            subject = self._get_subject(person_id)
            rows = self._database.execute(
                "SELECT strikes_s, until_s FROM lockouts WHERE subject = ? AND replay = ?", subject, is_replay
            )
            times_json, until_s = rows[0] if rows else ("[]", 0.0)
            failure_times_s = [
                *(time_s for time_s in json.loads(times_json) if abs(now_s - time_s) <= config.within_s),
                now_s,
            ]
            if len(failure_times_s) >= max_failures:
                failure_times_s, until_s = [], now_s + config.duration_s
                details = {"failures": max_failures, "duration_s": config.duration_s, "replay": is_replay}
                self._audit.record_change(Action.LOCKOUT, subject or None, details)
            sql = "REPLACE INTO lockouts VALUES (?, ?, ?, ?)"
            self._database.execute(sql, subject, is_replay, json.dumps(failure_times_s), until_s)

    def reset_failures(self, person_id: str | None, *, is_replay: bool) -> None:
        sql = "DELETE FROM lockouts WHERE subject = ? AND replay = ?"
        self._database.execute(sql, self._get_subject(person_id), is_replay)

    def clamp_expiry(self, now: datetime, config: LockoutConfig, *, is_replay: bool) -> None:
        """Limit each expiry to `now + config.duration_s`, so that setting the clock back prolongs none."""
        sql = "UPDATE lockouts SET until_s = ?1 WHERE until_s > ?1 AND replay = ?2"
        self._database.execute(sql, now.timestamp() + config.duration_s, is_replay)

    def lift_lockout(self, person_id: str | None, note: str = "") -> None:
        with self._database.transaction():
            subject = self._get_subject(person_id)
            if self._database.execute("DELETE FROM lockouts WHERE subject = ? RETURNING 1", subject):
                self._audit.record_change(Action.LIFT, subject or None, note=note)

    def _get_subject(self, person_id: str | None) -> bytes:
        return self._people.get_subject(person_id) if person_id else _DOOR_SUBJECT
