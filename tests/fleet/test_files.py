"""The servers' files and the doors' credentials agree with the store, also when a command fails."""

import pytest

from kiosk.store import StoreError
from kiosk.store.database import Database
from tests.support.nats import find_free_address
from tests.support.sites import Site


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def fail_commits(monkeypatch):
    execute = Database.execute

    def execute_without_commit(database, sql, *parameters):
        if sql == "COMMIT":
            raise StoreError("the disk is full")
        return execute(database, sql, *parameters)

    monkeypatch.setattr(Database, "execute", execute_without_commit)


@pytest.fixture
def admin(tmp_path):
    site = Site(tmp_path / "admin")
    result = site.run_kiosk(
        "fleet", "init", tmp_path / "files", "--server", find_free_address(), "--door", "a"
    )
    assert result.exit_code == 0
    return site


def test_init_writes_no_file_if_its_commit_fails(tmp_path, monkeypatch):
    site = Site(tmp_path / "site")
    fail_commits(monkeypatch)
    result = site.run_kiosk("fleet", "init", tmp_path / "files", "--server", "127.0.0.1", "--door", "a")
    assert "disk is full" in result.error_message
    assert not (tmp_path / "files").exists()


@pytest.mark.parametrize("arguments", [("add-door", "b"), ("remove-door", "a")])
def test_door_change_keeps_the_files_if_its_commit_fails(admin, tmp_path, monkeypatch, arguments):
    expected_files = read_files(tmp_path / "files")
    fail_commits(monkeypatch)
    result = admin.run_kiosk("fleet", arguments[0], tmp_path / "files", arguments[1])
    assert "disk is full" in result.error_message
    assert read_files(tmp_path / "files") == expected_files


@pytest.mark.parametrize("name", ["server-1/tls.key", "server-1/nats.conf", "doors/b.json"])
def test_add_door_replaces_no_unrelated_file_and_adds_no_door(admin, tmp_path, name):
    (tmp_path / "files" / name).write_text("unrelated")
    assert "not replaced" in admin.run_kiosk("fleet", "add-door", tmp_path / "files", "b").error_message
    assert (tmp_path / "files" / name).read_text() == "unrelated"
    assert [row["door"] for row in admin.run_kiosk("fleet", "status", "--json").records] == ["a", "admin"]


def test_files_command_reproduces_lost_files(admin, tmp_path):
    assert admin.run_kiosk("fleet", "files", tmp_path / "again", "a").exit_code == 0
    assert read_files(tmp_path / "again") == read_files(tmp_path / "files")
    assert "never leaves" in admin.run_kiosk("fleet", "files", tmp_path / "again", "admin").error_message
