"""A frame whose depth is computed on first access. Depth is rarely accessed while no face is in view."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kiosk.frames import Frame, Intrinsics


class _DeferredFrame(Frame):
    """Inherits the constructor of `Frame`, so that `dataclasses.replace` works."""

    compute_depth: Callable[[], NDArray[np.uint16]]

    @cached_property
    def depth(self) -> NDArray[np.uint16]:
        return self.compute_depth()


def create_deferred_frame(
    color: NDArray[np.uint8],
    compute_depth: Callable[[], NDArray[np.uint16]],
    intrinsics: Intrinsics,
    time_s: float,
) -> Frame:
    """Return a frame with lazy depth. `compute_depth` must match the size of `color`, and must not raise."""
    frame = _DeferredFrame(color, None, intrinsics, time_s)
    del vars(frame)["depth"]
    vars(frame)["compute_depth"] = compute_depth
    return frame
