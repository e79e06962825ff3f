import gc
import subprocess
import sys
import weakref
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import pytest

from kiosk import Frame, Intrinsics, KioskError, Recognizer
from kiosk.face.finder import find_faces
from kiosk.features.templates import TemplateExtractor, deserialize_templates
from kiosk.models import files
from kiosk.models.install import pull_models
from kiosk.simulator import empty, still
from kiosk.store import NewFace, Person, StoreError
from kiosk.store.faces import FaceRepository
from tests.support.door import DETECTOR
from tests.support.models import get_model_directory
from tests.support.sites import Site

render_still = cache(still)
EMPTY_FRAME = empty(1)[0]


@cache
def serialize_face(number):
    return find_faces(render_still(number), DETECTOR)[0].face.to_bytes()


def enrol_people(site, *numbers):
    """Add faces without templates, through a separate connection."""
    with site.open_store() as store:
        for number in numbers:
            store.people.add(Person(f"staff-{number}"))
            store.faces.add(f"staff-{number}", [NewFace(serialize_face(number))])


@pytest.fixture
def enrolled_site(tmp_path):
    site = Site(tmp_path / "site")
    enrol_people(site, 1, 2, 3)
    return site


def test_the_readme_example_grants(enrolled_site):
    rgb, depth = render_still(1).color, render_still(1).depth
    camera = Intrinsics(width=640, height=480, fx=613, fy=613, cx=320, cy=240, depth_unit_m=0.001)
    with Recognizer.open(str(enrolled_site.config_file)) as recognizer:
        decision = recognizer.identify(Frame(color=rgb, depth=depth, intrinsics=camera))
    assert f"{decision.outcome} {decision.person}" == "granted staff-1"
    assert decision.scores is None


@pytest.mark.parametrize(("method_name", "expected_reason"), [("step", "revoked"), ("track_frame", "match")])
def test_step_applies_the_policy_and_track_frame_does_not(enrolled_site, method_name, expected_reason):
    assert enrolled_site.run_kiosk("people", "revoke", "staff-1").exit_code == 0
    frames = [replace(render_still(1), time_s=index / 30) for index in range(3)]
    with Recognizer.open(enrolled_site.config_file) as recognizer:
        (decision,) = [result for frame in frames for result in getattr(recognizer, method_name)(frame)]
        assert recognizer.identify(frames[0]).reason == "revoked"
    assert (decision.reason, decision.person) == (expected_reason, "staff-1")


def test_changes_by_another_process_apply_immediately_and_equal_a_restart(enrolled_site):
    with Recognizer.open(enrolled_site.config_file) as recognizer:
        assert recognizer.identify(render_still(4)).reason == "unknown"
        enrol_people(enrolled_site, 4)
        assert recognizer.identify(render_still(4)).person == "staff-4"
        script = "import sys, kiosk.cli; kiosk.cli.main(sys.argv[1:])"
        arguments = ["people", "erase", "staff-1", "--yes", "--config", enrolled_site.config_file]
        subprocess.run([sys.executable, "-c", script, *arguments], check=True)
        decision = recognizer.identify(render_still(1), scores=True)
    assert (decision.reason, set(decision.scores)) == ("unknown", {"staff-2", "staff-3", "staff-4"})
    for _ in "extracting the new templates", "reading the cached templates":
        with Recognizer.open(enrolled_site.config_file) as recognizer:
            assert recognizer.identify(render_still(1), scores=True).scores == decision.scores


def test_a_restart_uses_the_cached_templates(enrolled_site):
    Recognizer.open(enrolled_site.config_file).close()
    with (
        patch.object(TemplateExtractor, "extract_reference", side_effect=AssertionError),
        Recognizer.open(enrolled_site.config_file) as recognizer,
    ):
        assert recognizer.identify(render_still(2)).person == "staff-2"


def test_a_failed_template_write_does_not_prevent_startup(enrolled_site):
    with (
        patch.object(FaceRepository, "cache_templates", side_effect=StoreError) as cache_templates,
        Recognizer.open(enrolled_site.config_file) as recognizer,
    ):
        assert recognizer.identify(render_still(2)).person == "staff-2"
    cache_templates.assert_called()


def test_a_stream_loads_one_new_face_per_frame_and_skips_erased_pending_faces(enrolled_site):
    with Recognizer.open(enrolled_site.config_file) as recognizer:
        enrol_people(enrolled_site, 4, 5, 6)
        recognizer.step(EMPTY_FRAME)
        assert len(recognizer.gallery) == 4
        for person in "staff-1", "staff-5":
            recognizer.store.erase_person(person)
        recognizer.step(EMPTY_FRAME)
        assert len(recognizer.gallery) == 4
        scores = recognizer.identify(render_still(5), scores=True).scores
        assert set(scores) == {f"staff-{number}" for number in (2, 3, 4, 6)}


def test_a_face_erased_between_listing_and_reading_is_skipped(enrolled_site):
    get_templates = FaceRepository.get_templates

    def erase_and_get_templates(repository, face_id):
        if face_id == 2:
            with enrolled_site.open_store() as store:
                store.erase_person("staff-2")
        return get_templates(repository, face_id)

    with (
        patch.object(FaceRepository, "get_templates", erase_and_get_templates),
        Recognizer.open(enrolled_site.config_file) as recognizer,
    ):
        assert len(recognizer.gallery) == 2
        assert recognizer.identify(render_still(2)).reason == "unknown"


def test_evicted_templates_are_read_again_and_an_erased_face_then_matches_nobody(enrolled_site, monkeypatch):
    with Recognizer.open(enrolled_site.config_file) as recognizer:
        expected_scores = recognizer.identify(render_still(2), scores=True).scores
    monkeypatch.setattr("kiosk.gallery.template_cache.MAX_CACHED_FACE_COUNT", 1)
    with Recognizer.open(enrolled_site.config_file) as recognizer:
        assert recognizer.identify(render_still(2), scores=True).scores == expected_scores
        recognizer.store.faces.delete_templates(keep_tags=[])
        assert recognizer.identify(render_still(2)).outcome == "granted"
    with Recognizer.open(enrolled_site.config_file) as recognizer:
        recognizer.store.erase_person("staff-2")
        assert recognizer.pipeline.identify(render_still(2)).person is None  # before the gallery is refreshed


def test_an_erased_persons_templates_are_freed(enrolled_site):
    Recognizer.open(enrolled_site.config_file).close()
    weak_references = []

    def deserialize_and_record(data):
        templates = deserialize_templates(data)
        weak_references.append([weakref.ref(features) for features in templates.values()])
        return templates

    with (
        patch("kiosk.gallery.template_cache.deserialize_templates", deserialize_and_record),
        Recognizer.open(enrolled_site.config_file) as recognizer,
    ):
        recognizer.identify(render_still(1))
        recognizer.store.erase_person("staff-1")
        recognizer.step(EMPTY_FRAME)
        gc.collect()
        is_retained = [any(reference() is not None for reference in face) for face in weak_references]
        assert is_retained == [False, True, True]


def test_models_installed_later_need_no_new_enrolment_and_corrupt_models_prevent_startup(enrolled_site):
    Recognizer.open(enrolled_site.config_file).close()
    pull_models(enrolled_site.config.models, get_model_directory())
    with Recognizer.open(enrolled_site.config_file) as recognizer:
        assert recognizer.identify(render_still(3)).person == "staff-3"
        assert list(recognizer.store.faces.get_templates(1)) == [recognizer.gallery.extractor.tag]
        assert recognizer.gallery.extractor.network
    (enrolled_site.config.models / files.DETECTOR.name).write_bytes(b"damaged")
    with pytest.raises(KioskError, match="damaged"):
        Recognizer.open(enrolled_site.config_file)


LIST_LATE_COMPILATIONS_SCRIPT = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from kiosk import Frame, Recognizer
from kiosk.simulator import crowd, print_visit, visit

def list_compiled_signatures():
    kernels = [value for value in gc.get_objects() if isinstance(value, Dispatcher)]
    kernels = [kernel for kernel in kernels if "simulator" not in kernel.__module__]
    return {(kernel.__name__, str(signature)) for kernel in kernels for signature in kernel.signatures}

with Recognizer.open(sys.argv[1]) as recognizer:
    recognizer.warm_up()
    initial_signatures = list_compiled_signatures()
    for scene in visit(1), print_visit(2, "flat"), crowd([1, 2, 7]):
        for index in 10, 35, 36, 37, 38:
            recognizer.step(scene[index])
        recognizer.identify(Frame(scene[38].color))
    print(len(initial_signatures) > 10, sorted(list_compiled_signatures() - initial_signatures))
"""


@pytest.mark.parametrize("mode", ["door", "monitor"])
def test_nothing_is_compiled_after_warm_up(enrolled_site, mode):
    enrolled_site.update_config(mode=mode)
    if mode == "door":
        pull_models(enrolled_site.config.models, get_model_directory())
    Recognizer.open(enrolled_site.config_file).close()
    command = [sys.executable, "-c", LIST_LATE_COMPILATIONS_SCRIPT, enrolled_site.config_file]
    assert subprocess.check_output(command, text=True) == "True []\n"
