"""A three-layer convolutional network that scores a relief as skin or paper.

`tools/train_liveness.py` trains it on ICT-FaceKit and simulated heads only, never on a real person's face.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kiosk.face.relief import Relief

type Tensor = NDArray[np.float32]

WEIGHTS_FILE = Path(__file__).with_name("classifier.npz")
STRIDES = (1, 2, 2)  # of the 3x3 convolutions
_HEIGHT_UNIT_MM, _MAX_INPUT = 3.0, 2.5


def score_relief(relief: Relief) -> float:
    """Return the log odds that `relief` is a face and not a print."""
    return float(compute_activations(_load_weights(), relief[None])[-1][0])


def compute_activations(weights: Sequence[Tensor], reliefs: Tensor) -> list[Tensor]:
    """Return the input, each convolution's output and the log odds. `weights` alternate kernel and bias."""
    heights = np.clip(reliefs[..., 0] / _HEIGHT_UNIT_MM, -_MAX_INPUT, _MAX_INPUT)
    activations = [np.stack([heights, 1 - reliefs[..., 1]], axis=-1, dtype=np.float32)]
    for layer, stride in enumerate(STRIDES):
        windows = extract_windows(activations[-1], stride)
        sums = windows.reshape(-1, windows.shape[-1]) @ weights[2 * layer] + weights[2 * layer + 1]
        activations.append(np.maximum(sums, 0).reshape(*windows.shape[:3], -1))
    return [*activations, activations[-1].reshape(len(reliefs), -1) @ weights[-2] + weights[-1]]


def extract_windows(images: Tensor, stride: int) -> Tensor:
    """Return each 3x3 window of (batch, row, column, channel) `images` as one vector."""
    windows = sliding_window_view(images, (3, 3), axis=(1, 2))[:, ::stride, ::stride]
    return np.asarray(windows.transpose(0, 1, 2, 4, 5, 3).reshape(*windows.shape[:3], -1))


@cache
def _load_weights() -> list[Tensor]:
    with np.load(WEIGHTS_FILE, allow_pickle=False) as arrays:
        return [array.astype(np.float32) for array in arrays.values()]
