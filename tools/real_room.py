"""Frames with a real background: a D435's colour and depth of a cluttered room, and a real face in it."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from kiosk import Frame
from kiosk.sources import open_source

_MAX_PERSON_DISTANCE_MM = 1300
_COLOR_NOISE = 3


def load_real_room(data_directory: Path, frame_count: int = 10) -> list[Frame]:
    """The recording has one colour image, so each copy gets independent noise."""
    with open_source(next(data_directory.glob("realsense/*.bag"))) as source:
        frame = next(iter(source))
    noise = np.random.default_rng(0).normal(0, _COLOR_NOISE, (frame_count, *frame.color.shape))
    colors = (frame.color + noise).clip(0, 255).astype(np.uint8)
    return [Frame(color, frame.depth, frame.intrinsics) for color in colors]


def replace_background(frame: Frame, room: Frame) -> Frame:
    """Put `room` behind the person in the simulated `frame`. Holes in the person's depth remain."""
    assert frame.depth is not None
    is_near = (frame.depth > 0) & (frame.depth < _MAX_PERSON_DISTANCE_MM)
    is_person = cv2.morphologyEx(is_near.view(np.uint8), cv2.MORPH_CLOSE, np.ones((15, 15), np.uint8)) > 0
    color, depth = (
        np.where(is_person[..., None], frame.color, room.color),
        np.where(is_person, frame.depth, room.depth),
    )
    return replace(room, color=color, depth=depth, time_s=frame.time_s)
