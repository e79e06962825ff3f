import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from kiosk.bridges.health import (
    BRIDGE_NAMES,
    HEARTBEAT_TIMEOUT_S,
    BridgeHealth,
    BridgeState,
    acquire_health_file,
    read_health,
)
from kiosk.config import load_config
from tests.support.sites import Site, run_kiosk


@pytest.mark.parametrize("bridge_name", BRIDGE_NAMES)
def test_installed_unit_is_valid_and_sandboxed(tmp_path, bridge_name):
    assert run_kiosk("service", "install", "--root", tmp_path).exit_code == 0
    unit_file = tmp_path / f"etc/systemd/system/kiosk-{bridge_name}@.service"
    verify_result, security_result = (
        subprocess.run(["systemd-analyze", *arguments, unit_file], capture_output=True, text=True)
        for arguments in (["verify", "--recursive-errors=no"], ["security", "--offline=true"])
    )
    assert (verify_result.returncode, verify_result.stdout + verify_result.stderr) == (0, "")
    assert float(re.search(r"Overall exposure level for .*: ([\d.]+)", security_result.stdout)[1]) <= 2.5
    assert ("store.key" in unit_file.read_text()) == (bridge_name == "osdp")


def test_status_distinguishes_ready_timed_out_and_unreadable_health_files(tmp_path):
    site = Site(tmp_path / "site")

    def get_status():
        result = site.run_kiosk("bridge", "status", "--json")
        return result.exit_code, [record["state"] for record in result.records]

    assert get_status() == (1, [])
    with acquire_health_file(site.config, "relay") as health_file:
        health_file.update(BridgeHealth(bridge="relay", state=BridgeState.READY))
    assert get_status() == (0, ["ready"])
    path = site.directory / "bridges/door-relay.json"
    assert path.stat().st_mode & 0o777 == 0o644
    os.utime(path, (time.time() - HEARTBEAT_TIMEOUT_S - 1,) * 2)
    assert get_status() == (1, ["silent"])
    path.write_text(path.read_text().replace('"version":1', '"version":2'))
    assert get_status() == (1, ["silent"])
    assert "newer kiosk" in site.run_kiosk("bridge", "status").stdout


def test_health_update_tolerates_a_deleted_directory(tmp_path):
    site = Site(tmp_path / "site")
    with acquire_health_file(site.config, "relay") as health_file:
        shutil.rmtree(site.directory / "bridges")
        health_file.update(BridgeHealth(bridge="relay", state=BridgeState.READY))
    assert read_health(site.config) == []


def test_new_sites_get_unique_names_and_an_existing_configuration_keeps_its_name(tmp_path):
    (existing_file := tmp_path / "kiosk.yaml").write_text("version: 1\n")
    for directory in (tmp_path, tmp_path / "first", tmp_path / "second"):
        assert run_kiosk("init", directory, "--offline").exit_code == 0
    assert run_kiosk("service", "install", "--root", tmp_path / "root").exit_code == 0
    assert load_config(existing_file).terminal == "door"
    assert len({load_config(path).terminal for path in tmp_path.rglob("kiosk.yaml")}) == 4


def test_error_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gpiod", None)
    monkeypatch.delitem(sys.modules, "kiosk.bridges.relay", raising=False)
    assert "[gpio]" in run_kiosk("bridge", "relay").error_message
