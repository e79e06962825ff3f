"""Leaving and rejoining a fleet, and key rotation."""

import asyncio

import pytest

from kiosk.errors import KioskError
from kiosk.fleet import connection, setup
from kiosk.fleet.keys import RejectedMessageError
from kiosk.fleet.lock import acquire_site_lock
from kiosk.fleet.replica import Record
from tests.support.nats import Server, find_free_address
from tests.support.waiting import wait_until

pytestmark = pytest.mark.fleet


def test_key_rotation_excludes_a_stolen_door_and_the_others_keep_granting(create_fleet):
    fleet = create_fleet("front=staff", "stolen")
    admin, (front, stolen) = fleet.admin, fleet.doors
    for person_id in ("staff-01", "staff-02"):
        admin.enrol_person(person_id, groups=("staff",))
    admin.enrol_person("guest")
    fleet.start()
    front.record_visit("staff-01", "before")
    wait_until(fleet.list_event_ids)
    for site in (admin, front, stolen):
        site.stop()
    fleet.servers[0].kill()

    new_directory, address = fleet.directory / "new", find_free_address()
    credential_file = new_directory / "doors/front.json"
    setup.remove_door(admin.live_store, fleet.output_directory, "stolen")
    assert "--yes" in admin.run_kiosk("fleet", "rekey", new_directory).error_message
    assert "not empty" in admin.run_kiosk("fleet", "rekey", fleet.output_directory, "--yes").error_message
    assert admin.run_kiosk("fleet", "rekey", new_directory, "--server", address, "--yes").exit_code == 0
    assert list((new_directory / "doors").iterdir()) == [credential_file]
    assert "not issued for it" in stolen.run_kiosk("fleet", "join", credential_file).error_message
    assert front.run_kiosk("fleet", "join", credential_file).exit_code == 0
    assert [front.get_reason(person_id) for person_id in ("staff-01", "guest")] == ["match", "wrong_door"]

    admin.live_store.people.update("staff-02", revoked=True)
    server = Server(new_directory / "server-1")
    fleet.callback(server.kill)
    for component in (server, admin, front):
        component.start()
    fleet.wait_until_synchronized(front)
    assert front.get_reason("staff-02") == "revoked"
    assert wait_until(fleet.list_event_ids) == ["before"]
    assert (admin.member.replica.rejection_count, front.member.replica.rejection_count) == (0, 0)

    rules_message = admin.run_with_client(
        lambda client: connection.read_message(
            client.jetstream(), connection.LIST_STREAM, "$KV.list.rules", 0
        )
    )
    with pytest.raises(RejectedMessageError):
        stolen.credential.list_cipher.open_message(rules_message.subject, rules_message.data, Record)
    outdated_credential = front.credential.model_copy(update={"secret": stolen.credential.secret})
    with pytest.raises(KioskError, match="Authorization"):
        asyncio.run(connection.open_connection(outdated_credential).__aenter__())


def test_door_that_leaves_erases_all_people_and_can_rejoin(running_fleet):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    door.record_visit("staff-01", "one")
    assert door.run_kiosk("people", "revoke", "staff-02", "--reason", "a private matter").exit_code == 0
    door.stop()
    assert "--yes" in door.run_kiosk("fleet", "leave").error_message
    assert door.run_kiosk("fleet", "leave", "--yes").exit_code == 0
    assert (door.dump_people(), door.get_reason("staff-01")) == ([], "unknown")
    assert not any(any(data) for (data,) in door.live_store.database.execute("SELECT data FROM vault"))
    assert "no fleet" in door.run_kiosk("fleet", "status").error_message
    assert door.live_store.audit.verify_chain().error_message is None

    assert door.run_kiosk("fleet", "join", running_fleet.get_credential_file("front")).exit_code == 0
    door.start()
    running_fleet.wait_until_synchronized()
    assert [door.get_reason(person_id) for person_id in ("staff-01", "staff-02")] == ["match", "revoked"]
    assert wait_until(running_fleet.list_event_ids) == ["one"]
    result = admin.run_kiosk("audit", "--fleet", "--json", "--action", "erase")
    assert (result.exit_code, result.records) == (0, [])

    setup.remove_door(admin.live_store, running_fleet.output_directory, "front")
    wait_until(lambda: "was removed" in door.run_kiosk("fleet", "status").stdout)


def test_admin_leaves_last_and_keeps_its_people(create_fleet):
    fleet = create_fleet()
    admin = fleet.admin
    admin.enrol_person("staff-01")
    assert "remove-door" in admin.run_kiosk("fleet", "leave", "--yes").error_message
    setup.remove_door(admin.live_store, fleet.output_directory, "front")
    assert admin.run_kiosk("fleet", "leave", "--yes").exit_code == 0
    assert admin.get_reason("staff-01") == "match"
    result = admin.run_kiosk("fleet", "init", fleet.directory / "next", "--server", find_free_address())
    assert result.exit_code == 0


def test_credential_cannot_change_while_the_site_is_locked(create_fleet):
    fleet = create_fleet()
    for site, *command in [
        (fleet.admin, "rekey", fleet.directory / "new", "--yes"),
        (fleet.doors[0], "leave", "--yes"),
        (fleet.doors[0], "join", fleet.get_credential_file("front")),
    ]:
        original_credential = site.credential
        with acquire_site_lock(site.live_store):
            assert "stop it first" in site.run_kiosk("fleet", *command).error_message
        assert site.credential == original_credential


def test_revoke_warns_if_the_change_may_not_replicate(create_fleet):
    fleet = create_fleet("front")
    admin, (door,) = fleet.admin, fleet.doors
    for person_id in ("staff-01", "staff-02"):
        admin.enrol_person(person_id)
    assert "not confirmed by these doors: front" in admin.run_kiosk("people", "revoke", "staff-01").stderr
    fleet.start()
    wait_until(lambda: "Every door has" in admin.run_kiosk("people", "revoke", "staff-01").stderr)
    assert "administering site" in door.run_kiosk("enroll", "staff-03").error_message
