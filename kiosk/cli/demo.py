"""A temporary site, the real daemon and a real subscriber, with simulated visitors."""

import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kiosk.api import Site
from kiosk.config import Config, load_config
from kiosk.console.access.credentials import CredentialStore
from kiosk.console.access.roles import Role
from kiosk.console.listener import check_servable, create_listener
from kiosk.decisions import Reason
from kiosk.errors import KioskError
from kiosk.events.schema import DecisionEvent, State, StatusEvent
from kiosk.events.subscriber import Subscriber
from kiosk.runtime.scratch import create_scratch_directory
from kiosk.site import create_site


@dataclass(frozen=True, slots=True)
class Visitor:
    description: str
    scene: str
    expected_reason: Reason


STAFF = {"staff-01": "sim:enroll:1", "staff-02": "sim:enroll:2", "staff-03": "sim:enroll:3"}
VISITORS = (
    Visitor("staff-01", "visit:1", Reason.MATCH),
    Visitor("a stranger", "visit:7", Reason.UNKNOWN),
    Visitor("a print of staff-01", "print:1", Reason.SPOOF),
)
WEB_REPEAT_COUNT = 2000  # about eight hours


def run_demo(report_progress: Callable[[str], None], web_port: int | None = None) -> Generator[DecisionEvent]:
    """Yield the decisions on `VISITORS` as the daemon publishes them. With `web_port`, they repeat."""
    with create_scratch_directory() as directory:
        config_file = create_site(directory)
        # Repeating the same visitors would soon cause an escalation.
        escalation_overrides = ["policy.escalation.spoofs=0", "policy.escalation.failures=0"]
        overrides = [f"web.port={web_port}", *escalation_overrides] if web_port else []
        config = load_config(config_file, overrides)
        if web_port:
            check_servable(config.web)
            create_listener(config.web).close()  # the daemon would only wait for a port in use
        report_progress(
            f"Starting the daemon, and enrolling {len(STAFF)} simulated people"
            " (the first run also compiles, which takes a while)"
        )
        # The daemon starts on another core during the enrolment, and then waits for the subscriber.
        with _start_daemon(config_file, overrides, is_repeating=bool(web_port)) as daemon:
            try:
                _enrol_staff(config)
            except BaseException:
                daemon.kill()  # it defers SIGTERM until it has compiled
                raise
            if web_port:
                _report_sign_in_links(config, report_progress)
            report_progress("Subscribing to the daemon's events")
            for decision_count, decision in enumerate(_receive_decisions(config, daemon), 1):
                if decision_count == len(VISITORS) and not web_port:
                    daemon.terminate()  # the rest of the scene is only the last visitor's departure
                yield decision
        if daemon.returncode not in (0, -signal.SIGTERM):
            raise KioskError(f"the daemon exited with status {daemon.returncode}")


@contextmanager
def _start_daemon(
    config_file: Path, overrides: Sequence[str], *, is_repeating: bool
) -> Iterator[subprocess.Popen[bytes]]:
    """Repeating visitors move in real time, for the console's preview. Otherwise no frame is waited for."""
    scenes = ",".join(visitor.scene for visitor in VISITORS * (WEB_REPEAT_COUNT if is_repeating else 1))
    options = ["--source", f"sim:{scenes}", "--wait-for-subscriber", "--set", "log.level=warning"]
    options += [f"--set={override}" for override in overrides] + ([] if is_repeating else ["--fast"])
    command = [sys.executable, "-m", "kiosk", "run", "--config", str(config_file), *options]
    with subprocess.Popen(command) as daemon:
        try:
            yield daemon
        finally:
            daemon.terminate()


def _enrol_staff(config: Config) -> None:
    with Site.open(config) as site:
        for person, scene in STAFF.items():
            site.enroll_person(person, scene)


def _report_sign_in_links(config: Config, report_progress: Callable[[str], None]) -> None:
    for label, role in (("Console:    ", Role.OPERATOR), ("Door screen:", Role.DOOR)):
        report_progress(f"{label} {config.web.url}/sign-in#{CredentialStore(config).issue_token(role, role)}")
    report_progress("What follows the # is the token. Ctrl-C ends the demo.")


def _receive_decisions(config: Config, daemon: subprocess.Popen[bytes]) -> Iterator[DecisionEvent]:
    with Subscriber.open(config) as events:
        while (event := events.receive(1)) or daemon.poll() is None:
            if isinstance(event, DecisionEvent):
                yield event
            elif isinstance(event, StatusEvent) and event.state is State.STOPPED:
                daemon.wait()
                break
