"""Gradient orientations, compared patch by patch with a small search over shifts.

An orientation is encoded by its first three circular harmonics, which form a smooth orientation
histogram. The shifts absorb expression and residual pose.
"""

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.features.extractor import FeatureExtractor, Features, Image

type Int16Array = NDArray[np.int16]

COLUMNS, ROWS = 72, 80
_MARGIN, _PATCH_SIZE = 4, 16
_PATCH_COLUMNS, _PATCH_ROWS = (COLUMNS - 2 * _MARGIN) // _PATCH_SIZE, ROWS // _PATCH_SIZE
_HARMONIC_PLANES = 6
_SAMPLES_PER_SIDE = _PATCH_SIZE // 2  # a patch is sampled at every second pixel
_LINE_LENGTH = _SAMPLES_PER_SIDE * _HARMONIC_PLANES
_PATCH_LENGTH = _SAMPLES_PER_SIDE * _LINE_LENGTH
_FIELD_GAIN = 512  # the field is fixed-point, because integer products are faster
# The cheeks are mostly shading, and two smiling mouths are similar regardless of identity.
_PATCH_WEIGHTS = np.outer([1, 1.2, 1, 0.8, 0.8], [0.65, 1, 1, 0.65]).astype(np.float32)
_SHIFT_PENALTY = 0.004  # subtracted from the correlation, per squared pixel of shift
_CELL_HEIGHT, _CELL_WIDTH = 4, 8
_CELL_GRID = (ROWS // _CELL_HEIGHT, (COLUMNS - 2 * _MARGIN) // _CELL_WIDTH)
POOLED_LENGTH = _CELL_GRID[0] * _CELL_GRID[1] * _HARMONIC_PLANES
_FIELD_SHAPE = (2, ROWS, _HARMONIC_PLANES + 1, COLUMNS // 2)
_STRIP_SHAPE = (2, (ROWS // 2 + _MARGIN) * _LINE_LENGTH)


class GradientExtractor(FeatureExtractor[Image]):
    """The score is the mean of the patches' best correlations, after Fisher's z-transform.

    An image may be a stack of two planes, of which the second is each pixel's confidence.
    """

    def __init__(self, smoothing: float = 0.5, max_shift: int = 3) -> None:
        self._id = f"gradients(smoothing={smoothing}, max_shift={max_shift})"
        self._taps = _build_gaussian_taps(smoothing)
        offsets = range(-max_shift, max_shift + 1)
        self._shifts = np.array(
            [(x, y) for x in offsets for y in offsets if x * x + y * y <= max_shift**2 + 1]
        )
        self._penalties = (_SHIFT_PENALTY * (self._shifts**2).sum(1)).astype(np.float32)
        self._max_shift = max_shift

    @property
    def id(self) -> str:
        return self._id

    def extract_reference(self, image: Image) -> Features:
        patches = np.empty((_PATCH_ROWS * _PATCH_COLUMNS, _PATCH_LENGTH), np.int16)
        _extract_patches(self.extract_probe(image), np.zeros(_STRIP_SHAPE, np.int16), patches)
        peaks = np.maximum(np.abs(patches).max(1, keepdims=True), 1)
        return np.asarray(np.rint(patches * (127 / peaks)), np.int8)

    def extract_probe(self, image: Image) -> Features:
        """Return the field: column parity x rows x (harmonics, then confidence) x half of the columns."""
        layers = image if image.ndim == 3 else np.array([image, np.ones_like(image)])
        if layers.shape[1:] != (ROWS, COLUMNS):
            layers = np.array(
                [cv2.resize(layer, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA) for layer in layers]
            )
        field = np.empty(_FIELD_SHAPE, np.int16)
        layers = np.ascontiguousarray(layers, np.float32)
        _compute_field(layers, self._taps, _CONTRAST_TAPS, _HARMONIC_TAPS, field)
        return field

    def compare(self, probe: Features, templates: Features) -> NDArray[np.float32]:
        if (
            templates.shape[1:] != (_PATCH_ROWS * _PATCH_COLUMNS, _PATCH_LENGTH)
            or probe.shape != _FIELD_SHAPE
        ):
            raise ValueError(
                f"features not made by gradients: probe.shape={probe.shape}, "
                f"templates.shape={templates.shape}"
            )
        strips = np.zeros((2 * self._max_shift + 1, *_STRIP_SHAPE), np.int16)
        scores = np.zeros(len(templates), np.float32)
        _compare_patches(
            probe, np.ascontiguousarray(templates), self._shifts, self._penalties, strips, scores
        )
        return scores


@njit(cache=True, fastmath=True)
def pool_field(field: Int16Array, norm: float) -> NDArray[np.int8]:
    """Sum `field` over cells, weight it as a comparison does, and scale the vector to `norm`."""
    vector = np.empty(POOLED_LENGTH, np.float32)
    sums = np.empty((_HARMONIC_PLANES + 1) * COLUMNS // 2, np.int32)
    lines, energy = field.reshape(2, ROWS, len(sums)), 1e-6
    for grid_row in range(_CELL_GRID[0]):
        sums[:] = 0
        for row in range(grid_row * _CELL_HEIGHT, (grid_row + 1) * _CELL_HEIGHT):
            for element in range(len(sums)):
                sums[element] += lines[0, row, element] + lines[1, row, element]
        for grid_column in range(_CELL_GRID[1]):
            weight = _PATCH_WEIGHTS[
                grid_row * _CELL_HEIGHT // _PATCH_SIZE, grid_column * _CELL_WIDTH // _PATCH_SIZE
            ]
            weight = np.sqrt(weight * _sum_cell(sums, _HARMONIC_PLANES, grid_column))
            for harmonic in range(_HARMONIC_PLANES):
                value = weight * _sum_cell(sums, harmonic, grid_column)
                vector[(grid_row * _CELL_GRID[1] + grid_column) * _HARMONIC_PLANES + harmonic] = value
                energy += value**2
    quantised, scale = np.empty(POOLED_LENGTH, np.int8), np.float32(norm / np.sqrt(energy))
    for element in range(POOLED_LENGTH):
        quantised[element] = min(max(np.rint(vector[element] * scale), -127), 127)
    return quantised


@njit(cache=True, inline="always")
def _sum_cell(sums: NDArray[np.int32], layer: int, grid_column: int) -> np.float32:
    start, total = (layer * COLUMNS + _MARGIN + grid_column * _CELL_WIDTH) // 2, 0
    for element in range(_CELL_WIDTH // 2):
        total += sums[start + element]
    return np.float32(total)


def _build_gaussian_taps(sigma: float) -> Image:
    return np.asarray(cv2.getGaussianKernel(2 * round(2.5 * sigma) + 1, sigma).ravel(), np.float32)


_CONTRAST_TAPS, _HARMONIC_TAPS = _build_gaussian_taps(1.5), _build_gaussian_taps(0.7)


@njit(cache=True, fastmath=True)
def _pad_plane(plane: Image, border: int) -> Image:
    """Replicate the border and flatten the result, so that a filter is a few long loops."""
    padded = np.empty((ROWS + 2 * border, COLUMNS + 2 * border), np.float32)
    for row in range(len(padded)):
        source, target = plane[min(max(row - border, 0), ROWS - 1)], padded[row, border:]
        for column in range(COLUMNS):
            target[column] = source[column]
        for column in range(border):
            padded[row, column], target[COLUMNS + column] = source[0], source[COLUMNS - 1]
    return padded.ravel()


@njit(cache=True, fastmath=True)
def _blur_plane(plane: Image, taps: Image) -> Image:
    """Filter `plane` separably. The result has `len(taps) - 1` padding columns on the right."""
    flat, width = _pad_plane(plane, len(taps) // 2), COLUMNS + len(taps) - 1
    for stride in (width, 1):
        blurred = np.zeros(ROWS * width, np.float32)
        for index in range(len(taps)):
            tap, source = taps[index], flat[index * stride :]
            for element in range(min(len(source), len(blurred))):
                blurred[element] += tap * source[element]
        flat = blurred
    return np.reshape(flat, (ROWS, width))


@njit(cache=True, fastmath=True, error_model="numpy")
def _compute_field(
    layers: Image, taps: Image, contrast_taps: Image, harmonic_taps: Image, field: Int16Array
) -> None:
    """Fill `field`. Global taps would be read-only arrays, for which `_blur_plane` would compile again."""
    epsilon = np.float32(1e-6)
    smoothed = _blur_plane(layers[0], taps)
    dx, dy = np.zeros((ROWS, COLUMNS), np.float32), np.zeros((ROWS, COLUMNS), np.float32)
    magnitude, total = np.empty((ROWS, COLUMNS), np.float32), np.float32(0)
    for row in range(ROWS):
        for column in range(COLUMNS - 2):
            dx[row, column + 1] = smoothed[row, column + 2] - smoothed[row, column]
        if 0 < row < ROWS - 1:
            for column in range(COLUMNS):
                dy[row, column] = smoothed[row + 1, column] - smoothed[row - 1, column]
        for column in range(COLUMNS):
            magnitude[row, column] = np.sqrt(dx[row, column] ** 2 + dy[row, column] ** 2) + epsilon
            total += magnitude[row, column]
    # Dividing by the local contrast makes the field invariant to illumination.
    local_contrast = _blur_plane(magnitude, contrast_taps)
    floor = np.float32(0.1 * total / magnitude.size + 1e-4)
    real, imaginary = np.empty((ROWS, COLUMNS), np.float32), np.zeros((ROWS, COLUMNS), np.float32)
    energy = np.empty((ROWS, COLUMNS), np.float32)
    for row in range(ROWS):
        for column in range(COLUMNS):
            real[row, column] = magnitude[row, column] / (local_contrast[row, column] + floor)
            dx[row, column] /= magnitude[row, column]
            dy[row, column] /= magnitude[row, column]
            energy[row, column] = epsilon
    planes = np.empty((_HARMONIC_PLANES, ROWS, COLUMNS), np.float32)
    for harmonic in range(_HARMONIC_PLANES):
        if harmonic % 2 == 0:
            _multiply_complex(real, imaginary, dx, dy)
        blurred = _blur_plane(imaginary if harmonic % 2 else real, harmonic_taps)
        for row in range(ROWS):
            for column in range(COLUMNS):
                planes[harmonic, row, column] = blurred[row, column]
                energy[row, column] += blurred[row, column] ** 2
    gain, line = np.empty(COLUMNS, np.float32), np.empty(COLUMNS, np.int16)
    for row in range(ROWS):
        for column in range(COLUMNS):
            gain[column] = np.float32(_FIELD_GAIN) / np.sqrt(np.sqrt(energy[row, column]))
        for harmonic in range(_HARMONIC_PLANES + 1):
            if harmonic < _HARMONIC_PLANES:
                for column in range(COLUMNS):
                    line[column] = np.int32(planes[harmonic, row, column] * gain[column])
            else:
                for column in range(COLUMNS):
                    line[column] = np.int32(layers[1, row, column] * np.float32(_FIELD_GAIN))
            for half_column in range(COLUMNS // 2):
                field[0, row, harmonic, half_column] = line[2 * half_column]
                field[1, row, harmonic, half_column] = line[2 * half_column + 1]


@njit(cache=True, fastmath=True)
def _multiply_complex(real: Image, imaginary: Image, factor_real: Image, factor_imaginary: Image) -> None:
    for row in range(ROWS):
        for column in range(COLUMNS):
            a, b = real[row, column], imaginary[row, column]
            c, d = factor_real[row, column], factor_imaginary[row, column]
            real[row, column], imaginary[row, column] = a * c - b * d, a * d + b * c


@njit(cache=True)
def _copy_strip(field: Int16Array, left: int, strip: Int16Array) -> None:
    """Copy a column of patches to `strip`, even and odd rows separately, so that any patch is contiguous."""
    source, start = field[left % 2], np.uint64(left // 2)
    for row in range(ROWS):
        line = strip[row % 2, (row + _MARGIN) // 2 * _LINE_LENGTH :]
        for harmonic in range(_HARMONIC_PLANES):
            for column in range(_SAMPLES_PER_SIDE):
                line[harmonic * _SAMPLES_PER_SIDE + column] = source[row, harmonic, start + np.uint64(column)]


@njit(cache=True, inline="always")
def _get_patch(strip: Int16Array, grid_row: int, dy: int) -> Int16Array:
    top = grid_row * _PATCH_SIZE + _MARGIN + 1 + dy
    return strip[top % 2, top // 2 * _LINE_LENGTH :]


@njit(cache=True)
def _extract_patches(field: Int16Array, strip: Int16Array, patches: Int16Array) -> None:
    for grid_column in range(_PATCH_COLUMNS):
        _copy_strip(field, grid_column * _PATCH_SIZE + _MARGIN + 1, strip)
        for grid_row in range(_PATCH_ROWS):
            patch = _get_patch(strip, grid_row, 0)
            for element in range(_PATCH_LENGTH):
                patches[grid_row * _PATCH_COLUMNS + grid_column, element] = patch[element]


@njit(cache=True, inline="always")
def _compute_dot_product(first: Features, second: Features) -> np.float32:
    total = np.int32(0)
    for element in range(_PATCH_LENGTH):
        total = np.int32(total + np.int32(first[element]) * np.int32(second[element]))
    return np.float32(total)


@njit(cache=True, fastmath=True, error_model="numpy")
def _compare_patches(
    field: Int16Array,
    templates: NDArray[np.int8],
    shifts: NDArray[np.intp],
    penalties: NDArray[np.float32],
    strips: Int16Array,
    scores: NDArray[np.float32],
) -> None:
    """Fill `scores`. It and `strips`, a buffer for each horizontal shift, must be zero."""
    max_shift, one, total = len(strips) // 2, np.float32(1), 1e-6
    scales = np.empty(len(shifts), np.float32)
    shifted_patches = np.empty((len(shifts), _PATCH_LENGTH), np.int16)
    reference_patch = np.empty(_PATCH_LENGTH, np.int16)
    for grid_column in range(_PATCH_COLUMNS):
        left = grid_column * _PATCH_SIZE + _MARGIN
        for dx in range(-max_shift, max_shift + 1):
            _copy_strip(field, left + 1 + dx, strips[dx + max_shift])
        for grid_row in range(_PATCH_ROWS):
            top, start = grid_row * _PATCH_SIZE, left // 2
            confidence = 0
            for row in range(top, top + _PATCH_SIZE):
                for column in range(start, start + _SAMPLES_PER_SIDE):
                    confidence += (
                        field[0, row, _HARMONIC_PLANES, column] + field[1, row, _HARMONIC_PLANES, column]
                    )
            weight = confidence * _PATCH_WEIGHTS[grid_row, grid_column]
            total += weight
            for shift in range(len(shifts)):
                patch = _get_patch(strips[shifts[shift, 0] + max_shift], grid_row, shifts[shift, 1])
                for element in range(_PATCH_LENGTH):
                    shifted_patches[shift, element] = patch[element]
                scales[shift] = one / np.sqrt(_compute_dot_product(patch, patch) + one)
            for index in range(len(templates)):
                for element in range(_PATCH_LENGTH):
                    reference_patch[element] = templates[
                        index, grid_row * _PATCH_COLUMNS + grid_column, element
                    ]
                scale = one / np.sqrt(_compute_dot_product(reference_patch, reference_patch) + one)
                best_correlation = np.float32(-1)
                for shift in range(len(shifts)):
                    product = _compute_dot_product(shifted_patches[shift], reference_patch)
                    best_correlation = max(
                        best_correlation, product * scales[shift] * scale - penalties[shift]
                    )
                scores[index] += weight * np.arctanh(np.float32(0.9) * best_correlation)
    for index in range(len(scores)):
        scores[index] /= np.float32(total)
