"""0.1.0 fleet credentials, records, audit rows and reports, on a NATS server with the 0.1.0 configuration."""

import json

import pytest

from kiosk import Site
from tests.formats.fleet_server import request_receipt, start_fleet_process
from tests.formats.support import (
    EXPECTED_PEOPLE,
    TIMEOUT_S,
    create_site,
    execute_sql,
    list_people,
    run_json,
    select_fields,
)
from tests.support.waiting import wait_until


def get_door_statuses(site):
    """The exit code depends on the age of the stored reports, so both 0 and 1 are accepted."""
    return run_json(site, "fleet", "status", exit_codes=(0, 1))


def test_administering_store_keeps_members_and_reports(admin_site):
    names = "door", "groups", "daemon", "people", "changes_behind", "barred_here"
    assert select_fields(get_door_statuses(admin_site), *names) == [
        ("admin", ["everyone"], "not running", 4, 0, []),
        ("front", ["büro", "security"], "not running", 4, 0, ["gäst-05"]),
    ]


def test_door_store_keeps_the_list_and_its_local_revocation(release_directory):
    door = release_directory / "door"
    assert list_people(door) == EXPECTED_PEOPLE | {"gäst-05": EXPECTED_PEOPLE["gäst-05"] | {"revoked": True}}
    assert select_fields(get_door_statuses(door), "door", "groups", "barred_here") == [
        ("front", ["büro", "security"], ["gäst-05"])
    ]
    assert select_fields(run_json(door, "audit", "verify"), "ok", "head") == [
        (True, "14:6f48769342d385b1c4d69355bf50f509a03384249e4408748022d08127cd18e9")
    ]


def test_administering_credential_derives_the_same_server_keys(admin_site, release_directory, tmp_path):
    run_json(admin_site, "fleet", "add-door", tmp_path / "output", "new")
    actual, expected = tmp_path / "output" / "server-1", release_directory / "fleet" / "server-1"
    for name in "tls.crt", "tls.key":
        assert (actual / name).read_text() == (expected / name).read_text()
    actual_accounts = json.loads((actual / "nats.conf").read_text())["accounts"]
    expected_accounts = json.loads((expected / "nats.conf").read_text())["accounts"]
    for name in "fleet", "door-5bc94e334ef6a88b":
        assert actual_accounts[name]["users"][0]["nkey"] == expected_accounts[name]["users"][0]["nkey"]
    assert "door-78213aaa21a1d4ff" not in actual_accounts  # the removed door


@pytest.mark.fleet
def test_new_door_joins_with_the_credential_and_reads_every_record(nats_server, release_directory, tmp_path):
    door = create_site(tmp_path / "new")
    assert run_json(door, "fleet", "join", release_directory / "fleet" / "front.json") == [{"door": "front"}]
    with start_fleet_process(door):
        wait_until(
            lambda: execute_sql(door, "SELECT value FROM fleet WHERE name = 'position'") == [("14",)],
            TIMEOUT_S,
        )

    assert list_people(door) == EXPECTED_PEOPLE
    assert execute_sql(door, "SELECT lower(hex(subject)) FROM erased") == [
        ("74b9d4dca0db6393ff1aaf45caaeccb8",)
    ]
    assert select_fields(get_door_statuses(door), "door", "groups") == [("front", ["büro", "security"])]
    ((rules,),) = execute_sql(door, "SELECT value FROM fleet WHERE name = 'rules'")
    assert select_fields([json.loads(rules)["hours"]], "timezone", "holidays", "schedules") == [
        (
            "Europe/Berlin",
            ["2026-12-25"],
            {"security": ["always"], "büro": ["mon-fri 07:00-19:00", "holiday 22:00-02:00"]},
        )
    ]
    (decision,) = run_json(door, "identify", release_directory / "staff-01.jpg")
    assert decision["person"] == "staff-01"


@pytest.mark.fleet
def test_audit_stream_keeps_the_decisions_of_both_sites(nats_server, admin_site):
    entries = run_json(admin_site, "audit", "--fleet", "--action", "decision")
    rows = [entry | entry["details"] for entry in entries]
    assert select_fields(rows, "door", "time", "outcome", "reason", "person", "erased", "score") == [
        ("admin", "2026-03-02T08:00:00.250Z", "granted", "match", "staff-02", False, 7.25),
        ("admin", "2026-03-02T08:01:00.250Z", "denied", "spoof", "staff-01", False, 5.5),
        ("admin", "2026-03-02T08:02:00.250Z", "denied", "unknown", None, False, 1.5),
        ("admin", "2026-03-02T08:03:00.250Z", "seen", "match", None, True, 6.0),
        ("front", "2026-03-02T08:04:00.250Z", "granted", "match", "staff-02", False, 6.75),
        ("front", "2026-03-02T08:05:00.250Z", "denied", "revoked", "staff-03", False, 5.25),
    ]


@pytest.mark.fleet
def test_report_is_stored_and_answered_with_a_receipt_in_the_released_format(nats_server, admin_site):
    def compute_digest():
        with Site.open(admin_site) as site:
            return site.store.fleet.compute_digest()

    assert compute_digest() == "fc393a40f5ce337ac66d37f805120f201bcc26aaccf497ff3fe6b9cb521759be"
    with start_fleet_process(admin_site):
        # The report has a door's revocation, which the administering site appends to the 14 records.
        wait_until(
            lambda: request_receipt(nats_server) == {"position": 15, "digest": compute_digest()}, TIMEOUT_S
        )
        assert list_people(admin_site)["staff-01"]["revoked"]
        wait_until(lambda: get_door_statuses(admin_site)[1]["daemon"] == "no_camera", TIMEOUT_S)
    names = "door", "people", "rows_waiting", "refused", "changes_behind", "barred_here"
    assert select_fields(get_door_statuses(admin_site), *names)[1] == ("front", 4, 7, 2, 1, ["staff-01"])


@pytest.mark.fleet
def test_existing_sites_replicate_a_new_revocation(nats_server, admin_site, release_directory):
    door = release_directory / "door"
    run_json(admin_site, "people", "revoke", "staff-02")
    with start_fleet_process(admin_site), start_fleet_process(door):
        wait_until(lambda: list_people(door)["staff-02"]["revoked"], TIMEOUT_S)
    revocations = {person: record["revoked"] for person, record in list_people(door).items()}
    assert revocations == {"gäst-05": True, "staff-01": False, "staff-02": True, "staff-03": True}
    assert run_json(door, "audit", "--action", "refused") == []
