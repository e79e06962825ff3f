"""Assembly of frames from separately recorded colour and depth streams."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.sources.pairing import pair_by_timestamp
from kiosk.sources.recording import UnreadableFrame
from kiosk.sources.registration import Registration
from kiosk.sources.rig import Rig
from kiosk.sources.ros.messages import translate_read_errors
from kiosk.sources.timeline import DEFAULT_INTERVAL_S, Timeline

MAX_SKEW_FRAMES = 0.75  # Under one, so that a lost depth image is not replaced by its neighbour.
MAX_INTERVAL_S = 0.2
SAMPLE_IMAGE_COUNT = 5  # From the start of each stream, to estimate its rate and its clock.
MAX_LATENCY_DIFFERENCE_S = 1.0  # Beyond this, the two streams have different timestamp domains.
DRIFT_GAIN = 0.05  # The fraction of a pair's skew by which the offset between two domains is corrected.


@dataclass(frozen=True, slots=True)
class EncodedImage:
    time_s: float  # On the sensor's clock.
    arrival_s: float  # On the recorder's clock.
    decode_pixels: Callable[[], NDArray[Any]]


class ImageReader(Protocol):
    def __call__(self, *, warn_if_unfinished: bool) -> Iterator[EncodedImage]: ...


class RgbdReader:
    """Each stream has its own pass over the file, so neither is buffered while the other stalls."""

    def __init__(
        self,
        path: Path,
        rig: Rig,
        depth_unit_m: float,
        read_colors: ImageReader,
        read_depths: ImageReader,
        depth_fps: int | None = None,
    ) -> None:
        self._path, self._depth_unit_m = path, depth_unit_m
        self._read_colors, self._read_depths = read_colors, read_depths
        with np.errstate(all="raise", under="ignore"):
            self._registration = Registration(rig)
        colors, depths = _sample_timestamps(read_colors), _sample_timestamps(read_depths)
        intervals_s = [later - earlier for (earlier, _), (later, _) in pairwise(depths) if later > earlier]
        interval_s = (
            1 / depth_fps if depth_fps else statistics.median_low(intervals_s or [DEFAULT_INTERVAL_S])
        )
        self._max_skew_s = MAX_SKEW_FRAMES * min(interval_s, MAX_INTERVAL_S)
        offset_s = _get_clock_offset(colors) - _get_clock_offset(depths) if colors and depths else 0.0
        self._domain_offset_s = offset_s if abs(offset_s) > MAX_LATENCY_DIFFERENCE_S else 0.0

    def read_frames(self) -> Iterator[Frame | UnreadableFrame]:
        with translate_read_errors(self._path):
            is_empty = True
            for time_s, color, depth in self._pair_images():
                yield self._decode_frame(time_s, color, depth)
                is_empty = False
            if is_empty:
                raise KioskError("contains no complete colour image")

    def _pair_images(self) -> Iterator[tuple[float, EncodedImage, EncodedImage | None]]:
        timeline, drift_s = Timeline(self._path), 0.0

        def repair_stream(
            images: Iterator[EncodedImage], offset_s: float
        ) -> Iterator[tuple[float, EncodedImage]]:
            unique_images = _drop_duplicates(images, timeline)
            return timeline.repair_timestamps((image.time_s + offset_s, image) for image in unique_images)

        def read_depths() -> Iterator[tuple[float, tuple[float, EncodedImage]]]:
            for time_s, image in repair_stream(
                self._read_depths(warn_if_unfinished=False), self._domain_offset_s
            ):
                yield time_s + drift_s, (time_s, image)

        colors = repair_stream(self._read_colors(warn_if_unfinished=True), 0.0)
        for time_s, color, depth in pair_by_timestamp(colors, read_depths(), self._max_skew_s):
            if depth and self._domain_offset_s:
                drift_s += DRIFT_GAIN * (time_s - depth[0] - drift_s)
            yield time_s, color, depth[1] if depth else None

    def _decode_frame(
        self, time_s: float, color: EncodedImage, depth: EncodedImage | None
    ) -> Frame | UnreadableFrame:
        try:
            with translate_read_errors(self._path):
                return self._registration.register_frame(
                    color.decode_pixels(),
                    depth.decode_pixels() if depth else None,
                    self._depth_unit_m,
                    time_s,
                )
        except KioskError as error:
            return UnreadableFrame(str(error), time_s)


def _sample_timestamps(read_images: ImageReader) -> list[tuple[float, float]]:
    """Return the sensor and arrival times of the first images."""
    timestamps: list[tuple[float, float]] = []
    with suppress(Exception):  # `read_frames` reports the damage, after the frames that precede it.
        images = islice(read_images(warn_if_unfinished=False), SAMPLE_IMAGE_COUNT)
        timestamps.extend((image.time_s, image.arrival_s) for image in images)
    return timestamps


def _get_clock_offset(timestamps: list[tuple[float, float]]) -> float:
    return statistics.median_low(time_s - arrival_s for time_s, arrival_s in timestamps)


def _drop_duplicates(images: Iterator[EncodedImage], timeline: Timeline) -> Iterator[EncodedImage]:
    """Yield once an image that the driver delivered twice, with one timestamp."""
    previous_s = None
    for image in images:
        if image.time_s == previous_s:
            timeline.warn_once(image.time_s)
        else:
            yield image
        previous_s = image.time_s
