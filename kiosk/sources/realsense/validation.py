"""Detection of stalled, frozen and unsynchronised streams."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from kiosk.sources.capture.channel import is_repeated_image

PREFERRED_SKEW_FRAMES = 0.75
MAX_SKEW_FRAMES = 1.5
MAX_LATENCY_S = 0.3  # A larger age indicates a clock step: the SDK's queue holds only the newest frames.


@dataclass(frozen=True, slots=True, eq=False)
class StreamImage:
    """One stream's image. `time_s` is on the clock that `domain` names, and `arrival_s` is Unix time."""

    pixels: NDArray[Any]
    frame_number: int
    time_s: float
    domain: str = "hardware_clock"
    arrival_s: float | None = None

    def get_age_s(self, unix_time_s: float) -> float:
        """Return the time since capture or, if the timestamp does not tell it, since arrival; else 0."""
        sensor_time_s = None if self.domain == "hardware_clock" else self.time_s
        ages_s = (unix_time_s - time_s for time_s in (sensor_time_s, self.arrival_s) if time_s is not None)
        return next((age_s for age_s in ages_s if 0 <= age_s <= MAX_LATENCY_S), 0.0)


class PairValidator:
    """Compares each image pair with the last accepted pair, not with the last received one.

    The SDK may deliver a pair whenever either image is new, repeating the other without indication.
    """

    def __init__(self, fps: int) -> None:
        self._fps = fps
        self._accepted_images: dict[str, StreamImage] = {}
        self._was_skewed = False

    def check_pair(self, color: StreamImage, depth: StreamImage) -> str | None:
        """Return the reason for rejecting the pair, or accept it and return None."""
        images = {"colour": color, "depth": depth}
        for name, previous in self._accepted_images.items():
            current = images[name]
            if current.frame_number == previous.frame_number:  # A D400 may restart its counter.
                return f"the camera's {name} stream has stalled"
            if is_repeated_image(current.pixels, previous.pixels):
                return f"the camera's {name} image is frozen"
        # A pair with a skew of one frame is usually followed immediately by the synchronised pair.
        max_skew_frames = MAX_SKEW_FRAMES if self._was_skewed else PREFERRED_SKEW_FRAMES
        self._was_skewed = _get_skew_s(color, depth) * self._fps > max_skew_frames
        if self._was_skewed:
            return "the camera's colour and depth are not synchronised"
        self._accepted_images = images
        return None


def _get_skew_s(color: StreamImage, depth: StreamImage) -> float:
    """Timestamps in different domains are not comparable, so compare arrival times then, as the SDK does."""
    if color.domain == depth.domain:
        return abs(color.time_s - depth.time_s)
    return abs(color.arrival_s - depth.arrival_s) if color.arrival_s and depth.arrival_s else 0.0
