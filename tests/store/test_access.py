"""The rule for changes: narrowing takes effect, widening is shown and audited, and errors are named."""

import json
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from kiosk.decisions import Decision, Outcome, Reason
from kiosk.errors import KioskError
from kiosk.policy import Policy
from kiosk.store import (
    ChangeSource,
    ErasedIdError,
    Person,
    RevisionConflictError,
    Store,
    merge_changes,
    migrations,
)
from kiosk.store.audit import AuditQuery
from kiosk.store.chain import compute_subject
from kiosk.store.database import Database
from kiosk.store.keys import read_keys
from kiosk.store.person import compute_bucket
from tests.support.sites import Site

BERLIN = ZoneInfo("Europe/Berlin")
JUNE, JULY = date(2030, 6, 30), date(2030, 7, 31)
GRANT = Decision(Outcome.GRANTED, Reason.MATCH, "staff-01")


def apply_list_row(store, errors=None, **changes):
    return store.people.apply_changes("staff-01", changes, source=ChangeSource.LIST, errors=errors)


def describe_changes(result):
    return [change.describe() for change in result.changes]


def get_last_entry(store):
    return next(store.audit.iter_entries(AuditQuery(last=1)))


@pytest.mark.parametrize("source", [ChangeSource.OPERATOR, ChangeSource.LIST])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("card", 2),
        ("card", "7"),
        ("card", 2**63),
        ("valid_from", "today"),
        ("name", "\x1b"),
        ("revoke", True),
    ],
)
def test_invalid_field_is_named_and_only_narrowing_applies(site_store, source, name, value):
    apply_list_row(site_store, groups=("staff", "lab"))
    changes = {"name": "New", "valid_until": JUNE, "groups": ("staff", "security"), name: value}
    result = site_store.people.apply_changes("staff-01", changes, source=source)
    assert result.errors.keys() == {name}
    assert describe_changes(result) == [
        "groups: lab, staff -> staff (narrows access)",
        "valid_until: none -> 2030-06-30 (narrows access)",
    ]
    assert site_store.people.get("staff-01") == result.person


def test_update_raises_after_committing_a_revocation_with_an_invalid_note(site_store):
    with pytest.raises(KioskError, match=r"control character.*Applied nevertheless: revoked: no -> yes"):
        site_store.people.update("staff-01", revoked=True, note="\x00")
    assert site_store.people.get("staff-01").revoked


def test_end_date_before_the_start_date_takes_effect(site_store):
    apply_list_row(site_store, valid_from=JULY)
    assert not apply_list_row(site_store, valid_until=JUNE).errors
    person = site_store.people.get("staff-01")
    assert all(
        person.get_state(datetime(2030, month, 1, tzinfo=UTC), BERLIN) != "active" for month in range(5, 10)
    )


@pytest.mark.parametrize(
    ("name", "restricted", "wider"),
    [
        ("valid_until", JUNE, JULY),
        ("valid_until", JUNE, None),
        ("valid_until", datetime(2030, 6, 30, 9, tzinfo=UTC), JUNE),
        ("valid_from", JULY, JUNE),
        ("groups", ("staff",), ("lab", "staff")),
        ("card", None, 1),
        ("single_entry", True, False),
    ],
)
def test_list_undoes_its_own_restriction_but_not_a_manual_one(site_store, name, restricted, wider):
    apply_list_row(site_store, groups=("lab", "staff"))
    apply_list_row(site_store, **{name: restricted})
    assert [change.effect for change in apply_list_row(site_store, **{name: wider}).changes] == ["widens"]
    site_store.people.update("staff-01", **{name: restricted})
    result = apply_list_row(site_store, name="New", **{name: wider})
    assert (getattr(result.person, name), result.person.name) == (restricted, "New")
    assert "by hand" in result.withheld[name]


def test_operator_lifts_a_manual_restriction_and_can_confirm_that_of_a_list(site_store):
    site_store.people.update("staff-01", valid_until=JUNE)
    site_store.people.update("staff-01", valid_until=None)
    apply_list_row(site_store, valid_from=JULY, valid_until=JULY)
    assert not site_store.people.update("staff-01", valid_from=JULY)
    person = apply_list_row(site_store, valid_from=JUNE, valid_until=None).person
    assert (person.valid_from, person.valid_until) == (JULY, None)


def test_list_never_lifts_a_revocation(site_store):
    apply_list_row(site_store, revoked=True)
    result = apply_list_row(site_store, revoked=False)
    assert (result.person.revoked, result.withheld.keys()) == (True, {"revoked"})


def test_merged_rows_have_the_narrower_value_of_each_field():
    first = {"valid_until": JUNE, "valid_from": JUNE, "groups": ("Staff", "lab"), "card": 1, "revoked": False}
    noon = datetime(2030, 6, 30, 12, tzinfo=UTC)
    second = {"valid_until": noon, "valid_from": noon, "groups": ("staff",), "card": 2, "revoked": True}
    expected = second | {"card": None}
    assert merge_changes(first, second, BERLIN) == merge_changes(second, first, BERLIN) == expected


@pytest.mark.parametrize(
    ("bound", "expected_json", "expected_end"),
    [
        (JUNE, "2030-06-30", "2030-06-30T22:00Z"),
        (datetime.fromisoformat("2030-06-30 09:00"), "2030-06-30T09:00:00+02:00", "2030-06-30T07:00Z"),
        (datetime.fromisoformat("2030-06-30 09:00-05:00"), "2030-06-30T09:00:00-05:00", "2030-06-30T14:00Z"),
        (datetime.fromisoformat("2030-10-27 02:30"), "2030-10-27T02:30:00+02:00", "2030-10-27T00:30Z"),
    ],
)
def test_validity_ends_at_the_given_instant(populated_site, site_store, bound, expected_json, expected_end):
    site_store.people.update("staff-01", valid_until=bound)
    assert site_store.people.get("staff-01").to_record()["valid_until"] == expected_json
    policy, end = Policy(populated_site.config, site_store), datetime.fromisoformat(expected_end)
    assert policy.evaluate_decision(GRANT, end - timedelta(seconds=1)).reason == "match"
    assert policy.evaluate_decision(GRANT, end).reason == "expired"


@pytest.mark.parametrize("zone", [None, BERLIN])
def test_placeholder_years_do_not_overflow(zone):
    person = Person("x", valid_from=date.min, valid_until=datetime.fromisoformat("9999-12-31 23:59"))
    assert person.get_state(datetime.now(UTC), zone) == "active"


def test_stale_revision_writes_nothing(site_store):
    revision = site_store.people.get("staff-01").revision
    site_store.people.update("staff-01", valid_until=JUNE, expected_revision=revision)
    with pytest.raises(RevisionConflictError) as raised:
        site_store.people.update("staff-01", valid_until=None, expected_revision=revision)
    assert raised.value.current == site_store.people.get("staff-01")
    assert raised.value.current.valid_until == JUNE


def test_audit_has_old_and_new_values_and_an_erasure_removes_the_cards(populated_site, site_store):
    site_store.people.update("staff-01", valid_until=JUNE, card=987654321)
    site_store.people.update("staff-01", valid_until=None, card=123456789, note="renewed")
    entry = get_last_entry(site_store)
    expected_texts = [
        "card: 987654321 -> 123456789 (widens access)",
        "valid_until: 2030-06-30 -> none (widens access)",
    ]
    assert (describe_changes(entry), entry.note) == (expected_texts, "renewed")
    assert "; ".join(expected_texts) in populated_site.run_kiosk("audit").stdout
    site_store.erase_person("staff-01")
    assert (
        describe_changes(next(site_store.audit.iter_entries(AuditQuery(after_seq=entry.seq - 1))))
        == expected_texts[1:]
    )
    log_text = json.dumps([entry.to_record() for entry in site_store.audit.iter_entries()])
    assert not any(card in log_text for card in ("987654321", "123456789"))
    assert site_store.audit.verify_chain().error_message is None


def test_withdrawn_consent_revokes_until_an_operator_records_new_consent(site_store):
    apply_list_row(site_store, consent="signed")
    withdrawn = apply_list_row(site_store, errors={"photo": "missing"}, consent_withdrawn=True).person
    assert (withdrawn.revoked, withdrawn.consent) == (True, "")
    assert apply_list_row(site_store, consent="signed", revoked=False).person == withdrawn
    with pytest.raises(KioskError, match="consent was withdrawn"):
        site_store.people.update("staff-01", revoked=False)
    site_store.people.update("staff-01", consent="signed again")
    assert site_store.people.get("staff-01").revoked
    assert site_store.people.update("staff-01", revoked=False)


def test_only_an_operator_enrols_an_erased_id_even_after_key_rotation(populated_site):
    with populated_site.open_store() as store:
        store.erase_person("staff-01")
    assert populated_site.run_kiosk("rotate-key").exit_code == 0
    key_file = populated_site.directory / "store.key"
    key_file.write_text(key_file.read_text().split()[0])
    with populated_site.open_store() as store:
        assert [store.people.is_erased_id(f"staff-0{number}") for number in (1, 2, 3)] == [True, False, False]
        with pytest.raises(ErasedIdError):
            store.people.add(Person("staff-01"), source=ChangeSource.LIST)
        store.people.add(Person("staff-01"))
        assert not store.people.is_erased_id("staff-01")


def test_new_holder_of_an_id_inherits_only_its_restrictions(site_store):
    site_store.people.update("staff-01", groups=("security",), consent="signed", valid_until=JUNE)
    person = site_store.people.reassign_id("staff-01", {"name": "New"}).person
    assert person == Person("staff-01", "New", valid_until=JUNE, enrolled=person.enrolled)
    assert "groups: security -> none (narrows access)" in describe_changes(get_last_entry(site_store))


def test_single_entry_is_consumed_by_a_grant_only(populated_site, site_store):
    site_store.people.update("staff-01", single_entry=True)
    policy, spoof = (
        Policy(populated_site.config, site_store),
        Decision(Outcome.DENIED, Reason.SPOOF, "staff-01"),
    )
    reasons = [
        policy.record_decision(decision, datetime.now(UTC), event_id="event", origin="live").reason
        for decision in (spoof, GRANT, GRANT)
    ]
    assert reasons == ["spoof", "match", "revoked"]


def test_only_visitors_are_erased_and_only_after_their_pass_ends(site_store):
    end = datetime(2030, 6, 30, 17, tzinfo=BERLIN)
    site_store.people.update("staff-01", visitor=True, valid_until=end)
    site_store.people.update("staff-02", valid_until=end)
    with pytest.raises(KioskError, match="a visitor needs valid_until"):
        site_store.people.update("staff-01", valid_until=None)
    assert site_store.erase_expired_visitors(end - timedelta(seconds=1)) == []
    assert site_store.erase_expired_visitors(end) == ["staff-01"]
    assert [person.id for person in site_store.people.list_all()] == ["staff-02"]
    assert site_store.audit.verify_chain().error_message is None


def test_upgrade_infers_manual_restrictions_from_the_audit_log(tmp_path, monkeypatch):
    config, subject = Site(tmp_path / "site").config, compute_subject("salt", "staff-01")
    record = Person("staff-01", groups=("staff",), valid_from=JUNE, valid_until=JUNE).to_record()
    details_by_action = {
        "enrol": {"groups": ["lab", "staff"], "valid_from": "2030-06-30"},
        "set": {"groups": ["staff"], "valid_until": "2030-06-30"},
    }
    config.store.path.unlink()
    with monkeypatch.context() as patch:
        patch.setattr("kiosk.store.database.MIGRATIONS", migrations.MIGRATIONS[:2])
        Store.create(config)
    with closing(Database(config.store.path, read_keys(config.store.key_file)[0])) as database:
        database.execute("INSERT INTO vault VALUES (1, ?)", json.dumps(record | {"salt": "salt"}).encode())
        database.execute("INSERT INTO subjects VALUES (?, ?, NULL, 1)", subject, compute_bucket("staff-01"))
        for action, details in details_by_action.items():
            sql = "INSERT INTO audit (time_us, action, subject, details, hash) VALUES (0, ?, ?, ?, x'00')"
            database.execute(sql, action, subject, json.dumps(details))
    with Store.open(config) as store:
        assert store.journal.load_entries().keys() == {subject}
        result = apply_list_row(store, groups=("lab", "staff"), valid_from=None, valid_until=JULY)
    assert result.withheld.keys() == {"groups", "valid_until"}
    assert result.person.valid_from is None
