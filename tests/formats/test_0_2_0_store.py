"""A 0.2.0 store at schema 3, with its backup and the files beside it."""

import base64
import hashlib
from datetime import UTC, datetime

import pytest

from kiosk import Site
from kiosk.config import load_config
from kiosk.store import ChangeSource
from tests.formats.support import (
    EXPECTED_PEOPLE_0_2_0,
    FIXTURE_DIRECTORY,
    PERSON_DEFAULTS_0_2_0,
    count_rows_by_table,
    execute_sql,
    list_people,
    run_json_in_process,
    select_fields,
)
from tests.support import sites

pytestmark = pytest.mark.parametrize("release", ["0.2.0"])

AUDIT_HEAD = "28:c3322db262015b44c40f7022cf292468b47efe13a66b16b7902b050f8e88f28d"


def list_erased_ids(site_directory):
    with Site.open(site_directory) as site:
        return list(filter(site.store.people.is_erased_id, ["staff-04", "staff-05", "staff-99"]))


def list_withheld_fields(site_directory, person_id, **changes):
    """Return the fields of `changes` that a manual restriction keeps a staff list from applying."""
    with Site.open(site_directory) as site:
        return sorted(site.store.people.plan_changes(person_id, changes, source=ChangeSource.LIST).withheld)


def get_lockdown(site_directory):
    with Site.open(site_directory) as site:
        lockdown = site.get_lockdown()
    return lockdown and (lockdown.scope, lockdown.reason)


def replace_with_empty_store(site_directory):
    (site_directory / "store.db").unlink()
    Site.create(site_directory, offline=True, exist_ok=True).close()


def test_fixture_is_at_schema_3_with_rows_in_every_table(admin_site):
    assert execute_sql(admin_site, "PRAGMA user_version") == [(3,)]
    assert count_rows_by_table(admin_site) == {
        "audit": 28,
        "derived_keys": 2,
        "erased": 6,
        "face_changes": 1,
        "faces": 1,
        "fleet": 8,
        "free_slots": 8,
        "listings": 11,
        "lockouts": 1,
        "manual_restrictions": 10,
        "refusals": 2,
        "settings": 2,
        "sightings": 2,
        "sqlite_sequence": 3,
        "subjects": 5,
        "templates": 1,
        "vault": 25,
    }


def test_people_keep_every_field_and_their_manual_restrictions(admin_site):
    assert list_people(admin_site, PERSON_DEFAULTS_0_2_0) == EXPECTED_PEOPLE_0_2_0
    changes = {"groups": ("büro", "security"), "card": 1002, "valid_from": None, "valid_until": None}
    assert list_withheld_fields(admin_site, "staff-02", **changes) == ["card", "groups", "valid_until"]
    assert list_withheld_fields(admin_site, "gäst-07", single_entry=False) == ["single_entry"]
    with Site.open(admin_site) as site:
        assert sorted(person.id for person in site.store.people.list_visitors()) == ["gäst-06", "gäst-07"]


def test_stored_face_is_unchanged_and_matches_its_probe(admin_site):
    (export,) = run_json_in_process(admin_site, "people", "export", "staff-01")
    assert [hashlib.sha256(base64.b64decode(face)).hexdigest() for face in export["faces"]] == [
        "03ddfd5758fa6a30566f8ec86bc8f4d42768b944d0fff9031663587d76a54feb"
    ]
    with Site.open(admin_site) as site:
        assert site.store.faces.list_file_signatures() == {("staff-01", "723960af1ef3e23a551c8811846faec9")}
        assert site.identify_person(FIXTURE_DIRECTORY / "0.1.0" / "staff-01.jpg").person == "staff-01"


def test_audit_log_keeps_old_values_and_the_new_actions(admin_site):
    assert select_fields(run_json_in_process(admin_site, "audit", "verify"), "ok", "head") == [
        (True, AUDIT_HEAD)
    ]
    entries = run_json_in_process(admin_site, "audit")
    assert select_fields(entries[6]["changes"], "field", "old", "new", "effect") == [
        ("groups", ["büro", "security"], ["security"], "narrows"),
        ("card", 1001, 1011, "widens"),
    ]
    assert select_fields(
        [entries[6], *entries[12:19], entries[27]], "action", "person", "reason", "note"
    ) == [
        ("set", "staff-01", None, "Ticket № 2"),
        ("decision", "staff-01", "inconclusive", None),
        ("lockdown", None, None, "Drill"),
        ("release", None, None, "Drill ended"),
        ("lockdown", None, None, "Broken lock ✗"),
        ("decision", None, "operator", "Courier"),
        ("escalation", "staff-01", None, None),
        ("escalation", None, None, None),
        ("lockdown", None, None, "Evacuation"),
    ]
    assert select_fields([entries[16]["details"]], "by", "override") == [("operator-01", True)]


def test_sightings_and_escalations_keep_their_time_and_origin(admin_site):
    assert select_fields(run_json_in_process(admin_site, "presence"), "person", "last_seen", "origin") == [
        ("staff-02", "2026-03-02T09:00:00.250Z", "replay"),
        ("staff-01", "2026-03-02T08:00:00.250Z", "live"),
    ]
    now, live_end = datetime(2999, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, 0, 10, tzinfo=UTC)
    with Site.open(admin_site) as site:
        assert site.store.escalations.get_active(now) == {"staff-01": live_end}
        assert site.store.escalations.get_active(now, is_replay=True) == {
            "staff-01": live_end,
            None: datetime(2999, 1, 1, 1, 10, tzinfo=UTC),
        }


def test_store_keeps_both_lockdowns_and_the_erased_ids_without_the_other_files(admin_site):
    for name in "store.lockdown", "store.db-erased", "store.db-access":
        (admin_site / name).unlink()
    key_file = admin_site / "store.key"
    key_file.write_text(key_file.read_text().split()[0])  # staff-04 was hashed under the retired key
    assert list_erased_ids(admin_site) == ["staff-04", "staff-05"]
    assert get_lockdown(admin_site) == ("fleet", "Evacuation")
    with Site.open(admin_site) as site:
        site.release_lockdown(fleet=True)
    assert get_lockdown(admin_site) == ("door", "Broken lock ✗")


def test_lockdown_file_and_erased_file_apply_after_the_store_is_lost(admin_site):
    replace_with_empty_store(admin_site)
    assert get_lockdown(admin_site) == ("door", "")
    assert list_erased_ids(admin_site) == ["staff-04", "staff-05"]
    with Site.open(admin_site) as site:
        assert site.store.people.is_erased_id("STAFF-04")  # the hash of the case-folded id
        assert "staff-04" in site.store.erased_ids  # the hash of the exact id
        assert "STAFF-04" not in site.store.erased_ids


def test_access_file_keeps_the_restrictions_that_followed_the_backup(admin_site, release_directory):
    (admin_site / "store.db").unlink()
    result = run_json_in_process(admin_site, "restore", release_directory / "site.backup")
    assert select_fields(result, "restored", "erased_since", "unverified") == [(5, 1, [])]
    assert list_people(admin_site, PERSON_DEFAULTS_0_2_0) == EXPECTED_PEOPLE_0_2_0
    changes = {"groups": ("büro", "security"), "card": 1002, "valid_until": None}
    assert list_withheld_fields(admin_site, "staff-02", **changes) == ["card", "groups", "valid_until"]


def test_backup_restores_people_policy_lockdown_and_erased_ids_into_a_new_site(
    admin_site, release_directory, tmp_path
):
    site = sites.Site(tmp_path / "new").directory
    arguments = release_directory / "site.backup", "--key-file", admin_site / "store.key"
    assert select_fields(run_json_in_process(site, "restore", *arguments), "backup_time") == [
        ("2027-01-07T20:27:42Z",)
    ]
    expected = EXPECTED_PEOPLE_0_2_0
    assert list_people(site, PERSON_DEFAULTS_0_2_0) == expected | {
        "gäst-06": expected["gäst-06"] | {"revoked": False},
        "staff-02": expected["staff-02"]
        | {"groups": ["büro", "security"], "card": 1002, "valid_until": "2999-06-30T17:00:00+02:00"},
        "staff-05": PERSON_DEFAULTS_0_2_0 | {"name": "Test Name 05", "card": 1005, "consent": "yes"},
    }
    assert load_config(site).policy.to_settings() == {
        "timezone": "Europe/Berlin",
        "schedules": {"security": ["always"], "büro": ["mon-fri 07:00-19:00"]},
        "holidays": ["2026-12-25"],
        "clock": "trusted",
        "escalation": {"failures": 12},
    }
    assert get_lockdown(site) == ("door", "Broken lock ✗")
    assert list_erased_ids(site) == ["staff-04"]
    assert list_withheld_fields(site, "staff-01", groups=("büro", "security"), card=1001) == [
        "card",
        "groups",
    ]
