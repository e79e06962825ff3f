"""Measure the console's effect on decision latency, from capture to publication, under four conditions.

    python -m tools.preview_latency [--rounds 20]

A simulated person repeatedly visits a real `kiosk run` through the SDK's software camera. Each round shuffles
the conditions, so that other load on the machine affects all of them equally.
"""

import argparse
import logging
import os
import random
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

from kiosk.console.access.roles import Role
from kiosk.daemon.control import ControlClient
from kiosk.simulator import empty, still
from tests.support.console import TIMEOUT_S, ConsoleClient, find_console_pid, find_free_port
from tests.support.daemon import RunningDaemon, create_enrolled_site
from tests.support.realsense import SoftwareCamera
from tests.support.waiting import wait_until

DECISIONS_PER_CONDITION = 4  # in each round
viewer_frame_rates: list[float] = []


@contextmanager
def suspend_console(_: ConsoleClient, pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def assert_no_preview(console: ConsoleClient, _: int) -> Iterator[None]:
    time.sleep(0.3)  # lets a preview in progress finish
    initial_count = console.get_metric("kiosk_previews_encoded_total")
    yield
    final_count = console.get_metric("kiosk_previews_encoded_total")
    assert final_count == initial_count, "a preview was encoded without a viewer"


@contextmanager
def run_viewers(console: ConsoleClient, _: int) -> Iterator[None]:
    stop_event = threading.Event()

    def measure_frame_rate() -> float:
        start_s, frame_count = time.monotonic(), 0
        with closing(console.connect()) as connection:
            while not stop_event.is_set():
                headers = {"Authorization": f"Bearer {console.tokens[Role.OPERATOR]}"}
                connection.request("GET", "/api/preview", headers=headers)
                frame_count += b'"depth"' in connection.getresponse().read()
        return frame_count / (time.monotonic() - start_s)

    # The viewers represent browsers on other machines, so they run at a low priority.
    with console.open_stalled_viewer(), ThreadPoolExecutor(4, "viewer", os.nice, (10,)) as pool:
        viewers = [pool.submit(measure_frame_rate) for _ in range(4)]
        try:
            yield
        finally:
            stop_event.set()
    viewer_frame_rates.extend(viewer.result() for viewer in viewers)


@contextmanager
def kill_console(_: ConsoleClient, pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGKILL)
    yield


CONDITIONS = {
    "no console (suspended)": suspend_console,
    "no viewer": assert_no_preview,
    "five previews, one stalled": run_viewers,
    "crashed, and restarting": kill_console,
}


def measure_latencies(daemon: RunningDaemon, control: ControlClient) -> list[float]:
    while daemon.subscriber.receive(0):  # Discard the events of the previous condition.
        pass
    latencies_ms = []
    for _ in range(DECISIONS_PER_CONDITION):
        daemon.wait_for_event("decision", outcome="granted")
        latency_ms = control.health().decision_ms
        assert latency_ms is not None
        latencies_ms.append(latency_ms)
    return latencies_ms


def run_rounds(directory: Path, round_count: int) -> dict[str, list[list[float]]]:
    site = create_enrolled_site(directory / "site", web={"port": find_free_port()})
    frames = [*(still(1, seed=seed) for seed in range(8)), *islice(empty(), 18)]
    console, camera, rng = ConsoleClient(site), SoftwareCamera(directory, frames), random.Random(0)
    results: dict[str, list[list[float]]] = {name: [] for name in CONDITIONS}
    with RunningDaemon(site, "camera", camera.env) as daemon:
        daemon.wait_for_event("decision")
        with ControlClient(site.config.daemon.control_socket) as control:
            for _ in range(round_count):
                for name in rng.sample(list(CONDITIONS), len(CONDITIONS)):
                    wait_until(console.is_up, TIMEOUT_S)
                    with CONDITIONS[name](console, find_console_pid(daemon.process.pid)):
                        results[name].append(measure_latencies(daemon, control))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=20)
    round_count = parser.parse_args().rounds
    logging.disable()  # The subscriber would log each grant that expires in its queue between conditions.
    with tempfile.TemporaryDirectory() as directory:
        results = {name: np.array(times) for name, times in run_rounds(Path(directory), round_count).items()}
    # The bootstrap resamples whole rounds, because decisions that are close in time are correlated.
    resamples = np.random.default_rng(0).integers(round_count, size=(2000, round_count))
    baseline = next(iter(results.values()))
    print(f"{'':28}median ms  10th to 90th    change  95% interval")
    for name, times in results.items():
        change = np.median(times) / np.median(baseline) - 1
        changes = np.median(times[resamples], axis=(1, 2)) / np.median(baseline[resamples], axis=(1, 2)) - 1
        lower, upper = np.percentile(changes, [2.5, 97.5])
        p10, median, p90 = np.percentile(times, [10, 50, 90])
        print(
            f"{name:28}{median:9.1f}  {p10:4.1f} to {p90:4.1f}  {change:+8.1%}  {lower:+.1%} to {upper:+.1%}"
        )
    print(f"{baseline.size} decisions each; load average {os.getloadavg()[1]:.1f}, {os.cpu_count()} cores")
    print(f"each of the four active viewers got {statistics.median(viewer_frame_rates):.1f} frames a second")


if __name__ == "__main__":
    main()
