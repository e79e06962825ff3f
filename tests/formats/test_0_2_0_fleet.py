"""0.2.0 fleet records, audit rows and reports, on a NATS server with the 0.2.0 configuration."""

import json

import pytest

from kiosk import Site
from kiosk.fleet.reports import StoredReport
from tests.formats.fleet_server import request_receipt, start_fleet_process
from tests.formats.support import (
    EXPECTED_PEOPLE_0_2_0,
    PERSON_DEFAULTS_0_2_0,
    TIMEOUT_S,
    execute_sql,
    list_people,
    run_json_in_process,
    select_fields,
)
from tests.support import sites
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.fleet, pytest.mark.parametrize("release", ["0.2.0"])]

LIST_DIGEST = "1af8b10204f07009fdfee3bb77703bdb1cc473db7cb4f75aaee39b0fddbaa886"


def get_door_status(site, *names):
    """Return the fields `names` of the door `front`. The exit code depends on the age of its report."""
    statuses = run_json_in_process(site, "fleet", "status", exit_codes=(0, 1))
    return next(tuple(status[name] for name in names) for status in statuses if status["door"] == "front")


def test_new_door_reads_times_passes_and_the_lockdown(nats_server, tmp_path):
    door = sites.Site(tmp_path / "new").directory
    run_json_in_process(door, "fleet", "join", nats_server.fleet_directory / "front.json")
    with start_fleet_process(door):
        sql = "SELECT value FROM fleet WHERE name = 'position'"
        wait_until(lambda: execute_sql(door, sql) == [("11",)], TIMEOUT_S)

    assert list_people(door, PERSON_DEFAULTS_0_2_0) == EXPECTED_PEOPLE_0_2_0
    assert get_door_status(door, "groups") == (["security"],)  # from `suspended_members`
    with Site.open(door) as site:
        assert site.get_lockdown().model_dump(include={"scope", "reason"}) == {
            "scope": "fleet",
            "reason": "Evacuation",
        }
        assert site.store.fleet.rules.lockdown_version == 1799353662512808


def test_administering_site_reads_reports_and_audit_rows(nats_server, admin_site):
    names = "origin", "lockdown", "confirmed", "rows_waiting"
    assert get_door_status(admin_site, *names) == (None, True, True, 0)  # the stored report
    with start_fleet_process(admin_site):
        receipt = wait_until(lambda: request_receipt(nats_server), TIMEOUT_S)
        wait_until(lambda: get_door_status(admin_site, *names) == ("replay", True, True, 7), TIMEOUT_S)
    assert receipt == {"position": 11, "digest": LIST_DIGEST}
    with Site.open(admin_site) as site:
        member_id = json.loads((nats_server.fleet_directory / "front.json").read_text())["member"]
        report = StoredReport.load(site.store.fleet, member_id).report
    assert (report.protocol, report.digest) == (2, LIST_DIGEST)

    entries = run_json_in_process(admin_site, "audit", "--fleet", "--action", "set")
    assert [select_fields(entry["changes"], "field", "old", "new") for entry in entries] == [
        [("groups", ["büro", "security"], ["security"])],
        [
            ("groups", ["büro", "security"], ["security"]),
            ("valid_until", "2999-06-30T17:00:00+02:00", "2998-06-30T12:15:00+02:00"),
        ],
    ]
