import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from hypothesis import given
from hypothesis import strategies as st

from kiosk.features.hmm.model import STATE_COUNT, compute_log_likelihoods, normalise_counts, train_baum_welch

SYMBOL_COUNT, PSEUDOCOUNT = 25, 0.1


def create_model_and_symbols(seed, step_count, stream_count, sharpness=3):
    rng = np.random.default_rng(seed)
    shapes = (stream_count, STATE_COUNT), (STATE_COUNT, STATE_COUNT), (SYMBOL_COUNT, STATE_COUNT)
    model = normalise_counts(*(rng.random(shape) ** sharpness + 1e-6 for shape in shapes))
    return model, rng.integers(SYMBOL_COUNT, size=(step_count, stream_count), dtype=np.uint16)


def create_hmmlearn_model(model, stream, iteration_count=1):
    priors = dict.fromkeys(["startprob_prior", "transmat_prior", "emissionprob_prior"], 1 + PSEUDOCOUNT)
    hmm = CategoricalHMM(
        STATE_COUNT,
        n_features=SYMBOL_COUNT,
        n_iter=iteration_count,
        tol=-np.inf,
        init_params="",
        implementation="scaling",
        **priors,
    )
    hmm.startprob_, hmm.transmat_ = model.starts[stream].astype(float), model.transitions.astype(float)
    hmm.emissionprob_ = model.emissions.T.astype(float)
    return hmm


@given(st.integers(0, 999), st.integers(1, 70) | st.just(3025), st.integers(1, 16), st.integers(1, 60))
def test_each_stream_scores_as_in_hmmlearn(seed, step_count, stream_count, sharpness):
    model, symbols = create_model_and_symbols(seed, step_count, stream_count, sharpness)
    expected = [
        create_hmmlearn_model(model, stream).score(symbols[:, [stream]].astype(int))
        for stream in range(stream_count)
    ]
    np.testing.assert_allclose(compute_log_likelihoods(model, symbols), expected, rtol=1e-5)


@given(st.integers(0, 999), st.integers(2, 300))
def test_one_stream_trains_as_in_hmmlearn(seed, step_count):
    model, symbols = create_model_and_symbols(seed, step_count, 1)
    actual = train_baum_welch(model, symbols, 3, PSEUDOCOUNT)
    expected = create_hmmlearn_model(model, 0, 3).fit(symbols.astype(int))
    np.testing.assert_allclose(actual.starts[0], expected.startprob_, rtol=1e-4)
    np.testing.assert_allclose(actual.transitions, expected.transmat_, rtol=1e-4)
    np.testing.assert_allclose(actual.emissions.T, expected.emissionprob_, rtol=1e-4)


def test_streams_share_all_but_their_starts_at_the_papers_size():
    model, symbols = create_model_and_symbols(0, 3025, 16)
    model.starts[:] = model.starts[0]
    actual = train_baum_welch(model, symbols, 1, PSEUDOCOUNT)
    joint = create_hmmlearn_model(model, 0).fit(symbols.T.reshape(-1, 1).astype(int), [3025] * 16)
    np.testing.assert_allclose(actual.transitions, joint.transmat_, rtol=1e-4)
    np.testing.assert_allclose(actual.emissions.T, joint.emissionprob_, rtol=1e-4)
    for stream in range(16):
        single_stream = create_hmmlearn_model(model, 0).fit(symbols[:, [stream]].astype(int))
        np.testing.assert_allclose(actual.starts[stream], single_stream.startprob_, rtol=1e-4)


def test_a_long_run_of_an_unobserved_symbol_stays_finite():
    model, symbols = create_model_and_symbols(0, 3025, 16)
    trained = train_baum_welch(model, symbols % 24, 2, PSEUDOCOUNT)
    unseen = np.full_like(symbols, 24)
    expected = create_hmmlearn_model(trained, 0).score(unseen[:, :1].astype(int))
    assert compute_log_likelihoods(trained, unseen)[0] == pytest.approx(expected, rel=1e-5)


def test_input_that_would_be_read_out_of_bounds_is_rejected():
    model, symbols = create_model_and_symbols(0, 10, 4)
    with pytest.raises(ValueError, match="below 25"):
        compute_log_likelihoods(model, symbols + 25)
    with pytest.raises(ValueError, match="shape"):
        train_baum_welch(model, np.tile(symbols, 2), 1, PSEUDOCOUNT)
