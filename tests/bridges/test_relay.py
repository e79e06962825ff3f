import os
import signal
import socket
import subprocess
import time

import pytest

from kiosk.decisions import Outcome
from kiosk.events.schema import Origin
from tests.support.bridges import PROJECT_ROOT, TIMEOUT_S, BridgeProcess, FakeDaemon, build_bridge_command
from tests.support.gpio import read_edges
from tests.support.sites import Site
from tests.support.waiting import wait_until


class RelaySite(Site):
    def __init__(self, parent_directory, pulse_s=60, active_low=False):
        relay_settings = {"chip": "chip", "line": 17, "active_low": active_low, "pulse_s": pulse_s}
        super().__init__(parent_directory / "site", bridges={"relay": relay_settings})
        self.chip_file = self.directory / "chip"
        self.chip_file.touch()

    def read_levels(self):
        return [edge.level for edge in read_edges(self.chip_file)]

    def wait_for_levels(self, *expected_levels):
        wait_until(
            lambda: self.read_levels() == list(expected_levels), TIMEOUT_S, get_diagnostics=self.read_levels
        )


@pytest.fixture
def active_pulse(tmp_path):
    """Yield the site, the bridge and the rising edge of a pulse that outlasts the test."""
    site = RelaySite(tmp_path)
    with FakeDaemon(site) as daemon, BridgeProcess(site, "relay") as bridge:
        daemon.publish_decision()
        site.wait_for_levels(0, 1)
        yield site, bridge, read_edges(site.chip_file)[1]


@pytest.mark.parametrize(
    ("active_low", "locked_level", "person_id"),
    [(False, 0, "staff-01"), (True, 1, None)],
    ids=["face", "operator"],
)
def test_one_pulse_for_a_live_grant_and_none_for_other_events(tmp_path, active_low, locked_level, person_id):
    site = RelaySite(tmp_path, pulse_s=0.2, active_low=active_low)
    with FakeDaemon(site) as daemon, BridgeProcess(site, "relay") as bridge:
        daemon.publish_decision(outcome=Outcome.DENIED)
        daemon.publish_decision(outcome=Outcome.SEEN)
        daemon.publish_decision(origin=Origin.REPLAY)
        daemon.publish_decision(grant_life_s=-1)
        bridge.wait_for_health(dropped=2)
        assert site.read_levels() == [locked_level]
        event = daemon.publish_decision(person_id)
        daemon.publish(event)  # a duplicate
        site.wait_for_levels(locked_level, 1 - locked_level, locked_level)
        bridge.wait_for_health(state="ready", delivered=1)
        assert bridge.stop() == 0
    _, unlock_edge, lock_edge = read_edges(site.chip_file)
    assert lock_edge.time_s - unlock_edge.time_s > 0.1
    assert (bridge.health.state, bridge.health.delivered) == ("stopped", 1)
    assert "staff-01" not in bridge.log_text


def test_suspended_bridge_neither_extends_a_pulse_nor_delivers_an_expired_grant(tmp_path):
    site = RelaySite(tmp_path, pulse_s=0.3)
    with FakeDaemon(site) as daemon, BridgeProcess(site, "relay") as bridge:
        daemon.publish_decision()
        bridge.wait_for_health(delivered=1)
        bridge.process.send_signal(signal.SIGSTOP)
        site.wait_for_levels(0, 1, 0)
        daemon.publish_decision(grant_life_s=0.1)
        time.sleep(0.15)
        bridge.process.send_signal(signal.SIGCONT)
        bridge.wait_for_health(delivered=1, dropped=1)
    assert site.read_levels() == [0, 1, 0]


def test_door_locks_on_exit(active_pulse):
    site, bridge, _ = active_pulse
    assert "already running" in site.run_kiosk("bridge", "relay").error_message
    assert (bridge.stop(), site.read_levels()) == (0, [0, 1, 0])


def test_door_locks_when_the_bridge_is_killed(active_pulse):
    site, bridge, unlock_edge = active_pulse
    bridge.stop(signal.SIGKILL)
    site.wait_for_levels(0, 1, 0)
    assert read_edges(site.chip_file)[2].time_s < unlock_edge.time_s + 59  # before pulse_s has elapsed


def test_door_locks_when_the_pulse_timer_is_killed(active_pulse):
    site, bridge, unlock_edge = active_pulse
    os.kill(unlock_edge.pid, signal.SIGKILL)
    assert (bridge.process.wait(TIMEOUT_S), site.read_levels()) == (2, [0, 1, 0])
    assert "stays locked" in bridge.health.detail


def test_systemd_unit_locks_a_line_that_was_left_active(tmp_path):
    site = RelaySite(tmp_path)
    site.chip_file.write_text("0 0 1\n")
    assert "kiosk bridge relay --lock " in (PROJECT_ROOT / "systemd/kiosk-relay@.service").read_text()
    subprocess.run(build_bridge_command(site, "relay", "--lock"), cwd=PROJECT_ROOT, check=True)
    assert site.read_levels() == [1, 0]


def test_door_is_locked_before_the_ready_notification(tmp_path):
    site = RelaySite(tmp_path)
    site.chip_file.write_text("0 0 1\n")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0kiosk-test-{os.getpid()}")
        notify_socket.settimeout(TIMEOUT_S)
        with BridgeProcess(site, "relay", env={"NOTIFY_SOCKET": f"@kiosk-test-{os.getpid()}"}):
            assert (notify_socket.recv(100), site.read_levels()) == (b"READY=1", [1, 0])
            assert notify_socket.recv(100).startswith(b"WATCHDOG=1\nSTATUS=no_daemon")


def test_real_gpiod_rejects_a_path_that_is_not_a_chip(tmp_path):
    site = RelaySite(tmp_path)
    assert "cannot request line 17" in site.run_kiosk("bridge", "relay").error_message
    site.chip_file.unlink()
    assert "No such file" in site.run_kiosk("bridge", "relay", "--lock").error_message


def test_active_low_is_required(tmp_path):
    result = RelaySite(tmp_path, active_low=None).run_kiosk("bridge", "relay")
    assert "bridges.relay.active_low" in result.error_message
