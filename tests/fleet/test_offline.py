"""Behaviour that needs no server: staleness, message authentication, and the commands' validation."""

import json
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiosk.errors import KioskError
from kiosk.fleet.keys import MessageCipher, RejectedMessageError
from kiosk.fleet.replica import Record, Replica
from kiosk.policy.clock import Clock
from kiosk.policy.fleet import LAST_SYNC_KEY, Timestamp
from tests.support.sites import Site

pytestmark = pytest.mark.fleet
SECONDS_PER_HOUR = 3600


@pytest.fixture
def unconfirmed_door(create_fleet):
    """Return a door whose list was copied without a server, and so was never confirmed."""
    fleet = create_fleet()
    fleet.admin.enrol_person("staff-01")
    source, target = Replica(fleet.admin.live_store), Replica(fleet.doors[0].live_store)
    while key := source.fleet.get_next_pending_key():
        target.apply_record(key, source.issue_record(key))
    return fleet.doors[0]


def test_unconfirmed_door_grants_nothing(unconfirmed_door):
    assert unconfirmed_door.get_reason("staff-01") == "list_stale"
    assert unconfirmed_door.record_visit("staff-01", "one").outcome == "denied"


@pytest.mark.parametrize(
    ("boot_id", "uptime_hours", "wall_hours", "is_clock_trusted", "expected_reason"),
    [
        ("same", 71, 71, True, "match"),
        ("same", 73, 73, True, "list_stale"),
        ("same", 73, -500, True, "list_stale"),  # the clock stepped back
        ("same", 1, 500, True, "match"),  # the clock stepped forward
        ("same", 1, -400_000, False, "match"),
        ("next", 1, 71, True, "match"),
        ("next", 1, 73, True, "list_stale"),
        ("next", 73, 1, True, "list_stale"),
        ("next", 1, -1, True, "list_stale"),
        ("next", 1, 1, False, "list_stale"),
    ],
)
def test_offline_limit_holds_across_reboots_and_clock_steps(
    unconfirmed_door, monkeypatch, boot_id, uptime_hours, wall_hours, is_clock_trusted, expected_reason
):
    last_sync = Timestamp(boot="same", uptime_s=0, wall_s=time.time())
    unconfirmed_door.live_store.fleet.set_value(LAST_SYNC_KEY, last_sync.model_dump_json())
    now = Timestamp(
        boot=boot_id,
        uptime_s=uptime_hours * SECONDS_PER_HOUR,
        wall_s=last_sync.wall_s + wall_hours * SECONDS_PER_HOUR,
    )
    monkeypatch.setattr(Timestamp, "now", lambda: now)
    monkeypatch.setattr(Clock, "is_trusted", lambda *_: is_clock_trusted)
    assert unconfirmed_door.get_reason("staff-01") == expected_reason


def test_door_can_revoke_locally_but_change_nothing_else(unconfirmed_door):
    door = unconfirmed_door
    with pytest.raises(KioskError, match="administering site"):
        door.enrol_person("staff-02")
    for command in [
        ("people", "set", "staff-01", "--groups", "guards"),
        ("fleet", "reissue"),
        ("fleet", "set-door", "front", "--groups", "a"),
        ("fleet", "add-door", door.directory, "b"),
    ]:
        assert "administering site" in door.run_kiosk(*command).error_message
    assert [person.groups for person in door.live_store.people.list_all()] == [()]
    for subcommand, is_revoked in [("revoke", True), ("restore", False)]:
        assert door.run_kiosk("people", subcommand, "staff-01").exit_code == 0
        assert door.live_store.people.get_required("staff-01").revoked == is_revoked


def test_reenrolled_id_replaces_the_old_subject_in_either_record_order(create_fleet):
    fleet = create_fleet("front", "back")
    admin_store = fleet.admin.live_store
    source, records = Replica(admin_store), []
    for face_data in (b"old", b"new"):
        fleet.admin.enrol_person("staff-01", face_data)
        key = admin_store.people.get_subject("staff-01").hex() + ".faces"
        records.append((key, source.issue_record(key)))
        admin_store.erase_person("staff-01")
    for door, ordered_records in zip(fleet.doors, (records, records[::-1]), strict=True):
        for key, record in ordered_records:
            Replica(door.live_store).apply_record(key, record)
        assert [faces[0].data for _, faces in door.dump_people()] == [b"new"]
        # Faces that arrive before the person's details grant nothing.
        assert door.get_reason("staff-01") == "revoked"
        assert "administering site" in door.run_kiosk("people", "restore", "staff-01").error_message


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_corrupt_truncated_or_misdirected_message_is_rejected(data):
    cipher = MessageCipher.from_secret(bytes(32), "list")
    payload = cipher.seal_message("original", Record(version=5))
    assert cipher.open_message("original", payload, Record).version == 5
    index = data.draw(st.integers(0, len(payload) - 1))
    corrupt_byte = payload[index] ^ data.draw(st.integers(1, 255))
    corrupt_payload = payload[:index] + bytes([corrupt_byte]) + payload[index + 1 :]
    for context, invalid_payload in [
        ("original", corrupt_payload),
        ("original", payload[:index]),
        ("other", payload),
    ]:
        with pytest.raises(RejectedMessageError):
            cipher.open_message(context, invalid_payload, Record)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--server 127.0.0.1:1 --server 127.0.0.1:2", "three"),
        ("--server 127.0.0.1:99999", "HOST:PORT"),
        ('--server a"b', "HOST:PORT"),
        ("--server 127.0.0.1 --door ../up", "letters"),
        ("--server 127.0.0.1 --door a --door A", "already"),
        ("--server 127.0.0.1 --door a=", "groups"),
    ],
)
def test_invalid_init_writes_no_files_and_creates_no_fleet(tmp_path, options, expected_message):
    site, output_directory = Site(tmp_path / "site"), tmp_path / "output"
    result = site.run_kiosk("fleet", "init", output_directory, *options.split())
    assert expected_message in result.error_message
    assert not output_directory.exists()
    assert "no fleet" in site.run_kiosk("fleet", "status").error_message


def test_join_requires_an_empty_site_and_a_door_credential(create_fleet, tmp_path):
    fleet, other_fleet = create_fleet(), create_fleet()
    credential_file, site = fleet.get_credential_file("front"), fleet.create_site("used")
    assert {path.stat().st_mode & 0o077 for path in fleet.output_directory.rglob("*")} == {0}
    assert fleet.admin.credential.secret not in [door.credential.secret for door in fleet.doors]
    newer_file = tmp_path / "version-2.json"
    newer_file.write_text(json.dumps(json.loads(credential_file.read_text()) | {"version": 2}))
    assert "is newer" in site.run_kiosk("fleet", "join", newer_file).error_message
    server_config_file = fleet.output_directory / "server-1/nats.conf"
    assert "not a door's" in site.run_kiosk("fleet", "join", server_config_file).error_message
    site.enrol_person("staff-01")
    assert "locally enrolled people" in site.run_kiosk("fleet", "join", credential_file).error_message
    for member_site in (fleet.admin, other_fleet.doors[0]):
        assert "already" in member_site.run_kiosk("fleet", "join", credential_file).error_message


def test_search_reports_a_stopped_server(create_fleet):
    assert "cannot connect to the fleet" in create_fleet().admin.run_kiosk("audit", "--fleet").error_message


def test_standalone_site_imports_no_fleet_module(tmp_path):
    site = Site(tmp_path / "site")
    script = f"""
import sys, kiosk.cli, kiosk.policy
try:
    kiosk.cli.main(["audit", "--config", {str(site.config_file)!r}])
finally:
    print([name for name in sys.modules if name.startswith(("kiosk.fleet", "nats", "cryptography"))])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "[]\n"), result.stderr
