"""Measure monitor mode on simulated people whose paths cross: `python -m tools.monitor_figures [SCENES]`."""

import sys
import time
from collections import Counter

import numpy as np

from kiosk.daemon.setup import limit_thread_pools
from kiosk.decisions import Decision, Mode
from kiosk.simulator import crowd, still
from kiosk.visits.context import TrackingContext
from kiosk.visits.monitor import MonitorTracker
from tests.support.door import Sample, create_enrolled_pipeline
from tests.support.models import load_models

PEOPLE, ENROLLED_PEOPLE = range(100, 132), range(100, 124)


def main(scene_count: int) -> None:
    limit_thread_pools()
    references = [Sample(str(person), still(person)) for person in ENROLLED_PEOPLE]
    pipeline = create_enrolled_pipeline(references, load_models(), Mode.MONITOR)
    for crowd_size in 1, 4, 8:
        counts, times_ms = Counter[str](), []
        for seed in range(scene_count):
            people = (
                np.random.default_rng([crowd_size, seed]).choice(PEOPLE, crowd_size, replace=False).tolist()
            )
            tracker, results = MonitorTracker(TrackingContext(pipeline)), []
            for frame in crowd(people):
                start_s = time.thread_time()
                results += tracker.track_frame(frame)
                if len(tracker.visible_tracks) >= min(crowd_size, 4):
                    times_ms.append(1000 * (time.thread_time() - start_s))
            results += tracker.close_tracks()
            actual = Counter(result.person for result in results if isinstance(result, Decision))
            expected = Counter(str(person) if person in ENROLLED_PEOPLE else None for person in people)
            counts.update(
                people=crowd_size,
                decisions=actual.total(),
                correct=(actual & expected).total(),
                misnamed=sum(person is not None and person not in expected for person in actual),
            )
        mean_ms, p95_ms = np.mean(times_ms), np.percentile(times_ms, 95)
        print(f"{crowd_size} at once: {dict(counts)}; a frame takes {mean_ms:.1f} ms (95%: {p95_ms:.1f})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
