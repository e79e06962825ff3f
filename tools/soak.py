"""Run the daemon's loop for a long time without pacing, and check for memory and descriptor leaks.

    python -m tools.soak                  # 300,000 frames and 2,000 visits
    python -m tools.soak --visits 100

The visitors are simulated. The recogniser, store, publisher, subscriber and control socket are real.
"""

import argparse
import gc
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kiosk import Frame, Subscriber
from kiosk.config import Config, load_config
from kiosk.daemon.control import ControlClient, ControlServer
from kiosk.daemon.serve import create_daemon
from kiosk.daemon.setup import ConfigReloader
from kiosk.events.schema import DecisionEvent, State
from kiosk.runtime.logs import configure_logging
from kiosk.runtime.signals import Signals
from kiosk.simulator import D435_CAMERA, FPS, Scene, empty, print_visit, visit
from kiosk.site import create_site
from kiosk.sources import Source, SourceStatus
from tools.sites import run_kiosk

FRAMES_PER_VISIT = 150
WARM_UP_FRACTION = 0.1  # of the run; also the sampling interval
MAX_MEMORY_GROWTH = 0.05
# Simulated minutes pass in seconds here, which would trigger the lockouts.
OVERRIDES = ["policy.lockout.spoofs=0", "policy.lockout.failures=0"]


class ResourceUsage(NamedTuple):
    memory_mb: float  # anonymous memory, which excludes mapped files
    descriptor_count: int


def measure_resource_usage() -> ResourceUsage:
    gc.collect()
    memory_kb = re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    return ResourceUsage(int(memory_kb) / 1000, len(list(Path("/proc/self/fd").iterdir())))


def render_scene(scene: Scene, path: Path) -> list[Frame]:
    """Render into mapped files, so that the size of the frames does not mask memory growth."""
    shape = (FRAMES_PER_VISIT, D435_CAMERA.height, D435_CAMERA.width)
    colors = np.memmap(path.with_suffix(".color"), np.uint8, "w+", shape=(*shape, 3))
    depths = np.memmap(path.with_suffix(".depth"), np.uint16, "w+", shape=shape)
    for index, frame in zip(range(FRAMES_PER_VISIT), scene + empty(5), strict=False):
        assert frame.depth is not None
        colors[index], depths[index] = frame.color, frame.depth
    return [
        Frame(np.asarray(color), np.asarray(depth), D435_CAMERA)
        for color, depth in zip(colors, depths, strict=True)
    ]


class CyclingSource(Source):
    """Cycles through `scenes` without pacing, and samples the process's resource usage."""

    is_live, has_depth = False, True

    def __init__(self, scenes: list[list[Frame]], visit_count: int) -> None:
        self.usage_samples: list[ResourceUsage] = []
        self._scenes, self._total_frame_count, self._frame_count = scenes, visit_count * FRAMES_PER_VISIT, 0

    @property
    def status(self) -> SourceStatus:
        return SourceStatus(has_started=True, has_ended=self._frame_count >= self._total_frame_count)

    def read(self, timeout_s: float) -> Frame:
        visit_index, frame_index = divmod(self._frame_count, FRAMES_PER_VISIT)
        frame = self._scenes[visit_index % len(self._scenes)][frame_index]
        self._frame_count += 1
        if self._frame_count % round(self._total_frame_count * WARM_UP_FRACTION) == 0:
            self.usage_samples.append(measure_resource_usage())
            memory_mb, descriptor_count = self.usage_samples[-1]
            print(
                f"{self._frame_count:8} frames  {memory_mb:6.1f} MB  {descriptor_count} descriptors",
                flush=True,
            )
        return Frame(frame.color.copy(), np.array(frame.depth), D435_CAMERA, self._frame_count / FPS)

    def get_frame_age_s(self, frame: Frame) -> float:
        return 0.0  # An unpaced frame is never late.

    def __iter__(self) -> Iterator[Frame]:
        while not self.status.has_ended:
            yield self.read(0)

    def close(self) -> None:
        pass


def count_decisions(config: Config, decision_counts: Counter[str]) -> None:
    with Subscriber.open(config) as events, ControlClient(config.daemon.control_socket, 60) as control:
        for event in events:
            if isinstance(event, DecisionEvent):
                decision_counts[f"{event.outcome} {event.reason}"] += 1
                if decision_counts.total() % 10 == 1:
                    control.frame()
            elif getattr(event, "state", None) == "stopped":
                return


def run_soak_test(directory: Path, visit_count: int) -> bool:
    """Return whether each visit got one decision and nothing leaked."""
    config_file = create_site(directory / "site")
    for person in (1, 2):
        run_kiosk("enroll", f"staff-{person:02}", f"sim:enroll:{person}", "--config", config_file)
    scenes = [visit(1), visit(7), visit(2), print_visit(1)]
    rendered_scenes = [render_scene(scene, directory / str(index)) for index, scene in enumerate(scenes)]
    source = CyclingSource(rendered_scenes, visit_count)
    config, decision_counts, signals = load_config(config_file, OVERRIDES), Counter[str](), Signals()
    listener = threading.Thread(target=count_decisions, args=(config, decision_counts), daemon=True)
    with ExitStack() as cleanup:
        control = cleanup.enter_context(ControlServer(config.daemon.control_socket))
        daemon = create_daemon(config, source, control, cleanup)
        listener.start()
        daemon.wait_for_subscriber(signals)
        start_s = time.monotonic()
        daemon.run_loop(signals, cleanup.enter_context(ConfigReloader(lambda: config)))
        elapsed_s = time.monotonic() - start_s
        daemon.dispatcher.publish_status(State.STOPPED, "")
        listener.join(10)
    first, last = source.usage_samples[0], source.usage_samples[-1]
    memory_growth = last.memory_mb / first.memory_mb - 1
    descriptor_growth = last.descriptor_count - first.descriptor_count
    print(f"{visit_count} visits in {elapsed_s:.0f} s: {dict(decision_counts)}")
    print(f"after warm-up, memory {memory_growth:+.1%} and descriptors {descriptor_growth:+}")
    return (
        memory_growth < MAX_MEMORY_GROWTH
        and descriptor_growth <= 0
        and decision_counts.total() == visit_count
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--visits", type=int, default=2000, help=f"of {FRAMES_PER_VISIT} frames each")
    visit_count = parser.parse_args().visits
    configure_logging("warning")
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(0 if run_soak_test(Path(directory), visit_count) else 1)


if __name__ == "__main__":
    main()
