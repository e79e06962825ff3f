from datetime import UTC, datetime

import pytest

from kiosk.bridges import grants
from kiosk.bridges.grants import GrantDroppedError, GrantValidator
from kiosk.decisions import Decision, Outcome, Reason
from kiosk.events.factory import EventFactory
from kiosk.events.schema import Origin

GRANT_LIFE_S = 3


class FakeClock:
    """Replaces the `time` module."""

    wall_s, monotonic_s = 1.8e9, 100.0

    def time(self):
        return self.wall_s

    def monotonic(self):
        return self.monotonic_s

    def advance_time(self, duration_s):
        self.wall_s += duration_s
        self.monotonic_s += duration_s

    def create_grant_event(self, origin=Origin.LIVE):
        decision = Decision(Outcome.GRANTED, Reason.MATCH, "staff-01")
        now = datetime.fromtimestamp(self.wall_s, UTC)
        return EventFactory("door", origin, GRANT_LIFE_S).create_decision(decision, now)


@pytest.fixture
def fake_clock(monkeypatch):
    monkeypatch.setattr(grants, "time", clock := FakeClock())
    return clock


@pytest.fixture
def grant_validator(fake_clock):
    return GrantValidator(GRANT_LIFE_S, act_on_replays=False)


def test_grant_is_accepted_once(fake_clock, grant_validator):
    event = fake_clock.create_grant_event()
    assert grant_validator.accept_grant(event).remaining_s == GRANT_LIFE_S
    for step_count in range(1, 9):
        fake_clock.advance_time(0.5)
        grant_validator.accept_grant(fake_clock.create_grant_event())
        expected_message = "already used" if 0.5 * step_count < GRANT_LIFE_S else "not a valid grant"
        with pytest.raises(GrantDroppedError, match=expected_message):
            grant_validator.accept_grant(event)


@pytest.mark.parametrize("outcome", [Outcome.DENIED, Outcome.SEEN])
def test_other_outcomes_are_dropped_even_with_an_expiry(fake_clock, grant_validator, outcome):
    with pytest.raises(GrantDroppedError, match="not a valid grant"):
        grant_validator.accept_grant(fake_clock.create_grant_event().model_copy(update={"outcome": outcome}))


def test_three_hour_old_grant_is_dropped(fake_clock, grant_validator):
    event = fake_clock.create_grant_event()
    fake_clock.advance_time(3 * 3600)
    with pytest.raises(GrantDroppedError, match="not a valid grant"):
        grant_validator.accept_grant(event)


def test_replayed_grant_requires_act_on_replays(fake_clock, grant_validator):
    event = fake_clock.create_grant_event(origin=Origin.REPLAY)
    with pytest.raises(GrantDroppedError, match="--act-on-replays"):
        grant_validator.accept_grant(event)
    assert GrantValidator(GRANT_LIFE_S, act_on_replays=True).accept_grant(event).remaining_s == GRANT_LIFE_S


def test_backward_clock_step_does_not_extend_a_pending_grant(fake_clock, grant_validator):
    grant = grant_validator.accept_grant(fake_clock.create_grant_event())
    fake_clock.monotonic_s += GRANT_LIFE_S
    assert grant.remaining_s == 0


def test_grant_expires_during_suspend(fake_clock, grant_validator):
    grant = grant_validator.accept_grant(fake_clock.create_grant_event())
    fake_clock.wall_s += GRANT_LIFE_S
    assert grant.remaining_s == 0


def test_backward_clock_step_does_not_revalidate_a_buffered_grant(fake_clock, grant_validator):
    event = fake_clock.create_grant_event()
    fake_clock.advance_time(3600)
    fake_clock.wall_s -= 3600
    with pytest.raises(GrantDroppedError, match="set back"):
        grant_validator.accept_grant(event)
    fake_clock.advance_time(GRANT_LIFE_S)
    assert grant_validator.accept_grant(fake_clock.create_grant_event()).remaining_s == GRANT_LIFE_S


@pytest.mark.parametrize("step_s", [3600, -1.8e9 + 10])
def test_grants_resume_after_a_clock_step_even_to_1970(fake_clock, grant_validator, step_s):
    fake_clock.wall_s += step_s
    grant_validator.detect_clock_step()
    fake_clock.advance_time(GRANT_LIFE_S)
    assert grant_validator.accept_grant(fake_clock.create_grant_event()).remaining_s == GRANT_LIFE_S


def test_future_timestamp_does_not_extend_a_grant(fake_clock, grant_validator):
    fake_clock.wall_s += 1.5
    event = fake_clock.create_grant_event()
    fake_clock.wall_s -= 1.5
    assert grant_validator.accept_grant(event).remaining_s == GRANT_LIFE_S
