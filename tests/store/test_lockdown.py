"""A lockdown without a daemon: policy, the audit log, `doctor` and restores."""

import shutil

import pytest

from kiosk.decisions import Decision, Outcome, Reason
from kiosk.policy import Policy
from kiosk.store import Person
from tests.support.sites import Site

GRANT = Decision(Outcome.GRANTED, Reason.MATCH, "staff-01")


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    with site.open_store() as store:
        store.people.add(Person("staff-01"))
    return site


def evaluate_decision(site, decision=GRANT):
    with site.open_store() as store:
        decision = Policy(site.config, store).evaluate_decision(decision)
    return decision.outcome, decision.reason, decision.person


def test_lockdown_denies_everyone_until_it_is_released(site):
    (record,) = site.run_kiosk("door", "lockdown", "--json").records
    assert record["lockdown"] is True
    assert evaluate_decision(site) == ("denied", "lockdown", "staff-01")
    assert evaluate_decision(site, Decision(reason=Reason.UNKNOWN)) == ("denied", "lockdown", None)
    assert evaluate_decision(site, Decision()) == ("denied", "no_face", None)
    assert site.run_kiosk("door", "release").exit_code == 0
    assert evaluate_decision(site) == ("granted", "match", "staff-01")


def test_lockdown_does_not_change_monitor_decisions(site):
    site.update_config(mode="monitor")
    site.run_kiosk("door", "lockdown")
    assert evaluate_decision(site, Decision(Outcome.SEEN, Reason.MATCH, "staff-01"))[:2] == ("seen", "match")


def test_repeated_commands_are_audited_once_with_actor_and_reason(site):
    for command in ("lockdown", "release"):
        for reason in ("gas leak", "repeated"):
            assert site.run_kiosk("door", command, "--reason", reason).exit_code == 0
        (row,) = site.run_kiosk("audit", "--action", command, "--json").records
        assert row["note"] == "gas leak"
        assert row["details"]["by"]


def test_doctor_reports_the_lockdown(site):
    site.run_kiosk("door", "lockdown", "--reason", "gas leak")
    findings = {finding["check"]: finding for finding in site.run_kiosk("doctor", "--json").records}
    assert findings["lockdown"]["status"] == "warning"
    assert "gas leak" in findings["lockdown"]["detail"]


def test_fleet_option_is_refused_outside_a_fleet(site):
    assert "administering site" in site.run_kiosk("door", "lockdown", "--fleet").error_message


@pytest.mark.parametrize("is_store_lost", [False, True])
def test_restore_of_an_earlier_backup_keeps_the_lockdown(site, tmp_path, is_store_lost):
    site.run_kiosk("backup", tmp_path / "backup")
    site.run_kiosk("door", "lockdown")
    if is_store_lost:
        for path in site.directory.glob("store.db*"):
            path.unlink()
    assert site.run_kiosk("restore", tmp_path / "backup").exit_code == 0
    assert evaluate_decision(site)[1] == "lockdown"
    site.run_kiosk("door", "release")
    assert evaluate_decision(site)[1] == "match"


def test_backup_carries_the_lockdown_to_a_new_machine(site, tmp_path):
    site.run_kiosk("door", "lockdown")
    site.run_kiosk("backup", tmp_path / "backup")
    key_file = shutil.copy(site.directory / "store.key", tmp_path)
    new_site = Site(tmp_path / "new")
    assert new_site.run_kiosk("restore", tmp_path / "backup", "--key-file", key_file).exit_code == 0
    assert evaluate_decision(new_site)[1] == "lockdown"
