"""Train the liveness classifier on synthetic heads: `python -m tools.train_liveness DATA CACHE.npz`.

It reads only DATA/ict-facekit. The rendered samples are kept in CACHE.npz for the next run.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.special import expit

from kiosk.liveness.classifier import STRIDES, WEIGHTS_FILE, Tensor, compute_activations, extract_windows
from tools.liveness_samples import (
    augment_sample,
    compute_mean_difference,
    generate_held_prints,
    generate_samples,
)

HEAD_COUNT, HELD_PRINT_COUNT, AUGMENTATION_COUNT = 900, 1500, 8
CHANNEL_COUNTS = (12, 16, 24)
STEP_COUNT, WARMUP_STEP_COUNT, BATCH_SIZE = 6000, 50, 64
LEARNING_RATE, WEIGHT_DECAY = 4e-3, 0.1


def create_weights(relief_shape: tuple[int, ...], rng: np.random.Generator) -> list[Tensor]:
    (rows, columns, input_count), weights = relief_shape, []
    for output_count, stride in zip(CHANNEL_COUNTS, STRIDES, strict=True):
        fan_in = 9 * input_count
        weights += [rng.normal(0, np.sqrt(2 / fan_in), (fan_in, output_count)), np.zeros(output_count)]
        rows, columns, input_count = (rows - 3) // stride + 1, (columns - 3) // stride + 1, output_count
    weights += [np.zeros(rows * columns * input_count), np.zeros(1)]
    return [weight.astype(np.float32) for weight in weights]


def compute_gradients(weights: list[Tensor], reliefs: Tensor, labels: np.ndarray) -> list[Tensor]:
    """Return the gradient of the mean cross-entropy with respect to each of `weights`."""
    *activations, log_odds = compute_activations(weights, reliefs)
    errors = ((expit(log_odds) - labels) / len(labels)).astype(np.float32)
    gradients = [activations[-1].reshape(len(labels), -1).T @ errors, errors.sum(keepdims=True)]
    upstream = np.outer(errors, weights[-2]).reshape(activations[-1].shape)
    for layer, stride in reversed(list(enumerate(STRIDES))):
        inputs, outputs = activations[layer : layer + 2]
        _, rows, columns, channel_count = outputs.shape
        deltas = (upstream * (outputs > 0)).reshape(-1, channel_count)
        gradients[:0] = extract_windows(inputs, stride).reshape(len(deltas), -1).T @ deltas, deltas.sum(0)
        if layer:
            window_deltas = (deltas @ weights[2 * layer].T).reshape(-1, rows, columns, 3, 3, inputs.shape[-1])
            upstream = np.zeros_like(inputs)
            for i, j in np.ndindex(3, 3):
                window_cells = np.s_[:, i : i + stride * rows : stride, j : j + stride * columns : stride]
                upstream[window_cells] += window_deltas[:, :, :, i, j]
    return gradients


def train_classifier(reliefs: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> list[Tensor]:
    """Minimise the cross-entropy with AdamW."""
    weights = create_weights(reliefs.shape[1:], rng)
    means, variances = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    for step in range(STEP_COUNT):
        batch = rng.integers(len(labels), size=BATCH_SIZE)
        gradients = compute_gradients(weights, reliefs[batch].astype(np.float32), labels[batch])
        rate = LEARNING_RATE * min(1, (step + 1) / WARMUP_STEP_COUNT) * (1 - step / STEP_COUNT)
        for weight, mean, variance, gradient in zip(weights, means, variances, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            variance += 0.01 * (gradient**2 - variance)
            weight -= rate * (mean / (np.sqrt(variance) + 1e-7) + WEIGHT_DECAY * weight)
    return weights


def main(data_directory: Path, cache_file: Path) -> None:
    if not cache_file.exists():
        planes, labels = zip(
            *generate_samples(data_directory, HEAD_COUNT),
            *generate_held_prints(HELD_PRINT_COUNT),
            strict=True,
        )
        np.savez(cache_file, planes=planes, labels=labels)
    with np.load(cache_file) as arrays:
        planes, labels = arrays["planes"], arrays["labels"]
    rng, difference_mm = np.random.default_rng(0), compute_mean_difference(planes, labels)
    samples = list(zip(planes, labels, strict=True)) * AUGMENTATION_COUNT
    reliefs = np.array([augment_sample(*sample, difference_mm, rng).astype(np.float16) for sample in samples])
    labels = np.tile(labels, AUGMENTATION_COUNT)
    weights = train_classifier(reliefs, labels, rng)
    np.savez(WEIGHTS_FILE, *(weight.astype(np.float16) for weight in weights))
    print(f"trained on {labels.sum()} faces and {np.sum(~labels)} prints; wrote {WEIGHTS_FILE}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
