"""Measure the cost of the gallery's size: `python -m tools.benchmark_gallery DATA [PART...]`.

The parts are sizes and shortlist. A gallery's first people are real. The rest are synthetic: a real face's
templates, with an embedding mixed from two real people, neither of whom has a probe.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import batched, count, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np

from kiosk.config.schema import RecognitionConfig
from kiosk.daemon.setup import limit_thread_pools
from kiosk.features.templates import NETWORK_KEY, TemplateExtractor, Templates, serialize_templates
from kiosk.gallery import partition
from kiosk.gallery.gallery import select_match
from kiosk.pipeline import Pipeline, create_pipeline
from kiosk.recognizer import Recognizer
from kiosk.store import NewFace, Person, Store
from tests.support.door import load_samples
from tests.support.models import MODEL_DIRECTORY, load_models
from tests.support.scenes import create_visit_scene
from tests.support.sites import Site
from tools.datasets import LabelledFace, find_usable_faces, read_rows
from tools.real_room import load_real_room, replace_background
from tools.timing import measure_ms

STARTUP_SCRIPT = """
import sys, time
from pathlib import Path
from kiosk.config import load_config
from kiosk.daemon.setup import DaemonResources
DaemonResources.open(load_config(Path(sys.argv[1])))
print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])
"""

type Entries = Iterator[tuple[str, Templates]]


def generate_entries(
    extractor: TemplateExtractor, references: Sequence[LabelledFace], distractors: Sequence[LabelledFace]
) -> Entries:
    """Yield the distractors, the references, and then blends of the distractors indefinitely."""
    templates = [extractor.extract_reference(each.face) for each in distractors]
    yield from ((f"other-{index}", each) for index, each in enumerate(templates))
    yield from ((each.person, extractor.extract_reference(each.face)) for each in references)
    rng = np.random.default_rng(0)
    for index in count():
        first, second = (templates[choice] for choice in rng.choice(len(templates), 2, replace=False))
        embedding = np.where(
            rng.random(len(first[NETWORK_KEY])) < 0.5, first[NETWORK_KEY], second[NETWORK_KEY]
        )
        yield f"synthetic-{index}", {**first, NETWORK_KEY: embedding}


def fill_store(store: Store, tag: str, entries: Entries) -> None:
    """The faces are empty, since only their templates are read."""
    for batch in batched(entries, 1000, strict=False):
        with store.transaction():
            for person, templates in batch:
                store.people.add(Person(person))
                store.faces.add(person, [NewFace(b"", {tag: serialize_templates(templates)})])


def benchmark_sizes(
    data_directory: Path, pipeline: Pipeline, sizes: Sequence[int] = (300, 10_000, 100_000)
) -> None:
    """Interleave real stores on each frame, so that other load affects all of them equally."""
    extractor, room = pipeline.gallery.extractor, load_real_room(data_directory)[0]
    faces = find_usable_faces(
        read_rows(data_directory / "rap3df", "enroll"), pipeline.detector, with_depth=True
    )
    staff = {face.person for face in faces[::2]}
    rows = [
        row for row in read_rows(data_directory / "rap3df", "enroll", "probes") if row.person not in staff
    ]
    distractors = find_usable_faces(rows, pipeline.detector, with_depth=True)
    frames = [
        replace_background(create_visit_scene(sample.frame).seen_by(room.intrinsics)[0], room)
        for sample in load_samples(data_directory, "probes")
        if sample.is_near_frontal and sample.person in staff
    ]
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        sites = [Site(Path(directory, str(size)), models=str(MODEL_DIRECTORY)) for size in sizes]
        for size, site in zip(sizes, sites, strict=True):
            with site.open_store() as store:
                fill_store(
                    store, extractor.tag, islice(generate_entries(extractor, faces[::2], distractors), size)
                )
            output = subprocess.check_output([sys.executable, "-c", STARTUP_SCRIPT, site.config_file])
            cpu_s, peak_kb = map(float, output.split())
            print(f"{size} people: ready in {cpu_s:.1f} s, peak {peak_kb / 1000:.0f} MB", flush=True)
        recognizers = [stack.enter_context(Recognizer.open(site.config)) for site in sites]
        frame_ms = [[measure_ms(partial(each.identify, frame)) for each in recognizers] for frame in frames]
        medians_ms = np.median(frame_ms, axis=0)
        for size, recognizer, median_ms in zip(sizes, recognizers, medians_ms, strict=True):
            erase_ms = [
                measure_ms(partial(recognizer.store.erase_person, f"other-{index}"))
                + measure_ms(recognizer.refresh)
                for index in range(9)
            ]
            print(
                f"{size} people: a frame {median_ms:.1f} ms ({median_ms / medians_ms[0]:.2f}), "
                f"erasing {np.median(erase_ms):.1f} ms"
            )


def measure_shortlist_loss(data_directory: Path, pipeline: Pipeline, gallery_size: int = 10_000) -> None:
    """Count the matches that appear only if the probe is fully compared with its 256 nearest faces.

    Each of lfw-colour's two photos of a person is the reference once and the probe once.
    """
    first, second, strangers = (
        find_usable_faces(
            read_rows(data_directory / "lfw-colour", name)[:826], pipeline.detector, with_depth=False
        )
        for name in ("enroll", "probes", "strangers")
    )
    match_count = lost_count = 0
    for references, probes in (first, second), (second, first):
        entries = list(
            islice(generate_entries(pipeline.gallery.extractor, references, strangers), gallery_size)
        )
        matched = list_matches(entries, probes)
        misses = [probe for probe in probes if probe.person not in matched]
        with (
            patch.dict(partition._SHORTLIST_SIZES, {NETWORK_KEY: 256}),
            patch("kiosk.gallery.gallery.get_shortlist_cutoff", return_value=-1),
        ):
            lost_count += len(list_matches(entries, misses))
        match_count += len(matched)
    print(f"{match_count} matches among {gallery_size} people, and {lost_count} lost to the shortlist")


def list_matches(entries: Sequence[tuple[str, Templates]], probes: Sequence[LabelledFace]) -> set[str]:
    gallery = create_pipeline(RecognitionConfig(), load_models()).gallery
    for key, (person, templates) in enumerate(entries):
        gallery.add(key, person, templates)
    return {each.person for each in probes if select_match(*gallery.search(each.face)).person == each.person}


if __name__ == "__main__":
    limit_thread_pools()
    parts = {"sizes": benchmark_sizes, "shortlist": measure_shortlist_loss}
    for part_name in sys.argv[2:] or parts:
        parts[part_name](Path(sys.argv[1]), create_pipeline(RecognitionConfig(), load_models()))
