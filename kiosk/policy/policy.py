"""Builds each decision's `AccessContext` from the site's store, and records the result."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from kiosk.config import Config
from kiosk.decisions import Decision, Mode, Outcome, Reason
from kiosk.policy.checks import AccessContext, apply_checks
from kiosk.policy.clock import Clock
from kiosk.policy.escalation import compute_threshold_increases
from kiosk.policy.fleet import describe_staleness
from kiosk.store import Person, Store
from kiosk.store.audit import AuditQuery

# The reasons that count towards an escalation or a lockout. A poor view or the wrong hour is no intrusion.
_FAILURE_REASONS = (Reason.UNKNOWN, Reason.AMBIGUOUS, Reason.SPOOF)
_CLOCK_CHECK_ENTRY_COUNT = 1000


class Policy:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self.clock = Clock(config.policy)
        self.transient_people: dict[str, Person] = {}  # from `Recognizer.add`; a stored record has precedence

    def get_person(self, person_id: str) -> Person | None:
        return self._store.people.get(person_id) or self.transient_people.get(person_id)

    def evaluate_decision(
        self, decision: Decision, now: datetime | None = None, *, is_replay: bool = False
    ) -> Decision:
        """Return the decision to act on at `now`, without writing to the store."""
        return apply_checks(self._build_context(decision, now or datetime.now(UTC), is_replay))

    def get_staleness_message(self) -> str | None:
        """Return why this site's copy of the fleet's list is too old for grants, or None."""
        return describe_staleness(self._store.fleet, self.clock, self._config.fleet.max_offline_hours)

    def get_threshold_increases(self, now: datetime, *, is_replay: bool) -> dict[str | None, float]:
        """Return the increase for each escalation in force, by person id; None denotes the whole door."""
        if self._config.mode is not Mode.DOOR:
            return {}
        refusal_counts = self._store.escalations.count_refusals(now, is_replay=is_replay)
        return compute_threshold_increases(refusal_counts, self._config.policy.escalation)

    def record_decision(self, decision: Decision, now: datetime, *, event_id: str, origin: str) -> Decision:
        """Evaluate `decision`, commit the result to the audit log on disk, and return it for publication.

        The checks run inside the transaction, so no grant follows a committed revocation.
        Raise StoreError if the entry could not be written; a grant must then not be published.
        """
        store, lockout_config, is_replay = self._store, self._config.policy.lockout, origin != "live"
        with store.transaction():
            store.lockouts.clamp_expiry(now, lockout_config, is_replay=is_replay)
            store.escalations.expire_refusals(now, self._config.policy.escalation)
            decision = self.evaluate_decision(decision, now, is_replay=is_replay)
            subject = store.people.get_subject(decision.person) if decision.person else None
            details = {"terminal": self._config.terminal, "event": event_id, "origin": origin}
            store.audit.record_decision(decision, subject, now, details)
            if decision.outcome is Outcome.GRANTED:
                self._consume_single_entry(decision.person)
                store.lockouts.reset_failures(None, is_replay=is_replay)
                store.lockouts.reset_failures(decision.person, is_replay=is_replay)
            elif decision.outcome is Outcome.DENIED and decision.reason in _FAILURE_REASONS:
                self._record_failure(None, now, is_replay)
                if decision.person and decision.reason is Reason.SPOOF:
                    self._record_failure(decision.person, now, is_replay)
        return decision

    def record_unlock(
        self, now: datetime, *, event_id: str, origin: str, actor: str, note: str, override_lockdown: bool
    ) -> Decision:
        """Commit an operator's unlock to the audit log, and return it. Only a lockdown denies it."""
        details: dict[str, object] = {"terminal": self._config.terminal, "origin": origin, "by": actor}
        with self._store.transaction():
            is_locked_down = self._store.lockdown.get_active() is not None
            if is_locked_down and not override_lockdown:
                decision = Decision(Outcome.DENIED, Reason.LOCKDOWN)
            else:
                decision = Decision(Outcome.GRANTED, Reason.OPERATOR)
                details |= {"event": event_id, "override": is_locked_down}
            self._store.audit.record_decision(decision, None, now, details, note)
        return decision

    def prune_audit(self, now: datetime | None = None) -> int:
        """Delete one small batch of entries that are past retention, and return their count."""
        now = now or datetime.now(UTC)
        if not self.clock.is_trusted(now):
            # A clock that jumped forward would empty the log, so many recent entries must confirm `now`.
            recent_entries = self._store.audit.iter_entries(AuditQuery(last=_CLOCK_CHECK_ENTRY_COUNT))
            now = min([now, *(entry.time for entry in recent_entries)])
        retention_days = self._config.audit.retention_days
        self._store.sightings.prune_sightings(now - timedelta(days=retention_days))
        return self._store.audit.prune_entries(retention_days, now)

    def _record_failure(self, person_id: str | None, now: datetime, is_replay: bool) -> None:
        config = self._config.policy
        self._store.escalations.record_refusal(person_id, now, config.escalation, is_replay=is_replay)
        self._store.lockouts.record_failure(person_id, now, config.lockout, is_replay=is_replay)

    def _consume_single_entry(self, person_id: str | None) -> None:
        if person_id and self._store.people.get_required(person_id).single_entry:
            self._store.people.update(person_id, revoked=True, note="the single entry was used")

    def _build_context(self, decision: Decision, now: datetime, is_replay: bool) -> AccessContext:
        store, config = self._store, self._config.policy
        context = AccessContext(
            decision=decision,
            person=self.get_person(decision.person) if decision.person else None,
            config=config,
            now=now,
            is_clock_trusted=self.clock.is_trusted(now),
            is_locked_down=self._config.mode is Mode.DOOR and store.lockdown.get_active() is not None,
        )
        if context.person is None or decision.outcome is not Outcome.GRANTED:
            return context  # only the identity checks run, and they read none of the other fields
        lockouts = store.lockouts.get_active(now, is_replay=is_replay)
        is_door_locked = config.lockout.failures > 0 and None in lockouts
        is_person_locked = config.lockout.spoofs > 0 and decision.person in lockouts
        context = replace(context, is_locked_out=is_door_locked or is_person_locked)
        if store.fleet.role is None:
            return context
        return replace(
            context,
            is_list_stale=self.get_staleness_message() is not None,
            fleet_rules=store.fleet.rules,
            member_id=store.fleet.get_value("member") or "",
        )
