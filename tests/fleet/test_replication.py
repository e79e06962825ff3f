"""The list replicates to every door, through outages and restores."""

import asyncio
import shutil
from datetime import UTC, datetime

import pytest

from kiosk.fleet.connection import LIST_PREFIX, LIST_STREAM
from kiosk.store import NewFace
from kiosk.store.audit import Action, AuditQuery
from tests.support.nats import SYNC_TIMEOUT_S
from tests.support.waiting import wait_until

pytestmark = pytest.mark.fleet


def test_door_converges_after_100_changes_while_offline(running_fleet):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    admin_store = admin.live_store
    admin_store.people.update("staff-01", card=7)
    running_fleet.wait_until_synchronized()
    door.stop()
    for index in range(40):
        admin.enrol_person(f"new-{index}", name=f"Nümber {index}", groups=("staff",))
    for index in range(20):
        admin_store.people.update(f"new-{index}", revoked=True)
        admin_store.faces.add(f"new-{index + 20}", [NewFace(bytes([index]) * 9)], replace=index % 2 == 0)
    for index in range(10, 25):
        admin_store.erase_person(f"new-{index}")
    admin_store.erase_person("staff-02")
    admin.enrol_person("staff-02", face_data=b"a different person")
    admin_store.people.update("staff-01", card=None)
    admin_store.people.update("staff-02", card=7)
    admin_store.people.update("staff-01", name="changed after the card's new holder")
    assert door.get_reason("staff-01") == "match"
    door.start()
    running_fleet.wait_until_synchronized()
    assert door.dump_people() == admin.dump_people()
    assert len(door.dump_people()) == 27
    assert door.live_store.audit.verify_chain().error_message is None


def test_door_requests_many_records_per_round_trip_and_skips_none_at_gaps(create_fleet, monkeypatch):
    fleet = create_fleet()
    admin, door = fleet.admin, fleet.doors.pop()
    window_sizes, original_gather = [], asyncio.gather

    def count_and_gather(*requests):
        window_sizes.append(len(requests))
        return original_gather(*requests)

    for index in range(60):
        admin.enrol_person(f"staff-{index}")
    fleet.start()
    for index in range(0, 60, 10):
        admin.live_store.erase_person(f"staff-{index}")
    wait_until(admin.member._is_fully_published)
    monkeypatch.setattr(asyncio, "gather", count_and_gather)
    door.start()
    fleet.wait_until_synchronized(door)
    assert door.dump_people() == admin.dump_people()
    pipelined_sizes = [size for size in window_sizes if size > 1]
    assert len(pipelined_sizes) < 30
    assert 100 < sum(pipelined_sizes) < 170  # for 121 records


def test_each_door_applies_its_groups_and_the_fleet_schedules(create_fleet):
    fleet = create_fleet("front", "lab=Chemists")
    admin, (front, lab) = fleet.admin, fleet.doors
    schedules = {"chemists": "mon-fri 07:00-19:00", "guards": "always"}
    admin.update_config(policy={"timezone": "UTC", "schedules": schedules, "holidays": ["2027-01-05"]})
    admin.enrol_person("both", groups=("chemists", "guards"))
    admin.enrol_person("guard", groups=("guards",))
    fleet.start()
    noon, night, holiday = (
        datetime(2027, 1, day, hour, tzinfo=UTC) for day, hour in [(4, 12), (4, 23), (5, 12)]
    )
    assert [front.get_reason(person_id, night) for person_id in ("both", "guard")] == ["match", "match"]
    assert lab.get_reason("guard", noon) == "wrong_door"
    assert lab.get_reason("both", noon) == "match"
    assert [lab.get_reason("both", now) for now in (night, holiday)] == ["outside_schedule"] * 2

    admin.update_config(policy={})  # as on a rebuilt machine
    wait_until(lambda: "kept the fleet's schedules" in (fleet.get_door_status("admin")["problem"] or ""))
    assert lab.get_reason("both", night) == "outside_schedule"
    admin.update_config(policy={"schedules": {"everyone": "always"}})
    assert admin.run_kiosk("fleet", "set-door", "LAB", "--groups", "guards").exit_code == 0
    wait_until(lambda: lab.get_reason("guard", night) == "match")
    assert admin.run_kiosk("fleet", "remove-door", fleet.output_directory, "lab").exit_code == 0
    wait_until(lambda: lab.get_reason("guard", night) == "wrong_door")


def test_local_revocation_and_erasure_survive_list_updates(running_fleet):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    door.stop()
    assert door.run_kiosk("people", "revoke", "staff-01").exit_code == 0
    assert door.run_kiosk("people", "erase", "staff-02", "--yes").exit_code == 0
    for person_id in ("staff-01", "staff-02"):
        admin.live_store.people.update(person_id, name="Renamed")
    wait_until(lambda: admin.live_store.fleet.get_next_pending_key() is None)
    door.start()
    wait_until(lambda: get_reasons(admin)[:2] == ["revoked", "revoked"])
    running_fleet.wait_until_synchronized()
    assert (door.get_reason("staff-01"), door.get_reason("staff-02")) == ("revoked", "unknown")
    assert door.live_store.people.get_required("staff-01").name == "Renamed"
    wait_until(lambda: running_fleet.get_door_status("front")["barred_here"] == ["staff-02"])

    assert door.run_kiosk("people", "restore", "staff-01").exit_code != 0
    admin.live_store.people.update("staff-01", revoked=False)
    wait_until(lambda: door.get_reason("staff-01") == "match")


def test_erasure_overwrites_server_data_and_reaches_a_door_that_was_offline(running_fleet):
    admin, (door,), (server,) = running_fleet.admin, running_fleet.doors, running_fleet.servers
    subject = LIST_PREFIX + admin.live_store.people.get_subject("staff-01").hex() + ".faces"

    def fetch_faces_payload():
        return admin.run_with_client(
            lambda client: client.jetstream().get_last_msg(LIST_STREAM, subject)
        ).data

    payloads = [fetch_faces_payload()]
    admin.live_store.people.update("staff-01", name="Renamed")
    running_fleet.wait_until_synchronized()
    assert fetch_faces_payload() == payloads[0]  # a change of details does not republish the faces
    admin.live_store.faces.add("staff-01", [NewFace(b"another")])
    running_fleet.wait_until_synchronized()
    payloads.append(fetch_faces_payload())
    assert payloads[1] in server.read_data_files()
    door.record_visit("staff-01", "before")
    wait_until(lambda: running_fleet.list_event_ids("--person", "staff-01") == ["before"])
    door.stop()
    door.record_visit("staff-01", "offline")
    admin.live_store.erase_person("staff-01")
    wait_until(lambda: not any(payload[:60] in server.read_data_files() for payload in payloads))

    door.start()
    wait_until(lambda: running_fleet.list_event_ids() == ["before", "offline"])
    running_fleet.wait_until_synchronized()
    assert door.get_reason("staff-01") == "unknown"
    result = admin.run_kiosk("audit", "--fleet", "--json")
    assert "staff-01" not in result.stdout
    assert "Renamed" not in result.stdout
    assert [row["erased"] for row in result.records if row["action"] == "decision"] == [True, True]


def back_up_server(fleet):
    (server,) = fleet.servers
    server.stop()
    shutil.copytree(server.directory / "data", server.directory / "backup")
    server.start()


def restore_server(fleet):
    (server,) = fleet.servers
    server.kill()
    shutil.rmtree(server.directory / "data")
    shutil.copytree(server.directory / "backup", server.directory / "data")
    server.start()


def revoke_erase_and_enrol(fleet):
    fleet.admin.live_store.people.update("staff-01", revoked=True)
    fleet.admin.live_store.erase_person("staff-02")
    fleet.admin.enrol_person("staff-03")
    fleet.wait_until_synchronized()


def get_reasons(site):
    return [site.get_reason(person_id) for person_id in ("staff-01", "staff-02", "staff-03")]


def test_server_restored_from_a_backup_reverts_no_change(create_fleet):
    fleet = create_fleet("front", "late")
    admin, (door, late_door) = fleet.admin, fleet.doors
    fleet.doors.remove(late_door)
    admin.enrol_person("staff-01")
    admin.enrol_person("staff-02")
    fleet.start()
    door.record_visit("staff-01", "first")
    wait_until(fleet.list_event_ids)
    back_up_server(fleet)
    revoke_erase_and_enrol(fleet)
    for card_number in range(3):  # so that the door's position is well beyond the restored stream's end
        admin.live_store.people.update("staff-03", card=card_number)
        fleet.wait_until_synchronized()
    door.record_visit("staff-03", "second")
    wait_until(lambda: len(fleet.list_event_ids()) == 2)

    admin.stop()
    restore_server(fleet)
    late_door.start()
    wait_until(
        lambda: (
            [(person.revoked, len(faces)) for person, faces in late_door.dump_people()] == [(False, 1)] * 2
        )
    )
    assert get_reasons(late_door) == ["list_stale", "list_stale", "unknown"]
    admin.enrol_person("staff-04")
    admin.start()
    fleet.wait_until_synchronized(door, late_door)
    assert door.dump_people() == late_door.dump_people() == admin.dump_people()
    assert get_reasons(door) == get_reasons(late_door) == ["revoked", "unknown", "match"]
    wait_until(lambda: fleet.list_event_ids() == ["first", "second"])


def test_server_that_lost_its_data_is_repopulated(running_fleet):
    (server,), (door,) = running_fleet.servers, running_fleet.doors
    server.kill()
    shutil.rmtree(server.directory / "data")
    server.start()
    revoke_erase_and_enrol(running_fleet)
    assert get_reasons(door) == ["revoked", "unknown", "match"]
    (entry,) = running_fleet.admin.live_store.audit.iter_entries(AuditQuery(action=Action.REFUSED))
    assert "rolled back or emptied" in entry.details["why"]
    assert door.member.replica.rejection_count == 0  # a republished record is not a replay


@pytest.mark.parametrize("role", ["admin", "door"])
@pytest.mark.parametrize("restore_method", ["kiosk restore", "disk image"])
def test_site_restored_from_a_backup_converges(running_fleet, role, restore_method):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    site = admin if role == "admin" else door
    snapshot = site.snapshot_store()
    revoke_erase_and_enrol(running_fleet)
    if restore_method == "disk image":
        site.restore_snapshot(snapshot)
    else:
        site.delete_store()
        assert site.run_kiosk("restore", snapshot).exit_code == 0
        site.live_store = site.open_store()
        assert "match" not in get_reasons(site)
    if role == "admin":  # edits to the outdated records
        site.live_store.people.update("staff-01", name="Renamed")
        site.live_store.people.update("staff-02", name="Renamed")
    site.start()
    wait_until(lambda: get_reasons(site) == ["revoked", "unknown", "match"])
    running_fleet.wait_until_synchronized()
    assert admin.dump_people() == door.dump_people()
    assert site.live_store.audit.verify_chain().error_message is None


def test_doors_keep_revocations_when_both_admin_and_server_are_rolled_back(running_fleet):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    back_up_server(running_fleet)
    snapshot = admin.snapshot_store()
    revoke_erase_and_enrol(running_fleet)
    admin.restore_snapshot(snapshot)
    restore_server(running_fleet)
    admin.start()
    wait_until(lambda: "has a later list" in (running_fleet.get_door_status("front")["problem"] or ""))

    assert admin.run_kiosk("fleet", "reissue").exit_code == 0
    wait_until(lambda: get_reasons(door) == ["revoked", "unknown", "unknown"])
    wait_until(lambda: get_reasons(admin) == ["revoked", "revoked", "unknown"])
    wait_until(lambda: running_fleet.get_door_status("front")["barred_here"] == ["staff-02"])


def test_cluster_leader_failure_loses_no_change_and_no_audit_row(create_fleet):
    fleet = create_fleet("front", "back", server_count=3)
    admin = fleet.admin
    fleet.start()
    stream_info = admin.run_with_client(lambda client: client.jetstream().stream_info(LIST_STREAM))
    (leader,) = (server for server in fleet.servers if server.directory.name == stream_info.cluster.leader)
    expected_ids = []
    for person_index in range(40):
        if person_index == 20:
            wait_until(lambda: fleet.doors[0].live_store.people.get("staff-10"))
            leader.kill()
        admin.enrol_person(f"staff-{person_index}")
        for door_index, door in enumerate(fleet.doors):
            expected_ids.append(f"{door_index}-{person_index}")
            door.record_visit(None, expected_ids[-1])
    fleet.wait_until_synchronized()
    assert [door.dump_people() for door in fleet.doors] == [admin.dump_people()] * 2
    wait_until(lambda: len(fleet.list_event_ids()) >= len(expected_ids), SYNC_TIMEOUT_S)
    assert sorted(fleet.list_event_ids()) == sorted(expected_ids)
