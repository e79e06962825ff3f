"""The error model of a stereo depth camera: noise, quantisation, holes and spikes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.frames import Frame, Intrinsics
from kiosk.simulator.render import Canvas

D435_CAMERA = Intrinsics(width=640, height=480, fx=613.0, fy=613.0, cx=320.0, cy=240.0)

BASELINE_MM = 50.0
STEREO_FOCAL_PX = 445.0  # of the infrared pair, whose field of view exceeds the colour camera's
DISPARITY_STEPS = 32.0  # per pixel
MATCH_WINDOW_RAD = 0.003  # the scale at which steep surfaces and small patches lose their readings
NOISE_BLUR_RAD = (0.015, 0.010)  # the horizontal and vertical sigma that reproduce a real D435's correlation
MAX_SLOPE = math.tan(math.radians(78))
NOISE_MARGIN_PX = 256


@dataclass(frozen=True, slots=True)
class Sensor:
    """The default depth noise has the amplitude and the correlation that a real D435 showed on a wall."""

    disparity_noise_px: float = 0.177  # the recording's 0.155 px at a focal length of 390 px
    color_noise: float = 2.0  # in grey levels
    holes: float = 0.002  # the fraction of pixels lost in small patches, besides those at edges
    spikes: float = 0.0  # the fraction of pixels that are 2 to 15% too near or too far
    fixed_noise: float = 0.25  # the fraction of the depth noise's variance that is the same in every frame

    def __post_init__(self) -> None:
        if not 0 <= self.fixed_noise <= 1:
            raise KioskError(f"fixed_noise={self.fixed_noise:g} must be between 0 and 1")

    def compute_depth_noise_mm(self, distance_m: float) -> float:
        return (1000 * distance_m) ** 2 * self.disparity_noise_px / (STEREO_FOCAL_PX * BASELINE_MM)

    def capture_frame(
        self, canvas: Canvas, rng: np.random.Generator, time_s: float = 0.0, pattern_keys: Sequence[int] = ()
    ) -> Frame:
        """Frames with the same non-empty `pattern_keys` share the fixed part of their depth noise."""
        camera = canvas.camera
        depth_noise, fixed_noise, ranks, color_grain = _get_noise_fields(
            camera.width, camera.height, camera.fx, self.color_noise
        )
        pattern_rng = np.random.default_rng([*pattern_keys, 0, 1]) if pattern_keys else rng
        # A random window of a cached field is free; sampling a million normal numbers takes 10 ms.
        windows = [
            np.s_[top : top + camera.height, left : left + camera.width]
            for top, left in (
                *rng.integers(NOISE_MARGIN_PX, size=(3, 2)),
                pattern_rng.integers(NOISE_MARGIN_PX, size=2),
            )
        ]
        varying_gain, fixed_gain = math.sqrt(1 - self.fixed_noise), math.sqrt(self.fixed_noise)
        noise = cv2.addWeighted(depth_noise[windows[0]], varying_gain, fixed_noise[windows[3]], fixed_gain, 0)
        depth = _measure_depth(
            canvas.depth_mm,
            np.asarray(noise, np.float32),
            ranks[windows[1]],
            float(camera.fx),
            float(self.disparity_noise_px),
            float(self.holes),
            1000.0 * camera.depth_unit_m,
        )
        spike_indices = rng.integers(depth.size, size=round(self.spikes * depth.size))
        errors = rng.uniform(0.02, 0.15, len(spike_indices)) * rng.choice([-1, 1], len(spike_indices))
        depth.flat[spike_indices] = np.minimum(depth.flat[spike_indices] * (1 + errors), 65535)
        color = cv2.add(canvas.color, color_grain[windows[2]], dtype=cv2.CV_8U)
        return Frame(np.asarray(color, np.uint8), depth, camera, time_s)


D435 = Sensor()


@lru_cache(maxsize=4)
def _get_noise_fields(
    width: int, height: int, focal_px: float, color_noise: float
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32], NDArray[np.int8]]:
    """Return two correlated unit normal fields, a finer uniform field, and colour noise."""
    rng = np.random.default_rng(0)
    size = (height + NOISE_MARGIN_PX, width + NOISE_MARGIN_PX)
    fine_noise = _sample_correlated_noise(rng, size, MATCH_WINDOW_RAD * focal_px, MATCH_WINDOW_RAD * focal_px)
    ranks = np.empty(size, np.float32)
    ranks.flat[fine_noise.argsort(axis=None)] = np.linspace(0, 1, fine_noise.size)
    color_grain = np.clip(np.rint(color_noise * rng.standard_normal((*size, 3), np.float32)), -127, 127)
    depth_noise, fixed_noise = (
        _sample_correlated_noise(rng, size, *(focal_px * angle for angle in NOISE_BLUR_RAD)) for _ in range(2)
    )
    return depth_noise, fixed_noise, ranks, color_grain.astype(np.int8)


def _sample_correlated_noise(
    rng: np.random.Generator, size: tuple[int, int], sigma_x_px: float, sigma_y_px: float
) -> NDArray[np.float32]:
    blurred = cv2.GaussianBlur(rng.standard_normal(size, np.float32), (0, 0), sigma_x_px, sigmaY=sigma_y_px)
    return np.asarray(blurred / blurred.std(), np.float32)


@njit(cache=True, error_model="numpy")
def _measure_depth(
    true_mm: NDArray[np.float32],
    noise: NDArray[np.float32],
    ranks: NDArray[np.float32],
    focal_px: float,
    noise_px: float,
    hole_fraction: float,
    unit_mm: float,
) -> NDArray[np.uint16]:
    height, width = true_mm.shape
    focal_baseline = STEREO_FOCAL_PX * BASELINE_MM
    radius_px = max(1, round(MATCH_WINDOW_RAD * focal_px))
    depth = np.zeros((height, width), np.uint16)
    for y in range(height):
        above, below = max(y - radius_px, 0), min(y + radius_px, height - 1)
        min_second_x = np.inf
        for x in range(width - 1, -1, -1):
            inverse_depth = 1.0 / true_mm[y, x]
            # Points just left of a nearer object are occluded for the second imager.
            second_x = x - focal_px * BASELINE_MM * inverse_depth
            if second_x > min_second_x:
                continue
            min_second_x = second_x
            gradient_x = true_mm[y, min(x + radius_px, width - 1)] - true_mm[y, max(x - radius_px, 0)]
            gradient_y = true_mm[below, x] - true_mm[above, x]
            slope = max(abs(gradient_x), abs(gradient_y)) * focal_px * inverse_depth / (2 * radius_px)
            if ranks[y, x] < hole_fraction or slope > MAX_SLOPE * (0.6 + 0.8 * ranks[y, x]):
                continue
            steps = np.rint((focal_baseline * inverse_depth + noise_px * noise[y, x]) * DISPARITY_STEPS)
            reading = focal_baseline * DISPARITY_STEPS / (steps * unit_mm) + 0.5
            if 0 < reading < 65536:
                depth[y, x] = reading
    return depth
