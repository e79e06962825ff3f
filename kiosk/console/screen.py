"""The door screen's content. The server selects it, so that the door's browser receives no decision data."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from kiosk.daemon.view import FaceInView
from kiosk.decisions import Mode, Outcome, Reason
from kiosk.events.schema import Health, State, Visitor

GRANT_DISPLAY_TIME = timedelta(seconds=3)
MAX_GRANT_AGE = timedelta(seconds=20)  # after a restart, the daemon decides before the console is up
HINT_DISPLAY_TIME = timedelta(seconds=1.3)
HINT_TEXTS = {
    Reason.TOO_FAR: "Come closer",
    Reason.TOO_CLOSE: "Step back a little",
    Reason.TURN_TO_CAMERA: "Look at the camera",
    Reason.TOO_DARK: "Move into the light",
    Reason.TOO_BRIGHT: "Move out of the glare",
    Reason.FACE_COVERED: "Uncover your face",
}


class ScreenState(StrEnum):
    IDLE = "idle"
    HINT = "hint"
    CHECKING = "checking"
    WELCOME = "welcome"
    REFUSED = "refused"
    MONITORING = "monitoring"
    OUT_OF_SERVICE = "out_of_service"


@dataclass(frozen=True, slots=True)
class Screen:
    state: ScreenState
    title: str
    text: str = ""
    person_id: str | None = None  # if set, this person's name replaces `text`


IDLE = Screen(ScreenState.IDLE, "Look at the camera", "Place your face in the oval")
CHECKING = Screen(ScreenState.CHECKING, "Hold still")
# One screen for an impostor, a presentation attack and every policy denial: a difference would be an oracle.
REFUSED = Screen(ScreenState.REFUSED, "No entry", "Step away and try again, or ask for help")
LOCKDOWN = Screen(ScreenState.REFUSED, "No entry", "This door is locked down")
UNLOCKED = Screen(ScreenState.WELCOME, "Please come in")
GRANT_EXPIRED = Screen(ScreenState.HINT, "Still here?", "To enter, step away and come back")
MONITORING = Screen(
    ScreenState.MONITORING, "Face recognition is in use", "This terminal does not open a door"
)
OUT_OF_SERVICE = Screen(ScreenState.OUT_OF_SERVICE, "Out of service", "Please use another way in")


class DoorScreen:
    """A decision is read from the face in view, so it is never shown over another visitor's picture."""

    def __init__(self) -> None:
        self._grant_id: str | None = None
        self._grant_deadline: datetime | None = None
        self._last_hint: tuple[int | None, Reason, datetime] | None = None  # visit, reason, time

    def select_screen(
        self,
        health: Health | None,
        faces: Sequence[FaceInView],
        now: datetime,
        *,
        is_locked_down: bool = False,
        unlocked_at: datetime | None = None,
    ) -> Screen:
        if health and health.mode is Mode.MONITOR:
            return MONITORING if health.state is State.READY else OUT_OF_SERVICE
        if unlocked_at and abs(now - unlocked_at) < GRANT_DISPLAY_TIME:
            return UNLOCKED
        if is_locked_down:
            return LOCKDOWN
        if health is None or health.state is not State.READY:
            return OUT_OF_SERVICE
        if not faces:
            return IDLE
        if visitor := faces[0].visitor:
            return self._select_decision_screen(visitor, now)
        if hint := self._select_hint(faces[0], now):
            return Screen(ScreenState.HINT, HINT_TEXTS.get(hint, IDLE.title))
        return IDLE if faces[0].refusal else CHECKING

    def _select_decision_screen(self, visitor: Visitor, now: datetime) -> Screen:
        if visitor.outcome is not Outcome.GRANTED:
            return Screen(ScreenState.REFUSED, REFUSED.title, HINT_TEXTS.get(visitor.reason, REFUSED.text))
        if self._grant_deadline is None or visitor.decision_id != self._grant_id:
            self._grant_id = visitor.decision_id
            self._grant_deadline = min(now + GRANT_DISPLAY_TIME, visitor.decided + MAX_GRANT_AGE)
        if now < self._grant_deadline:
            return Screen(ScreenState.WELCOME, "Welcome", person_id=visitor.person)
        return GRANT_EXPIRED

    def _select_hint(self, face: FaceInView, now: datetime) -> Reason | None:
        if face.hint:
            self._last_hint = face.visit, face.hint, now
        elif self._last_hint and face.refusal is Reason.NO_FACE:  # a distant face is missed in some frames
            visit, reason, time = self._last_hint
            return reason if visit == face.visit and now - time < HINT_DISPLAY_TIME else None
        return face.hint
