"""Real NATS servers on loopback, and a fleet of temporary sites that connect to them."""

import asyncio
import os
import random
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from datetime import UTC, datetime

from kiosk.decisions import Decision, Outcome, Reason
from kiosk.fleet import connection, setup
from kiosk.fleet.keys import Credential
from kiosk.fleet.member import cancel_task
from kiosk.fleet.serve import create_member
from kiosk.fleet.servers import CLUSTER_PORT_OFFSET
from kiosk.policy import Policy
from kiosk.policy.fleet import LAST_SYNC_KEY
from kiosk.store import NewFace, Person
from kiosk.store.fleet import RULES_KEY
from tests.support.sites import Site
from tests.support.waiting import wait_until

NATS_SERVER = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin")
SYNC_TIMEOUT_S = 60


def start_fleet_process(site, cleanup):
    process = subprocess.Popen([sys.executable, "-m", "kiosk", "fleet", "run", "--config", site.config_file])
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    return process


def find_free_address():
    """Return a loopback address below the ephemeral port range, whose cluster port is also free."""
    while True:
        port = random.SystemRandom().randrange(12_000, 30_000)
        with socket.socket() as client_socket, socket.socket() as cluster_socket:
            try:
                client_socket.bind(("127.0.0.1", port))
                cluster_socket.bind(("127.0.0.1", port + CLUSTER_PORT_OFFSET))
            except OSError:
                continue
        return f"127.0.0.1:{port}"


class Server:
    def __init__(self, directory):
        self.directory, self.process = directory, None

    def start(self):
        log_file = self.directory / "log"
        with log_file.open("w") as stream:
            command = [NATS_SERVER, "-c", "nats.conf"]
            self.process = subprocess.Popen(command, cwd=self.directory, stderr=stream)
        wait_until(lambda: "Server is ready" in log_file.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log_file.read_text()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def read_data_files(self):
        return b"".join(path.read_bytes() for path in (self.directory / "data").rglob("*") if path.is_file())


class FleetSite(Site):
    """A site whose fleet member runs in a thread. `live_store` stays open, like a daemon's store."""

    def __init__(self, directory, **settings):
        super().__init__(directory, **{"policy": {"clock": "trusted"}} | settings)
        self.live_store, self._thread = self.open_store(), None

    def start(self):
        async def run_member():
            with self.open_store() as store:
                self.member = create_member(lambda: self.config, store)
                task = asyncio.create_task(self.member.run_forever())
                while not (stop_event.is_set() or task.done()):
                    await asyncio.sleep(0.05)
                await cancel_task(task)

        stop_event = self._stop_event = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(run_member()))
        self._thread.start()

    def stop(self):
        if self._thread:
            self._stop_event.set()
            self._thread.join()
            self._thread = None

    def close(self):
        self.stop()
        self.live_store.close()

    def enrol_person(self, person_id, face_data=None, **details):
        face = NewFace(face_data or f"the face of {person_id}".encode(), {"tag": b"\xff"})
        with self.live_store.transaction():
            self.live_store.people.add(Person(person_id, **details))
            self.live_store.faces.add(person_id, [face])

    def get_reason(self, person_id, now=None):
        """Return the reason that this site's policy gives for a match with `person_id`."""
        decision = Decision(Outcome.GRANTED, Reason.MATCH, person_id)
        return Policy(self.config, self.live_store).evaluate_decision(decision, now).reason

    def record_visit(self, person_id, event_id, origin="live"):
        decision = Decision(Outcome.GRANTED, Reason.MATCH, person_id)
        return Policy(self.config, self.live_store).record_decision(
            decision, datetime.now(UTC), event_id=event_id, origin=origin
        )

    def dump_people(self):
        """Return (person, faces) for every person."""
        store = self.live_store
        with store.transaction(write=False):
            return [(person, store.faces.export_faces(person.id)) for person in store.people.list_all()]

    @property
    def credential(self):
        return Credential.load(self.live_store.fleet)

    def run_with_client(self, callback):
        """Return `await callback(client)`, where `client` is connected with this site's credential."""

        async def run_callback():
            async with connection.open_connection(self.credential) as client:
                return await callback(client)

        return asyncio.run(run_callback())

    def snapshot_store(self):
        """Return the path of a copy of the store, as a disk image would contain it."""
        snapshot = self.directory / f"snapshot-{time.monotonic_ns()}"
        snapshot.touch()
        self.live_store.database.copy_to(snapshot)
        return snapshot

    def delete_store(self):
        self.close()
        for path in self.directory.glob("store.db*"):
            path.unlink()

    def restore_snapshot(self, snapshot):
        self.delete_store()
        shutil.copy(snapshot, self.directory / "store.db")
        self.live_store = self.open_store()


class LocalFleet(ExitStack):
    """`admin`, `doors` and `servers`, configured but not started."""

    def __init__(self, directory, doors=("front",), server_count=1):
        super().__init__()
        self.directory, self.output_directory = directory, directory / "files"
        self.servers = [
            Server(self.output_directory / f"server-{index + 1}") for index in range(server_count)
        ]
        for server in self.servers:
            self.callback(server.kill)
        self.admin = self.create_site("admin")
        addresses = [find_free_address() for _ in self.servers]
        setup.create_fleet(self.admin.live_store, self.output_directory, addresses, doors)
        self.doors = [self.join_door(door_spec.partition("=")[0]) for door_spec in doors]

    def create_site(self, name, **settings):
        site = FleetSite(self.directory / name, **settings)
        self.callback(site.close)
        return site

    def get_credential_file(self, door_name):
        return self.output_directory / "doors" / f"{door_name}.json"

    def join_door(self, name):
        door = self.create_site(name, terminal=name)
        setup.join_fleet(door.live_store, self.get_credential_file(name))
        return door

    def start(self):
        for component in (*self.servers, self.admin):
            component.start()
        wait_until(lambda: not self.admin.live_store.fleet.get_listing(RULES_KEY).pending, SYNC_TIMEOUT_S)
        for door in self.doors:
            door.start()
        self.wait_until_synchronized()

    def wait_until_synchronized(self, *doors):
        """Wait until `doors` (default: all) have every change and at least one confirmation of the list."""
        admin_state = self.admin.live_store.fleet
        wait_until(lambda: admin_state.get_next_pending_key() is None, SYNC_TIMEOUT_S)
        for door in doors or self.doors:
            wait_until(
                lambda state=door.live_store.fleet: (
                    state.compute_digest() == admin_state.compute_digest() and state.get_value(LAST_SYNC_KEY)
                ),
                SYNC_TIMEOUT_S,
            )

    def get_door_status(self, door_name):
        statuses = self.admin.run_kiosk("fleet", "status", "--json").records
        return next(status for status in statuses if status["door"] == door_name)

    def list_event_ids(self, *filters):
        """Return the event ids of the decisions in the audit stream."""
        rows = self.admin.run_kiosk("audit", "--fleet", "--json", "--action", "decision", *filters).records
        return [row["details"]["event"] for row in rows]
