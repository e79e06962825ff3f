"""The Python API, on simulated people and without the models."""

import subprocess
import sys
from datetime import date

import numpy as np
import pytest

from kiosk import KioskError, Recognizer, Site
from kiosk.api import ChangeError, EnrolmentError
from kiosk.models import install
from kiosk.simulator import Pose, still, visit

# At 0.7 m, depth noise can shift a face too far for the built-in extractors to match it with a photo.
NEAR_POSE = Pose(distance_m=0.5)


@pytest.fixture
def site(tmp_path):
    with Site.create(tmp_path / "site", offline=True) as site:
        yield site


def get_result(decision):
    return decision.outcome, decision.reason, decision.person


def test_enrolled_person_is_granted_with_depth_named_without_and_denied_once_revoked(site):
    frame = still(1, NEAR_POSE)
    (report,) = site.enroll_person("staff-01", frame, groups="staff, guards", card="0042").reports
    assert (report.result, report.faces) == ("enrolled", 1)
    assert [(person.groups, person.card) for person in site.list_people()] == [(("guards", "staff"), 42)]
    assert get_result(site.identify_person(frame)) == ("granted", "match", "staff-01")
    assert get_result(site.identify_person(frame.color)) == ("denied", "no_depth", "staff-01")
    assert site.identify_person(still(2)).person is None
    site.revoke_person("staff-01")
    assert get_result(site.identify_person(frame)) == ("denied", "revoked", "staff-01")
    site.erase_person("staff-01")
    assert site.identify_person(frame).person is None


def test_each_stream_gives_one_decision_per_visit(site):
    site.enroll_person("staff-01", still(1))
    for source in ("sim:visit:1", visit(1)):
        assert [*map(get_result, site.iter_decisions(source))] == [("granted", "match", "staff-01")]


@pytest.mark.parametrize("as_list", [False, True])
def test_added_face_is_named_and_is_not_stored(site, as_list):
    frame = still(1, NEAR_POSE)
    with Recognizer.open(site.config) as recognizer:
        recognizer.add("guest", [frame] if as_list else frame)
        assert get_result(recognizer.identify(frame)) == ("granted", "match", "guest")
        assert get_result(recognizer.identify(frame.color)) == ("denied", "no_depth", "guest")
        site.start_lockdown()
        assert recognizer.identify(frame).reason == "lockdown"
    assert site.list_people() == []


def test_added_face_does_not_bypass_a_revocation_or_an_erasure(site):
    site.enroll_person("staff-01", still(1))
    site.revoke_person("staff-01")
    site.recognizer.add("staff-01", still(2))
    assert site.identify_person(still(2)).reason == "revoked"
    site.erase_person("staff-01")
    assert get_result(site.identify_person(still(2))) == ("denied", "unknown", None)


def test_refused_image_raises_and_reports_every_source(site):
    blank_image = np.zeros((480, 640, 3), np.uint8)
    with pytest.raises(EnrolmentError, match="image 2: no face") as raised:
        site.enroll_person("staff-01", still(1), blank_image)
    assert [report.reason for report in raised.value.plan.reports] == [None, "no_face"]
    with pytest.raises(KioskError, match="no face"):
        site.recognizer.add("guest", blank_image)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((9, 9), np.uint8), "x 3 uint8"),
        (np.zeros((9, 9, 3)), "float64"),
        (None, "NoneType"),
        ("no.jpg", "no.jpg"),
    ],
)
def test_invalid_image_is_refused_with_its_cause(site, image, message):
    with pytest.raises(KioskError, match=message):
        site.identify_person(image)
    with pytest.raises(KioskError, match=message):
        site.enroll_person("staff-01", image)


@pytest.mark.parametrize(
    "invalid_details",
    [{"card": "n/a"}, {"card": 1.5}, {"name": 5}, {"valid_from": 5}, {"gruops": ["a"]}, {"visitor": "no"}],
)
def test_invalid_detail_raises_and_the_narrowing_part_applies(site, invalid_details):
    site.enroll_person("staff-01", still(1))
    with pytest.raises(ChangeError, match="Applied nevertheless"):
        site.update_person("staff-01", groups=["staff"], valid_until=date(2020, 1, 1), **invalid_details)
    person = site.get_person("staff-01")
    assert (person.groups, person.valid_until) == ((), date(2020, 1, 1))


def test_create_keeps_an_existing_site_and_warns_if_the_models_are_unavailable(site, monkeypatch):
    def fail_download(*_):
        raise KioskError("no network")

    monkeypatch.setattr(install, "pull_models", fail_download)
    with pytest.raises(KioskError, match="already exists"):
        Site.create(site.config.site_directory)
    with (
        pytest.warns(UserWarning, match="no network"),
        Site.create(site.config.site_directory, exist_ok=True) as same_site,
    ):
        assert same_site.config.terminal == site.config.terminal


def test_managing_people_loads_no_vision_library(site):
    code = "import sys, kiosk; kiosk.Site.open(sys.argv[1]).list_people()"
    code += "; print({'cv2', 'numba'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code, site.config.file], text=True) == "set()\n"
