import os
import socket

from kiosk.gallery import synchronizer
from kiosk.simulator import still
from tests.support.daemon import DAEMON_TIMEOUT_S
from tests.support.realsense import SoftwareCamera
from tests.support.sites import run_kiosk_process


def test_a_template_rebuild_reports_progress_and_extends_the_start_timeout(enrolled_site, monkeypatch):
    with enrolled_site.open_store() as store:
        store.faces.delete_templates(keep_tags=[])
        face_count = sum(store.faces.count_by_person().values())
    name = f"kiosk-test-rebuild-{os.getpid()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setattr(synchronizer, "PROGRESS_INTERVAL_S", 0)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{name}")
        notify_socket.settimeout(DAEMON_TIMEOUT_S)
        result = enrolled_site.run_kiosk("run", "--source", "sim:empty:0.1")
        assert notify_socket.recv(999).decode().splitlines() == [
            "EXTEND_TIMEOUT_USEC=300000000",
            f"STATUS=rebuilding templates: 1 of {face_count} faces",
        ]
    assert (result.exit_code, f"{face_count}/{face_count} faces" in result.stderr) == (0, True)
    assert "rebuilding" not in enrolled_site.run_kiosk("run", "--source", "sim:empty:0.1").stderr


def test_fast_playback_is_refused_for_a_live_source(enrolled_site, tmp_path):
    env = os.environ | SoftwareCamera(tmp_path, [still(1)]).env
    result = run_kiosk_process(
        "run", "-c", enrolled_site.config_file, "--source", "camera", "--fast", env=env
    )
    assert "--fast needs a recording" in result.error_message
