"""A sliding window of refusals, and the escalations that follow from it. Both survive a restart."""

from datetime import UTC, datetime

from kiosk.config.policy import EscalationConfig
from kiosk.store.audit import Action, AuditLog
from kiosk.store.database import Database, Row
from kiosk.store.people import PersonRepository


class EscalationRepository:
    """In every method, a person id of None denotes the whole door.

    A replay's refusals never affect the live door. Live escalations also apply to replays.
    """

    def __init__(self, database: Database, people: PersonRepository, audit: AuditLog) -> None:
        self._database, self._people, self._audit = database, people, audit

    def get_active(self, now: datetime, *, is_replay: bool = False) -> dict[str | None, datetime]:
        """Return the end of each escalation in force, by person id."""
        rows = self._select_active(now, is_replay)
        return {person_id: datetime.fromtimestamp(until_s, UTC) for person_id, until_s, _ in rows}

    def count_refusals(self, now: datetime, *, is_replay: bool = False) -> dict[str | None, int]:
        """Return the number of refusals in the window, for each escalation in force."""
        return {person_id: count for person_id, _, count in self._select_active(now, is_replay)}

    def record_refusal(
        self, person_id: str | None, now: datetime, config: EscalationConfig, *, is_replay: bool = False
    ) -> None:
        """Count one refusal. One that reaches the limit escalates for as long as it stays in the window."""
        limit = config.spoofs if person_id else config.failures
        if not limit:
            return
        execute, until_s = self._database.execute, now.timestamp() + config.within_s
        with self._database.transaction():
            subject = self._get_subject(person_id)
            [(count, was_escalated)] = execute(
                "SELECT count(*), max(escalates) FROM refusals"
                " WHERE subject IS ? AND replay = ? AND until_s > ?",
                subject,
                is_replay,
                now.timestamp(),
            )
            escalates = count + 1 >= limit
            execute("INSERT INTO refusals VALUES (?, ?, ?, ?)", subject, is_replay, until_s, escalates)
            if escalates and not was_escalated:
                details = {"failures": limit, "within_s": config.within_s, "replay": is_replay}
                self._audit.record_change(Action.ESCALATION, subject, details)

    def expire_refusals(self, now: datetime, config: EscalationConfig) -> None:
        """Delete the refusals outside the window, and clamp those that a clock set back would prolong."""
        self._database.execute("DELETE FROM refusals WHERE until_s <= ?", now.timestamp())
        sql = "UPDATE refusals SET until_s = ?1 WHERE until_s > ?1"
        self._database.execute(sql, now.timestamp() + config.within_s)

    def lift_escalation(self, person_id: str | None, note: str = "") -> None:
        with self._database.transaction():
            subject = self._get_subject(person_id)
            if self._database.execute("DELETE FROM refusals WHERE subject IS ? RETURNING 1", subject):
                self._audit.record_change(Action.LIFT, subject, {"escalation": True}, note=note)

    def _select_active(self, now: datetime, is_replay: bool) -> list[Row]:
        return self._database.execute(
            "SELECT id, max(until_s * escalates), count(*) FROM refusals LEFT JOIN people USING (subject)"
            " WHERE until_s > ? AND replay <= ? GROUP BY subject HAVING max(escalates)",
            now.timestamp(),
            is_replay,
        )

    def _get_subject(self, person_id: str | None) -> bytes | None:
        return self._people.get_subject(person_id) if person_id else None
