"""Derives alerts from decisions, and from the lockouts and escalations that they start."""

from datetime import datetime

from kiosk.decisions import AlertKind, Reason
from kiosk.events.schema import Alert, PersonStatus, Visitor
from kiosk.store import Store

_VISITOR_DETAILS = {
    AlertKind.REVOKED: "a person whose access is revoked is in view",
    AlertKind.EXPIRED: "a person whose access has expired is in view",
    AlertKind.UNKNOWN: "a person who is not enrolled is in view",
    AlertKind.SPOOF: "a print or a screen was shown to the camera",
}
_ALERT_KINDS: dict[Reason | PersonStatus | None, AlertKind] = {
    PersonStatus.REVOKED: AlertKind.REVOKED,
    PersonStatus.EXPIRED: AlertKind.EXPIRED,
    Reason.UNKNOWN: AlertKind.UNKNOWN,
    Reason.SPOOF: AlertKind.SPOOF,
}
_LOCKOUT_EFFECT = "is locked out"
_ESCALATION_EFFECT = "requires a closer match and conclusive liveness"


def create_visitor_alert(visitor: Visitor) -> Alert | None:
    kind = _ALERT_KINDS.get(visitor.person_status if visitor.is_identified else visitor.reason)
    if kind is None:
        return None
    return Alert(kind=kind, person=visitor.person, visit=visitor.visit, detail=_VISITOR_DETAILS[kind])


def list_restriction_alerts(
    store: Store, now: datetime, *, is_replay: bool
) -> dict[tuple[str, str | None], Alert]:
    """Return an alert for each escalation and lockout in force, under a key that identifies it."""
    restrictions = {
        _ESCALATION_EFFECT: store.escalations.get_active(now, is_replay=is_replay),
        _LOCKOUT_EFFECT: store.lockouts.get_active(now, is_replay=is_replay),
    }
    return {
        (effect, person_id): Alert(
            kind=AlertKind.REPEATED_SPOOFS if person_id else AlertKind.REPEATED_REFUSALS,
            person=person_id,
            until=until,
            detail=f"one person {effect} after repeated spoofs"
            if person_id
            else f"the door {effect} after repeated failures",
        )
        for effect, end_times in restrictions.items()
        for person_id, until in end_times.items()
    }
