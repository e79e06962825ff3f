"""Importing staff lists into a store whose people are already enrolled."""

import io
import shutil
from datetime import date

import pytest

from kiosk.enrolment.lists import (
    Action,
    ConfirmationError,
    ImportOptions,
    apply_import,
    plan_import,
    read_staff_list,
)
from kiosk.store import ChangeSource, NewFace, Person
from tests.support.sites import Site

STAFF_IDS = [f"{number:03}" for number in range(1, 31)]
PAST = date(2020, 1, 5)


class StaffSite(Site):
    def write_list(self, *lines):
        (path := self.directory / "staff.csv").write_text("\n".join(lines))
        return path

    def import_list(self, lines, *options):
        return self.run_kiosk("enroll", "--manifest", self.write_list(*lines), *options)

    def get_person(self, person_id):
        with self.open_store() as store:
            return store.people.get(person_id)

    def list_revoked_ids(self):
        with self.open_store() as store:
            return [person.id for person in store.people.list_all() if person.revoked]


@pytest.fixture(scope="module")
def template_site(tmp_path_factory):
    site = StaffSite(tmp_path_factory.mktemp("staff") / "site", policy={"clock": "trusted"})
    with site.open_store() as store, store.transaction():
        for person_id in STAFF_IDS:
            store.people.add(
                Person(person_id, groups=("staff",), card=int(person_id)), source=ChangeSource.LIST
            )
            store.faces.add(person_id, [NewFace(b"")])
        store.people.add(Person("guest", visitor=True, valid_until=date(2099, 1, 1)))
    return site


@pytest.fixture
def site(template_site, tmp_path):
    site = StaffSite(tmp_path / "site")
    shutil.copytree(template_site.directory, site.directory, dirs_exist_ok=True)
    return site


def get_results(command_result):
    return {record["person"]: record["reason"] or record["result"] for record in command_result.records}


def test_end_date_applies_whatever_else_is_wrong_in_its_row(site):
    cells = {"001": ",,", "002": "absent.jpg,,", "003": ",1.23E+15,", "004": ",,01/02/2019", "005": ",6,"}
    rows = [f"{person_id},2020-01-05,staff;lab,{rest}" for person_id, rest in cells.items()]
    result = site.import_list(["person,last day,groups,photo,card,start", *rows, "typo,2020-01-05"], "--json")
    assert list(get_results(result).values()) == [
        *("updated", "unreadable", "bad_details", "bad_details", "not_stored", "no_photo")
    ]
    assert result.exit_code == 1
    people = list(map(site.get_person, cells))
    assert {person.valid_until for person in people} == {PAST}
    assert [person.groups for person in people] == [("lab", "staff"), *[("staff",)] * 4]
    assert [change["field"] for change in result.records[1]["changes"]] == ["valid_until"]


def test_narrower_row_holds(site):
    rows = [
        "001,2099-01-01,staff;lab,Active,",
        "001,2020-01-05,staff,Active,",
        "002,,,Active,",
        "002,,,Left,",
    ]
    rows += ["003,,staff;lab,,", "003,soon,,,", "004,2099-01-01,,,", "004,2020-01-05,,,absent.jpg"]
    result = site.import_list(["person,end,groups,status,photo", *rows])
    assert "valid_until: none -> 2020-01-05 (narrows access)" in result.stdout
    assert [site.get_person(person_id).valid_until for person_id in ("001", "004")] == [PAST, PAST]
    assert [site.get_person(person_id).groups for person_id in ("001", "003")] == [("staff",), ("staff",)]
    assert site.list_revoked_ids() == ["002"]


def test_withdrawn_consent_revokes_and_unclear_consent_is_refused(site):
    result = site.import_list(
        ["person,consent given", "001,opted out", "002,pending", "003,No. 4711 signed"], "--json"
    )
    assert get_results(result) == {"001": "revoked", "002": "bad_details", "003": "updated"}
    assert "kiosk people erase 001" in result.stderr
    assert site.list_revoked_ids() == ["001"]


def test_sync_matches_its_dry_run_and_is_idempotent(site):
    lines = [
        "Employee ID,Groups,Status",
        "001,staff;lab,Active",
        "002,,Terminated",
        "new,staff,",
        "gone,,Left",
    ]
    lines += STAFF_IDS[3:]
    dry_run = site.import_list(lines, "--sync", "--dry-run", "--json")
    assert (site.list_revoked_ids(), site.get_person("new")) == ([], None)
    result = site.import_list(lines, "--sync", "--json")
    assert [record | {"dry_run": False} for record in dry_run.records] == result.records
    expected = {"001": "updated", "002": "revoked", "003": "revoked", "new": "waiting", "gone": "skipped"}
    assert (result.exit_code, get_results(result)) == (0, dict.fromkeys(STAFF_IDS, "unchanged") | expected)
    (change,) = result.records[0]["changes"]
    assert (change["old"], change["new"], change["effect"]) == (["staff"], ["lab", "staff"], "widens")
    assert site.list_revoked_ids() == ["002", "003"]
    audit_output = site.run_kiosk("audit", "--json").stdout
    assert "new: waiting for a face" in site.import_list(lines, "--sync").stdout
    assert site.run_kiosk("audit", "--json").stdout == audit_output


@pytest.mark.parametrize(
    "lines", [["person", *STAFF_IDS[:20]], ["person,active", *(f"{person_id},no" for person_id in STAFF_IDS)]]
)
def test_sync_that_revokes_an_unusual_share_needs_confirmation(site, lines):
    assert "--yes" in site.import_list(lines, "--sync").error_message
    assert "of 30 people" in site.import_list(lines, "--sync", "--dry-run").stderr
    assert site.list_revoked_ids() == []
    assert site.import_list(lines, "--sync", "--yes").exit_code == 0
    assert set(site.list_revoked_ids()) >= set(STAFF_IDS[20:])


TRUNCATED_LINES = [
    "person,end,status,groups,card",
    *("001,2020-01-05,,,", "002,,Left,,", "003,2099-01-01,,lab,4", "004,2099-01-01,,,44", "joiner,,,,"),
]


@pytest.mark.parametrize(("is_terminal", "expected_exit_code"), [(False, 2), (True, 1)])
def test_unconfirmed_sync_stores_only_what_its_rows_restrict(
    site, monkeypatch, is_terminal, expected_exit_code
):
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    monkeypatch.setattr("sys.stdin.isatty", lambda: is_terminal)
    result = site.import_list(TRUNCATED_LINES, "--sync", "--json")
    assert result.exit_code == expected_exit_code
    assert get_results(result) == {"001": "updated", "002": "revoked", "003": "updated", "004": "updated"}
    assert (site.get_person("001").valid_until, site.list_revoked_ids()) == (PAST, ["002"])
    assert (site.get_person("003").groups, site.get_person("003").card) == ((), 3)
    assert site.get_person("joiner") is None


def test_plan_can_be_confirmed_after_its_restrictions_were_stored(site):
    staff_list = read_staff_list(site.write_list(*TRUNCATED_LINES), site.config)
    with site.open_store() as store:
        plan = plan_import(store, site.config, staff_list, ImportOptions(sync=True))
        with pytest.raises(ConfirmationError, match="restrictions of 4 rows were stored"):
            apply_import(store, plan)
        assert store.people.get("001").valid_until == PAST
        outcomes = list(apply_import(store, plan, is_confirmed=True))
        assert Action.REFUSE not in {outcome.action for outcome in outcomes}
        assert [store.people.get(person.person) for person in plan.people] == [
            person.updated for person in plan.people
        ]


@pytest.mark.parametrize(("erased_id", "listed_id"), [("007", "7"), ("guest", "Guest")])
def test_erased_id_is_refused_in_another_spelling(site, erased_id, listed_id):
    site.run_kiosk("people", "erase", erased_id, "--yes")
    result = site.import_list(["person", listed_id], "--sync", "--yes", "--json")
    assert (get_results(result)[listed_id], site.get_person(listed_id)) == ("erased", None)


def test_older_list_undoes_no_erasure_revocation_or_manual_restriction(site):
    old_lines = ["person,end,status", *(f"{person_id},2099-01-01,Active" for person_id in STAFF_IDS)]
    site.run_kiosk("people", "erase", "001", "--yes")
    site.run_kiosk("people", "set", "002", "--valid-until", "2020-01-05")
    site.import_list(["person,status", "003,Left"])
    result = site.import_list(old_lines, "--sync", "--json")
    assert (get_results(result)["001"], site.get_person("001")) == ("erased", None)
    assert (site.get_person("002").valid_until, site.list_revoked_ids()) == (PAST, ["003"])
    assert "by hand" in result.stderr
    assert "003 (line 4): is revoked" in result.stderr


def test_ids_without_leading_zeros_name_the_same_people(site):
    result = site.import_list(
        ["person,end", *(f"{int(person_id)}," for person_id in STAFF_IDS)], "--sync", "--json"
    )
    assert get_results(result) == dict.fromkeys(STAFF_IDS, "unchanged")


def test_id_in_other_letter_case_only_narrows(site):
    result = site.import_list(["person,end,groups", "GUEST,2020-01-05,lab"], "--json")
    assert get_results(result) == {"guest": "bad_details"}
    assert (site.get_person("guest").valid_until, site.get_person("guest").groups) == (PAST, ())


def test_cards_change_hands_in_one_import(site):
    lines = ["person,card", "001,2", "002,1", "new,3", "other,3", *STAFF_IDS[3:]]
    assert get_results(site.import_list(lines, "--sync", "--json"))["other"] == "not_stored"
    assert [site.get_person(person_id).card for person_id in ("001", "002", "003", "new")] == [2, 1, None, 3]


def test_plan_only_narrows_a_person_who_changed_before_it_was_applied(site):
    path = site.write_list(
        "person,end,groups", *(f"{person_id},2020-01-05,staff;lab" for person_id in STAFF_IDS[:3])
    )
    with site.open_store() as store:
        plan = plan_import(store, site.config, read_staff_list(path, site.config), ImportOptions())
        assert plan.count_actions() == {Action.LEAVE: 3}
        store.people.update("001", name="Changed")
        store.erase_person("002")
        assert [outcome.reports[0].reason for outcome in apply_import(store, plan)] == [
            "conflict",
            "conflict",
            None,
        ]
    assert (site.get_person("001").valid_until, site.get_person("001").groups) == (PAST, ("staff",))
    assert site.get_person("002") is None
