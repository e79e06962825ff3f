from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm

from kiosk.evaluation.bounds import compute_rate
from kiosk.evaluation.metrics import Trials, compute_ranks
from kiosk.evaluation.papers.channels import fuse_by_sum, fuse_min_max
from kiosk.evaluation.protocol import Role, Sample

MISSING = -np.inf


def create_trials(scores, true_indices):
    samples = [
        Sample(Role.PROBE if true_index >= 0 else Role.STRANGER, f"p{index}", "", None)
        for index, true_index in enumerate(true_indices)
    ]
    return Trials(samples, np.array(true_indices), np.array(scores, np.float32))


@given(st.integers(1, 300), st.floats(0, 1))
def test_independent_attempts_get_clopper_pearson_bounds(total, proportion):
    count = round(total * proportion)
    rate = compute_rate(np.arange(total) < count, np.arange(total))
    assert (rate.lower_bound, rate.upper_bound) == pytest.approx(
        tuple(binomtest(count, total).proportion_ci()), abs=1e-6
    )


@pytest.mark.parametrize("count", [0, 7, 20])
def test_repeating_each_persons_attempt_does_not_narrow_the_bounds(count):
    is_hit, person_ids = np.arange(20) < count, np.arange(20)
    single, repeated = (
        compute_rate(is_hit, person_ids),
        compute_rate(is_hit.repeat(30), person_ids.repeat(30)),
    )
    assert (
        0.999
        < (repeated.upper_bound - repeated.lower_bound) / (single.upper_bound - single.lower_bound)
        < 1.1
    )


def test_a_tie_takes_the_worse_rank_and_a_missing_score_has_infinite_rank():
    scores = np.array(
        [[3, 1, MISSING], [2, 2, 0], [MISSING, 1, MISSING], [MISSING, MISSING, MISSING]], np.float32
    )
    assert compute_ranks(scores, np.zeros(4, int)).tolist() == [1, 2, np.inf, np.inf]


def test_metrics_agree_with_theory_on_normal_scores():
    true_indices = np.arange(4000) % 50
    scores = np.random.default_rng(0).normal(size=(4000, 50)) + 3 * (true_indices[:, None] == np.arange(50))
    metrics = create_trials(scores, true_indices).compute_metrics()
    assert metrics["eer"].lower_bound < norm.cdf(-1.5) < metrics["eer"].upper_bound
    for proportion in (0.01, 0.001):
        assert metrics[f"recognised_at_fmr_{proportion}"].value == pytest.approx(
            norm.cdf(3 - norm.isf(proportion)), abs=0.03
        )


def test_a_rate_that_the_sample_cannot_resolve_is_omitted():
    metrics = create_trials(np.eye(20), range(20)).compute_metrics()  # 380 impostor scores
    assert metrics["recognised_at_fmr_0.01"].value == 1
    assert "recognised_at_fmr_0.001" not in metrics


def test_the_open_set_threshold_accepts_exactly_the_stated_stranger_rate():
    strangers = [[score, 0] for score in range(1500)]
    probes = [[1496, 0], [1496.5, 0], [1497, 2000], [MISSING, MISSING]]
    metrics = create_trials(probes + strangers, [0] * 4 + [-1] * 1500).compute_metrics()
    assert metrics["recognised_at_strangers_0.002"].count == 1
    assert metrics["failed_to_acquire"].count == 1
    assert metrics["rank1"].value == 0.5


def test_min_max_fusion_follows_the_papers_equations():
    intensity, depth = np.array([[-30, -10, -20]], np.float32), np.array([[0.9, 0.5, 0.6]], np.float32)
    assert fuse_min_max(intensity, depth, 0.3)[0] == pytest.approx([0.3, 0.7, 0.7 * 0.5 + 0.3 * 0.25])


@pytest.mark.parametrize("fuse_scores", [fuse_by_sum, partial(fuse_min_max, depth_weight=0.5)])
def test_fusion_uses_the_remaining_channel_if_one_has_no_face(fuse_scores):
    present, absent = np.array([[-3, -1, MISSING, -2]], np.float32), np.full((1, 4), MISSING, np.float32)
    assert np.argsort(fuse_scores(absent, present)[0]).tolist() == [2, 0, 3, 1]
    assert np.isinf(fuse_scores(absent, absent)).all()
