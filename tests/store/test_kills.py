"""Kill a writer at random points. It is forked from an initialised process, so that restarts are cheap."""

import itertools
import os
import random
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from kiosk.config import load_config
from kiosk.decisions import Decision, Outcome, Reason
from kiosk.policy import Policy
from kiosk.store import NewFace, Person, Store
from kiosk.store.audit import Action, AuditQuery
from kiosk.store.backup import rotate_key


def generate_face_data(person):
    return random.Random(person).randbytes(50_000)


def enrol_and_decide(config, run_index):
    with Store.open(config) as store:
        for number in itertools.count():
            person = f"{run_index}-{number}"
            with store.transaction():
                store.people.add(Person(person))
                store.faces.add(person, [NewFace(generate_face_data(person), {"lbp": person.encode()})])
            yield f"enrolled:{person}"
            grant = Decision(Outcome.GRANTED, Reason.MATCH, person)
            Policy(config, store).record_decision(grant, datetime.now(UTC), event_id=person, origin="live")
            yield f"decided:{person}"


def rotate_repeatedly(config, run_index):
    while True:
        rotate_key(config)
        yield "rotated"


def kill_repeatedly(config_file, writer, kill_count):
    config, rng = load_config(config_file), random.Random(1)
    for run_index in range(kill_count):
        read_descriptor, write_descriptor = os.pipe()
        if (child_pid := os.fork()) == 0:
            try:
                for confirmation in globals()[writer](config, run_index):
                    os.write(1, f"{confirmation}\n".encode())
                    os.write(write_descriptor, b".")
            finally:
                os._exit(1)
        os.close(write_descriptor)
        if run_index % 2:  # wait for the first write, so that writes are also tested on a slow machine
            os.read(read_descriptor, 1)
        time.sleep(rng.uniform(0, 0.02))
        os.kill(child_pid, signal.SIGKILL)
        assert os.waitpid(child_pid, 0)[1] == signal.SIGKILL, "the writer exited before the kill"
        os.close(read_descriptor)
        Store.open(config).close()


def run_killed_writer(site, writer, kill_count):
    command = [sys.executable, __file__, site.config_file, writer.__name__, str(kill_count)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if process.returncode:
        pytest.fail(process.stderr)
    return set(process.stdout.split())


def test_200_kills_lose_no_confirmed_write(populated_site):
    confirmed_writes = run_killed_writer(populated_site, enrol_and_decide, 200)
    assert len(confirmed_writes) >= 100
    with populated_site.open_store() as store:
        store.check_integrity()
        assert store.audit.verify_chain().error_message is None
        person_ids = [person.id for person in store.people.list_all() if not person.name]
        decided_ids = [entry.person for entry in store.audit.iter_entries(AuditQuery(action=Action.DECISION))]
        assert confirmed_writes <= {f"enrolled:{person}" for person in person_ids} | {
            f"decided:{person}" for person in decided_ids
        }
        for person in person_ids:
            (face_id,) = store.faces.get_origins(person)
            assert (store.faces.get_data(face_id), store.faces.get_templates(face_id)) == (
                generate_face_data(person),
                {"lbp": person.encode()},
            )


def test_store_opens_after_a_killed_key_rotation(populated_site):
    assert run_killed_writer(populated_site, rotate_repeatedly, 40) == {"rotated"}
    with populated_site.open_store() as store:
        store.check_integrity()
        assert len(store.people) == 2


if __name__ == "__main__":
    kill_repeatedly(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
