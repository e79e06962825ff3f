import json
from functools import cache

import pytest

from kiosk.calibration.fitting import fit_fusion
from kiosk.calibration.profile import SHIPPED_PROFILE_DIRECTORY, get_profile_warning, load_profile
from kiosk.calibration.sample import ScoreSample
from kiosk.decisions import Reason
from kiosk.errors import KioskError
from kiosk.features.schemes import SCHEMES
from kiosk.features.templates import (
    TemplateExtractor,
    deserialize_templates,
    get_extractor_ids,
    serialize_templates,
)
from kiosk.gallery.gallery import Gallery, select_match
from tests.support.door import load_samples
from tests.support.models import load_models

PERSON_COUNT = 30  # more than the cohort size with the network


@cache
def extract_templates(extractor, face):
    return deserialize_templates(serialize_templates(extractor.extract_reference(face)))


class HashableExtractor(TemplateExtractor):
    """A cache key for `extract_templates`, so that each face is extracted once."""

    __hash__ = object.__hash__


@pytest.fixture(scope="module", params=["built-in", "network"])
def template_extractor(request):
    return HashableExtractor(SCHEMES["default"], load_models() if request.param == "network" else None)


@pytest.fixture(scope="module")
def labelled_faces(data_directory):
    samples = load_samples(data_directory, "enroll")[: PERSON_COUNT + 6]
    return [(sample.person, sample.face_observation.face) for sample in samples]


@pytest.fixture(scope="module")
def enrolled_faces(labelled_faces):
    return labelled_faces[:PERSON_COUNT]


def create_gallery(extractor, references, stranger_rate=0.001, fusions=None):
    gallery = Gallery(extractor, fusions or load_profile("default").pairings, stranger_rate)
    for key, (person, face) in enumerate(references):
        gallery.add(key, person, extract_templates(extractor, face))
    return gallery


def identify_face(gallery, face):
    """Return the matched person, or the reason why there is none."""
    match = select_match(gallery.search(face).scores, gallery.threshold)
    return match.person or match.reason


def extract_photo_faces(samples):
    return [(sample.person, sample.to_photo().face_observation.face) for sample in samples]


@pytest.mark.parametrize("size", [0, 1, 2, PERSON_COUNT])
def test_enrolled_people_match_and_impostors_do_not(template_extractor, labelled_faces, size):
    references, impostors = labelled_faces[:size], labelled_faces[PERSON_COUNT:]
    gallery = create_gallery(template_extractor, references)
    assert [identify_face(gallery, face) for _, face in references] == [person for person, _ in references]
    assert {identify_face(gallery, face) for _, face in impostors} == {Reason.UNKNOWN}


def test_the_threshold_rises_with_the_size_and_falls_with_the_rate(template_extractor, enrolled_faces):
    threshold = create_gallery(template_extractor, enrolled_faces * 2).threshold
    assert create_gallery(template_extractor, enrolled_faces * 20).threshold == pytest.approx(threshold + 1)
    assert create_gallery(template_extractor, enrolled_faces * 2, 0.01).threshold == pytest.approx(
        threshold - 1
    )


@pytest.mark.parametrize(("size", "index"), [(1, 0), (PERSON_COUNT, 0), (PERSON_COUNT, PERSON_COUNT - 1)])
def test_one_face_under_two_ids_is_ambiguous_until_one_is_removed(
    template_extractor, enrolled_faces, size, index
):
    person, face = enrolled_faces[index]
    gallery = create_gallery(template_extractor, [*enrolled_faces[:size], ("twin", face)])
    assert identify_face(gallery, face) is Reason.AMBIGUOUS
    gallery.remove(size)
    assert identify_face(gallery, face) == person


def test_twins_are_ambiguous_when_one_has_many_faces(template_extractor, enrolled_faces, data_directory):
    person, face = enrolled_faces[3]
    probes = load_samples(data_directory, "probes")
    twin_sample = next(probe for probe in probes if probe.person == person and probe.is_near_frontal)
    twin = "twin", twin_sample.face_observation.face
    others = [(f"staff-{index}", other) for index, (_, other) in enumerate(enrolled_faces[4:] * 3)]
    assert identify_face(create_gallery(template_extractor, [*others, twin]), face) == "twin"
    gallery = create_gallery(template_extractor, [*others, *[(person, face)] * 40, twin])
    assert identify_face(gallery, face) is Reason.AMBIGUOUS


def test_references_with_and_without_depth_share_a_gallery(
    template_extractor, enrolled_faces, data_directory
):
    photos = extract_photo_faces(load_samples(data_directory, "enroll")[10:14])
    gallery, probes = (
        create_gallery(template_extractor, enrolled_faces[:10] + photos),
        enrolled_faces[:2] + photos,
    )
    assert [identify_face(gallery, face) for _, face in probes] == [person for person, _ in probes]


def test_the_shortlist_omits_distant_faces_but_not_a_similar_photo(enrolled_faces, data_directory):
    extractor = HashableExtractor(SCHEMES["default"], load_models())
    photos = extract_photo_faces(load_samples(data_directory, "enroll")[:PERSON_COUNT])
    person, face = enrolled_faces[-1]
    scores = create_gallery(extractor, enrolled_faces).search(face).scores
    assert person in scores
    assert len(scores) < PERSON_COUNT
    gallery = create_gallery(extractor, [*photos[:-1], ("duplicate", photos[-1][1]), (person, face)])
    assert identify_face(gallery, face) is Reason.AMBIGUOUS


def test_scores_after_a_removal_equal_those_of_a_gallery_without_the_face(template_extractor, enrolled_faces):
    gallery = create_gallery(template_extractor, enrolled_faces)
    person, face = enrolled_faces[0]
    assert identify_face(gallery, face) == person
    gallery.remove(0)
    assert 0 not in gallery
    assert identify_face(gallery, face) is Reason.UNKNOWN
    expected_gallery = create_gallery(template_extractor, enrolled_faces[1:])
    for _, probe in enrolled_faces[:3]:
        assert gallery.search(probe).scores == expected_gallery.search(probe).scores


def test_calibration_and_the_gallery_compute_the_same_scores(template_extractor, labelled_faces):
    references, probes = labelled_faces[:8], labelled_faces[6:]
    sample = ScoreSample.from_faces(template_extractor, references, probes)
    fusion = fit_fusion(template_extractor.term_weights, 0.5, sample)
    pairing_name = "depth+network" if template_extractor.network else "depth"
    gallery = create_gallery(template_extractor, references, fusions={pairing_name: fusion})
    fused_scores = sample.fuse_scores(fusion, sample.reference_person_ids)
    expected = fusion.calibrate_scores(fused_scores, 8)[-1]
    scores = gallery.search(probes[-1][1]).scores
    assert [scores[person] for person, _ in references] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("unenrolled_count", [0, 1])
def test_tails_are_fitted_only_at_sizes_that_leave_enough_impostors(labelled_faces, unenrolled_count):
    extractor = TemplateExtractor(SCHEMES["built-in"])
    sample = ScoreSample.from_faces(extractor, labelled_faces[:20], labelled_faces[: 20 + unenrolled_count])
    assert fit_fusion(extractor.term_weights, 0, sample).tails[-1].people == 15


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_has_a_matching_shipped_profile(scheme, enrolled_faces):
    profile = load_profile(scheme)
    assert set(profile.pairings["depth"].weights) == set(SCHEMES[scheme].weights)
    gallery = Gallery(TemplateExtractor(SCHEMES[scheme]), profile.pairings)
    for person, face in enrolled_faces[:4]:
        gallery.enrol_face(person, face)
    assert identify_face(gallery, enrolled_faces[1][1]) == enrolled_faces[1][0]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_shipped_pairing_was_fitted_to_the_current_extractors(scheme):
    for name, fusion in load_profile(scheme).pairings.items():
        assert fusion.extractors == get_extractor_ids(fusion.weights, network=name.endswith("+network"))


def write_site_profile(directory, modify_profile):
    profile = json.loads((SHIPPED_PROFILE_DIRECTORY / "default.json").read_text())
    profile["pairings"] = {"depth": profile["pairings"]["depth"]}
    modify_profile(profile, profile["pairings"]["depth"])
    (path := directory / "site.json").write_text(json.dumps(profile))
    return path


def test_a_site_profile_replaces_only_its_own_pairings(tmp_path):
    path = write_site_profile(tmp_path, lambda _, fusion: fusion["tails"][0].update(offset=-7))
    site_profile, shipped_profile = load_profile("default", path), load_profile("default")
    assert site_profile.pairings["depth"].tails[0].offset == -7
    assert site_profile.pairings["photo"] == shipped_profile.pairings["photo"]


def test_a_pairing_of_other_extractors_is_reported_and_not_applied(tmp_path):
    def change_extractor(_, fusion):
        fusion["extractors"]["hmm2d"] = "hmm2d(level=9)/4"
        fusion["tails"][0].update(offset=7)

    path = write_site_profile(tmp_path, change_extractor)
    profile = load_profile("default", path)
    assert profile.pairings == load_profile("default").pairings
    assert "is used for depth; run `kiosk calibrate` again" in get_profile_warning(profile, path)
    write_site_profile(tmp_path, lambda _, fusion: fusion["tails"][0].update(offset=7))
    assert get_profile_warning(load_profile("default", path), path) is None


def test_version_1_keeps_its_pairings_except_those_of_the_former_network(tmp_path):
    def convert_to_version_1(profile, fusion):
        del fusion["extractors"]
        fusion["tails"][0].update(offset=-7)
        profile.update(version=1, pairings={"depth": fusion, "depth+network": fusion})

    path = write_site_profile(tmp_path, convert_to_version_1)
    profile = load_profile("default", path)
    assert profile.pairings["depth"].tails[0].offset == -7
    assert profile.pairings["depth+network"] == load_profile("default").pairings["depth+network"]
    assert "is used for depth+network;" in get_profile_warning(profile, path)


@pytest.mark.parametrize(
    ("modify_profile", "expected_message"),
    [
        (lambda profile, _: profile.update(version=3), "version"),
        (lambda profile, _: profile.update(scheme="lbp"), "made for the scheme 'lbp'"),
        (lambda _, fusion: fusion["weights"].pop("hmm2d"), "does not fit"),
        (lambda _, fusion: fusion["tails"].reverse(), "in order of size"),
        (lambda _, fusion: fusion["tails"][0].update(slope=0), "slope"),
        (lambda _, fusion: fusion["tails"][0].update(offset=float("nan")), "offset"),
    ],
)
def test_an_invalid_profile_raises_an_error_with_its_path(tmp_path, modify_profile, expected_message):
    with pytest.raises(KioskError, match=rf"site\.json: .*{expected_message}"):
        load_profile("default", write_site_profile(tmp_path, modify_profile))
