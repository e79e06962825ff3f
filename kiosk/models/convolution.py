"""Convolutions on int16 activations in height x width x channel order.

The network's weights are 8-bit integers, so they are used exactly. A 16-bit multiply-add handles twice as
many values per instruction as a float32 one, and the activations are rounded 8 to 64 times more finely than
in the publisher's own int8 inference. Array shapes are not checked.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

Activations = NDArray[np.int16]

# One tile of the matrix product. Its accumulators fill 12 of AVX2's 16 registers.
TILE_PIXELS, TILE_CHANNELS = 6, 16
_MAX_ACTIVATION = np.float32(32767)
_ZERO_TAP = 9


class Filters(NamedTuple):
    """A convolution and its PReLU: `y = gain * sum(weights * x) + biases`, times `slopes` where negative."""

    weights: NDArray[np.int16]
    gain: np.float32
    biases: NDArray[np.float32]
    slopes: NDArray[np.float32]


def pack_weights(weights: NDArray[np.integer]) -> NDArray[np.int16]:
    """Reorder blocks x inputs x TILE_CHANNELS weights for `convolve_pointwise`, with inputs in pairs."""
    padded = np.pad(weights, ((0, 0), (0, weights.shape[1] % 2), (0, 0)))
    pairs = padded.reshape(len(padded), -1, 2, TILE_CHANNELS).swapaxes(2, 3)
    return np.ascontiguousarray(pairs.reshape(len(padded), -1, 2 * TILE_CHANNELS), np.int16)


def pack_depthwise_weights(weights: NDArray[np.integer]) -> NDArray[np.int16]:
    """Reorder blocks x 9 x TILE_CHANNELS weights for `convolve_depthwise`, and append `_ZERO_TAP`."""
    taps = weights.swapaxes(0, 1).reshape(1, 9, -1)
    return np.ascontiguousarray(np.pad(taps, ((0, 0), (0, 1), (0, 0))), np.int16)


@intrinsic
def _multiply_tile(_: Any, inputs: Any, first_pixel: Any, weights: Any, block: Any, sums: Any) -> Any:
    """Write one block of channels of `sums`, from the pixels of `inputs` that start at `first_pixel`.

    A pixel index beyond `inputs` reads its last pixel. numba cannot keep a tile in registers, so this emits
    LLVM vector instructions, which become pmaddwd on x86 and smlal on Arm.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        inputs, weights, sums = (
            context.make_array(signature.args[index])(context, builder, arguments[index])
            for index in (0, 2, 4)
        )
        first_pixel, block = arguments[1], arguments[3]
        int32, index_type = ir.IntType(32), first_pixel.type
        lanes, pairs = ir.VectorType(int32, TILE_CHANNELS), ir.VectorType(ir.IntType(16), 2 * TILE_CHANNELS)
        wide_pairs = ir.VectorType(int32, 2 * TILE_CHANNELS)
        pair_count = builder.extract_value(weights.shape, 1)
        last_pixel = builder.sub(builder.extract_value(inputs.shape, 0), index_type(1))

        def get_pointer(array: Any, element_type: Any, row: Any, row_length: Any, column: Any) -> Any:
            offset = builder.add(builder.mul(row, row_length), column)
            return builder.gep(builder.bitcast(array.data, element_type.as_pointer()), [offset])

        def select_lanes(vector: Any, indexes: Any) -> Any:
            return builder.shuffle_vector(vector, vector, lanes(list(indexes)))

        pixels = [builder.add(first_pixel, index_type(row)) for row in range(TILE_PIXELS)]
        pixels = [builder.select(builder.icmp_signed("<", p, last_pixel), p, last_pixel) for p in pixels]
        totals = [cgutils.alloca_once_value(builder, lanes(None)) for _ in pixels]
        with cgutils.for_range(builder, pair_count) as loop:
            weight_pairs = builder.load(get_pointer(weights, pairs, block, pair_count, loop.index), align=2)
            for pixel, total in zip(pixels, totals, strict=True):
                pair = builder.load(get_pointer(inputs, int32, pixel, pair_count, loop.index), align=2)
                broadcast = select_lanes(
                    builder.insert_element(lanes(None), pair, int32(0)), [0] * lanes.count
                )
                products = builder.mul(
                    builder.sext(builder.bitcast(broadcast, pairs), wide_pairs),
                    builder.sext(weight_pairs, wide_pairs),
                )
                even, odd = (select_lanes(products, range(start, pairs.count, 2)) for start in (0, 1))
                builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
        block_count = builder.extract_value(weights.shape, 0)
        for row, total in enumerate(totals):
            builder.store(
                builder.load(total), get_pointer(sums, lanes, index_type(row), block_count, block), align=4
            )

    return types.void(inputs, types.intp, weights, types.intp, sums), generate_code


@njit(cache=True, fastmath=True, inline="always")
def _activate(total: np.int32, gain: np.float32, bias: np.float32, slope: np.float32) -> np.int16:
    value = gain * np.float32(total) + bias
    value = value if value > 0 else slope * value
    return np.int16(np.int32(np.rint(min(max(value, -_MAX_ACTIVATION), _MAX_ACTIVATION))))


@njit(cache=True, fastmath=True, nogil=True)
def convolve_pointwise(inputs: Activations, filters: Filters) -> Activations:
    """Return the 1x1 convolution of pixels x channels `inputs`, whose channel count matches `filters`."""
    weights, gain, biases, slopes = filters
    outputs = np.empty((len(inputs), len(biases)), np.int16)
    sums = np.empty((TILE_PIXELS, len(biases)), np.int32)
    for first_pixel in range(0, len(inputs), TILE_PIXELS):
        for block in range(len(weights)):
            _multiply_tile(inputs, first_pixel, weights, block, sums)
        for row in range(min(TILE_PIXELS, len(inputs) - first_pixel)):
            pixel = np.uint64(first_pixel + row)
            for channel in range(len(biases)):
                outputs[pixel, channel] = _activate(
                    sums[row, channel], gain, biases[channel], slopes[channel]
                )
    return outputs


@njit(cache=True, fastmath=True, nogil=True)
def convolve_depthwise(inputs: Activations, filters: Filters, stride: int) -> Activations:
    """Return the zero-padded 3x3 depthwise convolution of a square image of pixels x channels."""
    weights, gain, biases, slopes = filters
    side = round(len(inputs) ** 0.5)
    outputs = np.empty(((side // stride) ** 2, len(biases)), np.int16)
    sums = np.empty(len(biases), np.int32)
    for pixel in range(len(outputs)):
        row, column = pixel // (side // stride) * stride, pixel % (side // stride) * stride
        sums[:] = 0
        for y in range(max(row - 1, 0), min(row + 2, side)):
            # A tap outside the image reads the centre pixel with a zero weight. Unsigned indexes vectorise.
            centre, tap = y * side + column, 3 * (y - row) + 4
            left, left_tap = (centre - 1, tap - 1) if column > 0 else (centre, _ZERO_TAP)
            right, right_tap = (centre + 1, tap + 1) if column + 1 < side else (centre, _ZERO_TAP)
            for channel in range(len(biases)):
                sums[channel] += np.int32(
                    inputs[np.uint64(left), channel] * weights[0, np.uint64(left_tap), channel]
                    + inputs[np.uint64(centre), channel] * weights[0, np.uint64(tap), channel]
                    + inputs[np.uint64(right), channel] * weights[0, np.uint64(right_tap), channel]
                )
        for channel in range(len(biases)):
            outputs[pixel, channel] = _activate(sums[channel], gain, biases[channel], slopes[channel])
    return outputs


@njit(cache=True, nogil=True)
def extract_patches(image: Activations) -> Activations:
    """Return the zero-padded 3x3 patches at stride 2 of a square RGB image, as rows of an even length."""
    side = len(image) // 2
    patches = np.zeros((side * side, 28), np.int16)
    for pixel in range(len(patches)):
        top, left = 2 * (pixel // side) - 1, 2 * (pixel % side) - 1
        for y in range(max(top, 0), top + 3):
            for x in range(max(left, 0), left + 3):
                for channel in range(3):
                    patches[pixel, 9 * (y - top) + 3 * (x - left) + channel] = image[y, x, channel]
    return patches
