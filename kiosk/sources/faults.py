"""Injection of camera faults into valid frames, to test how recognition responds."""

import random
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count

from kiosk.errors import KioskError
from kiosk.frames import Frame

USAGE = "drop, freeze or no-depth, for frames counted from 0: drop:10-20, freeze:30-, drop:7 or no-depth:5%"

# Each frame, and whether the fault applies to it. A dropped frame is None, which preserves the indices.
type MaskedFrames = Iterable[tuple[Frame | None, bool]]


def inject(frames: Iterable[Frame], faults: Iterable[str]) -> Iterator[Frame]:
    """Apply `faults` in order. A given fault text selects the same frames on every run."""
    stream: Iterable[Frame | None] = frames
    for text in faults:
        kind, _, selector = text.strip().lower().partition(":")
        if kind not in _INJECTORS or (mask := _parse_selector(selector.strip(), seed=kind)) is None:
            raise KioskError(f"{text!r} is not a fault; use {USAGE}")
        stream = _INJECTORS[kind](zip(stream, mask, strict=False))
    return (frame for frame in stream if frame)


def _parse_selector(selector: str, seed: str) -> Iterator[bool] | None:
    """Return an infinite mask over the frames, or None if `selector` is invalid."""
    if percentage := re.fullmatch(r"(100|\d{1,2}(\.\d+)?)%", selector or "100%"):
        rng = random.Random(seed)
        return (rng.random() * 100 < float(percentage[1]) for _ in count())
    if index_range := re.fullmatch(r"(\d{1,9})(-(\d{1,9})?)?", selector):
        first_index = int(index_range[1])
        last_index = float(index_range[3] or "inf") if index_range[2] else first_index
        if first_index <= last_index:
            return (first_index <= index <= last_index for index in count())
    return None


def _drop_frames(frames: MaskedFrames) -> Iterator[Frame | None]:
    return (None if is_selected else frame for frame, is_selected in frames)


def _remove_depth(frames: MaskedFrames) -> Iterator[Frame | None]:
    return (replace(frame, depth=None) if frame and is_selected else frame for frame, is_selected in frames)


def _freeze_frames(frames: MaskedFrames) -> Iterator[Frame | None]:
    """Repeat the previous images while the timestamps advance."""
    repeated_frame = None
    for frame, is_selected in frames:
        if frame and not (is_selected and repeated_frame):
            repeated_frame = frame
        yield replace(repeated_frame, time_s=frame.time_s) if frame and repeated_frame else None


_INJECTORS: dict[str, Callable[[MaskedFrames], Iterator[Frame | None]]] = {
    "drop": _drop_frames,
    "freeze": _freeze_frames,
    "no-depth": _remove_depth,
}
