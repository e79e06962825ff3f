"""Schemes: which extractors run on which channels of a canonical face, and the weight of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from kiosk.errors import KioskError
from kiosk.face import grid
from kiosk.face.canonical import CanonicalFace
from kiosk.features.extractor import Image, ImageExtractor
from kiosk.features.gradients import GradientExtractor
from kiosk.features.hmm.extractor import Hmm2dExtractor
from kiosk.features.lbp import LbpExtractor


def get_intensity(face: CanonicalFace) -> Image:
    return face.intensity


def compute_log_intensity(face: CanonicalFace) -> Image:
    """Return the log intensity, whose gradients are invariant to exposure."""
    return np.log(face.intensity + 8)


def compute_detail(face: CanonicalFace) -> Image:
    """Return the high-pass log intensity: lines and spots, without pose-dependent shading."""
    plane = compute_log_intensity(face)
    return np.asarray(plane - cv2.GaussianBlur(plane, (9, 9), 1.5, borderType=cv2.BORDER_REPLICATE))


def compute_depth_residual(face: CanonicalFace) -> Image:
    """Return the depth minus the reference head's."""
    assert face.depth_mm is not None
    return face.depth_mm - grid.get_reference_depth_mm()


def compute_confidence(face: CanonicalFace) -> Image:
    """Return each cell's weight. A cell mirrored from the other side weighs less than a visible one."""
    weights: Image = _compute_confidence(np.ascontiguousarray(face.visibility, np.float32))
    return weights


@njit(cache=True, fastmath=True)
def _compute_confidence(visibility: Image) -> Image:
    weights, (row_count, column_count) = np.empty_like(visibility), visibility.shape
    for row in range(row_count):
        for column in range(column_count):
            weights[row, column] = visibility[row, column_count - 1 - column]
        for column in range(column_count):
            confidence = max(
                _rescale_visibility(visibility[row, column]),
                np.float32(0.6) * _rescale_visibility(weights[row, column]),
            )
            weights[row, column] = confidence * np.sqrt(confidence)
    return weights


@njit(cache=True, fastmath=True)
def _rescale_visibility(visibility: np.float32) -> np.float32:
    return min(max((visibility - np.float32(0.15)) * np.float32(2), np.float32(0)), np.float32(1))


@dataclass(frozen=True, slots=True)
class Term:
    """One extractor on one channel."""

    extractor: ImageExtractor
    channel: Callable[[CanonicalFace], Image]
    uses_confidence: bool = False

    @property
    def needs_depth(self) -> bool:
        return self.channel is compute_depth_residual

    def compute_image(self, face: CanonicalFace) -> Image:
        """Return the extractor's input: the channel, stacked with its confidence if `uses_confidence`."""
        plane = self.channel(face)
        return np.array([plane, compute_confidence(face)]) if self.uses_confidence else plane


TERMS = {
    "gradients": Term(GradientExtractor(), compute_log_intensity, uses_confidence=True),
    "gradients-detail": Term(GradientExtractor(smoothing=0.7), compute_detail, uses_confidence=True),
    "gradients-depth": Term(
        GradientExtractor(smoothing=1.0, max_shift=1), compute_depth_residual, uses_confidence=True
    ),
    "hmm2d": Term(Hmm2dExtractor(), get_intensity),
    "hmm2d-depth": Term(Hmm2dExtractor(level=3), compute_depth_residual),
    "lbp": Term(LbpExtractor(), get_intensity),
    "lbp-depth": Term(LbpExtractor(), compute_depth_residual),
}


@dataclass(frozen=True, slots=True)
class Scheme:
    name: str
    weights: Mapping[str, float]  # by term name
    network_weights: Mapping[str, float] | None = None  # beside the network, once the models are installed


_BUILT_IN_WEIGHTS = {"gradients": 1.0, "gradients-detail": 0.75, "gradients-depth": 0.6, "hmm2d": 0.2}
# Depth weighs more beside the network, which sees only the colour.
_NETWORK_WEIGHTS = {"gradients-depth": 1.0, "hmm2d-depth": 0.5, "hmm2d": 0.25}
SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("default", _BUILT_IN_WEIGHTS, _NETWORK_WEIGHTS),
        Scheme("built-in", _BUILT_IN_WEIGHTS),
        Scheme("hmm2d", {"hmm2d": 1.0, "hmm2d-depth": 0.4}),
        Scheme("lbp", {"lbp": 1.0, "lbp-depth": 0.5}),
    )
}


def get_scheme(name: str) -> Scheme:
    if name not in SCHEMES:
        raise KioskError(
            f"recognition.scheme: {name!r} is not a scheme for recognition; use one of {', '.join(SCHEMES)}"
        )
    return SCHEMES[name]
