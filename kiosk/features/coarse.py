"""The coarse descriptor: a face's gradient orientations, pooled into a short vector.

Cosines between coarse descriptors approximate the gradient extractors' scores at a hundredth of the cost.
They select the shortlist when there is no network, and give the similarity between references, so that no
pairwise data is ever stored.
"""

import math
from collections.abc import Mapping

import numpy as np

from kiosk.features.extractor import Features, Scores
from kiosk.features.gradients import POOLED_LENGTH, pool_field
from kiosk.features.vectors import compute_dot_products

# Depth is last, so that a photo's descriptor is comparable with a prefix of any other.
TERM_WEIGHTS = {"gradients": 1.0, "gradients-detail": 0.75, "gradients-depth": 0.6}
_SEGMENT_NORM = 600  # of a term with weight 1; chosen to use the range of int8


def compute_coarse_descriptor(fields: Mapping[str, Features]) -> Features:
    """Pool and concatenate `fields`, the gradient extractors' probe features by term name."""
    segments = [
        pool_field(fields[name], _SEGMENT_NORM * math.sqrt(weight))
        for name, weight in TERM_WEIGHTS.items()
        if name in fields
    ]
    return np.concatenate(segments)


def compute_cosines(left: Features, right: Features) -> Scores:
    """Return the cosine of each row of `left` with each row of `right`, over their common segments."""
    length = min(left.shape[1], right.shape[1])
    squared_norm = _SEGMENT_NORM**2 * sum(list(TERM_WEIGHTS.values())[: length // POOLED_LENGTH])
    return np.asarray(compute_dot_products(left, right) / np.float32(squared_norm))
