"""Presence, alerts and bad frames, through the daemon's own processor and event socket."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache

import pytest

from kiosk import Recognizer, Subscriber
from kiosk.daemon.dispatcher import EventDispatcher
from kiosk.daemon.processor import MAX_CONSECUTIVE_BAD_FRAMES, FrameProcessor
from kiosk.events.schema import Origin, State
from kiosk.simulator import empty, still

EMPTY_FRAMES = [empty()[0]] * 20


@cache
def render_frames(person):
    return [still(person, seed=seed) for seed in range(1, 7)] * 2


class Terminal:
    def __init__(self, site, cleanup):
        self.recognizer = cleanup.enter_context(Recognizer.open(site.config))
        self.dispatcher = cleanup.enter_context(EventDispatcher(site.config, Origin.LIVE))
        self.subscriber = cleanup.enter_context(Subscriber.open(site.config))
        assert self.dispatcher.publisher.wait_for_subscriber(10)
        self.processor = FrameProcessor(self.recognizer, self.dispatcher, is_replay=False)
        self._time_s = 0.0

    def show_frames(self, frames):
        """Process `frames`, run the maintenance, and return the events other than hints and presence."""
        for frame in frames:
            self._time_s += 1 / 30
            self.processor.process_frame(replace(frame, time_s=self._time_s))
        self.processor.run_maintenance(datetime.now(UTC))
        self.processor.publish_presence()
        self.dispatcher.publish_status(State.READY, "end of the frames")
        events = []
        while (event := self.subscriber.receive(10)).topic != "status":
            events.append(event)
        return [event for event in events if event.topic not in ("hint", "presence")]

    @property
    def visitors(self):
        return [(visitor.person, visitor.person_status) for visitor in self.subscriber.presence.visitors]


@pytest.fixture
def open_terminal(enrolled_site):
    def open_with_settings(**settings):
        enrolled_site.update_config(**settings)
        return Terminal(enrolled_site, cleanup)

    with ExitStack() as cleanup:
        yield open_with_settings


def test_presence_follows_arrival_revocation_departure_and_erasure(open_terminal, enrolled_site):
    terminal = open_terminal(mode="monitor")
    (decision,) = terminal.show_frames(render_frames(1))
    assert terminal.visitors == [("staff-01", "active")]
    assert terminal.subscriber.presence.visitors[0].since < decision.time
    enrolled_site.run_kiosk("people", "revoke", "staff-01")
    assert [(alert.kind, alert.person) for alert in terminal.show_frames([])] == [("revoked", "staff-01")]
    assert terminal.visitors == [("staff-01", "revoked")]
    assert [event.topic for event in terminal.show_frames(EMPTY_FRAMES)] == ["left"]
    assert (terminal.visitors, list(terminal.subscriber.presence.last_seen)) == ([], ["staff-01"])
    (record,) = enrolled_site.run_kiosk("presence", "--json").records
    assert (record["person"], record["status"], record["in_view"]) == ("staff-01", "revoked", None)
    enrolled_site.run_kiosk("people", "erase", "staff-01", "--yes")
    terminal.show_frames([])
    assert terminal.subscriber.presence.last_seen == {}


@pytest.mark.parametrize("mode", ["door", "monitor"])
def test_an_expired_person_is_reported_as_such_with_an_alert(open_terminal, mode):
    terminal = open_terminal(mode=mode, policy={"clock": "trusted"})
    terminal.recognizer.store.people.update("staff-01", valid_until=date(2025, 6, 1))
    decision, alert = terminal.show_frames(render_frames(1))
    assert (decision.reason, alert.kind, alert.visit) == ("expired", "expired", decision.visit)
    assert terminal.visitors == [("staff-01", "expired")]


def test_the_view_never_shows_a_decision_on_the_next_persons_face(open_terminal):
    terminal = open_terminal()
    terminal.show_frames(render_frames(1))
    assert terminal.processor.get_visible_faces()[0].visitor.outcome == "granted"
    terminal.show_frames(render_frames(9)[:1])
    assert terminal.processor.get_visible_faces()[0].visitor is None
    (refusal,) = terminal.show_frames(render_frames(9))
    assert terminal.processor.get_visible_faces()[0].visitor.decision_id == refusal.id
    assert terminal.visitors == [(None, None)]


def test_repeated_refusals_raise_one_alert_and_staff_still_enter(open_terminal):
    terminal = open_terminal(policy={"escalation": {"failures": 2}})
    events = terminal.show_frames((render_frames(9) + EMPTY_FRAMES) * 3 + render_frames(1))
    summary = [event.kind if event.topic == "alert" else event.reason for event in events]
    assert summary == ["unknown", "unknown", "repeated_refusals", "unknown", "match"]
    assert terminal.recognizer.tracker.context.threshold_increases[None] > 1


@pytest.mark.parametrize(("good_frame_count", "expected_reason"), [(4, "unknown"), (0, "camera_fault")])
def test_a_run_of_bad_frames_is_a_failure_with_an_audited_denial(
    open_terminal, enrolled_site, monkeypatch, good_frame_count, expected_reason
):
    def raise_error(*_):
        raise OverflowError("cannot convert float infinity to integer")

    terminal, frames = open_terminal(), render_frames(9)
    assert terminal.show_frames(frames[:good_frame_count]) == []
    with monkeypatch.context() as patch:
        patch.setattr("kiosk.face.heads.CoarseDepthMap.find_heads", raise_error)
        assert terminal.show_frames(frames[: MAX_CONSECUTIVE_BAD_FRAMES - 1]) == []
        assert terminal.processor.error_message is None
        (denial,) = terminal.show_frames(frames[:3])
    assert (denial.outcome, denial.reason) == ("denied", expected_reason)
    assert (terminal.processor.bad_frame_count, terminal.subscriber.presence.visitors) == (12, None)
    assert "OverflowError" in terminal.processor.error_message
    (entry,) = enrolled_site.run_kiosk("audit", "--action", "decision", "--json").records
    assert entry["details"]["event"] == denial.id
    assert [event.outcome for event in terminal.show_frames(render_frames(1))] == ["granted"]
    assert terminal.processor.error_message is None
