"""A restore brings back the policy, and merges people so that the narrower state wins."""

import shutil
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from kiosk.daemon.settings_log import record_settings
from kiosk.decisions import Decision, Outcome, Reason
from kiosk.policy import Policy
from kiosk.store import ChangeSource, ErasedIdError, NewFace, Person
from kiosk.store.journal import AccessJournal
from tests.support.sites import Site

POLICY = {
    "timezone": "Europe/Berlin",
    "schedules": {"staff": ["always"], "night": ["mon-sun 22:00-23:00"]},
    "holidays": ["2030-12-25"],
    "clock": "trusted",
}
GROUPS = {"a": "staff", "b": "staff", "c": "staff", "d": "night", "e": "other", "f": "staff"}
NOON = datetime(2030, 6, 3, 12, tzinfo=UTC)
EXPECTED_REASONS = ["revoked", "unknown", "expired", "outside_schedule", "outside_schedule", "match"]


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site", policy=POLICY)
    with site.open_store() as store, store.transaction():
        for card, (person_id, group) in enumerate(GROUPS.items()):
            store.people.add(Person(person_id, groups=(group,), card=card))
            store.faces.add(person_id, [NewFace(person_id.encode())])
    return site


@pytest.fixture
def backup_file(site, tmp_path):
    """Back up, and then revoke a, erase b and expire c."""
    assert site.run_kiosk("backup", tmp_path / "site.backup").exit_code == 0
    with site.open_store() as store:
        store.people.update("a", revoked=True)
        store.erase_person("b")
        store.people.update("c", valid_until=date(2027, 1, 1))
    return tmp_path / "site.backup"


def list_reasons(site):
    with site.open_store() as store:
        policy = Policy(site.config, store)
        grants = (Decision(Outcome.GRANTED, Reason.MATCH, person_id) for person_id in GROUPS)
        return [policy.evaluate_decision(grant, NOON).reason for grant in grants]


def delete_database(site):
    (site.directory / "store.db").unlink()


def list_changes(records):
    return {record["person"]: [change["text"] for change in record["changes"]] for record in records}


def test_new_machine_gets_the_policy_and_a_warning_with_the_date(site, backup_file, tmp_path):
    new_site = Site(tmp_path / "new")
    result = new_site.run_kiosk("restore", backup_file, "--key-file", site.directory / "store.key", "--json")
    (record,) = result.records
    backup_time = datetime.fromisoformat(record["backup_time"]).astimezone(ZoneInfo("Europe/Berlin"))
    assert f"changes after the backup of {backup_time:%Y-%m-%d %H:%M}" in result.stderr
    assert (record["policy"], record["unverified"]) == (POLICY, list(GROUPS))
    assert new_site.config.policy == site.config.policy
    assert list_reasons(new_site)[3:] == EXPECTED_REASONS[3:]


def test_new_machine_with_the_side_files_keeps_later_restrictions(site, backup_file, tmp_path):
    new_site = Site(tmp_path / "new")
    for name in "store.db-erased", "store.db-access":
        shutil.copy(site.directory / name, new_site.directory)
    result = new_site.run_kiosk("restore", backup_file, "--key-file", site.directory / "store.key")
    assert (list_reasons(new_site), result.stderr) == (EXPECTED_REASONS, "")


@pytest.mark.parametrize("rotation_count", [0, 2])
def test_restrictions_outlast_the_loss_of_the_database(site, backup_file, rotation_count):
    for _ in range(rotation_count):
        assert site.run_kiosk("rotate-key").exit_code == 0
        with site.open_store() as store:
            store.people.update("f", card=None if store.people.get("f").card else 99)
    delete_database(site)
    result = site.run_kiosk("restore", backup_file)
    assert (list_reasons(site), result.stderr) == (EXPECTED_REASONS, "")
    assert "a: since the backup: revoked: no -> yes (narrows access)" in result.stdout
    with site.open_store() as store:
        assert store.people.apply_changes("c", {"valid_until": None}, source=ChangeSource.LIST).withheld
        assert store.people.is_erased_id("b")


def test_list_imported_after_the_loss_of_the_database_keeps_the_restrictions(site, backup_file):
    delete_database(site)
    Site(site.directory)
    with site.open_store() as store:
        for person_id in "acdef":
            store.people.add(Person(person_id, groups=(GROUPS[person_id],)), source=ChangeSource.LIST)
        with pytest.raises(ErasedIdError):
            store.people.add(Person("b"), source=ChangeSource.LIST)
        assert list_reasons(site) == EXPECTED_REASONS
        store.erase_person("f")
    assert site.run_kiosk("restore", backup_file).exit_code == 0
    assert list_reasons(site) == [*EXPECTED_REASONS[:-1], "unknown"]


def test_damaged_journal_is_reported_as_unknown_changes_and_rebuilt(site, backup_file):
    delete_database(site)
    (site.directory / "store.db-access").write_bytes(b"damaged" * 1000)
    assert "are unknown here for 5 people" in site.run_kiosk("restore", backup_file).stderr
    with site.open_store() as store:
        assert len(store.journal.load_entries()) == 5


def test_missing_journal_is_filled_in_batches_and_resumed_after_an_interruption(site, monkeypatch):
    batch_sizes, write_entries = [], AccessJournal._write_entries

    def write_first_batch(journal, subjects):
        if batch_sizes:
            raise KeyboardInterrupt
        write_entries(journal, subjects)
        batch_sizes.append(len(subjects))

    (site.directory / "store.db-access").unlink()
    monkeypatch.setattr("kiosk.store.journal.FILL_BATCH_SIZE", 4)
    with monkeypatch.context() as patch:
        patch.setattr(AccessJournal, "_write_entries", write_first_batch)
        with pytest.raises(KeyboardInterrupt):
            site.open_store()
    assert batch_sizes == [4]
    with site.open_store() as store:
        assert len(store.journal.load_entries()) == len(GROUPS)


def test_revocation_takes_effect_when_the_journal_cannot_be_written(site):
    (site.directory / "store.db-access").unlink()
    (site.directory / "store.db-access").mkdir()
    result = site.run_kiosk("people", "revoke", "a")
    assert (result.exit_code, list_reasons(site)[0]) == (0, "revoked")
    assert "cannot write the access journal" in result.stderr


def test_narrower_state_wins_in_both_directions(site, tmp_path):
    with site.open_store() as store:
        store.people.update("a", revoked=True, valid_until=date(2030, 1, 1))
        assert site.run_kiosk("backup", tmp_path / "site.backup").exit_code == 0
        store.people.update("a", revoked=False, valid_until=None, groups=("staff", "night"))
        store.people.update("b", groups=(), card=None)
        store.people.update("c", card=77)
    (record,) = site.run_kiosk("restore", tmp_path / "site.backup", "--json").records
    assert list_changes(record["changed"]) == {
        "a": [
            "groups: night, staff -> staff (narrows access)",
            "valid_until: none -> 2030-01-01 (narrows access)",
            "revoked: no -> yes (narrows access)",
        ]
    }
    assert list_changes(record["kept"]) == {
        "b": ["groups: staff -> none (narrows access)", "card: 1 -> none (narrows access)"],
        "c": ["card: 2 -> 77 (widens access)"],
    }


@pytest.mark.parametrize("is_database_lost", [False, True])
def test_former_holder_of_an_id_is_not_admitted_again(site, backup_file, is_database_lost):
    with site.open_store() as store:
        store.people.reassign_id("f", {"groups": ("staff",)})
        store.faces.add("f", [NewFace(b"new holder")], replace=True)
    if is_database_lost:
        delete_database(site)
    assert site.run_kiosk("restore", backup_file).exit_code == 0
    with site.open_store() as store:
        state = store.faces.export_faces("f")[0].data, store.people.get("f").revoked
    assert state == ((b"f", True) if is_database_lost else (b"new holder", False))


def test_site_keeps_its_own_schedules_and_is_told_the_difference(site, backup_file):
    site.update_config(policy={"schedules": {"staff": ["mon 08:00-09:00"]}})
    original_text = site.config_file.read_text()
    result = site.run_kiosk("restore", backup_file)
    assert "kept this site's policy.schedules; the backup has" in result.stderr
    assert site.config_file.read_text() == original_text


@pytest.mark.parametrize("has_daemon_run", [False, True])
def test_backup_without_a_policy_uses_the_daemons_last_settings_or_warns(site, tmp_path, has_daemon_run):
    new_site, old_backup = Site(tmp_path / "new"), tmp_path / "old.backup"
    with site.open_store() as store:
        if has_daemon_run:
            record_settings(site.config, store)
        old_backup.touch()
        store.database.copy_to(old_backup)
    result = new_site.run_kiosk("restore", old_backup, "--key-file", site.directory / "store.key")
    assert ("everyone may enter at any time" in result.stderr) is not has_daemon_run
    assert new_site.config.policy.schedules == (site.config.policy.schedules if has_daemon_run else {})
