"""A 0.1.0 store at schema 2 with its faces, templates and backup, and a site calibration."""

import base64
import hashlib

import pytest

from tests.formats.support import (
    EXPECTED_PEOPLE,
    count_rows_by_table,
    create_site,
    execute_sql,
    list_people,
    run_json,
    run_kiosk,
    select_fields,
)

AUDIT_HEAD = "38:cbada191ec50b0e82b5393efd4c897f3b32dad6d824c1efdb51acc30d50a2a5f"
SCORE_TOLERANCE = 0.05  # the default of `kiosk replay --tolerance`


def assert_faces_match(site, release_directory, recording_file):
    """staff-01 was enrolled from a photo, and staff-02 with depth."""
    (decision,) = run_json(site, "identify", release_directory / "staff-01.jpg", "--scores")
    assert (decision["person"], decision["reason"]) == ("staff-01", "no_depth")
    assert decision["scores"] == pytest.approx({"staff-01": 9.508, "staff-02": -3.174}, abs=SCORE_TOLERANCE)
    decisions = run_json(
        site, "replay", recording_file, "--expect", release_directory / "expected-decisions.jsonl"
    )
    assert select_fields(decisions, "outcome", "person", "liveness") == [("granted", "staff-02", "live")]


def test_fixture_is_at_schema_2_with_rows_in_every_table(admin_site):
    assert execute_sql(admin_site, "PRAGMA user_version") == [(2,)]
    assert count_rows_by_table(admin_site) == {
        "audit": 37,
        "erased": 1,
        "face_changes": 3,
        "faces": 2,
        "fleet": 8,
        "free_slots": 8,
        "listings": 11,
        "lockouts": 3,
        "settings": 2,
        "sqlite_sequence": 3,
        "subjects": 4,
        "templates": 2,
        "vault": 21,
    }


def test_people_keep_every_field(admin_site):
    assert list_people(admin_site) == EXPECTED_PEOPLE


def test_card_index_finds_the_card_holder(admin_site):
    result = run_kiosk("people", "set", "staff-02", "--card", 1001, "--config", admin_site, exit_codes=(2,))
    assert "staff-01" in result.stderr


def test_lockouts_keep_their_expiry_and_origin(admin_site):
    assert sorted(select_fields(run_json(admin_site, "lockout", "list"), "person", "until", "origin")) == [
        ("gäst-05", "2999-01-01T00:05:00Z", "live"),
        ("staff-03", "2999-01-01T01:05:00Z", "replay"),
    ]


def test_pruned_audit_chain_verifies_and_can_be_extended(admin_site):
    result = run_json(admin_site, "audit", "verify")
    assert select_fields(result, "ok", "entries", "head") == [(True, 37, AUDIT_HEAD)]
    run_json(admin_site, "people", "set", "staff-02", "--name", "Test Name 02b")
    result = run_json(admin_site, "audit", "verify", "--anchor", AUDIT_HEAD)
    assert select_fields(result, "ok", "entries") == [(True, 38)]


def test_audit_log_keeps_every_action_with_its_person_and_note(admin_site):
    entries = run_json(admin_site, "audit")
    assert select_fields(entries, "seq", "action", "person", "erased", "note") == [
        (2, "enrol", "staff-01", False, "Ticket № 1"),
        (3, "faces", "staff-01", False, "Ticket № 1"),
        (4, "enrol", "staff-02", False, None),
        (5, "faces", "staff-02", False, None),
        (6, "set", "staff-02", False, None),
        (7, "enrol", "staff-03", False, None),
        (8, "enrol", "gäst-05", False, None),
        (9, "enrol", None, True, None),
        (10, "faces", None, True, None),
        (11, "decision", "staff-02", False, None),
        (12, "decision", "staff-01", False, None),
        (13, "decision", None, False, None),
        (14, "decision", None, True, None),
        (15, "prune", None, False, None),
        (16, "setting", None, False, None),
        (17, "lockout", "staff-02", False, None),
        (18, "lift", "staff-02", False, "False alarm"),
        (19, "lockout", "gäst-05", False, None),
        (20, "lockout", "staff-03", False, None),
        (21, "revoke", "staff-02", False, None),
        (22, "reinstate", "staff-02", False, None),
        (23, "export", "gäst-05", False, None),
        (24, "setting", None, False, None),
        (25, "setting", None, False, None),
        (26, "setting", None, False, None),
        (27, "setting", None, False, None),
        (28, "setting", None, False, None),
        (29, "fleet", None, False, None),
        (30, "fleet", None, False, None),
        (31, "fleet", None, False, None),
        (32, "fleet", None, False, None),
        (33, "backup", None, False, None),
        (34, "restore", None, False, None),
        (35, "revoke", "staff-03", False, "Card lost \N{EN DASH} reported"),
        (36, "erase", None, True, "Erasure request 12"),
        (37, "rotate_key", None, False, None),
        (38, "refused", None, False, None),
    ]
    assert entries[0]["details"] == {
        "by": "root",
        "name": "changed",
        "groups": ["büro", "security"],
        "card": "changed",
        "valid_from": "2020-02-29",
        "valid_until": "2999-12-31",
        "consent": "changed",
    }


def test_audit_log_keeps_decisions(admin_site):
    entries = run_json(admin_site, "audit", "--action", "decision")
    assert select_fields(entries, "time", "outcome", "reason", "name") == [
        ("2026-03-02T08:00:00.250Z", "granted", "match", "Test Name 02"),
        ("2026-03-02T08:01:00.250Z", "denied", "spoof", "Test Name 01 äöü 测试"),
        ("2026-03-02T08:02:00.250Z", "denied", "unknown", None),
        ("2026-03-02T08:03:00.250Z", "seen", "match", None),
    ]
    details = [entry["details"] for entry in entries]
    assert select_fields(details, "score", "liveness", "visit", "terminal", "origin", "event") == [
        (7.25, "live", 1, "office", "live", "00000000-0000-4000-8000-000000000001"),
        (5.5, "spoof", 2, "office", "live", "00000000-0000-4000-8000-000000000002"),
        (1.5, "live", 3, "office", "replay", "00000000-0000-4000-8000-000000000003"),
        (6.0, "unchecked", 4, "office", "live", "00000000-0000-4000-8000-000000000004"),
    ]


@pytest.mark.parametrize(
    ("person", "expected_digest"),
    [
        ("staff-01", "03ddfd5758fa6a30566f8ec86bc8f4d42768b944d0fff9031663587d76a54feb"),
        ("staff-02", "dabc9b68bf92190758bf17a2725290871d88a640464a48118fb28748ccc5283f"),
    ],
    ids=["photo", "depth"],
)
def test_export_returns_the_stored_face_unchanged(admin_site, person, expected_digest):
    (export,) = run_json(admin_site, "people", "export", person)
    digests = [hashlib.sha256(base64.b64decode(face)).hexdigest() for face in export["faces"]]
    assert digests == [expected_digest]


def test_cached_templates_match_their_probes(admin_site, release_directory, recording_file):
    assert_faces_match(admin_site, release_directory, recording_file)


def test_templates_rebuilt_from_the_stored_faces_match_their_probes(
    admin_site, release_directory, recording_file
):
    execute_sql(admin_site, "DELETE FROM templates")
    assert_faces_match(admin_site, release_directory, recording_file)


def test_backup_restores_into_a_new_site_with_the_retired_key(admin_site, release_directory, tmp_path):
    site, retired_key_file = create_site(tmp_path / "new"), tmp_path / "retired.key"
    retired_key_file.write_text((admin_site / "store.key").read_text().split()[1])
    run_json(site, "restore", release_directory / "site.backup", "--key-file", retired_key_file)

    people = list_people(site)
    assert select_fields([people.pop("staff-04")], "name", "card", "faces") == [("Test Name 04", 1004, 1)]
    assert people == EXPECTED_PEOPLE | {"staff-03": EXPECTED_PEOPLE["staff-03"] | {"revoked": False}}
    assert select_fields(run_json(site, "audit", "verify"), "ok") == [(True,)]
    decisions = run_json(site, "audit", "--action", "decision")
    assert [entry["person"] for entry in decisions] == ["staff-02", "staff-01", None, "staff-04"]
    doors = run_json(site, "fleet", "status", exit_codes=(1,))  # no door has reported to the new site
    assert select_fields(doors, "door", "groups") == [
        ("admin", ["everyone"]),
        ("front", ["büro", "security"]),
    ]


def test_restore_keeps_the_later_revocation_and_erasure(admin_site, release_directory):
    result = run_json(admin_site, "restore", release_directory / "site.backup")
    assert select_fields(result, "restored", "erased_since", "enrolled_since") == [(4, 1, 0)]
    assert list_people(admin_site) == EXPECTED_PEOPLE


def test_erased_file_keeps_the_erasure_after_the_store_is_lost(admin_site, release_directory, recording_file):
    (admin_site / "store.db").unlink()
    run_json(admin_site, "restore", release_directory / "site.backup")
    assert list(list_people(admin_site)) == ["gäst-05", "staff-01", "staff-02", "staff-03"]
    # A restored fleet site recognises its people, but grants nothing until it has read the server's list.
    decisions = run_json(admin_site, "replay", recording_file)
    assert select_fields(decisions, "person", "reason") == [("staff-02", "list_stale")]


def test_calibration_determines_the_scores(admin_site, release_directory, recording_file):
    options = "--set", "recognition.calibration=../calibration.json"
    options += "--set", "recognition.stranger_rate=0.046"
    (decision,) = run_json(admin_site, "identify", release_directory / "staff-01.jpg", "--scores", *options)
    assert decision["scores"] == pytest.approx({"staff-01": 17.59, "staff-02": 0.427}, abs=SCORE_TOLERANCE)
    (decision,) = run_json(admin_site, "replay", recording_file, *options)
    assert (decision["outcome"], decision["person"]) == ("granted", "staff-02")
    assert decision["score"] == pytest.approx(6.453, abs=SCORE_TOLERANCE)


def test_calibration_rejects_a_stranger_rate_below_its_minimum(admin_site, release_directory):
    options = "--config", admin_site, "--set", "recognition.calibration=../calibration.json"
    assert (
        "0.046" in run_kiosk("identify", release_directory / "staff-01.jpg", *options, exit_codes=(2,)).stderr
    )
