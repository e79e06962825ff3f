import base64
import json
import unicodedata
from datetime import UTC, datetime, timedelta

import pytest

from kiosk.store import Person


def test_details_are_set_shown_and_cleared(populated_site):
    options = ["--name", "[red]김[/]", "--groups", "Staff, night", "--group", "lab", "--card", 2**36 + 1]
    assert (
        populated_site.run_kiosk(
            "people", "set", "staff-01", *options, "--valid-until", "31.12.2030"
        ).exit_code
        == 0
    )
    (shown_record,) = populated_site.run_kiosk("people", "show", "staff-01", "--json").records
    assert (shown_record["groups"], shown_record["card"]) == (["lab", "night", "staff"], 2**36 + 1)
    assert (shown_record["valid_until"], shown_record["faces"]) == ("2030-12-31", 1)
    assert "[red]김[/]" in populated_site.run_kiosk("people", "list").stdout
    (cleared_record,) = populated_site.run_kiosk(
        "people", "set", "staff-01", "--card", "", "--groups", "", "--json"
    ).records
    assert (cleared_record["card"], cleared_record["groups"], cleared_record["name"]) == (
        None,
        [],
        "[red]김[/]",
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["staff-09", "--name", "x"], "staff-09"),
        (["staff-01"], "nothing to set"),
        (["staff-01", "--card", "2"], "belongs to staff-02"),
        (["staff-01", "--card", "9" * 19], "card number"),
        (["staff-01", "--name", "\x1b[2J"], "control character"),
        (["staff-01", "--name", "x" * 2000], "longer"),
        (["staff-01", "--valid-until", "01/02/2030"], "2030-01-02 or 2030-02-01"),
        (["staff-01", "--valid-from", "2030-02-01", "--valid-until", "2030-01-01"], "before"),
    ],
)
def test_invalid_details_change_nothing(populated_site, arguments, expected_message):
    original_records = populated_site.run_kiosk("people", "list", "--json").records
    assert expected_message in populated_site.run_kiosk("people", "set", *arguments).error_message
    assert populated_site.run_kiosk("people", "list", "--json").records == original_records


def test_person_id_is_unicode_normalized(site_store):
    site_store.people.add(Person(unicodedata.normalize("NFD", " é-01")))
    assert site_store.people.get_required("é-01").id == "é-01"


def test_revocation_and_reinstatement_are_audited_once_with_the_reason(populated_site):
    results = [
        populated_site.run_kiosk("people", command, "staff-01", "--reason", "lost badge", "--json").records[0]
        for command in ("revoke", "revoke", "restore")
    ]
    assert [(record["result"], record["revoked"]) for record in results] == [
        ("revoked", True),
        ("unchanged", True),
        ("restored", False),
    ]
    entries = populated_site.run_kiosk("audit", "--last", 2, "--json").records
    assert [(entry["action"], entry["note"]) for entry in entries] == [
        ("revoke", "lost badge"),
        ("reinstate", "lost badge"),
    ]


def test_erasure_requires_confirmation_and_leaves_a_valid_anonymous_log(populated_site):
    populated_site.run_kiosk("people", "set", "staff-01", "--name", "Other Name", "--reason", "Name 1 asked")
    assert "--yes" in populated_site.run_kiosk("people", "erase", "staff-01").error_message
    assert populated_site.run_kiosk("people", "erase", "staff-01", "--yes", "--reason", "left").exit_code == 0
    assert [record["person"] for record in populated_site.run_kiosk("people", "list", "--json").records] == [
        "staff-02"
    ]
    audit_result = populated_site.run_kiosk("audit", "--json")
    assert not any(identifier in audit_result.stdout for identifier in ("staff-01", "Name 1", "Other Name"))
    assert (audit_result.records[-1]["action"], audit_result.records[-1]["note"]) == ("erase", "left")
    assert populated_site.run_kiosk("audit", "verify").exit_code == 0


def test_export_contains_only_that_persons_data(populated_site, tmp_path):
    output_path = tmp_path / "mine.json"
    assert populated_site.run_kiosk("people", "export", "staff-01", output_path).exit_code == 0
    data = json.loads(output_path.read_text())
    assert (data["name"], base64.b64decode(data["faces"][0])) == ("Name 1", b"face 1")
    assert [entry["action"] for entry in data["audit"]] == ["enrol", "faces"]
    assert "staff-02" not in output_path.read_text()
    assert output_path.stat().st_mode & 0o077 == 0
    assert (
        "already exists"
        in populated_site.run_kiosk("people", "export", "staff-02", output_path).error_message
    )


def test_group_without_a_schedule_causes_a_warning(populated_site):
    populated_site.update_config(policy={"schedules": {"staff": "always"}})
    assert (
        "no group that has a schedule"
        in populated_site.run_kiosk("people", "set", "staff-01", "--groups", "staf").stderr
    )
    assert populated_site.run_kiosk("people", "set", "staff-01", "--groups", "staff").stderr == ""


def test_refused_export_is_not_audited(populated_site):
    assert (
        "already exists"
        in populated_site.run_kiosk("people", "export", "staff-01", populated_site.config_file).error_message
    )
    assert populated_site.run_kiosk("audit", "--action", "export", "--json").records == []


def list_states(site):
    return [record["state"] for record in site.run_kiosk("people", "list", "--json").records]


def test_end_date_takes_effect_although_another_option_is_invalid(populated_site):
    result = populated_site.run_kiosk(
        "people", "set", "staff-01", "--valid-until", "yesterday", "--card", "x"
    )
    assert (result.exit_code, list_states(populated_site)) == (1, ["expired", "active"])
    assert "card: 'x'" in result.stderr
    result = populated_site.run_kiosk("people", "set", "staff-01", "--valid-until", "")
    assert "-> none (widens access)" in result.stdout


def test_unknown_id_does_not_prevent_the_revocation_of_the_others(populated_site):
    result = populated_site.run_kiosk("people", "revoke", "staff-01", "staff-09", "staff-02")
    assert (result.exit_code, list_states(populated_site)) == (1, ["revoked", "revoked"])
    assert "staff-09" in result.stderr
    assert populated_site.run_kiosk("people", "erase", "staff-01", "staff-02", "--yes").exit_code == 0
    assert list_states(populated_site) == []


def test_groups_select_people_and_change_incrementally(populated_site):
    def run_people(*arguments):
        return populated_site.run_kiosk("people", *arguments, "--json")

    run_people("set", "staff-01", "--groups", "lab,night")
    run_people("set", "staff-01", "staff-02", "--add-group", "Staff", "--remove-group", "night")
    assert [record["groups"] for record in run_people("list").records] == [["lab", "staff"], ["staff"]]
    assert "did you mean 'staff'" in run_people("revoke", "--in-group", "staf").error_message
    assert "did you mean 'lab'" in run_people("set", "staff-01", "--remove-group", "lap").stderr
    assert [record["person"] for record in run_people("revoke", "--in-group", "LAB").records] == ["staff-01"]


def test_show_gives_the_effective_hours_and_a_misspelt_group_is_named(populated_site):
    schedules = {"everyone": "mon 09:00-10:00", "staff": "tue 07:00-19:00", "night": "always"}
    populated_site.update_config(
        policy={"schedules": schedules, "clock": "trusted", "timezone": "Asia/Tokyo"}
    )
    result = populated_site.run_kiosk("people", "set", "staff-01", "--groups", "staff,nigth")
    assert "'nigth'; did you mean 'night'?" in result.stderr
    (record,) = populated_site.run_kiosk("people", "show", "staff-01", "--json").records
    assert (record["hours"], record["timezone"]) == (["mon 09:00-10:00", "tue 07:00-19:00"], "Asia/Tokyo")


def test_withdrawal_of_consent_revokes_and_names_the_erase_command(populated_site):
    result = populated_site.run_kiosk("people", "set", "staff-01", "--consent", "withdrawn 2027-01-05")
    assert "kiosk people erase" in result.stderr
    assert list_states(populated_site) == ["revoked", "active"]


def test_pass_is_issued_and_renewed_and_converts_staff_only_on_confirmation(populated_site):
    def issue_pass(*arguments):
        return populated_site.run_kiosk("people", "pass", *arguments, "--json")

    (record,) = issue_pass("guest", "--hours", 2.5, "--single-entry").records
    remaining = datetime.fromisoformat(record["valid_until"]) - datetime.now(UTC)
    assert timedelta(hours=2.4) < remaining <= timedelta(hours=2.5)
    assert (record["visitor"], record["single_entry"]) == (True, True)
    assert "T17:00:00+0" in issue_pass("guest", "--until", "tomorrow 17:00").records[0]["valid_until"]
    assert "--yes" in issue_pass("staff-01", "--hours", 1).error_message


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "either --hours or --valid-until"),
        (["--hours", 1, "--until", "tomorrow"], "either --hours or --valid-until"),
        (["--hours", "nan"], "expected more than 0"),
        (["--until", "yesterday 17:00"], "in the past"),
        (["--until", "soon"], "'soon'"),
    ],
)
def test_invalid_pass_enrols_nobody(populated_site, arguments, expected_message):
    assert expected_message in populated_site.run_kiosk("people", "pass", "guest", *arguments).error_message
    assert len(list_states(populated_site)) == 2
