"""The store is moved, replaced or locked while the daemon runs."""

import pytest

from kiosk.store.audit import Action, AuditQuery
from tests.support.daemon import RunningDaemon

REPEATED_VISITS = "sim:" + ",".join(["visit:1"] * 20)


@pytest.fixture
def running_daemon(enrolled_site):
    with RunningDaemon(enrolled_site, REPEATED_VISITS) as daemon:
        daemon.wait_for_event("status", state="ready")
        yield daemon


def test_daemon_follows_a_restored_store_and_audits_a_blocked_grant_later(
    enrolled_site, running_daemon, tmp_path
):
    with enrolled_site.open_store() as store:
        with store.transaction():
            blocked_event = running_daemon.wait_for_event("decision", reason="not_recorded")
            assert "1 denied decision" in running_daemon.wait_for_event("status", state="store_failed").detail
        assert "audited late" in running_daemon.wait_for_event("status", state="ready").detail
        (entry,) = store.audit.iter_entries(AuditQuery(action=Action.DECISION, reason="not_recorded"))
    assert (entry.person, entry.details["event"], entry.details["late"]) == (
        "staff-01",
        blocked_event.id,
        True,
    )

    assert enrolled_site.run_kiosk("backup", tmp_path / "backup").exit_code == 0
    for path in enrolled_site.directory.glob("store.db*"):
        path.rename(tmp_path / path.name)
    assert "store.db" in running_daemon.wait_for_event("status", state="store_failed").detail
    assert enrolled_site.run_kiosk("restore", tmp_path / "backup").exit_code in (0, 1)
    assert enrolled_site.run_kiosk("people", "revoke", "staff-01").exit_code == 0
    running_daemon.wait_for_event("status", state="ready")
    assert running_daemon.wait_for_event("decision", person="staff-01").reason == "revoked"
    assert enrolled_site.run_kiosk("audit", "verify").exit_code == 0
    assert "Traceback" not in running_daemon.log_text
