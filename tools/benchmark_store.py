"""Time the store at two sizes, with random bytes in place of faces.

python -m tools.benchmark_store [--people 300 10000] [--entries 1000000]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from kiosk.config import load_config
from kiosk.decisions import Decision, Outcome, Reason
from kiosk.policy import Policy
from kiosk.site import create_site
from kiosk.store import NewFace, Person, Store
from kiosk.store.audit import Action, AuditQuery
from kiosk.store.backup import create_backup
from tools.timing import measure_median_ms

START_TIME = datetime(2026, 1, 1, tzinfo=UTC)


def enrol_person(store: Store, index: int) -> None:
    templates = {"small": os.urandom(512), "large": os.urandom(6000)}
    with store.transaction():
        store.people.add(Person(f"staff-{index}", card=index))
        store.faces.add(f"staff-{index}", [NewFace(os.urandom(50_000), templates)])


def populate_store(store: Store, person_count: int, entry_count: int) -> None:
    with store.transaction():
        for index in range(person_count):
            enrol_person(store, index)
        subjects = [store.people.get_subject(f"staff-{index}") for index in range(person_count)]
        for index in range(entry_count):
            decision = (
                Decision(Outcome.GRANTED, Reason.MATCH) if index % 1000 else Decision(reason=Reason.SPOOF)
            )
            timestamp = START_TIME + timedelta(seconds=30 * index)
            subject = subjects[index % person_count]
            store.audit.record_decision(decision, subject, timestamp, {"event": f"{index:032}"})


def measure_operations(directory: Path, person_count: int, entry_count: int) -> dict[str, float]:
    config = load_config(create_site(directory))
    with Store.open(config) as store:
        populate_store(store, person_count, entry_count)
        policy, revision = Policy(config, store), store.faces.get_changes().revision
        grant = Decision(Outcome.GRANTED, Reason.MATCH, "staff-1")
        enrolment_indices, erasure_indices = count(person_count), count(2)

        def create_search(query: AuditQuery) -> Callable[[], object]:
            return lambda: list(store.audit.iter_entries(query))

        fast_operations: dict[str, Callable[[], object]] = {
            "open": lambda: Store.open(config).close(),
            "poll for changes": lambda: store.faces.get_changes(revision),
            "evaluate a decision": lambda: policy.evaluate_decision(grant),
            "record a decision": lambda: policy.record_decision(
                grant, datetime.now(UTC), event_id="", origin="live"
            ),
            "enrol one person": lambda: enrol_person(store, next(enrolment_indices)),
            "erase one person": lambda: store.erase_person(f"staff-{next(erasure_indices)}"),
            "audit: a person": create_search(AuditQuery(person="staff-0", last=50)),
            "audit: a reason": create_search(AuditQuery(reason=Reason.SPOOF, last=50)),
            "audit: an action": create_search(AuditQuery(action=Action.REVOKE, last=50)),
            "audit: denials": create_search(AuditQuery(outcome=Outcome.DENIED, last=50)),
            "audit: ten minutes": create_search(
                AuditQuery(since=START_TIME, until=START_TIME + timedelta(minutes=10), last=50)
            ),
        }
        slow_operations: dict[str, Callable[[], object]] = {
            "list people": lambda: (store.people.list_all(), store.faces.count_by_person()),
            "load the gallery": lambda: (
                store.faces.get_changes(),
                sum(1 for _ in store.faces.iter_templates()),
            ),
            "audit verify": store.audit.verify_chain,
            "backup": lambda: create_backup(store, directory / "backup", config.policy),
        }
        return {
            name: measure_median_ms(operation, 1 if name in slow_operations else 21, time.perf_counter)
            for name, operation in (fast_operations | slow_operations).items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, nargs="+", default=[300, 10_000])
    parser.add_argument("--entries", type=int, default=1_000_000, help="audit entries at the largest size")
    arguments = parser.parse_args()
    for person_count in arguments.people:
        entry_count = arguments.entries * person_count // max(arguments.people)
        print(f"{person_count} people, {entry_count} audit entries")
        with tempfile.TemporaryDirectory() as directory:
            for name, time_ms in measure_operations(Path(directory), person_count, entry_count).items():
                print(f"  {name:<20}{time_ms:>10.2f} ms", flush=True)


if __name__ == "__main__":
    main()
