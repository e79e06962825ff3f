"""Bridges in subprocesses, and a fake daemon that publishes the decisions that a test specifies."""

import os
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from kiosk.bridges.health import read_health
from kiosk.decisions import Decision, Outcome, Reason
from kiosk.events.channel import Channel
from kiosk.events.factory import EventFactory
from kiosk.events.publisher import Publisher
from kiosk.events.schema import Alert, Origin, Presence, State, Visitor
from tests.support.waiting import wait_until

TIMEOUT_S = 60
PROJECT_ROOT = Path(__file__).parents[2]


def write_secret(path, text):
    path.write_text(f"{text}\n")
    path.chmod(0o600)


def build_bridge_command(site, name, *options):
    """Return the command line of a bridge. The relay bridge gets a fake GPIO chip."""
    module = "tests.support.gpio" if name == "relay" else "kiosk"
    return [sys.executable, "-m", module, "bridge", name, "--config", str(site.config_file), *options]


def create_decision_event(person_id, outcome=Outcome.GRANTED, factory=None, **fields):
    """With no `person_id`, a grant is an operator's unlock."""
    reason = fields.pop("reason", Reason.MATCH if person_id else Reason.OPERATOR)
    factory = factory or EventFactory("door", Origin.LIVE, 30)
    return factory.create_decision(Decision(outcome, reason, person_id, **fields), datetime.now(UTC))


class BridgeProcess:
    def __init__(self, site, name, *options, env=None):
        self._name, self._config = name, site.config
        self._log_file = site.directory.parent / f"{site.directory.name}-{name}.log"
        command = build_bridge_command(site, name, *options)
        with self._log_file.open("w") as stream:
            self.process = subprocess.Popen(
                command, stderr=stream, cwd=PROJECT_ROOT, env=os.environ | (env or {})
            )

    @property
    def log_text(self):
        return self._log_file.read_text()

    @property
    def health(self):
        return next((health for health in read_health(self._config) if health.bridge == self._name), None)

    def wait_for_health(self, predicate=bool, **expected_fields):
        """Return the health record once it has `expected_fields` and satisfies `predicate`."""

        def get_matching_health():
            is_running, health = self.process.poll() is None, self.health
            if health and expected_fields.items() <= dict(health).items() and predicate(health):
                return health
            assert is_running, self.log_text
            return None

        return wait_until(
            get_matching_health, TIMEOUT_S, get_diagnostics=lambda: f"{self.health}\n{self.log_text}"
        )

    def wait_for_link(self):
        self.wait_for_health(lambda health: health.state in ("ready", "no_daemon"))

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT_S)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


class FakeDaemon(Publisher):
    """Replaces `kiosk run` on the site's real event socket."""

    def __init__(self, site):
        super().__init__(Channel.from_config(site.config.events, site.directory))
        self._event_factory = EventFactory("door", Origin.LIVE, 0)

    def publish_decision(
        self, person_id="staff-01", outcome=Outcome.GRANTED, origin=Origin.LIVE, grant_life_s=30, **fields
    ):
        assert self.wait_for_subscriber(TIMEOUT_S)
        self._event_factory.origin, self._event_factory.grant_life_s = origin, grant_life_s
        event = create_decision_event(person_id, outcome, self._event_factory, **fields)
        self.publish(event)
        return event

    def publish_status(self, state=State.READY):
        assert self.wait_for_subscriber(TIMEOUT_S)
        self.publish(self._event_factory.create_status(state, "", datetime.now(UTC)))

    def publish_alert(self, **fields):
        self.publish(self._event_factory.create_alert(Alert(**fields), datetime.now(UTC)))

    def publish_presence(self, decisions):
        """Publish that the visitors of the decision events `decisions` are in view."""
        visitors = [
            Visitor(
                **dict(event), since=event.time, decided=event.time, decision_id=event.id, person_status=None
            )
            for event in decisions
        ]
        presence = Presence(visitors=visitors, last_seen={})
        self.publish(self._event_factory.create_presence(presence, datetime.now(UTC)))
