"""An operator's unlock and lockdown, against a real daemon."""

import signal
from datetime import UTC, datetime

import pytest

from kiosk import door
from kiosk.bridges.grants import GrantValidator
from tests.support.daemon import RunningDaemon
from tests.support.sites import Site


def test_unlock_without_a_daemon_fails(tmp_path):
    assert "not running" in Site(tmp_path / "site").run_kiosk("door", "unlock").error_message


def test_unlock_publishes_one_audited_grant_and_is_never_queued(enrolled_site, monkeypatch):
    site, reason = enrolled_site, "宅配便" * 300
    # No camera is connected: an operator must be able to unlock a door whose camera has failed.
    with RunningDaemon(site) as daemon:
        daemon.wait_for_event("heartbeat")
        (record,) = site.run_kiosk("door", "unlock", "--reason", reason, "--json").records
        event = daemon.wait_for_event("decision", outcome="granted", reason="operator", person=None)
        assert event.to_dict() == record
        assert GrantValidator(60, act_on_replays=False).accept_grant(event).remaining_s > 0
        (row,) = site.run_kiosk("audit", "--reason", "operator", "--json").records
        assert (row["note"], row["details"]["event"]) == (reason, event.id)

        site.run_kiosk("door", "lockdown")
        assert "lockdown" in daemon.wait_for_event("status", lockdown=True).detail
        assert "--override-lockdown" in site.run_kiosk("door", "unlock").error_message
        event = door.unlock_door(site.config, actor="guard", override_lockdown=True)
        daemon.wait_for_event("decision", id=event.id)
        details = site.run_kiosk("audit", "--reason", "operator", "--json").records[-1]["details"]
        assert (details["by"], details["override"]) == ("guard", True)
        site.run_kiosk("door", "release")
        daemon.wait_for_event("status", lockdown=False)

        monkeypatch.setattr(door, "REQUEST_LIFETIME_S", 0.1)
        monkeypatch.setattr(door, "REPLY_TIMEOUT_S", 0.2)
        daemon.process.send_signal(signal.SIGSTOP)
        with pytest.raises(door.DaemonUnavailableError, match="not queued"):
            door.unlock_door(site.config)
        resume_time = datetime.now(UTC)
        daemon.process.send_signal(signal.SIGCONT)
        while (daemon.wait_for_event("heartbeat").time - resume_time).total_seconds() < 0.3:
            pass
        assert daemon.decisions == [("granted", "operator", None)] * 2

        site.update_config(mode="monitor")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_event("heartbeat", mode="monitor")
        assert "monitor mode" in site.run_kiosk("door", "unlock").error_message


def test_daemon_starts_locked_down_and_denies_an_enrolled_person(enrolled_site):
    enrolled_site.run_kiosk("door", "lockdown")
    with RunningDaemon(enrolled_site, "sim:visit:1") as daemon:
        assert daemon.wait_for_event("status").lockdown
        daemon.wait_for_event("decision", outcome="denied", reason="lockdown", person="staff-01")
