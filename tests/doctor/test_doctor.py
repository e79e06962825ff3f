from dataclasses import replace

import numpy as np
import pytest

from kiosk.bridges.health import BridgeHealth, acquire_health_file
from kiosk.models import files
from kiosk.simulator import still
from kiosk.sources.folder import write_folder
from kiosk.store import Person
from tests.support.realsense import SoftwareCamera
from tests.support.sites import Site


@pytest.fixture
def offline_site(tmp_path):
    return Site(tmp_path / "site", policy={"clock": "trusted"})


def run_doctor(offline_site, *arguments):
    result = offline_site.run_kiosk("doctor", "--json", *arguments)
    findings = {record["check"]: record for record in result.records}
    assert all(record["remedy"] for record in findings.values() if record["status"] in ("failed", "warning"))
    failed_checks = {check for check, record in findings.items() if record["status"] == "failed"}
    assert result.exit_code == bool(failed_checks)
    return failed_checks, findings


def install_software_camera(tmp_path, monkeypatch, **options):
    camera = SoftwareCamera(tmp_path, [still(1)], **options)
    monkeypatch.setenv("PYTHONPATH", camera.env["PYTHONPATH"])


def test_a_valid_site_passes_with_a_warning_for_usb_2(offline_site, tmp_path, monkeypatch):
    install_software_camera(tmp_path, monkeypatch, usb="2.1")
    failed_checks, findings = run_doctor(offline_site)
    assert not failed_checks
    passed_checks = {check for check, record in findings.items() if record["status"] == "ok"}
    assert passed_checks >= {"key", "permissions", "disk", "clock", "libusb", "camera", "depth", "light"}
    assert findings["usb"]["status"] == "warning"


@pytest.mark.parametrize(
    ("options", "detail"), [({"is_plugged": False}, "no RealSense"), ({"serials": ("111", "222")}, "222")]
)
def test_no_camera_or_too_many_fail(offline_site, tmp_path, monkeypatch, options, detail):
    install_software_camera(tmp_path, monkeypatch, **options)
    failed_checks, findings = run_doctor(offline_site)
    assert failed_checks == {"camera"}
    assert detail in findings["camera"]["detail"]
    assert findings["depth"]["status"] == "skipped"


def test_a_dark_frame_without_depth_fails_both_checks(offline_site, tmp_path):
    frame = still(1)
    write_folder(
        tmp_path / "night", [replace(frame, color=frame.color // 10, depth=np.zeros_like(frame.depth))]
    )
    assert run_doctor(offline_site, "--source", tmp_path / "night")[0] == {"depth", "light"}


@pytest.mark.parametrize(
    ("check", "break_site"),
    [
        ("key", lambda offline_site: offline_site.config.store.key_file.unlink()),
        ("key", lambda offline_site: offline_site.config.store.key_file.chmod(0o644)),
        ("store", lambda offline_site: offline_site.config.store.key_file.write_text("0" * 64)),
        (
            "store",
            lambda offline_site: offline_site.config.store.path.write_bytes(
                offline_site.config.store.path.read_bytes()[:5000]
            ),
        ),
        ("permissions", lambda offline_site: offline_site.config.store.path.chmod(0o666)),
        ("models", lambda offline_site: files.get_marker_path(offline_site.config.models).touch()),
        ("recognition", lambda offline_site: offline_site.update_config(recognition={"scheme": "nonsense"})),
        (
            "recognition",
            lambda offline_site: offline_site.update_config(recognition={"calibration": "absent.json"}),
        ),
        ("disk", lambda offline_site: offline_site.update_config(daemon={"min_free_mb": 10**12})),
        ("events", lambda offline_site: offline_site.update_config(events={"endpoint": "nonsense"})),
    ],
)
def test_each_fault_of_a_site_fails_its_own_check(offline_site, check, break_site):
    break_site(offline_site)
    assert run_doctor(offline_site, "--source", "sim:empty:0.1")[0] == {check}


@pytest.mark.parametrize(
    ("setting", "check", "detail"),
    [
        ("recognition.liveness=false", "recognition", "a photo opens the door"),
        ("policy.schedules.staf=always", "store", "2 of 2 people cannot be granted access: a is in no group"),
        (
            "bridges.osdp.port=bus",
            "store",
            "2 of 2 people cannot be granted access: a has a card that does not fit",
        ),
        (
            "bridges.osdp={port: bus, bits: 37}",
            "store",
            "1 of 2 people cannot be granted access: b has no card",
        ),
    ],
)
def test_settings_that_weaken_or_block_access_are_reported(offline_site, setting, check, detail):
    with offline_site.open_store() as store:
        store.people.add(Person("a", groups=("staff",), card=70_000))
        store.people.add(Person("b"))
    assert (
        detail in run_doctor(offline_site, "--source", "sim:empty:0.1", "--set", setting)[1][check]["detail"]
    )


def test_a_bridge_that_lost_its_link_fails(offline_site):
    with acquire_health_file(offline_site.config, "osdp") as health_file:
        health_file.update(BridgeHealth(bridge="osdp", state="no_link"))
        assert run_doctor(offline_site, "--source", "sim:empty:0.1")[0] == {"osdp bridge"}
