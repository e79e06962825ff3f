"""The wavelet sign codes that `hmm2d` reads."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.features.extractor import Image

# The piecewise-linear spline wavelet frame: a low pass, a slope and a curvature filter.
_FRAME_FILTERS = np.array([[1, 2, 1], [-2, 0, 2], [-1, 2, -1]], np.float32) / 4
_DETAIL_BANDS = (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1)
SIGN_CODE_COUNT = 2 ** len(_DETAIL_BANDS)
_LOG_GAIN = 64
_NOISE_FLOOR = 3e-5  # A smaller coefficient is rounding error, whose sign is arbitrary.


def resize_image(image: Image, width: int, height: int) -> Image:
    interpolation = cv2.INTER_AREA if image.shape[1] > width else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=interpolation), np.float32)


@cache
def _build_filters(level: int) -> list[Image]:
    """Return the frame's filters, dilated for `level` and convolved with the preceding low passes."""
    if level == 1:
        return list(_FRAME_FILTERS)
    dilated = np.zeros((3, 2**level + 1), np.float32)
    dilated[:, :: 2 ** (level - 1)] = _FRAME_FILTERS
    return [np.convolve(_build_filters(level - 1)[0], taps) for taps in dilated]


def compute_sign_codes(image: Image, level: int) -> NDArray[np.uint16]:
    """Encode each pixel by the signs of seven undecimated detail bands.

    Illumination is multiplicative, so shading is the low-frequency part of the logarithm, which is
    subtracted first. Signs are invariant to contrast.
    """
    log_image = np.log1p((image - image.min()) * np.float32(_LOG_GAIN / (np.ptp(image) or 1)))
    high_pass = log_image - cv2.GaussianBlur(log_image, (0, 0), 2**level)
    filters = _build_filters(level)
    codes = np.zeros(image.shape, np.uint16)
    for x_filter, y_filter in _DETAIL_BANDS:
        codes += codes + (cv2.sepFilter2D(high_pass, -1, filters[x_filter], filters[y_filter]) > _NOISE_FLOOR)
    return codes
