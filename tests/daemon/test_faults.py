"""Failures of the camera, the disk and the daemon's own process."""

import os
import random
import resource
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from kiosk import Subscriber
from kiosk.simulator import empty, enrolment, visit
from kiosk.store.audit import Action, AuditQuery
from tests.support.daemon import DAEMON_TIMEOUT_S, RunningDaemon
from tests.support.realsense import SoftwareCamera

KILL_COUNT = int(os.environ.get("KIOSK_KILLS", "6"))

DECISION_LOOP_SCRIPT = """
import sys
from datetime import UTC, datetime
from kiosk import Decision, Outcome, Reason
from kiosk.runtime.logs import configure_logging
from kiosk.config import load_config
from kiosk.daemon.dispatcher import EventDispatcher
from kiosk.events.schema import Origin
from kiosk.policy import Policy
from kiosk.store import Store

configure_logging("error")
config = load_config(sys.argv[1])
policy = Policy(config, Store.open(config))
dispatcher = EventDispatcher(config, Origin.REPLAY)
dispatcher.publisher.wait_for_subscriber(60)
grant = Decision(Outcome.GRANTED, Reason.MATCH, "staff-01", 9.0)
while True:
    dispatcher.dispatch_result(grant, policy, datetime.now(UTC))
"""


def render_standing_frames(person):
    scene = visit(person)
    return [scene[index] for index in range(35, 85, 2)]


@pytest.fixture(scope="module")
def staff_frames():
    return render_standing_frames(1)


def get_audited_event_ids(site):
    with site.open_store() as store:
        assert store.audit.verify_chain().error_message is None
        return {
            entry.details["event"] for entry in store.audit.iter_entries(AuditQuery(action=Action.DECISION))
        }


def test_plain_run_without_a_camera_stays_up_and_reports_no_camera(enrolled_site, tmp_path):
    camera = SoftwareCamera(tmp_path, empty(0.1), is_plugged=False)  # hides any real camera
    with RunningDaemon(enrolled_site, env=camera.env) as daemon:
        assert daemon.wait_for_event("status", state="no_camera").detail
        for _ in range(10):
            assert daemon.wait_for_event("heartbeat").state == "no_camera"
        assert daemon.process.poll() is None
        daemon.process.terminate()
        assert daemon.wait_for_exit() == 0
        assert not daemon.decisions
        assert "Traceback" not in daemon.log_text


def test_a_failing_camera_is_reported_grants_nothing_and_recovers(enrolled_site, staff_frames, tmp_path):
    camera = SoftwareCamera(tmp_path, staff_frames, is_plugged=False)
    with RunningDaemon(enrolled_site, "camera", camera.env) as daemon:
        for inject_fault, clear_fault in [
            (None, camera.plug_device),  # absent from the start
            (camera.suspend_process, None),
            (camera.kill_process, None),
            (camera.freeze_images, camera.clear_fault),
            (camera.unplug_device, camera.plug_device),
        ]:
            if inject_fault:
                inject_fault()
            assert daemon.wait_for_event("status", state="no_camera").detail
            if clear_fault:
                daemon.wait_for_event("heartbeat", state="no_camera")
                clear_fault()
            daemon.wait_for_event("status", state="ready")
            assert daemon.wait_for_event("decision", outcome="granted").origin == "live"
        daemon.process.terminate()
        assert daemon.wait_for_exit() == 0
    state = None
    for event in daemon.events:
        state = event.state if event.topic == "status" else state
        assert state == "ready" or getattr(event, "outcome", None) != "granted"


def test_a_visit_interrupted_by_a_camera_fault_ends_in_a_denial(enrolled_site, staff_frames, tmp_path):
    camera = SoftwareCamera(tmp_path, empty(0.1))
    dark_frames = [replace(frame, color=frame.color // 10) for frame in staff_frames]
    with RunningDaemon(enrolled_site, "camera", camera.env) as daemon:
        daemon.wait_for_event("status", state="ready")
        camera.show_frames(dark_frames)
        hint = daemon.wait_for_event("hint")
        min_frame_count = daemon.wait_for_event("heartbeat").frames + 15
        while daemon.wait_for_event("heartbeat").frames < min_frame_count:
            pass
        assert not daemon.decisions
        camera.unplug_device()
        decision = daemon.wait_for_event("decision")
        assert (decision.outcome, decision.visit) == ("denied", hint.visit)
        assert get_audited_event_ids(enrolled_site) == {decision.id}


def test_a_full_disk_gives_a_status_and_no_grant_until_space_is_free(enrolled_site, staff_frames, tmp_path):
    camera = SoftwareCamera(tmp_path, empty_frames := list(empty(0.1)))
    with RunningDaemon(enrolled_site, "camera", camera.env) as daemon:
        daemon.wait_for_event("status", state="ready")
        # No file may grow, the log included: a full disk, for this process alone.
        limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        camera.show_frames(staff_frames)
        denied = daemon.wait_for_event("decision")
        assert daemon.decisions == [("denied", "not_recorded", "staff-01")]
        daemon.wait_for_event("status", state="store_failed")
        camera.show_frames(empty_frames)
        for _ in range(10):
            assert daemon.wait_for_event("heartbeat").state == "store_failed"
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
        daemon.wait_for_event("status", state="ready")
        camera.show_frames(staff_frames)
        granted = daemon.wait_for_event("decision", outcome="granted")
        assert get_audited_event_ids(enrolled_site) == {denied.id, granted.id}
        assert daemon.wait_for_event("heartbeat").decision_ms > 0


def test_a_store_that_does_not_open_is_one_line_and_a_status_event(enrolled_site):
    enrolled_site.config.store.key_file.write_text("0" * 64)
    with RunningDaemon(enrolled_site, "sim:visit:1") as daemon:
        assert "store.key" in daemon.wait_for_event("status", state="store_failed").detail
        assert (daemon.process.wait(DAEMON_TIMEOUT_S), len(daemon.log_text.splitlines())) == (2, 1)


def test_a_person_enrolled_through_the_running_daemon_is_granted_without_a_restart(enrolled_site, tmp_path):
    camera = SoftwareCamera(tmp_path, enrolment(2))
    with RunningDaemon(enrolled_site, "camera", camera.env) as daemon:
        daemon.wait_for_event("decision", outcome="denied")
        result = enrolled_site.run_kiosk("enroll", "staff-02")
        assert result.exit_code == 0, result
        camera.unplug_device()
        daemon.wait_for_event("status", state="no_camera")
        camera.show_frames(render_standing_frames(2))
        camera.plug_device()
        assert daemon.wait_for_event("decision", outcome="granted").person == "staff-02"


def test_no_kill_loses_a_decision_that_was_published(enrolled_site):
    rng, received_ids = random.Random(1), set()
    for _ in range(KILL_COUNT):
        with Subscriber.open(enrolled_site.config_file) as subscriber:
            with subprocess.Popen(
                [sys.executable, "-c", DECISION_LOOP_SCRIPT, enrolled_site.config_file]
            ) as process:
                try:
                    received_ids.add(subscriber.receive(DAEMON_TIMEOUT_S).id)
                    time.sleep(rng.uniform(0, 0.03))
                finally:
                    process.kill()
            received_ids |= {event.id for event in iter(lambda: subscriber.receive(0.05), None)}
        assert received_ids <= get_audited_event_ids(enrolled_site)
    assert len(received_ids) >= KILL_COUNT
