"""Several connections to one store, and its files changing under them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kiosk.store import Person, database, keys
from kiosk.store.audit import Action, AuditQuery
from kiosk.store.backup import restore_backup
from kiosk.store.database import Database, StoreReplacedError
from kiosk.store.rotation import begin_rotation
from tests.support.sites import run_kiosk_process
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    "change_files",
    [
        lambda path: path.rename(path.with_name("moved.db")),
        lambda path: path.with_name("store.db-wal").unlink(),
        lambda path: path.with_name("store.db-shm").unlink(),
        lambda path: path.write_bytes(b""),
    ],
)
def test_changed_files_fail_the_open_transaction_and_every_later_read(site_store, change_files):
    def write_during_change():
        with site_store.transaction():
            site_store.people.add(Person("late"))
            change_files(site_store.path)

    with pytest.raises(StoreReplacedError):
        write_during_change()
    with pytest.raises(StoreReplacedError):
        site_store.people.get("staff-01")


def test_closing_a_connection_with_a_deleted_log_keeps_a_later_revocation(populated_site, site_store):
    site_store.people.update("staff-01", name="only in the deleted log")
    for path in populated_site.directory.glob("store.db-[ws][ah][lm]"):
        path.unlink()
    result = run_kiosk_process("people", "revoke", "staff-01", "--config", populated_site.config_file)
    assert result.exit_code == 0
    site_store.close()
    with populated_site.open_store() as store:
        store.check_integrity()
        assert store.people.get("staff-01").revoked


def test_waiting_writer_goes_before_the_rest_of_a_long_write(populated_site, site_store, monkeypatch):
    monkeypatch.setattr(database, "BATCH_DURATION_S", 0)
    monkeypatch.setattr("kiosk.store.database_files.MAX_YIELD_S", 5)
    with populated_site.open_store() as door_store:
        has_found_lock, execute = threading.Event(), door_store.database.execute

        def execute_and_report(sql, *parameters):
            if sql == "BEGIN IMMEDIATE":
                has_found_lock.set()
            return execute(sql, *parameters)

        monkeypatch.setattr(door_store.database, "execute", execute_and_report)
        door_thread = threading.Thread(target=door_store.people.add, args=[Person("door")])

        def add_person(index):
            site_store.people.add(Person(f"bulk-{index}"))
            if index == 0:
                door_thread.start()
                wait_until(has_found_lock.is_set)

        site_store.database.run_in_batches(range(50), add_person)
        door_thread.join()
    enrolled_ids = [entry.person for entry in site_store.audit.iter_entries(AuditQuery(action=Action.ENROL))]
    assert enrolled_ids.index("door") < enrolled_ids.index("bulk-2")


@pytest.mark.parametrize("is_rekeyed", [False, True])
def test_open_after_an_interrupted_rotation_puts_the_live_key_first(populated_site, monkeypatch, is_rekeyed):
    key_file = populated_site.config.store.key_file
    (old_key,) = keys.read_keys(key_file)
    if not is_rekeyed:
        monkeypatch.setattr(Database, "change_key", lambda *_: None)
    with populated_site.open_store() as store:
        new_key = begin_rotation(store, key_file)
    keys.write_keys(key_file, [old_key, new_key] if is_rekeyed else [new_key, old_key], replace=True)
    for _ in range(2):
        rotations = populated_site.run_kiosk("audit", "--action", "rotate_key", "--json").records
        assert len(rotations) == is_rekeyed
        assert keys.read_keys(key_file) == ([new_key, old_key] if is_rekeyed else [old_key, new_key])


@pytest.fixture
def lost_site(populated_site, tmp_path):
    """A site that erased staff-01 after the backup `tmp_path / "backup"`, and then lost its database."""
    populated_site.run_kiosk("people", "set", "staff-01", "--card", "7", "--reason", "a private note")
    populated_site.run_kiosk("people", "set", "staff-02", "--card", "8")
    assert populated_site.run_kiosk("backup", tmp_path / "backup").exit_code == 0
    assert populated_site.run_kiosk("people", "erase", "staff-01", "--yes").exit_code == 0
    populated_site.config.store.path.unlink()
    return populated_site


def assert_restored_once(site):
    assert site.run_kiosk("audit", "verify").exit_code == 0
    assert [record["person"] for record in site.run_kiosk("people", "list", "--json").records] == ["staff-02"]
    assert len(site.run_kiosk("audit", "--action", "enrol", "--json").records) == 3  # the third restores
    assert "private" not in site.run_kiosk("audit", "--json").stdout


@pytest.mark.parametrize("step", ["merge.BackupMerger._apply_erasure", "history.import_older_entries"])
def test_interrupted_restore_is_reported_and_finished_by_the_next(lost_site, tmp_path, monkeypatch, step):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("kiosk.store.history.BATCH_SIZE", 2)
    with monkeypatch.context() as patch:
        patch.setattr(f"kiosk.store.{step}", interrupt)
        assert lost_site.run_kiosk("restore", tmp_path / "backup").exit_code == 130
    assert "restore is unfinished" in lost_site.run_kiosk("audit", "verify").stdout
    assert lost_site.run_kiosk("restore", tmp_path / "backup").exit_code == 0
    assert_restored_once(lost_site)


def test_concurrent_restores_all_succeed(lost_site, tmp_path):
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(restore_backup, [lost_site.config] * 3, [tmp_path / "backup"] * 3))
    assert_restored_once(lost_site)
