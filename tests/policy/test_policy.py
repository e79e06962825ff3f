import time
from datetime import UTC, datetime, timedelta

import pytest

from kiosk.config.policy import PolicyConfig
from kiosk.decisions import Decision, Outcome, Reason
from kiosk.policy import Clock, Policy
from kiosk.store import Person
from tests.support.sites import Site

GRANT = Decision(Outcome.GRANTED, Reason.MATCH, "staff-01")
OTHER_GRANT = Decision(Outcome.GRANTED, Reason.MATCH, "staff-02")
SPOOF = Decision(reason=Reason.SPOOF, person="staff-01")
UNKNOWN = Decision(reason=Reason.UNKNOWN)


@pytest.fixture
def lockout_site(tmp_path):
    lockout_site = Site(tmp_path / "site", policy={"lockout": {"spoofs": 2, "failures": 4}})
    with lockout_site.open_store() as store:
        store.people.add(Person("staff-01"))
        store.people.add(Person("staff-02"))
    return lockout_site


def record_decisions(lockout_site, *decisions, offset_s=0, origin="live"):
    """Record `decisions` as a newly started daemon would, and return the last reason."""
    now = datetime.now(UTC) + timedelta(seconds=offset_s)
    with lockout_site.open_store() as store:
        policy = Policy(lockout_site.config, store)
        return [
            policy.record_decision(decision, now, event_id="e", origin=origin).reason
            for decision in decisions
        ][-1]


def test_spoofs_lock_that_person_out_across_a_restart_until_expiry(lockout_site):
    record_decisions(lockout_site, SPOOF, SPOOF)
    assert record_decisions(lockout_site, OTHER_GRANT) is Reason.MATCH
    assert record_decisions(lockout_site, GRANT, offset_s=200) is Reason.LOCKED_OUT
    assert record_decisions(lockout_site, GRANT, offset_s=400) is Reason.MATCH


def test_failures_lock_the_door_until_an_operator_lifts_it(lockout_site):
    assert record_decisions(lockout_site, *[UNKNOWN] * 4, GRANT) is Reason.LOCKED_OUT
    assert [lockout["person"] for lockout in lockout_site.run_kiosk("lockout", "list", "--json").records] == [
        None
    ]
    assert "still locked" in lockout_site.run_kiosk("lockout", "lift", "staff-01").stderr
    assert lockout_site.run_kiosk("lockout", "lift", "--reason", "a tour group").exit_code == 0
    assert record_decisions(lockout_site, GRANT) is Reason.MATCH
    actions = [entry["action"] for entry in lockout_site.run_kiosk("audit", "--last", 4, "--json").records]
    assert actions == ["lockout", "decision", "lift", "decision"]


def test_a_recording_locks_out_only_recordings(lockout_site):
    assert record_decisions(lockout_site, *[SPOOF] * 4, GRANT, origin="replay") is Reason.LOCKED_OUT
    assert record_decisions(lockout_site, GRANT) is Reason.MATCH
    assert [lockout["origin"] for lockout in lockout_site.run_kiosk("lockout", "list", "--json").records] == [
        "replay"
    ] * 2
    lockout_site.run_kiosk("lockout", "lift")
    assert record_decisions(lockout_site, GRANT, origin="replay") is Reason.MATCH


def test_a_recording_neither_resets_the_live_count_nor_bypasses_a_live_lockout(lockout_site):
    record_decisions(lockout_site, SPOOF)
    assert record_decisions(lockout_site, GRANT, origin="replay") is Reason.MATCH
    assert record_decisions(lockout_site, SPOOF, GRANT) is Reason.LOCKED_OUT
    assert record_decisions(lockout_site, GRANT, origin="replay") is Reason.LOCKED_OUT


def test_a_disabled_lockout_is_not_enforced(lockout_site):
    assert record_decisions(lockout_site, *[SPOOF] * 4, GRANT) is Reason.LOCKED_OUT
    lockout_site.update_config(policy={"lockout": {"spoofs": 0, "failures": 0}})
    assert record_decisions(lockout_site, GRANT) is Reason.MATCH


def test_expired_reset_or_uncounted_failures_cause_no_lockout(lockout_site):
    assert record_decisions(lockout_site, *[UNKNOWN] * 3, GRANT, *[UNKNOWN] * 3, GRANT) is Reason.MATCH
    assert record_decisions(lockout_site, *[Decision(reason=Reason.TOO_FAR)] * 9, GRANT) is Reason.MATCH
    record_decisions(lockout_site, SPOOF)
    assert record_decisions(lockout_site, SPOOF, GRANT, offset_s=700) is Reason.MATCH


def test_a_clock_set_back_neither_lifts_nor_prolongs_a_lockout(lockout_site):
    record_decisions(lockout_site, SPOOF, SPOOF)
    assert record_decisions(lockout_site, GRANT, offset_s=-1e9) is Reason.LOCKED_OUT
    assert record_decisions(lockout_site, GRANT, offset_s=-1e9 + 400) is Reason.MATCH


def test_a_grant_after_revocation_or_erasure_is_returned_and_audited_as_a_denial(lockout_site):
    lockout_site.run_kiosk("people", "revoke", "staff-01")
    lockout_site.run_kiosk("people", "erase", "staff-02", "--yes")
    assert (record_decisions(lockout_site, GRANT), record_decisions(lockout_site, OTHER_GRANT)) == (
        Reason.REVOKED,
        Reason.UNKNOWN,
    )
    entries = lockout_site.run_kiosk("audit", "--outcome", "denied", "--json").records
    assert [(entry["reason"], entry["person"]) for entry in entries] == [
        ("revoked", "staff-01"),
        ("unknown", None),
    ]


def test_the_clock_is_trusted_from_its_first_synchronisation_until_it_jumps(monkeypatch):
    sync_states = iter([False, True, False, False])
    clock, now = Clock(PolicyConfig(), lambda: next(sync_states)), datetime.now(UTC)
    assert [clock.is_trusted(now) for _ in range(3)] == [False, True, True]
    monkeypatch.setattr(time, "time", lambda: now.timestamp() + 3600)
    assert not clock.is_trusted(now)


def test_an_unset_clock_is_not_trusted_even_if_configured_as_trusted():
    clock = Clock(PolicyConfig(clock="trusted"), lambda: False)
    assert clock.is_trusted(datetime.now(UTC))
    assert not clock.is_trusted(datetime(1970, 1, 2, tzinfo=UTC))
