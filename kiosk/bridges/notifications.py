"""Translates the daemon's events into the notifications that the MQTT and webhook links send."""

from dataclasses import dataclass
from typing import Any

from kiosk.config.bridges import EventType
from kiosk.decisions import Outcome, Reason
from kiosk.events.schema import AlertEvent, DecisionEvent, Event, LeftEvent, PresenceEvent, StatusEvent

_ENVELOPE_FIELDS = ("schema", "id", "terminal", "time", "origin")
_DECISION_FIELDS = ("outcome", "reason", "person", "expires", "visit")


@dataclass(frozen=True, slots=True)
class Notification:
    event_type: EventType
    payload: dict[str, Any]

    @property
    def id(self) -> str:
        """Unique, although one event may cause several notifications."""
        return f"{self.payload['id']}_{self.event_type}_{self.payload.get('visit') or 0}"


def create_grant_notification(event: DecisionEvent) -> Notification:
    return _create_notification(EventType.GRANTED, event, *_DECISION_FIELDS)


class EventTranslator:
    """Creates every notification except grants, which must pass `GrantValidator`."""

    def __init__(self) -> None:
        self._person_by_visit: dict[tuple[str, int], str | None] = {}  # keyed by (run, visit)

    def translate_event(self, event: Event) -> list[Notification]:
        match event:
            case DecisionEvent(outcome=Outcome.DENIED):
                denial = _create_notification(EventType.DENIED, event, *_DECISION_FIELDS)
                return [*self._record_arrival(event), denial]
            case DecisionEvent():
                return self._record_arrival(event)
            case LeftEvent():
                self._person_by_visit.pop((event.run, event.visit), None)
                return [_create_notification(EventType.DEPARTED, event, "person", "visit")]
            case PresenceEvent(visitors=visitors) if visitors is not None:
                # Door mode has no `left` event, and neither has a daemon that was killed.
                present_keys = {(event.run, visitor.visit) for visitor in visitors}
                return [
                    _create_notification(
                        EventType.DEPARTED, event, person=self._person_by_visit.pop(key), visit=key[1]
                    )
                    for key in sorted(self._person_by_visit.keys() - present_keys)
                ]
            case AlertEvent():
                fields = ("kind", "person", "visit", "until", "detail")
                return [_create_notification(EventType.ALERT, event, *fields)]
            case StatusEvent():
                return [_create_notification(EventType.STATUS, event, "state", "detail", "lockdown")]
        return []

    def _record_arrival(self, event: DecisionEvent) -> list[Notification]:
        if event.visit is None or (event.run, event.visit) in self._person_by_visit:
            return []
        person_id = None if event.reason is Reason.SPOOF else event.person
        self._person_by_visit[event.run, event.visit] = person_id
        return [_create_notification(EventType.ARRIVED, event, "reason", "visit", person=person_id)]


def _create_notification(
    event_type: EventType, event: Event, *field_names: str, **extra_fields: object
) -> Notification:
    fields = event.to_dict()
    payload = {name: fields[name] for name in (*_ENVELOPE_FIELDS, *field_names)}
    return Notification(event_type, {"event_type": event_type.value} | payload | extra_fields)
