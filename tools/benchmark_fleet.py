"""Time a fleet on loopback, with a real server and random bytes in place of faces.

python -m tools.benchmark_fleet [--people 10000] [--doors 50]
"""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from kiosk.policy.fleet import LAST_SYNC_KEY
from kiosk.runtime.logs import configure_logging
from kiosk.store import NewFace, Person, Store
from tests.support.nats import FleetSite, LocalFleet, start_fleet_process
from tests.support.waiting import wait_until
from tools.timing import get_peak_memory_mb

FACE_BYTES = TEMPLATE_BYTES = 42_000
CAMERA_FACE_COUNT = 5  # as `kiosk enroll` keeps from a camera; a photo gives one
ROUND_COUNT = 10
TIMEOUT_S = 1800


def enrol_person(store: Store, person: str, face_count: int) -> None:
    faces = [NewFace(os.urandom(FACE_BYTES), {"tag": os.urandom(TEMPLATE_BYTES)}) for _ in range(face_count)]
    with store.transaction():
        store.people.add(Person(person))
        store.faces.add(person, faces)


def has_synchronized(door: FleetSite) -> bool:
    return bool(door.live_store.fleet.get_value(LAST_SYNC_KEY))


def has_person(store: Store, person: str, is_revoked: bool) -> bool:
    return bool(store.faces.get_origins(person)) and store.people.get_required(person).revoked == is_revoked


def measure_propagation_s(doors: list[FleetSite], person: str, *, is_revoked: bool) -> float:
    start_s = time.monotonic()
    for door in doors:
        wait_until(partial(has_person, door.live_store, person, is_revoked), TIMEOUT_S)
    return time.monotonic() - start_s


def benchmark_propagation(directory: Path, door_count: int) -> None:
    """Time a change from its commit at the administering site until the last door has it."""
    with LocalFleet(directory, [f"door-{index}" for index in range(door_count)]) as fleet:
        fleet.servers[0].start()
        for site in (fleet.admin, *fleet.doors):
            start_fleet_process(site, fleet)
        for door in fleet.doors:
            wait_until(partial(has_synchronized, door), TIMEOUT_S)
        time.sleep(3)
        enrolments_s, revocations_s = [], []
        for person in (f"staff-{index}" for index in range(ROUND_COUNT)):
            enrol_person(fleet.admin.live_store, person, CAMERA_FACE_COUNT)
            enrolments_s.append(measure_propagation_s(fleet.doors, person, is_revoked=False))
            time.sleep(1)
            fleet.admin.live_store.people.update(person, revoked=True)
            revocations_s.append(measure_propagation_s(fleet.doors, person, is_revoked=True))
            time.sleep(1)
    for change, times_s in (("an enrolment", enrolments_s), ("a revocation", revocations_s)):
        median_s = statistics.median(times_s)
        print(f"{door_count} doors, {change}: median {median_s:.2f} s, maximum {max(times_s):.2f} s")


def benchmark_initial_load(directory: Path, person_count: int) -> None:
    """Time a new door's load of the list, while it evaluates and records ten decisions a second."""
    with LocalFleet(directory) as fleet:
        admin, (door,) = fleet.admin, fleet.doors
        with admin.live_store.transaction():
            for index in range(person_count):
                enrol_person(admin.live_store, f"staff-{index}", 1)
        fleet.servers[0].start()
        start_s, admin_process = time.monotonic(), start_fleet_process(admin, fleet)
        wait_until(lambda: admin.live_store.fleet.get_next_pending_key() is None, TIMEOUT_S)
        elapsed_s, peak_mb = time.monotonic() - start_s, get_peak_memory_mb(admin_process.pid)
        print(f"{person_count} people: published in {elapsed_s:.0f} s, {peak_mb:.0f} MB")

        start_s, door_process, latencies_ms = time.monotonic(), start_fleet_process(door, fleet), []
        while not has_synchronized(door):
            decision_start_s = time.monotonic()
            door.record_visit("staff-0", "event")
            latencies_ms.append(1000 * (time.monotonic() - decision_start_s))
            time.sleep(0.1)
        assert len(door.live_store.people) == person_count
        elapsed_s, peak_mb = time.monotonic() - start_s, get_peak_memory_mb(door_process.pid)
        print(f"{person_count} people: loaded in {elapsed_s:.0f} s, {peak_mb:.0f} MB")
        median_ms, max_ms = statistics.median(latencies_ms), max(latencies_ms)
        print(f"{len(latencies_ms)} concurrent decisions: median {median_ms:.0f} ms, maximum {max_ms:.0f} ms")

        with door.live_store.transaction():
            for _ in range(person_count):
                door.record_visit("staff-0", "event")
        wait_until(
            lambda: (
                fleet.get_door_status("front")["rows_waiting"] == 0
                and len(fleet.list_event_ids()) >= person_count
            ),
            TIMEOUT_S,
        )
        start_s, row_count = time.monotonic(), len(fleet.list_event_ids())
        print(f"{row_count} audit rows: searched in {time.monotonic() - start_s:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, nargs="*", default=[300, 10_000])
    parser.add_argument("--doors", type=int, nargs="*", default=[3, 50])
    arguments = parser.parse_args()
    configure_logging("error")
    for run_benchmark, sizes in (
        (benchmark_propagation, arguments.doors),
        (benchmark_initial_load, arguments.people),
    ):
        for size in sizes:
            with tempfile.TemporaryDirectory() as directory:
                run_benchmark(Path(directory), size)


if __name__ == "__main__":
    main()
