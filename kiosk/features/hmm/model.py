"""The model, its forward algorithm (the paper's equation 2) and Baum-Welch (equations 3 to 6).

Streams run in parallel. They share transitions and emissions; each has its own start distribution.
Observations are a (time, stream) array of symbols.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.features.hmm.simd import (
    LANE_COUNT,
    add_vectors,
    load_matrix,
    load_vector,
    multiply_row_by_matrix,
    multiply_vector,
    store_vector,
    sum_lanes,
)

type Float32Array = NDArray[np.float32]
type Symbols = NDArray[np.uint16]

STATE_COUNT = LANE_COUNT
# Rescaling costs as much as a step. float32 holds four steps of emissions as small as 1e-8.
_RESCALE_INTERVAL = 4


class HmmParameters(NamedTuple):
    starts: Float32Array  # (stream, state)
    transitions: Float32Array  # (from state, to state)
    emissions: Float32Array  # (symbol, state)


def compute_log_likelihoods(model: HmmParameters, symbols: Symbols) -> NDArray[np.float64]:
    """Return each stream's log-probability."""
    _validate_arrays(model, symbols)
    log_probabilities: NDArray[np.float64] = _run_forward(
        *model, symbols, np.empty((1, *model.starts.shape), np.float32), None
    )
    return log_probabilities


def train_baum_welch(
    model: HmmParameters, symbols: Symbols, iteration_count: int, pseudocount: float
) -> HmmParameters:
    """Re-estimate the model. `pseudocount` gives unobserved events a nonzero probability."""
    _validate_arrays(model, symbols)
    for _ in range(iteration_count):
        counts = _compute_expected_counts(model, symbols)
        model = normalise_counts(*(count + pseudocount for count in counts))
    return model


def normalise_counts(
    starts: NDArray[Any], transitions: NDArray[Any], emissions: NDArray[Any]
) -> HmmParameters:
    """Convert counts to probabilities."""
    counts = (starts, 1), (transitions, 1), (emissions, 0)
    return HmmParameters(
        *(np.ascontiguousarray(count / count.sum(axis, keepdims=True), np.float32) for count, axis in counts)
    )


def _compute_expected_counts(model: HmmParameters, symbols: Symbols) -> HmmParameters:
    """Return the expected count of each start, transition and emission."""
    alphas = np.empty((*symbols.shape, STATE_COUNT), np.float32)
    scales = np.ones(symbols.shape, np.float32)
    _run_forward(*model, symbols, alphas, scales)
    return HmmParameters(*_run_backward(model.transitions, model.emissions, symbols, alphas, scales))


def _validate_arrays(model: HmmParameters, symbols: Symbols) -> None:
    """Raise ValueError on input that the compiled loops, which have no bounds checks, would overrun."""
    shapes = (symbols.shape[1], STATE_COUNT), (STATE_COUNT, STATE_COUNT), (len(model.emissions), STATE_COUNT)
    for array, shape in zip(model, shapes, strict=True):
        if array.shape != shape or array.dtype != np.float32 or not array.flags.c_contiguous:
            raise ValueError(
                f"expected a contiguous float32 array of shape {shape}, got {array.dtype} {array.shape}"
            )
    if symbols.dtype != np.uint16 or symbols.max() >= len(model.emissions):
        raise ValueError(f"symbols must be uint16 and below {len(model.emissions)}")


@njit(cache=True, error_model="numpy")
def _run_forward(
    starts: Float32Array,
    transitions: Float32Array,
    emissions: Float32Array,
    symbols: Symbols,
    alphas: Float32Array,
    scales: Float32Array | None,
) -> NDArray[np.float64]:
    """Return each stream's log-probability. With `scales`, record every step in it and in `alphas`."""
    step_count, stream_count = symbols.shape
    stride = 0 if scales is None else stream_count
    matrix = load_matrix(transitions)
    log_probabilities, products = np.zeros(stream_count), np.ones(stream_count)
    for stream in range(stream_count):
        store_vector(
            alphas,
            stream,
            multiply_vector(load_vector(starts, stream), load_vector(emissions, symbols[0, stream])),
        )
    for step in range(1, step_count):
        # Streams are independent, so the processor overlaps them.
        for stream in range(stream_count):
            row = step * stride + stream
            alpha = multiply_vector(
                multiply_row_by_matrix(alphas, row - stride, matrix),
                load_vector(emissions, symbols[step, stream]),
            )
            if step % _RESCALE_INTERVAL == _RESCALE_INTERVAL - 1:
                mass = sum_lanes(alpha)
                scale = np.float32(1) / mass
                alpha = multiply_vector(alpha, scale)
                products[stream] *= mass
                if scales is not None:
                    scales[step, stream] = scale
            store_vector(alphas, row, alpha)
        if step % (8 * _RESCALE_INTERVAL) == 0:  # float64 holds eight masses, so logarithms are rare.
            for stream in range(stream_count):
                log_probabilities[stream] += np.log(products[stream])
                products[stream] = 1
    for stream in range(stream_count):
        log_probabilities[stream] += np.log(
            products[stream] * sum_lanes(load_vector(alphas, (step_count - 1) * stride + stream))
        )
    return log_probabilities


@njit(cache=True, error_model="numpy")
def _run_backward(
    transitions: Float32Array,
    emissions: Float32Array,
    symbols: Symbols,
    alphas: Float32Array,
    scales: Float32Array,
) -> tuple[Float32Array, Float32Array, Float32Array]:
    step_count, stream_count = symbols.shape
    matrix = load_matrix(np.ascontiguousarray(transitions.T))
    betas = np.empty((stream_count, STATE_COUNT), np.float32)
    weighted_betas, starts = np.empty_like(betas), np.empty_like(betas)
    transition_counts, emission_counts = np.zeros_like(transitions), np.zeros_like(emissions)
    for stream in range(stream_count):
        betas[stream] = 1 / alphas[-1, stream].sum()
    for step in range(step_count - 1, -1, -1):
        for stream in range(stream_count):
            symbol, beta = symbols[step, stream], load_vector(betas, stream)
            gamma = multiply_vector(load_vector(alphas, step * stream_count + stream), beta)
            store_vector(starts, stream, gamma)
            store_vector(emission_counts, symbol, add_vectors(load_vector(emission_counts, symbol), gamma))
            store_vector(
                weighted_betas,
                stream,
                multiply_vector(multiply_vector(beta, scales[step, stream]), load_vector(emissions, symbol)),
            )
        if step == 0:
            break
        for stream in range(stream_count):
            store_vector(betas, stream, multiply_row_by_matrix(weighted_betas, stream, matrix))
        for state in range(STATE_COUNT):
            state_counts = multiply_vector(load_vector(weighted_betas, 0), alphas[step - 1, 0, state])
            for stream in range(1, stream_count):
                state_counts = add_vectors(
                    state_counts,
                    multiply_vector(load_vector(weighted_betas, stream), alphas[step - 1, stream, state]),
                )
            store_vector(
                transition_counts, state, add_vectors(load_vector(transition_counts, state), state_counts)
            )
    return starts, transition_counts * transitions, emission_counts
