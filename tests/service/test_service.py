import os
import re
import stat
import subprocess
from pathlib import Path

import pytest

from kiosk.config import load_config
from kiosk.service import install
from kiosk.sources.capture.channel import SLOT_DIRECTORY
from kiosk.store import Store
from tests.support.sites import run_kiosk

UNIT_DIRECTORY = Path(__file__).parents[2] / "systemd"


def run_systemd_analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def verify_unit(unit):
    # Without this option a misspelt key passes.
    process = run_systemd_analyze("verify", "--recursive-errors=no", unit)
    return process.returncode, process.stdout + process.stderr


def simulate_root(monkeypatch):
    """Make the process appear to be root. Return the (uid, gid) that `os.chown` receives, by inode."""
    owners, is_root, change_owner = {}, os.geteuid() == 0, os.chown

    def record_owner(path, uid, gid, **options):
        owners[(os.fstat if isinstance(path, int) else os.lstat)(path).st_ino] = (uid, gid)
        if is_root:
            change_owner(path, uid, gid, **options)

    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(os, "chown", record_owner)
    return owners


@pytest.fixture
def install_root(tmp_path):
    assert run_kiosk("service", "install", "--root", tmp_path).exit_code == 0
    return tmp_path


@pytest.mark.parametrize("name", ["kiosk.service", "kiosk@.service", "kiosk-fleet.service"])
def test_units_are_clean_and_sandboxed_as_shipped_and_as_installed(install_root, name):
    for unit in (UNIT_DIRECTORY / name, install_root / "etc/systemd/system" / name):
        assert verify_unit(unit) == (0, "")
        report = run_systemd_analyze("security", "--offline=true", unit).stdout
        assert float(re.search(r"Overall exposure level for .*: ([\d.]+)", report)[1]) <= 2.5


def test_the_check_would_catch_a_misspelt_key(tmp_path):
    unit = tmp_path / "kiosk.service"
    unit.write_text((UNIT_DIRECTORY / "kiosk.service").read_text().replace("WatchdogSec", "WatchDogSec"))
    assert verify_unit(unit)[0] != 0


def test_the_daemons_unit_leaves_the_frame_slots_directory_writable():
    unit_text = (UNIT_DIRECTORY / "kiosk.service").read_text()
    assert Path(SLOT_DIRECTORY).is_relative_to("/dev")  # ProtectSystem=strict exempts /dev.
    assert not re.search(
        r"^(ReadOnlyPaths|InaccessiblePaths|TemporaryFileSystem)=.*/dev", unit_text, re.MULTILINE
    )


@pytest.mark.parametrize("name", ["kiosk.service", "kiosk@.service"])
def test_video_driver_is_loaded_before_device_allow_is_resolved(name):
    unit_text = (UNIT_DIRECTORY / name).read_text()
    for key in ("Wants", "After"):
        assert re.search(rf"^{key}=.*modprobe@videodev\.service", unit_text, re.MULTILINE)


def test_the_template_differs_only_in_its_name_and_configuration():
    plain, template = (
        (UNIT_DIRECTORY / name).read_text().splitlines() for name in ("kiosk.service", "kiosk@.service")
    )
    differing = [
        plain_line.split("=")[0]
        for plain_line, template_line in zip(plain, template, strict=True)
        if plain_line != template_line
    ]
    assert differing == ["Description", "ExecStart"]


def test_install_creates_a_site_whose_key_only_its_owner_reads(install_root, monkeypatch):
    store, key = install_root / "var/lib/kiosk/store.db", install_root / "etc/kiosk/store.key"
    assert (stat.S_IMODE(key.stat().st_mode), key.stat().st_uid) == (0o600, os.geteuid())
    assert store.stat().st_uid != 0  # Unless this runs as root, only the mocked test below checks ownership.
    # As under the unit: the key comes as a credential, and the original is inaccessible.
    (credentials := install_root / "credentials").mkdir()
    key.rename(credentials / "store.key")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(credentials))
    with Store.open(
        load_config(install_root / "etc/kiosk/kiosk.yaml", [f"store.path={store}"])
    ) as opened_store:
        assert not opened_store.people.list_all()


def test_installing_again_or_adding_a_camera_keeps_the_site(install_root):
    config_file = install_root / "etc/kiosk/kiosk.yaml"
    config_file.write_text(config_file.read_text().replace("mode: door", "mode: monitor"))
    preserved_paths = [
        config_file,
        install_root / "etc/kiosk/store.key",
        install_root / "var/lib/kiosk/store.db",
    ]
    before = [path.read_bytes() for path in preserved_paths]
    assert run_kiosk("service", "install", "--root", install_root).exit_code == 0
    added = run_kiosk(
        "service", "install", "--root", install_root, "--name", "back", "--serial", "0123", "--json"
    )
    assert [path.read_bytes() for path in preserved_paths] == before
    front, back = load_config(config_file), load_config(added.records[0]["config"])
    assert (added.records[0]["unit"], back.terminal, back.camera.serial) == ("kiosk@back", "back", "0123")
    assert back.store == front.store
    assert back.events.endpoint != front.events.endpoint
    assert back.daemon.control_socket != front.daemon.control_socket


def test_an_invalid_installation_is_rejected_before_any_file_is_written(tmp_path):
    assert run_kiosk("init", tmp_path / "etc/kiosk", "--offline").exit_code == 0
    assert "store.path" in run_kiosk("service", "install", "--root", tmp_path).error_message
    assert "--serial" in run_kiosk("service", "install", "--root", tmp_path, "--name", "back").error_message
    assert (
        "--name"
        in run_kiosk("service", "install", "--root", tmp_path, "--name", "a/b", "--serial", "1").error_message
    )
    assert not (tmp_path / "etc/systemd").exists()


def test_install_as_root_gives_the_service_its_state_but_not_the_key(tmp_path, monkeypatch):
    def create_account(*command):
        assert command[0] == "systemd-sysusers"
        (tmp_path / "etc/passwd").write_text("root:x:0:0\nkiosk:x:990:991\n")

    monkeypatch.setattr(install, "_run_command", create_account)
    owners = simulate_root(monkeypatch)
    assert run_kiosk("service", "install", "--root", tmp_path).exit_code == 0
    expected_owners = {
        "var/lib/kiosk": (990, 991),
        "var/lib/kiosk/store.db": (990, 991),
        "etc/kiosk": (0, 991),
        "etc/kiosk/kiosk.yaml": (0, 991),
        "etc/kiosk/store.key": None,
    }
    assert {name: owners.get((tmp_path / name).stat().st_ino) for name in expected_owners} == expected_owners


def test_a_store_that_root_restores_belongs_to_the_service(install_root, monkeypatch):
    store = install_root / "var/lib/kiosk/store.db"
    site = ["--config", install_root / "etc/kiosk/kiosk.yaml", "--set", f"store.path={store}"]
    assert run_kiosk("backup", install_root / "backup", *site).exit_code == 0
    store.unlink()
    owners = simulate_root(monkeypatch)
    assert run_kiosk("restore", install_root / "backup", *site).exit_code == 0
    service_owner = (store.parent.stat().st_uid, store.parent.stat().st_gid)
    assert service_owner[0] != 0
    assert store.exists()
    assert {owners.get(path.stat().st_ino) for path in store.parent.iterdir()} == {service_owner}
    assert {path.stat().st_uid for path in store.parent.iterdir()} == {service_owner[0]}
