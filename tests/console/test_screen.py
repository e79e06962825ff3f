from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from kiosk.console import screen
from kiosk.console.screen import DoorScreen, ScreenState
from kiosk.daemon.view import FaceInView
from kiosk.decisions import Liveness, Mode, Outcome, Reason
from kiosk.events.schema import Health, State, Visitor

METRICS = {"uptime_s": 1, "frames": 1, "dropped": 0, "decisions": 0, "fps": 30, "frame_ms": 5}
READY = Health(state=State.READY, detail="", mode=Mode.DOOR, **METRICS)
NOW = datetime.now(UTC)
UNDECIDED_FACE = FaceInView((0, 0, 100, 100))


def create_decided_face(outcome, reason):
    visitor = Visitor(
        visit=1,
        person="staff-01",
        since=NOW,
        decided=NOW,
        decision_id=reason,
        outcome=outcome,
        reason=reason,
        person_status=None,
    )
    return replace(UNDECIDED_FACE, visit=1, decided=True, visitor=visitor)


GRANTED_FACE = create_decided_face(Outcome.GRANTED, Reason.MATCH)


def play_timeline(*steps):
    """Return the screen for each (seconds, face or None) of `steps`."""
    door_screen = DoorScreen()
    return [
        door_screen.select_screen(READY, [face] if face else [], NOW + timedelta(seconds=time_s))
        for time_s, face in steps
    ]


@pytest.mark.parametrize("reason", sorted(set(Reason) - set(screen.HINT_TEXTS)))
def test_every_denial_without_a_hint_shows_the_same_screen(reason):
    assert play_timeline((0, create_decided_face(Outcome.DENIED, reason))) == [screen.REFUSED]


@pytest.mark.parametrize("liveness", Liveness)
def test_the_checking_screen_does_not_reveal_liveness(liveness):
    assert play_timeline((0, replace(UNDECIDED_FACE, liveness=liveness))) == [screen.CHECKING]


@pytest.mark.parametrize("face", [GRANTED_FACE, create_decided_face(Outcome.DENIED, Reason.UNKNOWN)])
def test_a_decision_is_not_shown_to_the_next_visitor(face):
    head_without_face = replace(UNDECIDED_FACE, refusal=Reason.NO_FACE)
    screens = play_timeline((0, face), (0.1, None), (0.2, head_without_face), (0.3, UNDECIDED_FACE))
    assert screens[1:] == [screen.IDLE, screen.IDLE, screen.CHECKING]


def test_a_grant_is_shown_for_three_seconds_even_if_the_console_starts_later():
    first, second, third = play_timeline((5, GRANTED_FACE), (7.9, GRANTED_FACE), (8.1, GRANTED_FACE))
    assert (first.person_id, second.state, third) == ("staff-01", ScreenState.WELCOME, screen.GRANT_EXPIRED)
    assert play_timeline((60, GRANTED_FACE)) == [screen.GRANT_EXPIRED]


def test_a_hint_outlasts_a_missed_detection_but_not_its_visit():
    distant_face = replace(UNDECIDED_FACE, visit=1, refusal=Reason.TOO_FAR, hint=Reason.TOO_FAR)
    missed_face = replace(distant_face, refusal=Reason.NO_FACE, hint=None)
    screens = play_timeline(
        (0, distant_face), (0.5, missed_face), (0.6, replace(missed_face, visit=2)), (0.7, UNDECIDED_FACE)
    )
    assert [item.title for item in screens] == ["Come closer", "Come closer", screen.IDLE.title, "Hold still"]


def test_the_welcome_screen_requires_the_ready_state_door_mode_and_no_lockdown():
    select_screen = DoorScreen().select_screen
    for health in (
        None,
        *(READY.model_copy(update={"state": state}) for state in set(State) - {State.READY}),
    ):
        assert select_screen(health, [GRANTED_FACE], NOW) == screen.OUT_OF_SERVICE
    assert (
        select_screen(READY.model_copy(update={"mode": Mode.MONITOR}), [GRANTED_FACE], NOW)
        == screen.MONITORING
    )
    assert select_screen(READY, [GRANTED_FACE], NOW, is_locked_down=True) == screen.LOCKDOWN
    assert select_screen(READY, [], NOW, is_locked_down=True, unlocked_at=NOW) == screen.UNLOCKED
