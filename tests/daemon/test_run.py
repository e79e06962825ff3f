import json
import os
import shutil
import signal
import socket
import stat
from contextlib import closing
from datetime import datetime
from itertools import islice

import numpy as np
import pytest
import zmq

from kiosk import KioskError
from kiosk.daemon.control import ControlClient, is_daemon_running, read_live_frames
from kiosk.events.keys import create_key_pair
from kiosk.events.subscriber import Subscriber
from kiosk.simulator import empty, parse_scene, still
from kiosk.sources.folder import write_folder
from kiosk.sources.manifest import read_manifest
from kiosk.store.audit import Action, AuditQuery
from tests.support.daemon import DAEMON_TIMEOUT_S, RunningDaemon
from tests.support.realsense import SoftwareCamera
from tests.support.scenes import create_visit_sequence
from tests.support.sites import Site, run_kiosk_process
from tests.support.video import write_video


def test_real_faces_give_a_plain_subscriber_one_decision_per_visit_in_real_time(data_directory, tmp_path):
    site, rows = Site(tmp_path / "site"), read_manifest(data_directory / "rap3df" / "enroll.csv")
    staff, stranger = rows[:8], rows[8]
    shutil.copy(data_directory / "rap3df" / "intrinsics.json", tmp_path)
    lines = [
        ",".join(
            [
                row.person,
                *(str(data_directory / "rap3df" / row.fields[column]) for column in ("color", "depth")),
            ]
        )
        for row in staff
    ]
    (tmp_path / "staff.csv").write_text("\n".join(["person,color,depth", *lines]))
    assert site.run_kiosk("enroll", "--manifest", tmp_path / "staff.csv").exit_code == 0
    scene = create_visit_sequence([staff[0].load_frame(), stranger.load_frame()], stay_s=1.0)
    write_folder(tmp_path / "recording", scene)

    address = f"ipc://{tmp_path}/e"
    options = [
        "--source",
        tmp_path / "recording",
        "--set",
        f"events.endpoint={address}",
        "--wait-for-subscriber",
    ]
    with zmq.Context() as context, context.socket(zmq.SUB) as plain_subscriber:
        plain_subscriber.subscribe(b"")
        plain_subscriber.connect(address)
        assert run_kiosk_process("run", "--config", site.config_file, *options).exit_code == 0
        events = []
        while plain_subscriber.poll(300):
            topic, body = plain_subscriber.recv_multipart()
            events.append((topic, json.loads(body)))

    decisions = [body for topic, body in events if topic == b"decision"]
    assert [(record["outcome"], record["person"]) for record in decisions] == [
        ("granted", staff[0].person),
        ("denied", None),
    ]
    assert [body["seq"] for _, body in events] == list(range(1, len(events) + 1))
    assert {body["origin"] for _, body in events} == {"replay"}
    first, last = (datetime.fromisoformat(events[index][1]["time"]) for index in (0, -1))
    assert (last - first).total_seconds() > scene.duration_s - 0.1
    with site.open_store() as store:
        audited = [
            (record.details["event"], record.outcome)
            for record in store.audit.iter_entries(AuditQuery(action=Action.DECISION))
        ]
    assert audited == [(record["id"], record["outcome"]) for record in decisions]


def test_systemd_receives_ready_watchdog_and_stopping(enrolled_site, tmp_path):
    name = f"kiosk-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{name}")
        notify_socket.settimeout(DAEMON_TIMEOUT_S)
        with RunningDaemon(enrolled_site, "sim:empty:600", {"NOTIFY_SOCKET": f"@{name}"}) as daemon:
            assert notify_socket.recv(999) == b"READY=1"
            daemon.wait_for_event("heartbeat", state="ready")
            for _ in range(2):
                while notify_socket.recv(999) != b"WATCHDOG=1":
                    pass
            assert (
                "already running"
                in run_kiosk_process(
                    "run", "-c", enrolled_site.config_file, "--set", "events.endpoint=ipc://b"
                ).error_message
            )
            daemon.process.terminate()
            while notify_socket.recv(999) != b"STOPPING=1":
                pass
            assert daemon.wait_for_exit() == 0
    assert not list(enrolled_site.directory.glob("*.sock"))


def test_sighup_rejects_an_invalid_configuration_and_applies_a_valid_one(enrolled_site):
    def reload_config():
        daemon.process.send_signal(signal.SIGHUP)
        return daemon.wait_for_event("status")

    with RunningDaemon(enrolled_site, "sim:empty:600") as daemon:
        daemon.wait_for_event("status", state="ready")
        valid_text = enrolled_site.config_file.read_text()
        for invalid_line, expected_text in [
            ("mod: monitor", "mod"),
            ("camera: {fps: 15}", "needs a restart"),
        ]:
            enrolled_site.config_file.write_text(f"{valid_text}{invalid_line}\n")
            assert expected_text in reload_config().detail
            assert daemon.wait_for_event("heartbeat").mode == "door"
        enrolled_site.config_file.write_text(valid_text)
        enrolled_site.update_config(mode="monitor", terminal="lobby")
        assert (reload_config().detail, daemon.wait_for_event("heartbeat").mode) == (
            "configuration reloaded",
            "monitor",
        )
        assert daemon.events[-1].terminal == "lobby"
        assert not [event for event in daemon.events if event.topic in ("gap", "restart")]
        enrolled_site.update_config(
            mode="door", events={"endpoint": f"ipc://{enrolled_site.config.daemon.control_socket}"}
        )
        daemon.process.send_signal(signal.SIGHUP)
        while "in use" not in daemon.wait_for_event("heartbeat", mode="monitor").detail:
            pass
    edits = enrolled_site.run_kiosk("audit", "--action", "setting", "--json").records
    assert [entry["details"]["mode"] for entry in edits] == ["monitor", "door", "monitor"]


def test_removing_a_key_drops_its_subscriber_on_reload(enrolled_site, tmp_path):
    (door, door_secret), (lock, lock_secret), (other, _) = (create_key_pair(tmp_path, name) for name in "abc")
    events = {"endpoint": "ipc://events.sock", "secret_key": str(door_secret), "heartbeat_s": 0.1}
    enrolled_site.update_config(events=events | {"client_keys": [str(lock)]})
    with (
        Subscriber(
            f"ipc://{enrolled_site.directory}/events.sock", server_key=door, secret_key=lock_secret
        ) as client,
        RunningDaemon(enrolled_site, "sim:empty:600") as daemon,
    ):
        assert client.receive(DAEMON_TIMEOUT_S)
        enrolled_site.update_config(events=events | {"client_keys": [str(other)]}, terminal="after")
        daemon.process.send_signal(signal.SIGHUP)
        for _ in range(5):
            daemon.wait_for_event("heartbeat", terminal="after")
        assert "after" not in {
            getattr(event, "terminal", "") for event in iter(lambda: client.receive(0), None)
        }


def test_frames_come_through_the_daemon_while_it_runs_and_directly_otherwise(enrolled_site):
    enrolled_site.update_config(daemon={"source": "sim:visit:1"})
    scene = parse_scene("empty:600")
    with RunningDaemon(enrolled_site, "sim:empty:600") as daemon:
        daemon.wait_for_event("status", state="ready")
        result = enrolled_site.run_kiosk("enroll", "alice")
        assert (bool(result.exit_code), "playing a recording" in result.stdout + result.stderr) == (
            True,
            True,
        )
        assert len(enrolled_site.run_kiosk("people", "list", "--json").records) == 1
        with closing(read_live_frames(enrolled_site.config, allow_replay=True)) as frames:
            first, second = islice(frames, 2)
        original = scene[round(second.time_s * 30)]
        assert first.time_s < second.time_s
        assert np.array_equal(second.color, original.color)
        assert np.array_equal(second.depth, original.depth)
        assert second.intrinsics == original.intrinsics
        assert stat.S_IMODE(enrolled_site.config.daemon.control_socket.stat().st_mode) == 0o600
        with ControlClient(enrolled_site.config.daemon.control_socket) as client:
            assert client.health().frames >= 2
    assert not is_daemon_running(enrolled_site.config)  # though the kill left its socket behind
    assert len(list(read_live_frames(enrolled_site.config))) == len(parse_scene("visit:1"))
    with ControlClient(enrolled_site.config.daemon.control_socket, 0.05) as client, pytest.raises(KioskError):
        client.health()


def test_invalid_input_gives_an_error_message_and_no_audit_entry(enrolled_site, tmp_path):
    write_folder(recording := tmp_path / "recording", empty(0.1))
    next((recording / "rgb").iterdir()).write_bytes(b"\x89PNG")
    with enrolled_site.open_store() as store:
        head = store.audit.verify_chain().head
    assert "absent.mcap" in enrolled_site.run_kiosk("run", "--source", tmp_path / "absent.mcap").error_message
    assert (
        "events.endpoint"
        in enrolled_site.run_kiosk(
            "run", "--source", "sim:empty:1", "--set", "events.endpoint=x"
        ).error_message
    )
    result = enrolled_site.run_kiosk("run", "--source", recording)
    assert (result.exit_code, ".png" in result.stderr) == (0, True)  # the frame is skipped
    with enrolled_site.open_store() as store:
        assert store.audit.verify_chain().head == head


def test_the_demo_shows_a_grant_a_stranger_and_a_print(tmp_path):
    result = run_kiosk_process("demo", "--json", cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    outcomes = [(record["outcome"], record["reason"]) for record in result.records]
    assert outcomes == [("granted", "match"), ("denied", "unknown"), ("denied", "spoof")]
    assert not list(tmp_path.iterdir())


def test_a_visit_survives_a_reload_and_deleted_sockets_and_reaches_a_late_subscriber(enrolled_site, tmp_path):
    camera = SoftwareCamera(tmp_path, [still(1, seed=seed) for seed in range(4)])
    with RunningDaemon(enrolled_site, "camera", camera.env) as daemon:
        grant = daemon.wait_for_event("decision", outcome="granted")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_event("status", detail="configuration reloaded")
        for path in enrolled_site.directory.glob("*.sock.lock"):
            path.unlink()
        assert "already running" in enrolled_site.run_kiosk("run", "--source", "sim:empty:1").error_message
        for path in enrolled_site.directory.glob("*.sock"):
            path.unlink()
        with Subscriber.open(enrolled_site.config) as late_subscriber:
            (visitor,) = late_subscriber.get_presence(DAEMON_TIMEOUT_S).visitors
        (record,) = enrolled_site.run_kiosk("presence", "--json").records
        assert (visitor.decision_id, record["person"], record["in_view"]) == (grant.id, "staff-01", True)
        daemon.process.terminate()
        assert daemon.wait_for_exit() == 0
    assert len(daemon.decisions) == 1
    assert daemon.subscriber.presence.visitors is None


def test_a_door_says_at_the_start_that_it_cannot_grant_without_depth(enrolled_site, tmp_path):
    video = write_video(tmp_path / "video.mp4", [still(1).color] * 4)
    result = enrolled_site.run_kiosk("run", "--source", video)
    assert (result.exit_code, "never grants" in result.stderr.splitlines()[0]) == (0, True)
