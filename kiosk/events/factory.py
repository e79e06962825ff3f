"""Creates events with consecutive sequence numbers from recognition results and daemon state."""

import uuid
from datetime import datetime, timedelta
from typing import Any

from kiosk.decisions import Decision, Departure, Hint, Outcome
from kiosk.events.schema import (
    Alert,
    AlertEvent,
    DecisionEvent,
    Health,
    HeartbeatEvent,
    HintEvent,
    LeftEvent,
    Origin,
    Presence,
    PresenceEvent,
    State,
    StatusEvent,
)


class EventFactory:
    """Creates the events of one run. Event ids derive from `run_id`, so a fixed `run_id` reproduces them."""

    def __init__(
        self, terminal: str, origin: Origin, grant_life_s: float, run_id: uuid.UUID | None = None
    ) -> None:
        self.terminal = terminal
        self.origin = origin
        self.grant_life_s = grant_life_s
        self._run_id = run_id or uuid.uuid4()
        self._seq = 0

    @property
    def next_event_id(self) -> str:
        """The id of the next event, so that the audit entry written before it can refer to it."""
        return str(uuid.uuid5(self._run_id, str(self._seq + 1)))

    def create_decision(self, decision: Decision, now: datetime) -> DecisionEvent:
        is_granted = decision.outcome is Outcome.GRANTED
        return DecisionEvent(
            **self._create_envelope(now),
            outcome=decision.outcome,
            reason=decision.reason,
            person=decision.person,
            score=decision.score,
            liveness=decision.liveness,
            expires=now + timedelta(seconds=self.grant_life_s) if is_granted else None,
            visit=decision.visit,
            scores=None if decision.scores is None else dict(decision.scores),
        )

    def create_hint(self, hint: Hint, now: datetime) -> HintEvent:
        return HintEvent(**self._create_envelope(now), reason=hint.reason, visit=hint.visit)

    def create_left(self, departure: Departure, now: datetime) -> LeftEvent:
        return LeftEvent(**self._create_envelope(now), person=departure.person, visit=departure.visit)

    def create_presence(self, presence: Presence, now: datetime) -> PresenceEvent:
        return PresenceEvent(**self._create_envelope(now), **dict(presence))

    def create_alert(self, alert: Alert, now: datetime) -> AlertEvent:
        return AlertEvent(**self._create_envelope(now), **dict(alert))

    def create_status(
        self, state: State, detail: str, now: datetime, *, lockdown: bool = False
    ) -> StatusEvent:
        return StatusEvent(**self._create_envelope(now), state=state, detail=detail, lockdown=lockdown)

    def create_heartbeat(self, health: Health, now: datetime) -> HeartbeatEvent:
        return HeartbeatEvent(**health.model_dump() | self._create_envelope(now))

    def _create_envelope(self, now: datetime) -> dict[str, Any]:
        event_id = self.next_event_id
        self._seq += 1
        return {
            "id": event_id,
            "terminal": self.terminal,
            "run": str(self._run_id),
            "seq": self._seq,
            "time": now,
            "origin": self.origin,
        }
