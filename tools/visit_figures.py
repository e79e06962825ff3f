"""Measure the processor time of a visit, and naming in colour video: `python -m tools.visit_figures`."""

import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from kiosk.daemon.dispatcher import EventDispatcher
from kiosk.daemon.processor import FrameProcessor
from kiosk.daemon.setup import DaemonResources, limit_thread_pools
from kiosk.decisions import Decision, Mode
from kiosk.events.schema import Origin
from kiosk.runtime.logs import configure_logging
from kiosk.simulator import still, visit
from kiosk.store import Person
from kiosk.visits.context import TrackingContext
from kiosk.visits.monitor import MonitorTracker
from tests.support.models import DATA_DIRECTORY, MODEL_DIRECTORY, load_models
from tests.support.photo_video import create_photo_pipeline, load_photos, render_photo_video
from tests.support.sites import Site

STAFF, STRANGERS = range(100, 120), range(200, 210)


def measure_visit_time(directory: Path) -> None:
    """Time simulated visits of 3 s (approach, stand, leave), with the audit write and the events."""
    site = Site(directory, models=str(MODEL_DIRECTORY))
    resources = DaemonResources.open(site.config)
    recognizer = resources.recognizer
    for person in STAFF:
        recognizer.store.people.add(Person(str(person)))
        if face := recognizer.pipeline.find_faces(still(person))[0].face:
            recognizer.gallery.enrol_face(str(person), face)
    with EventDispatcher(site.config, Origin.REPLAY) as dispatcher:
        processor = FrameProcessor(recognizer, dispatcher, is_replay=True)
        for label, people in ("staff", STAFF[:10]), ("strangers", STRANGERS):
            times_ms = []
            for person in people:
                frames = list(visit(person, stay_s=1.4))[:90]
                start_s = time.thread_time()
                for frame in frames:
                    processor.process_frame(frame)
                    processor.publish_presence()
                processor.close_visits()
                times_ms.append(1000 * (time.thread_time() - start_s))
            print(f"{label}: a visit takes {np.median(times_ms):.0f} ms (at most {max(times_ms):.0f})")
    resources.close()


def measure_video_naming() -> None:
    """Show 36 of 100 enrolled people and 12 strangers, each from a photo other than the enrolled one."""
    pipeline = create_photo_pipeline(
        load_photos(DATA_DIRECTORY, "enroll", 0, 100), load_models(), Mode.MONITOR
    )
    enrolled, strangers = (
        load_photos(DATA_DIRECTORY, "probes", 0, 36),
        load_photos(DATA_DIRECTORY, "strangers", 0, 12),
    )
    photos = [*enrolled.values(), *strangers.values()]
    photos = [photos[index] for index in np.random.default_rng(0).permutation(len(photos))]
    for group_size, is_crossing in (3, False), (4, True):
        tracker, results, times_ms = MonitorTracker(TrackingContext(pipeline)), [], []
        for frame in render_photo_video(photos, group_size=group_size, is_crossing=is_crossing):
            start_s = time.thread_time()
            results += tracker.track_frame(frame)
            times_ms.append(1000 * (time.thread_time() - start_s))
        results += tracker.close_tracks()
        counts = Counter(result.person for result in results if isinstance(result, Decision))
        print(
            f"{group_size} at once:"
            f" {sum(counts[person] == 1 for person in enrolled)} of {len(enrolled)} named once,"
            f" {sum(counts[person] > 1 for person in enrolled)} repeatedly;"
            f" {len(counts.keys() - {None, *enrolled})} misnamed; {counts[None]} unknown;"
            f" a frame takes {np.mean(times_ms):.1f} ms (95%: {np.percentile(times_ms, 95):.1f})"
        )


if __name__ == "__main__":
    configure_logging("error")
    limit_thread_pools()
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_visit_time(Path(temporary_directory) / "site")
    measure_video_naming()
