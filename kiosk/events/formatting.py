"""Formats an event as one human-readable line."""

from kiosk.events.schema import (
    AlertEvent,
    DecisionEvent,
    Event,
    HeartbeatEvent,
    HintEvent,
    LeftEvent,
    PresenceEvent,
    StatusEvent,
)
from kiosk.events.subscriber import Gap, Restart


def format_event(item: Event | Gap | Restart) -> str:
    match item:
        case DecisionEvent():
            score = "" if item.score is None else f"  score {item.score:.2f}"
            return f"{item.outcome} ({item.reason})  {item.person or '-'}{score}"
        case HintEvent():
            return item.reason
        case LeftEvent():
            return f"left  {item.person or '-'}"
        case PresenceEvent():
            if item.visitors is None:
                return "no frames"
            people = (visitor.person if visitor.is_identified else None for visitor in item.visitors)
            return ", ".join(person or "(unidentified)" for person in people) or "nobody"
        case AlertEvent():
            return f"{item.kind}  {item.person or '-'}  {item.detail}"
        case StatusEvent():
            return f"{item.state}  {item.detail}".rstrip()
        case HeartbeatEvent():
            return f"{item.state}  {item.fps:.0f} frames a second, {item.frame_ms:.0f} ms each"
        case Gap():
            return f"{item.missed} events were lost"
        case Restart():
            return f"the daemon restarted; {item.missed} events were missed since"
