"""Time the 2DHMM against hmmlearn's scaling mode, and then `hmm2d`: `python -m tools.hmm_speed`."""

from collections.abc import Callable
from functools import partial

import numpy as np
from hmmlearn.hmm import CategoricalHMM
from threadpoolctl import threadpool_limits

from kiosk.features.hmm.extractor import COLUMNS, ROWS, Hmm2dExtractor
from kiosk.features.hmm.model import (
    STATE_COUNT,
    HmmParameters,
    compute_log_likelihoods,
    normalise_counts,
    train_baum_welch,
)
from tools.timing import measure_median_ms, measure_ms

STREAM_COUNT, STEP_COUNT, SYMBOL_COUNT = 16, 3025, 25  # the paper's size
ITERATION_COUNT, PSEUDOCOUNT = 5, 0.1


def create_peer(model: HmmParameters) -> CategoricalHMM:
    prior = 1 + PSEUDOCOUNT
    hmm = CategoricalHMM(
        STATE_COUNT,
        transmat_prior=prior,
        emissionprob_prior=prior,
        n_iter=ITERATION_COUNT,
        tol=-np.inf,
        init_params="",
        implementation="scaling",
    )
    hmm.startprob_, hmm.transmat_ = model.starts[0].astype(float), model.transitions.astype(float)
    hmm.emissionprob_ = model.emissions.T.astype(float)
    return hmm


def compare_times(
    name: str, run_kiosk: Callable[[], object], run_peer: Callable[[], object], run_count: int = 21
) -> None:
    times_ms = [(measure_ms(run_kiosk), measure_ms(run_peer)) for _ in range(run_count)]
    kiosk_ms, peer_ms = np.median(times_ms, axis=0)
    print(f"{name}: {kiosk_ms:.3f} ms, hmmlearn {peer_ms:.2f} ms, {peer_ms / kiosk_ms:.1f} times as fast")


def benchmark_paper_size() -> None:
    rng = np.random.default_rng(0)
    # hmmlearn has one start distribution, so all streams use the same one here.
    starts = np.ones((STREAM_COUNT, STATE_COUNT))
    model = normalise_counts(
        starts, rng.random((STATE_COUNT, STATE_COUNT)), rng.random((SYMBOL_COUNT, STATE_COUNT))
    )
    symbols = rng.integers(SYMBOL_COUNT, size=(STEP_COUNT, STREAM_COUNT), dtype=np.uint16)
    peer_input = symbols.T.reshape(-1, 1).astype(int), [STEP_COUNT] * STREAM_COUNT
    peer = create_peer(model)
    compare_times("score", lambda: compute_log_likelihoods(model, symbols), lambda: peer.score(*peer_input))
    compare_times(
        f"train, {ITERATION_COUNT} iterations",
        lambda: train_baum_welch(model, symbols, ITERATION_COUNT, PSEUDOCOUNT),
        lambda: create_peer(model).fit(*peer_input),
    )
    error = compute_log_likelihoods(model, symbols).sum() / peer.score(*peer_input) - 1
    print(f"relative difference of the scores: {abs(error):.1e}")
    # After one iteration the streams' start distributions diverge, which hmmlearn cannot represent.
    emissions = train_baum_welch(model, symbols, 1, PSEUDOCOUNT).emissions.T
    error = np.abs(emissions - create_peer(model).set_params(n_iter=1).fit(*peer_input).emissionprob_).max()
    print(f"largest difference of the emissions after one iteration: {error:.1e}")


def benchmark_hmm2d() -> None:
    extractor = Hmm2dExtractor()
    reference, probe = np.random.default_rng(0).uniform(0, 255, (2, ROWS, COLUMNS)).astype(np.float32)
    print(f"hmm2d template: {measure_median_ms(partial(extractor.extract_reference, reference)):.2f} ms")
    print(f"hmm2d probe: {measure_median_ms(partial(extractor.extract_probe, probe)):.2f} ms")
    for template_count in 300, 10_000:
        templates = np.stack([extractor.extract_reference(reference)] * template_count)
        total_ms = measure_median_ms(partial(extractor.compare, extractor.extract_probe(probe), templates))
        comparison_us = 1000 * total_ms / template_count
        print(f"hmm2d among {template_count} templates: {comparison_us:.1f} microseconds each")


if __name__ == "__main__":
    with threadpool_limits(1):
        benchmark_paper_size()
        benchmark_hmm2d()
