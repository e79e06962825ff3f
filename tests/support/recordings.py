"""Small frames of unique random content, and exact comparison of frames."""

import numpy as np

from kiosk import Frame, Intrinsics

CAMERA = Intrinsics(32, 24, 30.5, 31.25, 15.1, 12.2, 1 / 5000)


def make_noise_frames(frame_count, intrinsics=CAMERA, start_s=0.0, seed=0):
    rng, shape = np.random.default_rng(seed), (intrinsics.height, intrinsics.width)
    return [
        Frame(
            rng.integers(0, 256, (*shape, 3), np.uint8),
            rng.integers(500, 60000, shape, np.uint16),
            intrinsics,
            start_s + index / 30,
        )
        for index in range(frame_count)
    ]


def get_frame_contents(frames):
    """Return every field of each frame, in a form that `==` compares exactly."""
    return [
        (
            frame.time_s,
            frame.intrinsics,
            frame.color.shape,
            frame.color.tobytes(),
            frame.depth is not None and frame.depth.tobytes(),
        )
        for frame in frames
    ]
