"""The 2DHMM with its paper's settings: 220x220, N = 4, K = 16 and M = 25.

The paper does not say how coefficients become symbols. Here each position's coefficients are reduced to the
local slope, which is quantised by k-means, and the streams are the regions of a 4x4 grid.
"""

from collections.abc import Callable, Sequence
from typing import Self

import cv2
import numpy as np
import pywt
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq

from kiosk.errors import KioskError
from kiosk.features.extractor import Features, Image, TrainableExtractor
from kiosk.features.hmm.model import (
    STATE_COUNT,
    HmmParameters,
    compute_log_likelihoods,
    normalise_counts,
    train_baum_welch,
)
from kiosk.features.wavelets import resize_image

# The paper's Table 1.
WAVELETS = ("db1", "db2", "db5", "db10", "coif1", "coif5", "sym2", "sym5", "bior1.1", "bior2.6", "bior5.5")
SIDE_PX, GRID_SIZE, SYMBOL_COUNT = 220, 4, 25
SLICE_COUNT = 16
_ITERATION_COUNT = 2
# Added to every count, so that the model is ergodic. It is tiny, because a stream that may change state
# cheaply follows whichever region of an impostor's model suits it best.
_PSEUDOCOUNT = 1e-25
_SLOPE_STRIDE = 4  # in coefficients; the depth is too smooth for nearer ones to add evidence
_EMISSION_SMOOTHING = 0.5  # the weight of a uniform distribution, since one image is little training data
_CODEBOOK_IMAGES, _CODEBOOK_VECTORS = 100, 10_000


def transform_2d(image: Image, wavelet: str) -> Image:
    """Return each 4x4 block's contrast-normalised edges and spots, from a level-2 transform."""
    approximation, (horizontal, vertical, _), _ = pywt.wavedec2(
        np.log(image.clip(0) + 8), wavelet, "periodization", 2
    )
    spots = approximation - cv2.GaussianBlur(approximation, (0, 0), 2, borderType=cv2.BORDER_REPLICATE)
    vectors = np.dstack([horizontal, vertical, 0.3 * spots])
    contrast = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / (contrast + 0.5 * contrast.mean() + 1e-6), np.float32)


def transform_3d(depth_mm: Image, wavelet: str) -> Image:
    """Return samples of the surface slope, from a level-1 transform of the sliced volume.

    A voxel holds the fraction of it that is under the surface. The sum of the low-pass band over the slices
    is then the height. The other seven bands hold little but the sensor's noise.
    """
    thickness_mm = max(float(np.ptp(depth_mm)), 1.0) / SLICE_COUNT
    heights = (cv2.GaussianBlur(depth_mm, (0, 0), 3) - depth_mm.min()) / thickness_mm
    volume = np.clip(heights[..., None] - np.arange(SLICE_COUNT, dtype=np.float32), 0, 1)
    rows, columns = (side // 2 for side in depth_mm.shape)
    low_pass = pywt.dwtn(volume, wavelet, ("symmetric", "symmetric", "periodization"))["aaa"][
        -rows:, -columns:
    ]
    slopes = np.dstack(np.gradient(low_pass.sum(-1) * thickness_mm))[::_SLOPE_STRIDE, ::_SLOPE_STRIDE]
    max_slope = np.percentile(np.abs(slopes), 97)  # the sides of the nose would otherwise take most symbols
    return np.asarray(slopes.clip(-max_slope, max_slope), np.float32)


class PaperHmm(TrainableExtractor):
    """The score is the mean log-probability of a symbol."""

    def __init__(self, transform: Callable[[Image, str], Image], wavelet: str) -> None:
        if wavelet.lower() not in WAVELETS:
            raise KioskError(f"unknown wavelet {wavelet!r}; choose from {', '.join(WAVELETS)}")
        self._transform, self._wavelet = transform, wavelet.lower()

    @classmethod
    def for_intensity(cls, wavelet: str = "db1") -> Self:
        return cls(transform_2d, wavelet)

    @classmethod
    def for_depth(cls, wavelet: str = "db10") -> Self:
        return cls(transform_3d, wavelet)

    @property
    def id(self) -> str:
        return f"paper-hmm(transform={self._transform.__name__}, wavelet={self._wavelet})"

    def fit(self, images: Sequence[Image], people: Sequence[str]) -> None:
        """Learn the 25 symbols by k-means, from a seeded sample of the references."""
        rng = np.random.default_rng(0)
        image_indices = rng.permutation(len(images))[:_CODEBOOK_IMAGES]
        vectors_per_image = _CODEBOOK_VECTORS // len(image_indices)
        sample = np.concatenate(
            [rng.choice(self._compute_vectors(images[index]), vectors_per_image) for index in image_indices]
        )
        self._codebook = kmeans(sample, sample[rng.choice(len(sample), SYMBOL_COUNT)], thresh=1e-4)[0]

    def extract_reference(self, image: Image) -> Features:
        """Train by Baum-Welch, with each state starting as one region's histogram."""
        symbols = self.extract_probe(image)
        histograms = np.stack([np.bincount(stream, minlength=SYMBOL_COUNT) for stream in symbols.T], axis=1)
        diagonal = np.eye(STATE_COUNT) + _PSEUDOCOUNT
        model = normalise_counts(diagonal, diagonal, histograms + 0.1)
        trained = train_baum_welch(model, symbols, _ITERATION_COUNT, _PSEUDOCOUNT)
        emissions = (trained.emissions + np.float32(_EMISSION_SMOOTHING / SYMBOL_COUNT)) / (
            1 + _EMISSION_SMOOTHING
        )
        return np.concatenate(trained._replace(emissions=emissions))

    def extract_probe(self, image: Image) -> Features:
        symbols: Features = vq(self._compute_vectors(image), self._codebook)[0].astype(np.uint16)
        return symbols.reshape(-1, GRID_SIZE * GRID_SIZE)

    def compare(self, probe: Features, templates: Features) -> NDArray[np.float32]:
        models = map(HmmParameters, *np.split(templates, [STATE_COUNT, 2 * STATE_COUNT], axis=1), strict=True)
        return np.array(
            [compute_log_likelihoods(model, probe).sum() / probe.size for model in models], np.float32
        )

    def _compute_vectors(self, image: Image) -> Image:
        """Return one row of coefficients per position, ordered by time and then by stream."""
        coefficients = self._transform(resize_image(image, SIDE_PX, SIDE_PX), self._wavelet)
        region_size, margin = len(coefficients) // GRID_SIZE, len(coefficients) % GRID_SIZE // 2
        inner = slice(margin, margin + GRID_SIZE * region_size)
        regions = coefficients[inner, inner].reshape(GRID_SIZE, region_size, GRID_SIZE, region_size, -1)
        return regions.transpose(1, 3, 0, 2, 4).reshape(-1, coefficients.shape[-1])
