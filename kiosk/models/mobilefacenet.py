"""Espressif's MobileFaceNet: from an aligned 112x112 RGB crop to an embedding of 512 values."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kiosk.models.convolution import (
    TILE_CHANNELS,
    Activations,
    Filters,
    convolve_depthwise,
    convolve_pointwise,
    extract_patches,
    pack_depthwise_weights,
    pack_weights,
)
from kiosk.models.espdl import Layer, Model, parse_espdl

CROP_SIDE_PX = 112
# Where the network expects the eyes, the nose tip and the mouth corners.
CROP_LANDMARKS_PX = np.array([(38.29, 51.70), (73.53, 51.50), (56.03, 71.74), (41.55, 92.37), (70.73, 92.20)])
# The value of one int16 step. It gives a range of 32, and the publisher's widest activation range is 8.
_ACTIVATION_STEP = 2.0**-10
_INPUT_LEVELS = np.rint(np.linspace(-1, 1, 256) / _ACTIVATION_STEP).astype(np.int16)  # by pixel value


class _Operation(NamedTuple):
    function: Callable[..., Activations]
    inputs: list[str]
    output: str


class MobileFaceNet:
    """Holds no state between calls, so threads may share it."""

    def __init__(self, espdl: bytes) -> None:
        self._operations = list(_compile_operations(parse_espdl(espdl)))
        self._last_readers = {name: operation for operation in self._operations for name in operation.inputs}

    def embed_crop(self, crop: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return the embedding, not normalised: its norm is lower for a face that is hard to recognise."""
        if crop.shape != (CROP_SIDE_PX, CROP_SIDE_PX, 3):
            raise ValueError(f"crop must be {CROP_SIDE_PX}x{CROP_SIDE_PX} RGB, not {crop.shape}")
        values = {self._operations[0].inputs[0]: _INPUT_LEVELS.take(crop)}
        for operation in self._operations:
            # Each array is freed after its last use, so that the next one reuses memory that is in cache.
            values[operation.output] = operation.function(
                *(
                    values.pop(name) if self._last_readers[name] is operation else values[name]
                    for name in operation.inputs
                )
            )
        return values[self._operations[-1].output].ravel().astype(np.float32) * np.float32(_ACTIVATION_STEP)


def _compile_operations(model: Model) -> Iterator[_Operation]:
    """Yield one operation for each layer, with every PReLU fused into the convolution before it."""
    prelus = {layer.inputs[0]: layer for layer in model.layers if layer.operator == "PRelu"}
    for layer in model.layers:
        match layer.operator:
            case "Conv" | "Gemm":
                prelu = prelus.get(layer.output)
                yield _Operation(
                    _compile_convolution(model, layer, prelu), layer.inputs[:1], (prelu or layer).output
                )
            case "Add":
                yield _Operation(np.add, layer.inputs, layer.output)
            case "Transpose":
                yield _Operation(np.transpose, layer.inputs, layer.output)
            case "Flatten":
                yield _Operation(lambda inputs: inputs.reshape(1, -1), layer.inputs, layer.output)


def _compile_convolution(
    model: Model, layer: Layer, prelu: Layer | None
) -> Callable[[Activations], Activations]:
    weights, biases = (model.tensors[name] for name in layer.inputs[1:])
    slopes = model.tensors[prelu.inputs[1]] if prelu else None
    # The file stores each filter bank as blocks x (height, width, input channel) x 16 output channels.
    blocks = weights.integers.reshape(biases.integers.size // TILE_CHANNELS, -1, TILE_CHANNELS)
    is_depthwise = layer.attributes.get("group", [1]) != [1]
    filters = Filters(
        pack_depthwise_weights(blocks) if is_depthwise else pack_weights(blocks),
        np.float32(weights.scale),
        np.asarray(biases.integers * (biases.scale / _ACTIVATION_STEP), np.float32),
        np.asarray(
            slopes.integers.ravel() * slopes.scale if slopes else np.ones(biases.integers.size), np.float32
        ),
    )
    if is_depthwise:
        return partial(convolve_depthwise, filters=filters, stride=layer.attributes["strides"][0])
    if layer.attributes.get("kernel_shape") == [3, 3]:
        return lambda image: convolve_pointwise(extract_patches(image), filters)
    return partial(convolve_pointwise, filters=filters)
