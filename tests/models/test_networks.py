import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate2d

from kiosk.models.convolution import (
    Filters,
    convolve_depthwise,
    convolve_pointwise,
    pack_depthwise_weights,
    pack_weights,
)
from kiosk.simulator import still
from tests.support.models import get_model_directory, load_models
from tools.stock_pipeline import StockPipeline

seeds = st.integers(0, 2**32 - 1)


def create_filters(rng, packed_weights, channel_count):
    biases, slopes = rng.uniform((-500, -1), (500, 1.3), (channel_count, 2)).astype(np.float32).T.copy()
    return Filters(packed_weights, np.float32(2**-6), biases, slopes)


def apply_activation(sums, filters):
    values = sums * float(filters.gain) + filters.biases
    return np.where(values > 0, values, values * filters.slopes).clip(-32767, 32767)


@given(seeds, st.integers(1, 14), st.integers(1, 40), st.integers(1, 3))
def test_a_pointwise_convolution_equals_the_matrix_product(seed, pixel_count, pair_count, block_count):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-128, 128, (block_count, 2 * pair_count, 16))
    inputs = rng.integers(-8000, 8000, (pixel_count, 2 * pair_count), np.int16)
    filters = create_filters(rng, pack_weights(weights), 16 * block_count)
    expected = apply_activation(inputs @ np.hstack(weights), filters)
    assert convolve_pointwise(inputs, filters) == pytest.approx(expected, abs=0.52)


@given(seeds, st.sampled_from([2, 4, 6]), st.sampled_from([1, 2]))
def test_a_depthwise_convolution_equals_a_padded_correlation(seed, side, stride):
    rng = np.random.default_rng(seed)
    weights, image = rng.integers(-128, 128, (2, 9, 16)), rng.integers(-8000, 8000, (side, side, 32))
    filters, kernels = (
        create_filters(rng, pack_depthwise_weights(weights), 32),
        np.hstack(weights).reshape(3, 3, 32),
    )
    sums = np.dstack([correlate2d(image[..., c], kernels[..., c], "same") for c in range(32)])
    expected = apply_activation(sums[::stride, ::stride].reshape(-1, 32), filters)
    outputs = convolve_depthwise(image.reshape(-1, 32).astype(np.int16), filters, stride)
    assert outputs == pytest.approx(expected, abs=0.52)


def test_the_integer_network_agrees_with_float32_on_onnxruntime():
    oracle, color = StockPipeline(get_model_directory()), still(1).color
    noise = np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8)
    for crop in color[128:352:2, 208:432:2], noise, np.zeros_like(noise), np.full_like(noise, 255):
        embedding, expected = load_models().network.embed_crop(crop), oracle.embed_crop(crop)
        assert np.linalg.norm(embedding - expected) < 0.1  # a face's embedding has a norm of about 8


def test_a_crop_of_another_size_is_rejected():
    with pytest.raises(ValueError, match="112x112"):
        load_models().network.embed_crop(np.zeros((96, 96, 3), np.uint8))


def test_telemetry_is_off_before_onnxruntime_is_imported():
    program = (
        "import os, sys\n"
        "def print_setting(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        print(os.environ.get('ORT_DISABLE_TELEMETRY'), flush=True)\n"
        "        os._exit(0)\n"
        "sys.addaudithook(print_setting)\n"
        "import kiosk.models.yunet"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "1\n"
