"""A thread that polls the daemon's health and buffers its recent events."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from kiosk.config import Config
from kiosk.console.control_connection import ControlConnection
from kiosk.daemon.control import ControlClient
from kiosk.decisions import Outcome, Reason
from kiosk.errors import KioskError
from kiosk.events.schema import (
    DecisionEvent,
    Envelope,
    Health,
    HeartbeatEvent,
    HintEvent,
    Origin,
    PresenceEvent,
)
from kiosk.events.subscriber import Subscriber
from kiosk.store import Store
from kiosk.store.audit import Action, AuditEntry, AuditQuery

MAX_RECENT_EVENTS = 200
_HEALTH_POLL_INTERVAL_S = 1.0
_RETRY_INTERVAL_S = 0.05

type EventRecord = dict[str, Any]


class DaemonWatcher:
    def __init__(self, config: Config, get_store: Callable[[], Store]) -> None:
        self.health: Health | None = None  # None while the daemon does not respond
        self.presence: PresenceEvent | None = None
        self.unlocked_at: datetime | None = None  # the time of an operator's last grant
        self.decision_counts: Counter[tuple[str, str]] = Counter()  # by outcome and reason
        self._events_by_id: dict[str, EventRecord] = {}
        self._config, self._get_store = config, get_store
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._watch_daemon, name="watcher")

    @property
    def recent_events(self) -> list[EventRecord]:
        """In order of arrival, excluding hints, heartbeats and presence."""
        return list(self._events_by_id.values())

    @property
    def is_replaying(self) -> bool:
        return (health := self.health) is not None and health.origin is Origin.REPLAY

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def _watch_daemon(self) -> None:
        with closing(ControlConnection(self._config)) as connection:
            while not self._stop_event.is_set():
                if self._poll_health(connection):
                    with Subscriber.open(self._config) as subscriber:
                        self._follow_run(connection, subscriber)
                    self.presence = None
                self._stop_event.wait(_RETRY_INTERVAL_S)

    def _follow_run(self, connection: ControlConnection, subscriber: Subscriber) -> None:
        self._add_missed_decisions()
        while self._receive_events(subscriber) and self._poll_health(connection):
            pass

    def _poll_health(self, connection: ControlConnection) -> bool:
        """Update `health`, and return whether to be subscribed.

        Subscribing before the first frame or decision would unblock `kiosk run --wait-for-subscriber`.
        """
        self.health = connection.send_request(ControlClient.health)
        return bool(self.health and (self.health.frames or self.health.decisions))

    def _receive_events(self, subscriber: Subscriber) -> bool:
        """Receive events until the next health poll is due. Return False if a stop was requested."""
        deadline_s = time.monotonic() + _HEALTH_POLL_INTERVAL_S
        while time.monotonic() < deadline_s and not self._stop_event.is_set():
            event = subscriber.receive(0.1)
            if isinstance(event, PresenceEvent):
                if self.presence is None or self.presence.run != event.run:  # the subscription is now active
                    self._add_missed_decisions()
                self.presence = event
            elif isinstance(event, Envelope) and not isinstance(event, HeartbeatEvent | HintEvent):
                self._add_event(event.to_dict())
                if isinstance(event, DecisionEvent) and event.reason is Reason.OPERATOR:
                    self.unlocked_at = event.time if event.outcome is Outcome.GRANTED else None
        return not self._stop_event.is_set()

    def _add_missed_decisions(self) -> None:
        """Read from the audit log the decisions that the daemon published before the subscription."""
        uptime_s = self.health.uptime_s if self.health else 0
        start_time = datetime.now(UTC) - timedelta(seconds=uptime_s + _HEALTH_POLL_INTERVAL_S)
        query = AuditQuery(action=Action.DECISION, last=MAX_RECENT_EVENTS // 2)
        with suppress(KioskError):
            for entry in list(self._get_store().audit.iter_entries(query)):
                is_this_run = (
                    entry.time >= start_time and entry.details.get("terminal") == self._config.terminal
                )
                if is_this_run and entry.details["event"] not in self._events_by_id:
                    self._add_event(_convert_audit_entry(entry))

    def _add_event(self, record: EventRecord) -> None:
        if record["topic"] == "decision" and record["id"] not in self._events_by_id:
            self.decision_counts[record["outcome"], record["reason"]] += 1
        self._events_by_id[record["id"]] = record
        if len(self._events_by_id) > MAX_RECENT_EVENTS:
            del self._events_by_id[next(iter(self._events_by_id))]


def _convert_audit_entry(entry: AuditEntry) -> EventRecord:
    """Return the fields of a decision event that the audit log has."""
    record = entry.to_record()
    return (
        {"topic": "decision", "id": entry.details["event"], "expires": None}
        | {name: record[name] for name in ("time", "outcome", "reason", "person", "erased")}
        | {name: entry.details.get(name) for name in ("terminal", "origin", "score", "liveness", "visit")}
    )
