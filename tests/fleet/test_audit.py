"""Each audit row reaches the stream exactly once."""

import csv

import pytest
from nats.js import JetStreamContext

from kiosk.fleet.audit import AuditBatch
from kiosk.fleet.connection import AUDIT_PREFIX, AUDIT_STREAM
from tests.support.waiting import wait_until

pytestmark = pytest.mark.fleet


def get_audit_stream_info(fleet):
    return fleet.admin.run_with_client(lambda client: client.jetstream().stream_info(AUDIT_STREAM))


def update_audit_stream(fleet, **changes):
    stream_config = get_audit_stream_info(fleet).config.evolve(**changes)
    fleet.admin.run_with_client(lambda client: client.jetstream().update_stream(stream_config))


def drain_event_ids(fleet):
    """Return the event ids once all rows are published, and assert that the search dropped no duplicate."""
    fleet.doors[0].record_visit(None, "sentinel")
    wait_until(lambda: "sentinel" in fleet.list_event_ids())
    result = fleet.admin.run_kiosk("audit", "--fleet", "--json", "--action", "decision")
    assert result.exit_code == 0, result.stderr
    return [row["details"]["event"] for row in result.records[:-1]]


def test_lost_ack_and_outage_beyond_the_duplicate_window_duplicate_no_row(running_fleet, monkeypatch):
    (door,), (server,) = running_fleet.doors, running_fleet.servers
    original_publish = JetStreamContext.publish
    update_audit_stream(running_fleet, duplicate_window=0.1)

    async def publish_and_lose_ack(*arguments, **options):
        await original_publish(*arguments, **options)
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(JetStreamContext, "publish", publish_and_lose_ack)
        door.record_visit("staff-01", "0")
        wait_until(running_fleet.list_event_ids)
        server.kill()
    with door.live_store.transaction():
        for index in range(1, 250):
            door.record_visit("staff-01", str(index))
    door.stop()
    server.start()
    door.start()
    assert drain_event_ids(running_fleet) == [str(index) for index in range(250)]


def test_door_restored_from_a_snapshot_publishes_only_its_new_rows(running_fleet):
    (door,) = running_fleet.doors
    door.stop()
    door.record_visit("staff-01", "unpublished in snapshot")
    snapshot = door.snapshot_store()
    door.start()
    wait_until(running_fleet.list_event_ids)
    door.record_visit("staff-01", "after snapshot")
    wait_until(lambda: len(running_fleet.list_event_ids()) == 2)
    door.restore_snapshot(snapshot)
    door.record_visit("staff-01", "reused seq")
    door.start()
    assert drain_event_ids(running_fleet) == ["unpublished in snapshot", "after snapshot", "reused seq"]


def test_full_audit_stream_delays_rows_but_not_the_list(running_fleet):
    (door,) = running_fleet.doors
    wait_until(lambda: running_fleet.get_door_status("front")["rows_waiting"] == 0)
    update_audit_stream(running_fleet, max_bytes=get_audit_stream_info(running_fleet).state.bytes + 100)
    door.record_visit("staff-01", "delayed")
    wait_until(
        lambda: "cannot publish audit rows" in (running_fleet.get_door_status("front")["problem"] or "")
    )
    running_fleet.admin.live_store.people.update("staff-01", revoked=True)
    wait_until(lambda: door.get_reason("staff-01") == "revoked")
    update_audit_stream(running_fleet, max_bytes=10**7)
    assert drain_event_ids(running_fleet) == ["delayed"]


def test_search_applies_the_audit_filters_and_reports_missing_rows(running_fleet, tmp_path):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    for index, person_id in enumerate(["staff-01", "staff-02", "staff-01", None]):
        door.record_visit(person_id, str(index))
    wait_until(lambda: len(running_fleet.list_event_ids()) == 4)
    assert running_fleet.list_event_ids("--person", "staff-01") == ["0", "2"]
    assert running_fleet.list_event_ids("--outcome", "denied", "--since", "1h") == ["3"]
    assert running_fleet.list_event_ids("--last", "2") == ["2", "3"]
    assert running_fleet.list_event_ids("--until", "2025-01-01") == []
    export_file = tmp_path / "all.csv"
    assert admin.run_kiosk("audit", "export", export_file, "--fleet", "--action", "enrol").exit_code == 0
    with export_file.open(encoding="utf-8-sig") as stream:
        assert [row["person"] for row in csv.DictReader(stream)] == ["staff-01", "staff-02"]

    door.stop()
    assert "administering site" in door.run_kiosk("audit", "--fleet").stderr
    subject = AUDIT_PREFIX + door.credential.member
    batch = AuditBatch(after=999, rows=door.live_store.audit.get_chain_rows(0, 1))
    payload = door.credential.member_cipher.seal_message(subject, batch)
    door.run_with_client(lambda client: client.jetstream().publish(subject, payload))
    result = admin.run_kiosk("audit", "--fleet")
    assert result.exit_code == 1
    assert "are missing" in result.stderr
