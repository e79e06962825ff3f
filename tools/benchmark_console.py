"""Time the console's lists over HTTP on a large synthetic site.

python -m tools.benchmark_console [--people 10000] [--entries 1000000]
"""

import argparse
import tempfile
import time
from datetime import date
from functools import partial
from pathlib import Path

from kiosk.store import Person, Store
from kiosk.store.synthetic import insert_synthetic_decisions
from tests.support.console import ConsoleClient, find_free_port, run_console
from tests.support.sites import Site
from tools.timing import measure_median_ms, measure_ms


def populate_store(store: Store, person_count: int, entry_count: int) -> None:
    with store.transaction():
        for index in range(person_count):
            store.people.add(
                Person(f"staff-{index}", f"Équipe {index}", ("staff",), index, valid_until=date(2099, 1, 1))
            )
    insert_synthetic_decisions(store, entry_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--entries", type=int, default=1_000_000)
    arguments = parser.parse_args()
    paths = [
        "/api/people?q=equipe+77",
        "/api/people?state=expiring&group=staff",
        "/api/people?state=active",
        "/api/person?id=staff-77",
        "/api/presence",
        "/api/events",
        "/api/audit",
        f"/api/audit?before={arguments.entries // 2}",
        "/api/audit?person=staff-77",
        "/api/audit?reason=spoof",
        "/api/audit?since=7d",
        "/api/audit?since=52w",
        "/api/audit?since=52w&outcome=denied",
        "/api/audit?until=26w",
        "/api/audit?until=1d&outcome=granted",
        "/api/audit?since=40w&until=1w&reason=spoof",
        "/api/audit?action=decision&outcome=denied",
        "/api/audit?reason=match&outcome=denied",
        "/api/health",
    ]
    with tempfile.TemporaryDirectory() as directory:
        site = Site(Path(directory, "site"), web={"port": find_free_port()})
        with site.open_store() as store:
            populate_store(store, arguments.people, arguments.entries)
        with run_console(ConsoleClient(site)) as console:

            def request_path(path: str) -> None:
                assert console.send_request(path).status == 200

            first_ms = measure_ms(partial(request_path, "/api/people"), time.perf_counter)
            print(f"{first_ms:7.0f} ms  /api/people, at once after the console starts")
            with site.open_store() as store:
                store.people.update("staff-1", name="Renamed")
            next_ms = measure_ms(partial(request_path, "/api/people"), time.perf_counter)
            print(f"{next_ms:7.0f} ms  /api/people, the first after a change")
            for path in paths:
                median_ms = measure_median_ms(partial(request_path, path), 3, time.perf_counter)
                print(f"{median_ms:7.0f} ms  {path}")


if __name__ == "__main__":
    main()
