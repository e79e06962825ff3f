"""The terminal's current presence and health, as MQTT payloads."""

from typing import Any

from kiosk.events.schema import Event, HeartbeatEvent, PresenceEvent, State, StatusEvent

OFFLINE_STATE = "offline"


class TerminalState:
    def __init__(self) -> None:
        self.is_daemon_alive = False
        self._status: HeartbeatEvent | StatusEvent | None = None
        self._presence: PresenceEvent | None = None

    def apply_event(self, event: Event) -> None:
        if self._presence and self._presence.run != event.run:
            self._presence = None
        if isinstance(event, PresenceEvent):
            self._presence = event
        elif isinstance(event, HeartbeatEvent | StatusEvent):
            self._status = event

    def get_health(self) -> dict[str, Any]:
        if not (self.is_daemon_alive and self._status):
            return {"state": OFFLINE_STATE, "detail": "no event from the daemon", "lockdown": None}
        return self._status.model_dump(mode="json", include={"state", "detail", "lockdown"})

    def get_presence(self) -> dict[str, Any]:
        """`is_known` is false, and nobody is listed, unless a running daemon reports who is in view."""
        is_running = self.get_health()["state"] not in (OFFLINE_STATE, State.STOPPED)
        visitors = self._presence.visitors if is_running and self._presence else None
        people = [
            visitor.model_dump(mode="json", include={"person", "person_status", "since"})
            for visitor in visitors or ()
            if visitor.is_identified
        ]
        return {
            "state": "ON" if visitors else "OFF",
            "is_known": visitors is not None,
            "count": len(visitors or ()),
            "people": people,
        }
