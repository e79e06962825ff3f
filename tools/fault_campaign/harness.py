"""The site under test: its daemon, camera and subscriber, and the record of what they confirmed."""

import asyncio
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

import yaml
import zmq

from kiosk import Intrinsics
from kiosk.config import load_config
from kiosk.errors import KioskError
from kiosk.simulator import FPS, Pose, empty, enrolment, visit
from kiosk.site import create_site
from kiosk.sources.ros.mcap_writer import write_mcap
from kiosk.store import Store
from tests.support.realsense import SoftwareCamera
from tools.fault_campaign.worker import CONTEXT, Command

CAMERA = Intrinsics(width=320, height=240, fx=380.0, fy=380.0, cx=160.0, cy=120.0)
CAMERA_FPS = 30  # the camera skips 30 frames at each start, so a lower rate would slow every recovery
# By simulated person. `staff` is always active, `leaver` is revoked, and `temp` changes between the two.
VISITORS = {"staff": 1, "leaver": 2, "temp": 3, "stranger": 7}
GAP_S = 0.7  # of an empty room, which ends a visit
MAX_RECOVERY_S = 5.0
PROBE_TIMEOUT_S = 30.0


class Harness:
    def __init__(self, directory: Path) -> None:
        self.directory, self.site = directory, directory / "site"
        self.violations: list[str] = []
        self.recovery_times_s: list[float] = []
        self.decisions: list[dict] = []
        self.confirmed_notes: set[str] = set()  # each confirmed write has a unique --reason
        self.barred_ids = {"leaver"}  # whose revocation was confirmed before the current round
        self.is_temp_revoked = False
        self.is_daemon_enabled = True
        self.command_count = 0
        self.clock_offset_s = CONTEXT.RawValue("d", 0.0)
        self.daemon: Command | None = None
        self._numbers = itertools.count()

        self.config_file = create_site(self.site)
        settings = yaml.safe_load(self.config_file.read_text()) | {
            "camera": {"width": CAMERA.width, "height": CAMERA.height, "fps": CAMERA_FPS},
            "policy": {"escalation": {"failures": 0}},  # an hour's strangers come within minutes
        }
        self.config_file.write_text(yaml.safe_dump(settings))
        self.config = load_config(self.config_file)
        self.endpoint = f"ipc://{self.site}/events.sock"
        self._frames = {"nobody": list(empty(2 / FPS).seen_by(CAMERA))}
        for name, person in VISITORS.items():
            scene = visit(person, pose=Pose(distance_m=0.55)).seen_by(CAMERA, seed=person)
            self._frames[name] = [scene[index] for index in (45, 48, 51, 54)]
        self.recording = directory / "visit.mcap"
        write_mcap(self.recording, self._frames["staff"])
        self.camera = SoftwareCamera(directory, self._frames["nobody"], fps=CAMERA_FPS)
        os.environ.update(self.camera.env)  # before the fork server starts

    async def set_up(self) -> None:
        for name in ("staff", "leaver", "temp"):
            recording = self.directory / f"{name}.mcap"
            write_mcap(recording, itertools.islice(enrolment(VISITORS[name]).seen_by(CAMERA), 0, None, 3))
            await self.run_required("enroll", name, recording)
        await self.run_required("people", "revoke", "leaver")
        self.backup_file = self.create_output_path("backup")
        await self.run_required("backup", self.backup_file)

    def create_output_path(self, name: str) -> Path:
        """Return the path `name` in a new, empty directory."""
        (directory := self.directory / f"output-{next(self._numbers)}").mkdir()
        return directory / name

    def create_note(self) -> str:
        return f"write {next(self._numbers)}"

    def start_command(self, *arguments: object) -> Command:
        self.command_count += 1
        texts = [str(argument) for argument in arguments]
        options = [] if texts[0] == "recording" else ["--config", str(self.config_file)]
        return Command([*texts, *options], self.directory / f"{next(self._numbers)}.log", self.clock_offset_s)

    async def finish_command(self, command: Command) -> int:
        """Wait for `command`, check how it ended, and note its write if it confirmed one."""
        exit_code = await command.wait_for_exit()
        is_expected = exit_code in (0, 1, 2, 130) or -exit_code in command.received_signals
        if "Traceback" in command.output or not is_expected:
            self.report_violation("traceback", command)
        if exit_code == 0 and "--reason" in command.arguments:
            self.confirmed_notes.add(command.arguments[command.arguments.index("--reason") + 1])
        return exit_code

    async def run_command(self, *arguments: object) -> Command:
        await self.finish_command(command := self.start_command(*arguments))
        return command

    async def run_required(self, *arguments: object) -> None:
        if (command := await self.run_command(*arguments)).exit_code:
            self.report_violation("failed command", command)

    def report_violation(self, invariant: str, evidence: object) -> None:
        if isinstance(evidence, Command):
            signal_names = [signal_number.name for signal_number in evidence.received_signals]
            summary = f"{evidence.arguments} exited {evidence.exit_code} after signals {signal_names}"
            evidence = f"{summary}: {evidence.output[-1500:]}"
        self.violations.append(f"{invariant}: {evidence}")
        print(self.violations[-1], file=sys.stderr)

    def show_visitor(self, name: str) -> None:
        self.camera.show_frames(self._frames[name])
        for path in sorted(self.directory.glob("*/*.npy"), key=lambda path: path.stat().st_mtime)[:-20]:
            path.unlink()

    async def supervise_daemon(self) -> None:
        """Start the daemon whenever it is not running, as systemd does."""
        try:
            while True:
                if self.is_daemon_enabled:
                    self.daemon = self.start_command("run")
                    if await self.finish_command(self.daemon) > 0:
                        await asyncio.sleep(0.4)
                await asyncio.sleep(0.1)
        finally:
            if self.daemon and self.daemon.send_signal(signal.SIGTERM):
                await self.finish_command(self.daemon)

    async def observe_events(self) -> None:
        """Record every decision. `Subscriber` would hide the grants that a clock step has expired."""
        with zmq.Context() as context, context.socket(zmq.SUB) as socket:
            socket.subscribe(b"decision")
            socket.connect(self.endpoint)
            while True:
                while socket.poll(0):
                    self.decisions.append(decision := json.loads(socket.recv_multipart()[1]))
                    allowed_ids = {"staff", "temp"} - self.barred_ids
                    if decision["outcome"] == "granted" and decision["person"] not in allowed_ids:
                        self.report_violation("wrong grant", decision)
                await asyncio.sleep(0.02)

    async def wait_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        deadline_s = time.monotonic() + timeout_s
        while not condition() and time.monotonic() < deadline_s:
            await asyncio.sleep(0.02)
        return bool(condition())

    async def probe_service(self) -> float:
        """Return the time until `staff`, who walks up now and tries again after a denial, is granted."""
        start_s = time.monotonic()
        while (remaining_s := start_s + PROBE_TIMEOUT_S - time.monotonic()) > 0:
            self.show_visitor("nobody")
            await asyncio.sleep(GAP_S)
            decision_count = len(self.decisions)
            self.show_visitor("staff")
            await self.wait_until(
                lambda count=decision_count: len(self.decisions) > count, min(remaining_s, 5)
            )
            if any(is_grant(decision, "staff") for decision in self.decisions[decision_count:]):
                break
        self.show_visitor("nobody")
        return time.monotonic() - start_s

    def check_store(self) -> None:
        """Check that the store is intact, has every grant and confirmed write, and has nothing beside it."""
        try:
            with Store.open(self.config) as store:
                store.check_integrity()
                chain_error = store.audit.verify_chain().error_message
                entries = list(store.audit.iter_entries())
                revoked_ids = {person.id for person in store.people.list_all() if person.revoked}
        except KioskError as error:
            self.report_violation("lost write", error)
            return
        grant_ids = {decision["id"] for decision in self.decisions if decision["outcome"] == "granted"}
        is_temp_revoked, late_grants = False, []
        for entry in (entry for entry in entries if entry.person == "temp"):
            is_temp_revoked = {"revoke": True, "reinstate": False}.get(entry.action, is_temp_revoked)
            late_grants += [entry.seq] if is_temp_revoked and entry.outcome == "granted" else []
        for invariant, evidence in (
            ("unaudited grant", grant_ids - {entry.details.get("event") for entry in entries}),
            ("lost write", self.confirmed_notes - {entry.note for entry in entries}),
            ("lost write", self.barred_ids - revoked_ids),
            ("lost write", chain_error),
            ("wrong grant", late_grants),
            ("leftover", [*self.site.glob(".*"), *self.directory.glob("output-*/.*")]),
        ):
            if evidence:
                self.report_violation(invariant, evidence)


def is_grant(decision: dict, person: str) -> bool:
    return (decision["outcome"], decision["person"]) == ("granted", person)
