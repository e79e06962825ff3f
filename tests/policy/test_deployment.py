"""The saved policy reaches a running daemon and a second door, and `doctor` reports where it does not."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml

from kiosk.config import load_config
from kiosk.config.editing import add_policy_settings
from kiosk.config.schema import Config
from kiosk.daemon import control
from kiosk.daemon.policy_watcher import PolicyWatcher
from kiosk.daemon.settings_log import record_settings
from kiosk.doctor.policy import check_policy
from kiosk.errors import KioskError
from kiosk.store import Person
from tests.support.daemon import RunningDaemon
from tests.support.sites import Site, run_kiosk

POLICY = {"timezone": "Europe/Berlin", "schedules": {"staff": ["mon-fri 07:00-19:00"]}}


def install_door(root, name=None):
    arguments = ["--name", name, "--serial", "1"] if name else []
    assert run_kiosk("service", "install", "--root", root, *arguments).exit_code == 0
    return root / "etc" / "kiosk" / f"{name or 'kiosk'}.yaml"


def test_running_daemon_applies_a_saved_schedule_and_erases_an_expired_visitor(tmp_path):
    site = Site(tmp_path / "site")
    with site.open_store() as store:
        store.people.add(Person("guest", visitor=True, valid_until=datetime.now(UTC) - timedelta(seconds=1)))
        store.people.add(Person("staff-01", groups=("staff",)))
    with RunningDaemon(site, "sim:empty:600") as daemon:
        daemon.wait_for_event("status", state="ready")
        site.update_config(policy=POLICY | {"clock": "trusted"}, mode="monitor")
        daemon.wait_for_event("status", detail="configuration reloaded")
        assert daemon.wait_for_event("heartbeat").mode == "door", "other settings wait for SIGHUP"
        assert check_policy(site.config).detail == "saved, but not in force in the running daemon: mode"
    (entry,) = site.run_kiosk("audit", "--action", "setting", "--json").records
    assert entry["details"]["policy.schedules.staff"] == ["mon-fri 07:00-19:00"]
    assert entry["details"]["old"]["policy.schedules.staff"] is None
    assert [record["person"] for record in site.run_kiosk("people", "list", "--json").records] == ["staff-01"]


def test_watcher_ignores_a_partly_written_file_and_reports_an_invalid_one(tmp_path):
    site = Site(tmp_path / "site", policy=POLICY)
    config, complete_text = site.config, site.config_file.read_text()
    watcher = PolicyWatcher(lambda: site.config)
    site.config_file.write_text("version: 1\n")
    assert watcher.poll_config(config) is None
    site.config_file.write_text(complete_text.replace("mon-fri", "mon-fry"))
    assert [watcher.poll_config(config), watcher.poll_config(config)] == [None, None]
    assert "'fry' is not a day" in watcher.error_message
    site.config_file.write_text(complete_text)
    assert [watcher.poll_config(config), watcher.poll_config(config)] == [None, None]
    assert watcher.error_message is None


def test_doctor_reports_a_schedule_that_the_daemon_has_not_applied(tmp_path):
    site = Site(tmp_path / "site", policy=POLICY)
    with control.ControlServer(site.config.daemon.control_socket), site.open_store() as store:
        assert (
            "not in force in the running daemon: policy.schedules.staff" in check_policy(site.config).detail
        )
        record_settings(site.config, store)
        assert check_policy(site.config).detail == "schedules for staff"


@pytest.mark.parametrize(
    ("groups", "expected_detail"),
    [
        (("staff", "staf"), "no schedule or door names the group 'staf'; did you mean 'staff'?"),
        (("office",), "nobody is in the policy's group 'staff'"),
        (("staff", "office"), "schedules for staff"),
    ],
)
def test_doctor_reports_misspelt_groups(tmp_path, groups, expected_detail):
    site = Site(tmp_path / "site", policy=POLICY)
    with site.open_store() as store:
        store.people.add(Person("staff-01", groups=groups))
    assert check_policy(site.config).detail == expected_detail


def test_second_door_follows_the_main_policy_unless_it_sets_its_own(tmp_path):
    main_file, back_file = install_door(tmp_path), install_door(tmp_path, "back")
    add_policy_settings(main_file, POLICY)
    assert load_config(back_file).policy.to_settings() == POLICY
    add_policy_settings(back_file, {"schedules": {"security": ["always"]}})
    assert load_config(back_file).policy.to_settings() == POLICY | {"schedules": {"security": ["always"]}}
    main_file.write_text("")
    with pytest.raises(KioskError, match=r"kiosk\.yaml: is empty"):
        load_config(back_file)


def test_new_door_copies_the_policy_of_a_named_door(tmp_path):
    add_policy_settings(install_door(tmp_path, "front"), POLICY)
    assert load_config(install_door(tmp_path, "back")).policy.to_settings() == POLICY


def test_file_with_another_store_inherits_nothing(tmp_path):
    site = Site(tmp_path / "site", policy=POLICY)
    (other_file := site.directory / "other.yaml").write_text("store: {path: other.db}\n")
    assert load_config(other_file).policy == Config().policy


@pytest.mark.parametrize(
    "content",
    [
        b"# first\nversion: 1\npolicy:\n  clock: trusted  # second\n\nmode: monitor\n",
        b"\xef\xbb\xbf# first\r\nmode: monitor\r\npolicy: {clock: trusted}  # second",
        b'{"mode": "monitor", "policy": {"clock": "trusted"}}',
        "mode: monitor\npolicy: {clock: trusted}\n".encode("utf-16"),
        b"---\nmode: monitor\n'policy':\n  clock: trusted\n...\n",
    ],
)
def test_adding_policy_settings_keeps_the_other_settings_comments_and_mode(tmp_path, content):
    (file := tmp_path / "kiosk.yaml").write_bytes(content)
    file.chmod(0o640)
    add_policy_settings(file, POLICY)
    settings = yaml.safe_load(file.read_text())
    assert (settings["mode"], settings["policy"]) == ("monitor", POLICY | {"clock": "trusted"})
    assert all(comment in file.read_bytes() for comment in (b"# first", b"# second") if comment in content)
    assert file.stat().st_mode & 0o777 == 0o640
