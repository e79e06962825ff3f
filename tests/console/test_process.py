"""The console as a child process of a real daemon."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing
from itertools import islice
from urllib.request import Request, urlopen

from kiosk.simulator import empty, still
from tests.support.console import TIMEOUT_S, ConsoleClient, find_console_pid, find_free_port
from tests.support.daemon import RunningDaemon, create_enrolled_site
from tests.support.realsense import SoftwareCamera
from tests.support.sites import Site
from tests.support.waiting import wait_until

ENCODED_IMAGES_METRIC = "kiosk_previews_encoded_total"


def test_previews_are_shared_and_console_failures_do_not_stop_the_daemon(tmp_path):
    site = create_enrolled_site(tmp_path / "site", web={"port": find_free_port()})
    console_client, camera = ConsoleClient(site), SoftwareCamera(tmp_path, islice(empty(), 4))
    with RunningDaemon(site, "camera", camera.env) as daemon:
        daemon.wait_for_event("status", state="ready")
        wait_until(
            lambda: console_client.is_up() and (console_client.get_metric("kiosk_frames_total") or 0) > 15,
            TIMEOUT_S,
        )
        assert console_client.get_metric(ENCODED_IMAGES_METRIC) == 0

        viewers = [console_client.connect() for _ in range(5)]
        for _ in range(5):
            for viewer in viewers:
                viewer.request(
                    "GET",
                    "/api/preview",
                    headers={"Authorization": f"Bearer {console_client.tokens['operator']}"},
                )
            assert all(json.load(viewer.getresponse())["depth"] for viewer in viewers)
        # Two images per preview, and a round of requests may span two previews. Without sharing: 50.
        assert 10 <= (encoded_count := console_client.get_metric(ENCODED_IMAGES_METRIC)) <= 20
        time.sleep(0.3)
        assert console_client.get_metric(ENCODED_IMAGES_METRIC) == encoded_count

        door_session = console_client.create_session(console_client.tokens["door"])
        with console_client.open_stalled_viewer():
            camera.show_frames(still(1, seed=seed) for seed in range(4))
            daemon.wait_for_event("decision", outcome="granted")
            (face,) = wait_until(lambda: console_client.send_request("/api/preview").json["faces"], TIMEOUT_S)
        assert (face["person"], face["liveness"]) == ("staff-01", "live")
        door_screen = console_client.send_request("/api/door", **door_session).json
        assert door_screen.keys() == {"show", "title", "text", "color"}

        child_pid = find_console_pid(daemon.process.pid)
        assert os.getpriority(os.PRIO_PROCESS, child_pid) > os.nice(0) or os.nice(0) == 19
        os.kill(child_pid, signal.SIGKILL)
        camera.show_frames(still(7, seed=seed) for seed in range(4))
        daemon.wait_for_event("decision", reason="unknown")
        wait_until(console_client.is_up, TIMEOUT_S)
        assert console_client.send_request("/api/door", **door_session).status == 200

        # Disconnecting during an enrolment stores nothing, although a face has been detected.
        with closing(console_client.connect()) as connection:
            headers = {"Authorization": f"Bearer {console_client.tokens['operator']}"}
            connection.request("POST", "/api/enrol/camera", '{"person": "cancelled"}', headers)
            assert "turn your head" in json.loads(connection.getresponse().readline())["hint"]
        wait_until(lambda: console_client.upload_photos({}, person="next").status != 409, TIMEOUT_S)
        assert console_client.send_request("/api/person", id="cancelled").status == 404

        site.update_config(web={"port": find_free_port()})
        previous_client, console_client = console_client, ConsoleClient(site)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(console_client.is_up, TIMEOUT_S)
        assert not previous_client.is_up()
    wait_until(lambda: not console_client.is_up(), TIMEOUT_S)  # the daemon was killed


def test_the_console_starts_without_importing_the_recogniser():
    heavy_modules = {"kiosk.recognizer", "scipy", "numba", "nats"}
    script = f"import sys, kiosk.console.server; print({heavy_modules} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_the_console_does_not_unblock_wait_for_subscriber(tmp_path):
    site = Site(tmp_path / "site", web={"port": find_free_port()})
    console_client = ConsoleClient(site)
    arguments = ["run", "--config", site.config_file, "--source", "sim:empty:60", "--wait-for-subscriber"]
    with subprocess.Popen([sys.executable, "-m", "kiosk", *arguments]) as daemon:
        try:
            wait_until(lambda: console_client.is_up() and console_client.get_metric("kiosk_up"), TIMEOUT_S)
            time.sleep(1.2)
            assert console_client.get_metric("kiosk_frames_total") == 0
        finally:
            daemon.terminate()
    assert (daemon.returncode, console_client.is_up()) == (0, False)


def test_the_demo_prints_a_sign_in_link_and_removes_its_directory(tmp_path):
    command = [sys.executable, "-m", "kiosk", "demo", "--web", "--json", "--port", str(find_free_port())]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as demo:
        try:
            link_line = next(line for line in demo.stderr if line.startswith("Console:"))
            url, token = re.search(r"(http\S+)/sign-in#(\w+)", link_line).groups()
            assert json.loads(demo.stdout.readline())["outcome"] == "granted"

            def fetch_people():
                try:
                    return json.load(
                        urlopen(Request(f"{url}/api/people", headers={"Authorization": f"Bearer {token}"}))
                    )
                except OSError:
                    return None

            assert wait_until(fetch_people, TIMEOUT_S)["total"] == 3
        finally:
            demo.terminate()
            demo.wait()
    assert (demo.returncode, list(tmp_path.glob(".kiosk-scratch-*"))) == (0, [])
