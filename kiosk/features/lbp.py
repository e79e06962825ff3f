"""Local binary patterns, as in ComFusFace (section 3.2)."""

import numpy as np
from numpy.typing import NDArray

from kiosk.features.extractor import FeatureExtractor, Features, Image

BAND_COUNT, CODE_COUNT = 3, 256
# From the least significant bit: east, then anticlockwise. The paper reads them clockwise from the top bit.
_NEIGHBOUR_OFFSETS = (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)
_DIAGONAL_WEIGHT = np.float32(np.sqrt(0.5))


def compute_lbp_codes(image: Image) -> NDArray[np.uint8]:
    """Encode each inner pixel by eight neighbours on a circle of radius 1 (equation 14)."""
    height, width = image.shape
    centre = image[1:-1, 1:-1]
    differences = {
        (dy, dx): image[1 + dy : height - 1 + dy, 1 + dx : width - 1 + dx] - centre
        for dy, dx in _NEIGHBOUR_OFFSETS
    }
    codes = np.zeros(centre.shape, np.uint8)
    for bit, (dy, dx) in enumerate(_NEIGHBOUR_OFFSETS):
        difference = differences[dy, dx]
        if dy and dx:  # Bilinear interpolation, up to a positive factor.
            axial_sum = differences[dy, 0] + differences[0, dx]
            difference = _DIAGONAL_WEIGHT * difference + (1 - _DIAGONAL_WEIGHT) * axial_sum
        codes |= (difference >= 0).view(np.uint8) << bit
    return codes


class LbpExtractor(FeatureExtractor[Image]):
    """Histograms of three horizontal bands. The score is their intersection (equation 15), 0 to 1."""

    @property
    def id(self) -> str:
        return "lbp"

    def extract_reference(self, image: Image) -> Features:
        codes = compute_lbp_codes(image)
        bands = np.array_split(codes, BAND_COUNT)
        histograms = [np.bincount(band.ravel(), minlength=CODE_COUNT) for band in bands]
        return np.asarray(np.concatenate(histograms) / codes.size, np.float32)

    def extract_probe(self, image: Image) -> Features:
        return self.extract_reference(image)

    def compare(self, probe: Features, templates: Features) -> NDArray[np.float32]:
        return np.asarray(np.minimum(templates, probe).sum(axis=1), np.float32)
