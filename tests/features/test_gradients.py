import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiosk.features.coarse import TERM_WEIGHTS, compute_coarse_descriptor, compute_cosines
from kiosk.features.gradients import GradientExtractor, pool_field
from kiosk.features.hmm import extractor as hmm2d

EXTRACTOR = GradientExtractor()
MAX_SCORE = np.arctanh(0.9)
seeds = st.integers(0, 2**32 - 1)
few_examples = settings(max_examples=15, deadline=None, derandomize=True)


def create_texture(seed):
    return 40 * cv2.GaussianBlur(np.random.default_rng(seed).random((80, 72), np.float32), (0, 0), 1.5)


def compute_score(probe, reference):
    return EXTRACTOR.compare(EXTRACTOR.extract_probe(probe), EXTRACTOR.extract_reference(reference)[None])[0]


@few_examples
@given(seeds, st.floats(0.2, 20), st.floats(-50, 50))
def test_an_image_matches_only_itself_under_any_gain_and_offset(seed, gain, offset):
    image = create_texture(seed)
    assert compute_score(gain * image + offset, image) == pytest.approx(MAX_SCORE, abs=0.01)
    assert compute_score(create_texture(seed + 1), image) < 0.5


@pytest.mark.parametrize("shift", [(2, 0), (0, -3), (-1, 1), (2, 2)])
def test_a_small_shift_is_tolerated_and_a_large_one_is_not(shift):
    image = create_texture(0)
    assert compute_score(np.roll(image, shift, (0, 1)), image) > 1.1
    assert compute_score(np.roll(image, np.multiply(shift, 7), (0, 1)), image) < 0.5


def test_pixels_with_zero_confidence_are_ignored():
    image, occluded, confidence = create_texture(0), create_texture(0), np.ones((80, 72), np.float32)
    occluded[52:], confidence[48:] = create_texture(1)[52:], 0
    assert (
        compute_score(np.array([occluded, confidence]), image) > 1.35 > 1.1 > compute_score(occluded, image)
    )


@pytest.mark.parametrize("size", [(80, 72), (112, 92), (20, 20)])
def test_a_blank_image_scores_zero(size):
    blank = np.zeros(size, np.float32)
    assert (
        compute_score(blank, create_texture(0))
        == compute_score(create_texture(0), blank)
        == compute_score(blank, blank)
        == 0
    )
    assert not pool_field(EXTRACTOR.extract_probe(blank), 600.0).any()


def test_a_score_does_not_depend_on_the_other_templates():
    templates = np.array([EXTRACTOR.extract_reference(create_texture(seed)) for seed in range(5)])
    probe = EXTRACTOR.extract_probe(create_texture(2))
    individual_scores = [EXTRACTOR.compare(probe, template[None])[0] for template in templates]
    assert EXTRACTOR.compare(probe, templates).tolist() == individual_scores


def test_templates_of_another_extractor_are_rejected():
    with pytest.raises(ValueError, match="not made by gradients"):
        EXTRACTOR.compare(EXTRACTOR.extract_probe(create_texture(0)), np.zeros((1, 20, 10), np.int8))


def test_coarse_descriptors_are_compared_over_their_common_segments():
    fields = {name: EXTRACTOR.extract_probe(create_texture(seed)) for seed, name in enumerate(TERM_WEIGHTS)}
    descriptor = compute_coarse_descriptor(fields)[None]
    other_descriptor = compute_coarse_descriptor(
        dict.fromkeys(TERM_WEIGHTS, EXTRACTOR.extract_probe(create_texture(9)))
    )[None]
    del fields["gradients-depth"]
    assert compute_cosines(descriptor, descriptor) == pytest.approx(1, abs=0.01)
    assert compute_cosines(descriptor, compute_coarse_descriptor(fields)[None]) == pytest.approx(1, abs=0.01)
    assert abs(compute_cosines(descriptor, other_descriptor)) < 0.2


@pytest.mark.parametrize("byte", [None, 1, 255])
def test_hmm2d_equals_the_dense_forward_algorithm(byte):
    extractor = hmm2d.Hmm2dExtractor()
    symbols = extractor.extract_probe(create_texture(0))
    template = extractor.extract_reference(create_texture(1))
    template = template if byte is None else np.full_like(template, byte)
    transitions = np.diag(1 - hmm2d._ADVANCE_PROBABILITIES) + np.diag(hmm2d._ADVANCE_PROBABILITIES[:-1], 1)
    alphas = np.tile(hmm2d._START_PROBABILITIES.astype(float), (symbols.shape[1], 1))
    for step, row in enumerate(symbols, 1):
        alphas = (alphas * (template[row] / 32) ** 2) @ transitions
        if step % hmm2d._JUMP_INTERVAL == 0:
            alphas = alphas @ ((1 - 16 * hmm2d._JUMP_PROBABILITY) * np.eye(16) + hmm2d._JUMP_PROBABILITY)
    expected = np.log(alphas.sum(1)).sum() / symbols.size - hmm2d._compute_background_score(symbols)
    assert extractor.compare(symbols, template[None])[0] == pytest.approx(expected, abs=1e-4)
