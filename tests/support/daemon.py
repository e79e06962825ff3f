"""A real `kiosk run` in its own process, with a subscriber connected to it."""

import os
import subprocess
import sys
import time

from kiosk import Subscriber
from tests.support.sites import Site

DAEMON_TIMEOUT_S = 120  # a first run compiles, on a machine that is busy with other tests


def create_enrolled_site(directory, **settings):
    """Create a site where simulated person 1 is enrolled as `staff-01`."""
    site = Site(directory, **settings)
    result = site.run_kiosk("enroll", "staff-01", "sim:enroll:1")
    assert result.exit_code == 0, result
    return site


class RunningDaemon:
    def __init__(self, site, source=None, env=None):
        self.events = []
        self.subscriber = Subscriber.open(site.config_file)
        self._log_path = site.directory.parent / "daemon.log"
        arguments = ["run", "--config", site.config_file, "--wait-for-subscriber"]
        if source:
            arguments += ["--source", source]
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "kiosk", *arguments], stderr=log, env=os.environ | (env or {})
            )

    @property
    def log_text(self):
        return self._log_path.read_text()

    @property
    def decisions(self):
        return [
            (event.outcome, event.reason, event.person) for event in self.events if event.topic == "decision"
        ]

    def wait_for_event(self, topic, **fields):
        """Receive events until one has this `topic` and these `fields`, and return it."""
        deadline_s = time.monotonic() + DAEMON_TIMEOUT_S
        while time.monotonic() < deadline_s:
            is_running = self.process.poll() is None
            if event := self.subscriber.receive(0.5):
                self.events.append(event)
                if event.topic == topic and all(getattr(event, name) == fields[name] for name in fields):
                    return event
            elif not is_running:
                break
        received_events = [event for event in self.events if event.topic != "heartbeat"]
        raise AssertionError(f"no {topic} with {fields}; received {received_events[-5:]}\n{self.log_text}")

    def wait_for_exit(self):
        """Receive events until the daemon stops, and return its exit code."""
        self.wait_for_event("status", state="stopped")
        return self.process.wait(DAEMON_TIMEOUT_S)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.subscriber.close()
