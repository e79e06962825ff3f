"""Changes that must reach every door, and the report of the doors that have them."""

import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from kiosk.fleet import confirmation, connection
from kiosk.store.fleet import FleetRules
from tests.support.daemon import RunningDaemon
from tests.support.nats import SYNC_TIMEOUT_S
from tests.support.waiting import wait_until

pytestmark = pytest.mark.fleet


@pytest.fixture
def fleet(create_fleet, monkeypatch):
    monkeypatch.setattr(confirmation, "CONFIRMATION_TIMEOUT_S", SYNC_TIMEOUT_S)
    fleet = create_fleet("front", "back")
    fleet.admin.enrol_person("staff-01")
    fleet.admin.enrol_person("staff-02")
    fleet.start()
    wait_until(lambda: all(fleet.get_door_status(name)["confirmed"] for name in ("admin", "front", "back")))
    return fleet


def get_reasons(fleet, person_id):
    return [site.get_reason(person_id) for site in (fleet.admin, *fleet.doors)]


def get_lockdown_states(result):
    return {record["door"]: record["lockdown"] for record in result.records}


def test_revocation_at_a_door_reaches_every_door_and_is_undone_only_by_the_admin(fleet):
    admin, front = fleet.admin, fleet.doors[0]
    assert "administering site has it" in front.run_kiosk("people", "revoke", "staff-01").stderr
    wait_until(lambda: get_reasons(fleet, "staff-01") == ["revoked"] * 3)
    (row,) = admin.run_kiosk("audit", "--action", "revoke", "--json").records
    assert row["details"]["by"] == "door front"
    assert front.run_kiosk("people", "restore", "staff-01").exit_code != 0
    assert admin.run_kiosk("people", "restore", "staff-01").exit_code == 0
    wait_until(lambda: get_reasons(fleet, "staff-01") == ["match"] * 3)


def test_erasure_at_a_door_revokes_elsewhere_until_the_admin_repeats_it(fleet):
    assert fleet.doors[0].run_kiosk("people", "erase", "staff-01", "--yes").exit_code == 0
    wait_until(lambda: get_reasons(fleet, "staff-01") == ["revoked", "unknown", "revoked"])
    status = fleet.get_door_status("front")
    assert status["barred_here"] == ["staff-01"]
    assert "erasure to repeat" in status["problem"]
    assert "Every door" in fleet.admin.run_kiosk("people", "erase", "staff-01", "--yes").stderr
    assert get_reasons(fleet, "staff-01") == ["unknown"] * 3
    wait_until(lambda: "erasure" not in fleet.get_door_status("front")["problem"])


def test_single_entry_at_one_door_ends_the_pass_at_every_door(fleet):
    valid_until = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=2)
    fleet.admin.enrol_person("guest", visitor=True, single_entry=True, valid_until=valid_until)
    fleet.wait_until_synchronized()
    assert [door.dump_people() for door in fleet.doors] == [fleet.admin.dump_people()] * 2
    assert fleet.doors[1].get_reason("guest", valid_until) == "expired"
    assert fleet.doors[0].record_visit("guest", "first").outcome == "granted"
    wait_until(lambda: "match" not in get_reasons(fleet, "guest"))


def test_commands_name_the_door_that_is_offline(fleet, monkeypatch):
    admin, (front, back) = fleet.admin, fleet.doors
    back.stop()
    monkeypatch.setattr(confirmation, "CONFIRMATION_TIMEOUT_S", 0)
    for command in (
        ("people", "revoke", "staff-01"),
        ("people", "set", "staff-02", "--valid-until", "2099-01-01"),
        ("fleet", "set-door", "back", "--groups", "everyone,guards"),
    ):
        assert "not confirmed by these doors: back" in admin.run_kiosk(*command).stderr
    assert "has not confirmed" in fleet.get_door_status("back")["problem"]
    assert "this door only" in back.run_kiosk("people", "revoke", "staff-02").stderr

    assert admin.run_kiosk("door", "lockdown", "--fleet").exit_code == 1
    wait_until(lambda: fleet.get_door_status("front")["lockdown"])
    result = admin.run_kiosk("door", "lockdown", "--fleet", "--json")
    assert get_lockdown_states(result) == {"admin": True, "front": True, "back": None}
    back.start()
    wait_until(lambda: back.get_reason("staff-01") == "lockdown")
    wait_until(lambda: front.live_store.people.get_required("staff-02").revoked)


def test_fleet_lockdown_is_released_only_at_the_admin_and_leaves_a_local_lockdown(fleet):
    admin, (front, back) = fleet.admin, fleet.doors
    result = admin.run_kiosk("door", "lockdown", "--fleet", "--reason", "intruder", "--json")
    assert (result.exit_code, set(get_lockdown_states(result).values())) == (0, {True})
    assert get_reasons(fleet, "staff-01") == ["lockdown"] * 3
    assert front.live_store.lockdown.get_active().reason == "intruder"
    assert front.run_kiosk("audit", "--action", "lockdown", "--json").records
    assert "--fleet" in front.run_kiosk("door", "release").error_message
    assert "administering site" in front.run_kiosk("door", "release", "--fleet").error_message

    assert back.run_kiosk("door", "lockdown").exit_code == 0
    result = admin.run_kiosk("door", "release", "--fleet", "--json")
    assert get_lockdown_states(result) == {"admin": False, "front": False, "back": True}
    assert result.exit_code == 1
    assert get_reasons(fleet, "staff-01") == ["match", "match", "lockdown"]


def test_restored_admin_does_not_lift_the_fleet_lockdown(fleet):
    admin, (server,) = fleet.admin, fleet.servers
    snapshot = admin.snapshot_store()
    assert admin.run_kiosk("door", "lockdown", "--fleet").exit_code == 0
    admin.restore_snapshot(snapshot)
    # The server loses the lockdown too, so that only the doors have it.
    server.stop()
    (server.directory / "data").rename(server.directory / "lost")
    server.start()
    admin.run_kiosk("fleet", "reissue")
    admin.start()
    fleet.wait_until_synchronized()
    assert get_reasons(fleet, "staff-01")[1:] == ["lockdown"] * 2
    wait_until(lambda: fleet.get_door_status("front")["lockdown"])
    assert admin.run_kiosk("door", "release", "--fleet").exit_code == 0
    assert get_reasons(fleet, "staff-01") == ["match"] * 3


def test_status_fails_for_a_daemon_that_is_down_or_plays_a_recording(create_fleet):
    fleet = create_fleet()
    fleet.start()
    admin, (door,) = fleet.admin, fleet.doors
    wait_until(lambda: fleet.get_door_status("front")["problem"] == "daemon: not running")
    assert admin.run_kiosk("fleet", "status").exit_code == door.run_kiosk("fleet", "status").exit_code == 1
    assert fleet.get_door_status("admin")["problem"] is None  # it has never run a daemon
    with RunningDaemon(door, "sim:empty:60") as daemon:
        daemon.wait_for_event("status", state="ready")
        wait_until(lambda: fleet.get_door_status("front")["daemon"] == "playing a recording")
        assert fleet.get_door_status("front")["origin"] == "replay"
        assert admin.run_kiosk("fleet", "status").exit_code == 1


def test_audit_filters_by_origin(running_fleet):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    door.record_visit("staff-01", "camera")
    door.record_visit("staff-01", "recording", origin="replay")
    wait_until(lambda: running_fleet.list_event_ids() == ["camera", "recording"])
    assert running_fleet.list_event_ids("--origin", "live") == ["camera"]
    assert running_fleet.list_event_ids("--origin", "replay") == ["recording"]
    assert len(door.run_kiosk("audit", "--origin", "replay", "--json").records) == 1
    assert admin.run_kiosk("audit", "--fleet").stdout.count("granted (replay)") == 1


def test_full_list_defers_faces_and_still_carries_revocations(create_fleet):
    fleet = create_fleet()
    admin, (door,) = fleet.admin, fleet.doors
    admin.update_config(fleet={"list_mb": 1})
    admin.enrol_person("staff-01", os.urandom(400_000))
    fleet.start()
    admin.enrol_person("staff-02", os.urandom(400_000))
    wait_until(lambda: "fleet.list_mb" in (fleet.get_door_status("admin")["problem"] or ""))
    admin.live_store.people.update("staff-01", revoked=True)
    wait_until(lambda: door.get_reason("staff-01") == "revoked")
    assert not fleet.get_door_status("front")["confirmed"]

    admin.stop()
    admin.update_config(fleet={"list_mb": 2})
    admin.start()
    wait_until(lambda: door.dump_people() == admin.dump_people())


def test_rules_carry_only_the_policy_settings_that_every_release_knows():
    assert json.loads(FleetRules().model_dump_json())["hours"].keys() == {"timezone", "schedules", "holidays"}


def test_server_write_deadline_covers_a_transfer(create_fleet):
    config = json.loads((create_fleet().servers[0].directory / "nats.conf").read_text())
    assert config["write_deadline"] == f"{connection.TRANSFER_TIMEOUT_S}s"
