"""The daemon's only output: no grant is published before it is in the audit log."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self

import structlog

from kiosk.config import Config
from kiosk.daemon.store_monitor import StoreMonitor
from kiosk.daemon.unlock import UnlockReply, UnlockRequest
from kiosk.decisions import Decision, Departure, Hint, Outcome, Reason
from kiosk.errors import KioskError
from kiosk.events.channel import Channel
from kiosk.events.factory import EventFactory
from kiosk.events.publisher import Publisher
from kiosk.events.schema import Alert, DecisionEvent, Event, Health, Origin, Presence, State
from kiosk.policy import Policy
from kiosk.runtime.systemd import notify_systemd
from kiosk.store import StoreError

RECONNECT_TIMEOUT_S = 0.5  # ZeroMQ's subscribers try to connect every 0.1 to 0.2 s
log = structlog.get_logger()


class EventDispatcher:
    def __init__(self, config: Config, origin: Origin) -> None:
        self._event_factory = EventFactory(config.terminal, origin, config.events.grant_life_s)
        self.publisher = Publisher(Channel.from_config(config.events, config.site_directory))
        self.decision_count = 0
        self.is_locked_down = False
        self.store_monitor = StoreMonitor()

    def dispatch_result(self, result: Decision | Hint | Departure, policy: Policy, now: datetime) -> Event:
        """Publish `result`. A `Decision` is the recognizer's: policy runs here, in the audit transaction."""
        if isinstance(result, Decision):
            return self._publish_decision(self._record_decision(result, policy, now), now)
        factory = self._event_factory
        event = (
            factory.create_hint(result, now) if isinstance(result, Hint) else factory.create_left(result, now)
        )
        self.publisher.publish(event)
        return event

    def dispatch_unlock(self, request: UnlockRequest, policy: Policy) -> UnlockReply:
        """Audit an operator's unlock, and publish it if it is granted."""
        now, factory = datetime.now(UTC), self._event_factory
        if request.has_expired:
            return UnlockReply(error_message="the daemon received the unlock too late, and discarded it")
        try:
            decision = policy.record_unlock(
                now,
                event_id=factory.next_event_id,
                origin=factory.origin,
                actor=request.actor,
                note=request.reason,
                override_lockdown=request.override_lockdown,
            )
        except KioskError as error:
            return UnlockReply(error_message=f"the unlock could not be audited, so it is refused: {error}")
        if decision.outcome is not Outcome.GRANTED:
            return UnlockReply(error_message="a lockdown is in force", is_lockdown=True)
        return UnlockReply(event=self._publish_decision(decision, now))

    def publish_status(self, state: State, detail: str) -> None:
        self.publisher.publish(
            self._event_factory.create_status(state, detail, datetime.now(UTC), lockdown=self.is_locked_down)
        )
        notify_systemd(f"STATUS={state} {detail}")
        is_failure = state in (State.NO_CAMERA, State.STORE_FAILED, State.LIST_STALE)
        _write_log("error" if is_failure else "info", str(state), **({"detail": detail} if detail else {}))

    def publish_startup_failure(self, error_message: str) -> None:
        if self.publisher.wait_for_subscriber(RECONNECT_TIMEOUT_S):
            self.publisher.publish(
                self._event_factory.create_status(State.STORE_FAILED, error_message, datetime.now(UTC))
            )

    def publish_presence(self, presence: Presence) -> None:
        self.publisher.publish(self._event_factory.create_presence(presence, datetime.now(UTC)))

    def publish_alert(self, alert: Alert) -> None:
        self.publisher.publish(self._event_factory.create_alert(alert, datetime.now(UTC)))
        _write_log("warning", "alert", kind=str(alert.kind), detail=alert.detail)

    def publish_heartbeat(self, health: Health) -> None:
        self.publisher.publish(self._event_factory.create_heartbeat(health, datetime.now(UTC)))

    def apply_config(self, config: Config) -> None:
        """Rebind if the channel changed: only that disconnects a subscriber whose key was removed."""
        channel = Channel.from_config(config.events, config.site_directory)
        if channel != (old_channel := self.publisher.channel):
            self.publisher.close()
            try:
                self.publisher = Publisher(channel)
            except KioskError:
                self.publisher = Publisher(old_channel)
                raise
        self._event_factory.terminal = config.terminal
        self._event_factory.grant_life_s = config.events.grant_life_s

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.publisher.close()

    def _publish_decision(self, decision: Decision, now: datetime) -> DecisionEvent:
        event = self._event_factory.create_decision(decision, now)
        self.publisher.publish(event)
        self.decision_count += 1
        # Log no person: an erasure cannot remove entries from the system log.
        _write_log("info", "decision", outcome=str(event.outcome), reason=str(event.reason), id=event.id)
        return event

    def _record_decision(self, decision: Decision, policy: Policy, now: datetime) -> Decision:
        factory = self._event_factory
        try:
            decision = policy.record_decision(
                decision, now, event_id=factory.next_event_id, origin=factory.origin
            )
        except StoreError as error:
            self.store_monitor.error_message = str(error)
            return self._defer_decision(decision, policy, now)
        self.store_monitor.error_message = None
        return decision

    def _defer_decision(self, decision: Decision, policy: Policy, now: datetime) -> Decision:
        """Return what to publish for a decision that could not be audited, and add it to the backlog."""
        factory, is_store_readable = self._event_factory, True
        try:
            # A store that is full can still be read, so a denial keeps its policy reason.
            decision = policy.evaluate_decision(decision, now)
        except StoreError:
            is_store_readable = False
        if decision.outcome is Outcome.GRANTED:
            decision = replace(decision, outcome=Outcome.DENIED, reason=Reason.NOT_RECORDED)
        details = {"terminal": factory.terminal, "event": factory.next_event_id, "origin": factory.origin}
        self.store_monitor.backlog.add_decision(decision, now, details)
        return decision if is_store_readable else replace(decision, person=None)  # they may have been erased


def _write_log(level: str, message: str, **fields: str) -> None:
    with suppress(OSError):  # the log may be on the disk that is full
        getattr(log, level)(message, **fields)
