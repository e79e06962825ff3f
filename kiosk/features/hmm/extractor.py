"""`hmm2d`: the 2DHMM as adapted for the door.

Rows of the face are the streams, and the 16 states are positions from left to right, so each row can
stretch independently. A symbol is a pixel's wavelet sign code together with its band of rows. Nothing
is learned from other people, and all models share their starts and transitions.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.features.extractor import FeatureExtractor, Features, Image
from kiosk.features.hmm.model import STATE_COUNT, Float32Array, Symbols
from kiosk.features.hmm.simd import (
    add_vectors,
    load_bytes,
    load_vector,
    multiply_vector,
    prefetch_row,
    rotate_lanes,
    store_vector,
    sum_lanes,
)
from kiosk.features.wavelets import SIGN_CODE_COUNT, compute_sign_codes, resize_image

COLUMNS, ROWS, BAND_COUNT = 72, 80, 8
SYMBOL_COUNT = BAND_COUNT * SIGN_CODE_COUNT
_SMOOTHING = 0.5  # the weight of a uniform distribution that is added to each state's frequencies
_BYTE_GAIN = 32  # A template holds this times the square root of each ratio, which fits uint8.


def _compute_cell_weights(pixel_count: int, cell_count: int, sigma: float) -> Float32Array:
    """Return each pixel's weight in each cell. Soft boundaries tolerate a small misalignment."""
    offsets = (np.arange(pixel_count) + 0.5) * cell_count / pixel_count - 0.5 - np.arange(cell_count)[:, None]
    return np.asarray(np.exp(-0.5 * (offsets / sigma) ** 2), np.float32)


_STATE_WEIGHTS = _compute_cell_weights(COLUMNS, STATE_COUNT, 0.6)
_BAND_WEIGHTS = _compute_cell_weights(ROWS, BAND_COUNT, 0.4)
_STREAM_ROWS = np.arange(0, ROWS, 2)  # Detail changes little from one row to the next.
_SYMBOL_OFFSETS = (_STREAM_ROWS * BAND_COUNT // ROWS * SIGN_CODE_COUNT).astype(np.uint16)
_START_PROBABILITIES = np.asarray(
    np.exp(-np.arange(STATE_COUNT)) / np.exp(-np.arange(STATE_COUNT)).sum(), np.float32
)
# A state either repeats or advances to the next; the last never advances. Every few pixels there is also a
# small probability of a jump to any state, which makes the chain ergodic: a row recovers from an occlusion.
_ADVANCE_PROBABILITIES = np.array([STATE_COUNT / COLUMNS] * (STATE_COUNT - 1) + [0], np.float32)
_JUMP_PROBABILITY, _JUMP_INTERVAL = 4e-6, 4
_STAY_PROBABILITIES = 1 - _ADVANCE_PROBABILITIES
_JUMP_PROBABILITIES = np.full(STATE_COUNT, _JUMP_PROBABILITY, np.float32)
_CACHE_LINE_COUNT = SYMBOL_COUNT * STATE_COUNT // 64  # per template
_INITIAL_LIKELIHOOD = 1e-170  # From this value, a row's product of squared bytes cannot overflow a float64.


@dataclass(frozen=True)
class Hmm2dExtractor(FeatureExtractor[Image]):
    """The score is the mean log-likelihood ratio of a symbol."""

    level: int = 2  # of the wavelet transform; 3 suits depth, whose finer detail is sensor noise

    @property
    def id(self) -> str:
        return f"hmm2d(level={self.level})"

    def extract_reference(self, image: Image) -> Features:
        """Return each state's emission probabilities, as ratios to the whole face's."""
        codes = compute_sign_codes(resize_image(image, COLUMNS, ROWS), self.level)
        row_counts = np.zeros((ROWS, SIGN_CODE_COUNT, STATE_COUNT), np.float32)
        _count_codes(codes, row_counts)
        counts = np.tensordot(_BAND_WEIGHTS, row_counts, 1)
        ratios = counts / counts.mean(1, keepdims=True) + _SMOOTHING
        ratios /= ratios.mean((0, 2), keepdims=True)
        ratios /= ratios.mean(1, keepdims=True)
        roots = np.rint(_BYTE_GAIN * np.sqrt(ratios)).clip(1, 255)
        return np.asarray(roots, np.uint8).reshape(SYMBOL_COUNT, STATE_COUNT)

    def extract_probe(self, image: Image) -> Features:
        codes = compute_sign_codes(resize_image(image, COLUMNS, ROWS), self.level)
        return np.ascontiguousarray(codes[_STREAM_ROWS].T + _SYMBOL_OFFSETS)

    def compare(self, probe: Features, templates: Features) -> NDArray[np.float32]:
        if (
            templates.shape[1:] != (SYMBOL_COUNT, STATE_COUNT)
            or probe.shape != (COLUMNS, len(_STREAM_ROWS))
            or probe.max() >= SYMBOL_COUNT
        ):
            raise ValueError(
                f"features not made by hmm2d: probe.shape={probe.shape}, templates.shape={templates.shape}"
            )
        scores: Float32Array = _score_templates(np.ascontiguousarray(templates, np.uint8), probe)
        return scores


@njit(cache=True)
def _count_codes(codes: Symbols, row_counts: Float32Array) -> None:
    """Add each pixel's state weights to `row_counts`, which is rows x codes x states."""
    for row in range(ROWS):
        for column in range(COLUMNS):
            for state in range(STATE_COUNT):
                row_counts[row, codes[row, column], state] += _STATE_WEIGHTS[state, column]


@njit(cache=True)
def _compute_background_score(symbols: Symbols) -> float:
    """Return the score of a model that has the probe's code histogram and no spatial information.

    Subtracting it prevents a blank or striped probe from scoring high against every template.
    """
    counts, score = np.zeros(SIGN_CODE_COUNT), 0.0
    for symbol in symbols.flat:
        counts[symbol % SIGN_CODE_COUNT] += 1
    for count in counts:
        frequency = count / symbols.size
        score += frequency * np.log((SIGN_CODE_COUNT * frequency + _SMOOTHING) / (1 + _SMOOTHING))
    return score


@njit(cache=True, error_model="numpy")
def _score_templates(templates: NDArray[np.uint8], symbols: Symbols) -> Float32Array:
    """Run the forward algorithm. The sparse transitions make it a quarter of the general one's cost."""
    step_count, stream_count = symbols.shape
    advances = load_vector(_ADVANCE_PROBABILITIES, 0)
    stays = load_vector(_STAY_PROBABILITIES, 0)
    jumps = load_vector(_JUMP_PROBABILITIES, 0)
    scores, alphas = np.empty(len(templates), np.float32), np.empty((stream_count, STATE_COUNT), np.float32)
    likelihoods = np.empty(stream_count)
    baseline = _compute_background_score(symbols) + 2 * np.log(_BYTE_GAIN)
    for index, roots in enumerate(templates):
        for stream in range(stream_count):
            store_vector(alphas, stream, load_vector(_START_PROBABILITIES, 0))
            likelihoods[stream] = _INITIAL_LIKELIHOOD
        for step in range(step_count):
            # Access to a template is random, and slow unless it was prefetched during the previous one.
            for line in range(
                step * _CACHE_LINE_COUNT // step_count, (step + 1) * _CACHE_LINE_COUNT // step_count
            ):
                prefetch_row(roots, _CACHE_LINE_COUNT + line)
            # Streams are independent, so the processor overlaps them.
            for stream in range(stream_count):
                root = load_bytes(roots, symbols[step, stream])
                alpha = multiply_vector(load_vector(alphas, stream), multiply_vector(root, root))
                stayed = multiply_vector(alpha, stays)
                advanced = rotate_lanes(multiply_vector(alpha, advances))
                store_vector(alphas, stream, add_vectors(stayed, advanced))
            if step % _JUMP_INTERVAL == _JUMP_INTERVAL - 1:
                for stream in range(stream_count):
                    weights = load_vector(alphas, stream)
                    mass = sum_lanes(weights)
                    likelihoods[stream] *= mass
                    scale = np.float32(1 - STATE_COUNT * _JUMP_PROBABILITY) / mass
                    store_vector(alphas, stream, add_vectors(multiply_vector(weights, scale), jumps))
        log_likelihood = -stream_count * np.log(_INITIAL_LIKELIHOOD)
        for likelihood in likelihoods:
            log_likelihood += np.log(likelihood)
        scores[index] = log_likelihood / symbols.size - baseline
    return scores
