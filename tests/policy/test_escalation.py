from datetime import UTC, datetime, timedelta

import pytest

from kiosk.decisions import Decision, Outcome, Reason
from kiosk.policy import Policy
from kiosk.policy.escalation import compute_threshold_increase
from kiosk.store import Person
from tests.support.sites import Site

GRANT = Decision(Outcome.GRANTED, Reason.MATCH, "alice")
SPOOF, UNKNOWN = Decision(reason=Reason.SPOOF, person="alice"), Decision(reason=Reason.UNKNOWN)


@pytest.fixture
def default_site(tmp_path):
    default_site = Site(tmp_path / "site")
    with default_site.open_store() as store:
        store.people.add(Person("alice"))
    return default_site


def record_decisions(site, decisions, offset_s=0, origin="live"):
    """Return the last recorded reason, and the live door's threshold increases afterwards."""
    now = datetime.now(UTC) + timedelta(seconds=offset_s)
    with site.open_store() as store, store.transaction():
        policy = Policy(site.config, store)
        recorded = [policy.record_decision(each, now, event_id="e", origin=origin) for each in decisions]
        return recorded[-1].reason, policy.get_threshold_increases(now, is_replay=False)


def test_by_default_refusals_raise_the_threshold_and_shut_nobody_out(default_site):
    assert record_decisions(default_site, [UNKNOWN] * 29) == ("unknown", {})
    assert record_decisions(default_site, [UNKNOWN, GRANT]) == ("match", {None: 1.0})
    reason, increases = record_decisions(default_site, [*[UNKNOWN] * 100, GRANT], offset_s=300)
    assert (reason, increases) == ("match", {None: pytest.approx(1.6, abs=0.01)})
    assert len(default_site.run_kiosk("audit", "--action", "escalation", "--json").records) == 1
    assert record_decisions(default_site, [GRANT], offset_s=901) == ("match", {})


def test_spoofs_escalate_for_their_victim_until_lifted(default_site):
    assert record_decisions(default_site, [*[SPOOF] * 5, GRANT]) == ("match", {"alice": 1.0})
    assert "alice: escalated" in default_site.run_kiosk("lockout", "list").stderr
    default_site.run_kiosk("lockout", "lift", "alice")
    assert record_decisions(default_site, [GRANT]) == ("match", {})


def test_replays_inconclusive_visits_and_erased_people_cause_no_escalation(default_site):
    assert record_decisions(default_site, [SPOOF] * 40, origin="replay")[1] == {}
    assert (
        record_decisions(default_site, [Decision(reason=Reason.INCONCLUSIVE, person="alice")] * 40)[1] == {}
    )
    record_decisions(default_site, [SPOOF] * 5)
    default_site.run_kiosk("people", "erase", "alice", "--yes")
    assert record_decisions(default_site, [UNKNOWN])[1] == {}


def test_a_clock_set_back_does_not_prolong_an_escalation(default_site):
    record_decisions(default_site, [SPOOF] * 5)
    assert record_decisions(default_site, [GRANT], offset_s=-1e6)[1] == {"alice": 1.0}
    assert record_decisions(default_site, [GRANT], offset_s=-1e6 + 700)[1] == {}


def test_any_lockout_setting_enables_the_hard_lockout(default_site):
    default_site.update_config(policy={"lockout": {"duration_s": 60}})
    assert record_decisions(default_site, [*[SPOOF] * 5, GRANT])[0] == "locked_out"


def test_any_number_of_escalated_visits_has_the_false_accept_rate_of_about_ten():
    assert sum(10 ** -compute_threshold_increase(count) for count in range(100_000)) < 10.1
