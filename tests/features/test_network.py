from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from kiosk.features.network import NetworkExtractor
from kiosk.features.schemes import get_scheme
from kiosk.features.templates import TemplateExtractor
from tests.support import door
from tests.support.models import load_models


@pytest.fixture
def network_extractor():
    return NetworkExtractor(load_models())


@pytest.fixture
def real_faces(data_directory):
    return [sample.face_observation.face for sample in door.load_samples(data_directory, "enroll")[:8]]


@given(arrays(np.int8, (3, 512)))
def test_similarities_are_dot_products_over_the_whole_range_of_int8(vectors):
    expected = vectors.astype(float) @ vectors.T / 512**2
    assert NetworkExtractor.compute_similarities(vectors, vectors) == pytest.approx(expected, rel=1e-5)


def test_real_faces_fit_int8_and_score_highest_against_their_own_reference(network_extractor, real_faces):
    probes = np.array([network_extractor.extract_probe(face) for face in real_faces])
    references = np.array([network_extractor.extract_reference(face) for face in real_faces])
    assert np.abs(probes).max() < 127
    assert [network_extractor.compare(probe, references).argmax() for probe in probes] == list(range(8))


def test_an_unrecognisable_face_has_a_shorter_embedding(network_extractor, real_faces):
    face = real_faces[0]
    blurred_face = replace(face, portrait=cv2.GaussianBlur(face.portrait, (0, 0), 25))
    sharp, blurred = (network_extractor.extract_probe(each)[None] for each in (face, blurred_face))
    assert network_extractor.compute_similarities(sharp, sharp) == pytest.approx(1, abs=0.02)
    assert network_extractor.compute_similarities(blurred, blurred) < 0.7


def test_the_probe_extracted_with_a_reference_equals_a_separate_probe(real_faces):
    extractor = TemplateExtractor(get_scheme("default"), load_models())
    _, probe = extractor.extract_reference_and_probe(real_faces[0])
    np.testing.assert_equal(probe, extractor.extract_probe(real_faces[0]))
