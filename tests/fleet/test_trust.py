"""The trust boundaries of a server and a door. The admin's credential simulates a compromised server."""

import asyncio
import base64
import json
import socket

import nats.errors
import pytest

from kiosk.errors import KioskError
from kiosk.fleet import connection, setup
from kiosk.fleet.connection import (
    AUDIT_PREFIX,
    AUDIT_STREAM,
    DOOR_API_PREFIX,
    LIST_PREFIX,
    LIST_STREAM,
    REPORT_PREFIX,
)
from kiosk.fleet.keys import MessageCipher
from kiosk.fleet.replica import Record
from kiosk.policy.fleet import LAST_SYNC_KEY
from kiosk.store.audit import Action, AuditQuery
from tests.support.waiting import wait_until

pytestmark = pytest.mark.fleet


def get_record_subject(fleet, person_id):
    return LIST_PREFIX + fleet.admin.live_store.people.get_subject(person_id).hex()


def fetch_last_message(fleet, subject, stream_name=LIST_STREAM):
    return fleet.admin.run_with_client(lambda client: client.jetstream().get_last_msg(stream_name, subject))


def publish_message(fleet, subject, payload, headers=None):
    fleet.admin.run_with_client(lambda client: client.jetstream().publish(subject, payload, headers=headers))


def list_rejections(site):
    return list(site.live_store.audit.iter_entries(AuditQuery(action=Action.REFUSED)))


def test_forged_replayed_swapped_and_deleted_records_are_rejected_and_reported(running_fleet):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    first_subject = get_record_subject(running_fleet, "staff-01")
    second_subject = get_record_subject(running_fleet, "staff-02")
    outdated_payload = fetch_last_message(running_fleet, first_subject).data
    admin.live_store.people.update("staff-01", revoked=True)
    running_fleet.wait_until_synchronized()
    admin.stop()
    # A door has the list's encryption key, but only its own signing key.
    door_cipher = door.credential.member_cipher
    forging_cipher = MessageCipher(
        door.credential.list_key, door_cipher.verification_key, door_cipher.signing_key
    )
    invalid_messages = [
        (first_subject, outdated_payload, None),
        (first_subject, fetch_last_message(running_fleet, second_subject).data, None),
        (second_subject, forging_cipher.seal_message(second_subject, Record(version=2**60)), None),
        (second_subject, outdated_payload[:-1], None),
        (f"{LIST_PREFIX}invalid", b"x", None),
        (second_subject, b"", {"KV-Operation": "DEL"}),
        (second_subject, b"", {"KV-Operation": "PURGE", "Nats-Rollup": "sub"}),
    ]
    for expected_count, message in enumerate(invalid_messages, 1):
        publish_message(running_fleet, *message)
        wait_until(lambda count=expected_count: door.member.replica.rejection_count == count)
    assert (door.get_reason("staff-01"), door.get_reason("staff-02")) == ("revoked", "match")
    (entry,) = list_rejections(door)
    assert "older" in entry.details["why"]

    admin.start()  # it repairs the bucket
    wait_until(lambda: running_fleet.get_door_status("front")["refused"] >= len(invalid_messages))
    late_door = running_fleet.create_site("late")
    setup.join_fleet(late_door.live_store, running_fleet.get_credential_file("front"))
    door.stop()
    late_door.start()
    running_fleet.wait_until_synchronized(late_door)
    assert late_door.dump_people() == admin.dump_people()
    rejection_rows = admin.run_kiosk("audit", "--fleet", "--json", "--action", "refused").records
    assert "front" in {row["details"]["door"] for row in rejection_rows}


@pytest.mark.parametrize("role", ["door", "admin"])
def test_replay_of_the_current_record_is_reported(running_fleet, role):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    site, other_site = (door, admin) if role == "door" else (admin, door)
    other_site.stop()
    original = fetch_last_message(running_fleet, get_record_subject(running_fleet, "staff-01"))
    publish_message(running_fleet, original.subject, original.data, original.headers)
    (entry,) = wait_until(lambda: list_rejections(site))
    assert "replay" in entry.details["why"]
    if site is admin:
        wait_until(lambda: running_fleet.servers[0].read_data_files().count(original.data) == 1)
        publish_message(running_fleet, original.subject, b"forged")
        wait_until(lambda: admin.member.replica.rejection_count == 2)


def test_list_is_not_confirmed_with_a_record_withheld_or_by_a_connection_alone(running_fleet, monkeypatch):
    admin, (door,) = running_fleet.admin, running_fleet.doors
    door.update_config(fleet={"max_offline_hours": 0.8 / 3600})
    withheld_subject, original_read = get_record_subject(running_fleet, "staff-01"), connection.read_message

    async def read_and_withhold(jetstream, stream_name, subject, after_position):
        message = await original_read(jetstream, stream_name, subject, after_position)
        if message and message.subject == withheld_subject:
            return await original_read(jetstream, stream_name, subject, message.seq)
        return message

    with monkeypatch.context() as patch:
        patch.setattr(connection, "read_message", read_and_withhold)
        admin.live_store.people.update("staff-01", revoked=True)
        admin.enrol_person("staff-03")
        wait_until(lambda: door.get_reason("staff-03") == "list_stale")
        wait_until(lambda: "differs" in (running_fleet.get_door_status("front")["problem"] or ""))
        assert door.get_reason("staff-01") == "list_stale"
    admin.live_store.people.update("staff-01", name="Renamed")
    wait_until(lambda: (door.get_reason("staff-01"), door.get_reason("staff-03")) == ("revoked", "match"))

    admin.stop()
    wait_until(lambda: door.get_reason("staff-03") == "list_stale")


def test_replayed_receipt_does_not_confirm_the_list(running_fleet):
    admin, (door,) = running_fleet.admin, running_fleet.doors

    async def capture_receipt(client):
        subscription = await client.subscribe(f"{REPORT_PREFIX}*")
        report = await subscription.next_msg(15)
        return (await client.request(report.subject, report.data, 15)).data

    receipt = admin.run_with_client(capture_receipt)
    admin.stop()

    async def replay_receipt(client):
        subscription = await client.subscribe(f"{REPORT_PREFIX}*")
        sync_timestamps = set()
        for _ in range(3):
            report = await subscription.next_msg(15)
            sync_timestamps.add(door.live_store.fleet.get_value(LAST_SYNC_KEY))
            await report.respond(receipt)
        return sync_timestamps

    assert len(admin.run_with_client(replay_receipt)) == 1
    assert door.member.replica.rejection_count >= 2


def test_server_stores_no_plaintext_id_name_or_face_and_requires_tls(create_fleet):
    fleet = create_fleet()
    plaintexts = ["staff-secret", "Secret Name", "secret-group", "a secret face"]
    person_id, name, group, face = plaintexts
    fleet.admin.enrol_person(person_id, face.encode(), name=name, groups=(group,))
    fleet.start()
    fleet.doors[0].record_visit(person_id, "one")
    wait_until(fleet.list_event_ids)
    server_data = fleet.servers[0].read_data_files()  # includes every subject and header
    assert fetch_last_message(fleet, get_record_subject(fleet, person_id)).data in server_data
    for plaintext in plaintexts:
        assert plaintext.encode() not in server_data
        assert base64.b64encode(plaintext.encode())[:12] not in server_data
    host, port = fleet.admin.credential.servers[0].split(":")
    with socket.create_connection((host, int(port))) as plain_socket:
        assert json.loads(plain_socket.makefile().readline().removeprefix("INFO"))["tls_required"]


def test_removed_door_cannot_authenticate_and_another_fleets_certificate_is_rejected(create_fleet):
    fleet, other_fleet = create_fleet("front", "removed"), create_fleet()
    setup.remove_door(fleet.admin.live_store, fleet.output_directory, "removed")
    fleet.servers[0].start()

    async def check_connection(credential):
        async with connection.open_connection(credential) as client:
            return client.is_connected

    assert asyncio.run(check_connection(fleet.doors[0].credential))
    with pytest.raises(KioskError, match="Authorization"):
        asyncio.run(check_connection(fleet.doors[1].credential))
    foreign_credential = other_fleet.doors[0].credential.model_copy(
        update={"servers": fleet.admin.credential.servers}
    )
    with pytest.raises(KioskError, match=r"CERTIFICATE_VERIFY_FAILED.*join again"):
        asyncio.run(check_connection(foreign_credential))


def test_door_cannot_modify_the_list_or_another_doors_rows(create_fleet):
    fleet = create_fleet("front", "back")
    admin, (front, back) = fleet.admin, fleet.doors
    admin.enrol_person("staff-01")
    fleet.start()
    back.record_visit("staff-01", "one")
    wait_until(fleet.list_event_ids)
    for site in (admin, front, back):
        site.stop()
    record_subject = get_record_subject(fleet, "staff-01")
    front_audit_subject = AUDIT_PREFIX + front.credential.member
    back_audit_subject = AUDIT_PREFIX + back.credential.member

    async def get_stream_states(client):
        streams = await client.jetstream().streams_info()
        return {info.config.name: (info.config, info.state.messages, info.state.last_seq) for info in streams}

    initial_states = admin.run_with_client(get_stream_states)
    operations = ("STREAM.PURGE", "STREAM.DELETE", "STREAM.UPDATE", "STREAM.MSG.DELETE", "CONSUMER.CREATE")
    api_subjects = [
        f"{prefix}.{operation}.{stream_name}"
        for prefix in ("$JS.API", DOOR_API_PREFIX)
        for operation in operations
        for stream_name in initial_states
    ]
    back_report_subject = REPORT_PREFIX + back.credential.member
    forbidden_subjects = [record_subject, back_audit_subject, back_report_subject, *api_subjects]

    async def send_forbidden_requests(client):
        for subject in forbidden_subjects:
            await client.publish(subject, b'{"seq": 1}')
            async with asyncio.timeout(15):
                while f'violation for publish to "{subject.lower()}"' not in str(client.last_error):
                    await asyncio.sleep(0.002)
            # A permitted request whose reply subject is forbidden.
            await client.publish(f"{DOOR_API_PREFIX}.DIRECT.GET.{LIST_STREAM}", b'{"seq": 1}', reply=subject)
        with pytest.raises(nats.errors.Error, match="rollup not permitted"):
            await client.jetstream().publish(front_audit_subject, b"x", headers={"Nats-Rollup": "all"})
        jetstream = client.jetstream(prefix=DOOR_API_PREFIX)
        assert await connection.read_message(jetstream, LIST_STREAM, record_subject, 0)

    front.run_with_client(send_forbidden_requests)
    assert admin.run_with_client(get_stream_states) == initial_states

    # A copy of another door's rows is invalid under this door's subject.
    copied_payload = fetch_last_message(fleet, back_audit_subject, AUDIT_STREAM).data
    front.run_with_client(lambda client: client.jetstream().publish(front_audit_subject, copied_payload))
    result = admin.run_kiosk("audit", "--fleet", "--json", "--action", "decision")
    assert (result.exit_code, [row["details"]["door"] for row in result.records]) == (1, ["back"])
    assert "front: rejected" in result.stderr


def test_audit_rows_duplicated_by_a_server_are_listed_once(running_fleet):
    (door,) = running_fleet.doors
    door.record_visit("staff-01", "one")
    wait_until(running_fleet.list_event_ids)
    subject = AUDIT_PREFIX + door.credential.member
    publish_message(running_fleet, subject, fetch_last_message(running_fleet, subject, AUDIT_STREAM).data)
    door.record_visit("staff-01", "two")
    wait_until(lambda: "two" in running_fleet.list_event_ids())
    assert running_fleet.list_event_ids() == ["one", "two"]
    assert "is a replay" in running_fleet.admin.run_kiosk("audit", "--fleet").stderr
