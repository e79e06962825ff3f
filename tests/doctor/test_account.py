import os

import pytest

from kiosk.doctor import camera
from kiosk.doctor.account import DaemonAccount
from tests.support.sites import Site

SERVICE_UID = 54321


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site", events={"client_keys": ["client.key"]})
    if os.geteuid() == 0:
        os.chown(site.directory, SERVICE_UID, SERVICE_UID)
    return site


def test_access_is_checked_for_the_owner_of_the_store_and_not_for_root(site):
    (client_key := site.directory / "client.key").touch(mode=0)
    account = DaemonAccount.from_config(site.config)
    assert account.uid == site.directory.stat().st_uid != 0
    assert account.list_inaccessible([client_key, site.directory / "absent"], "r") == [client_key]
    findings = site.run_kiosk("doctor", "--json", "--source", "sim:empty:0.1").records
    (finding,) = (finding for finding in findings if finding["check"] == "permissions")
    assert finding["status"] == "failed"
    assert finding["detail"].startswith(f"{account.name} cannot")


def test_camera_node_that_only_root_can_open_fails(site, tmp_path, monkeypatch):
    (node := tmp_path / "video0").touch(mode=0)
    monkeypatch.setattr(camera, "_list_device_nodes", lambda: [node])
    monkeypatch.setattr(camera, "list_cameras", list)
    (finding,) = (
        finding for finding in camera.check_camera(site.config, None) if finding.check == "camera access"
    )
    assert (finding.status, finding.detail.endswith(f"no permission for {node}")) == ("failed", True)
