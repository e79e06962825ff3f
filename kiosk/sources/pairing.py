"""Association of colour images with depth images by timestamp."""

import math
from collections.abc import Iterable, Iterator


def pair_by_timestamp[Color, Depth](
    colors: Iterable[tuple[float, Color]], depths: Iterable[tuple[float, Depth]], max_skew_s: float
) -> Iterator[tuple[float, Color, Depth | None]]:
    """Yield each colour image with the nearest unused depth image within `max_skew_s`, or with None.

    `colors` and `depths` must be in timestamp order.
    """
    remaining = iter(depths)
    sentinel = (math.inf, None)
    nearest, following = next(remaining, sentinel), next(remaining, sentinel)
    for time_s, color in colors:
        while following[0] <= time_s or abs(following[0] - time_s) < abs(nearest[0] - time_s):
            nearest, following = following, next(remaining, sentinel)
        if abs(nearest[0] - time_s) <= max_skew_s:
            yield time_s, color, nearest[1]
            nearest, following = following, next(remaining, sentinel)
        else:
            yield time_s, color, None
