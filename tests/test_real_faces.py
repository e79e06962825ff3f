"""Door-mode accuracy targets on real Kinect faces. tools/compare_accuracy.py has more trials."""

import pytest

from tests.support.door import (
    count_impostor_grants,
    create_enrolled_pipeline,
    load_samples,
    measure_recognition,
)
from tests.support.models import load_models
from tools.peers import measure_rank1_error_rate


@pytest.fixture(scope="module")
def reference_samples(data_directory):
    return load_samples(data_directory, "enroll")


@pytest.fixture(scope="module")
def probe_samples(data_directory):
    return load_samples(data_directory, "probes")


@pytest.fixture(scope="module")
def built_in_pipeline(reference_samples):
    return create_enrolled_pipeline(reference_samples)


def test_the_built_in_extractors_recognise_real_people(built_in_pipeline, probe_samples):
    metrics = measure_recognition(built_in_pipeline, probe_samples)
    assert metrics["rank1"] >= 0.8
    assert metrics["granted"] >= 0.6
    assert metrics["called_spoof"] <= 0.03
    assert metrics["as_another"] == 0


def test_the_models_halve_the_peers_errors(data_directory, reference_samples, probe_samples):
    peer_error_rate = measure_rank1_error_rate(data_directory / "rap3df")
    metrics = measure_recognition(create_enrolled_pipeline(reference_samples, load_models()), probe_samples)
    assert 1 - metrics["rank1"] <= peer_error_rate / 2
    assert metrics["rank1"] >= 1 - 0.094  # also an absolute limit, in case the peer is misconfigured
    assert metrics["granted"] >= 0.9
    assert metrics["as_another"] == 0


def test_people_enrolled_from_photos_are_granted_at_the_camera(reference_samples, probe_samples):
    photos = [sample.to_photo() for sample in reference_samples[:32]]
    enrolled_people = {photo.person for photo in photos}
    probes = [probe for probe in probe_samples if probe.is_near_frontal and probe.person in enrolled_people]
    metrics = measure_recognition(create_enrolled_pipeline(photos, load_models()), probes)
    assert metrics["granted"] >= 0.8
    assert metrics["as_another"] == 0


@pytest.mark.parametrize("uses_models", [False, True])
@pytest.mark.parametrize("gallery_size", [1, 5, 32])
def test_no_impostor_is_granted(reference_samples, probe_samples, gallery_size, uses_models):
    grant_count, attempt_count = count_impostor_grants(
        reference_samples[-gallery_size:],
        reference_samples + probe_samples,
        load_models() if uses_models else None,
    )
    assert grant_count == 0
    assert attempt_count > 100
