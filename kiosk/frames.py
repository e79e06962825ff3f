"""The output of every source: a colour image and the depth image registered to it."""

from dataclasses import dataclass
from os import PathLike

import numpy as np
from numpy.typing import NDArray

from kiosk.errors import KioskError

MAX_SIDE_PX = 8192
MAX_MIN_RANGE_M = 2
MAX_PARAMETER = 1e6  # Keeps the geometry finite. Sources apply tighter limits when they load intrinsics.


@dataclass(frozen=True, slots=True)
class Intrinsics:
    """A pinhole camera. Its axes are x right, y down and z away from it.

    `min_range_m` is the distance below which the camera measures no depth, or None if it is unknown.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    depth_unit_m: float = 0.001
    min_range_m: float | None = None

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            if not 0 < getattr(self, name) <= MAX_SIDE_PX:
                raise KioskError(f"{name} is {getattr(self, name)}; it must be 1 to {MAX_SIDE_PX} pixels")
        for name in ("fx", "fy", "depth_unit_m"):
            if not 1 / MAX_PARAMETER <= getattr(self, name) <= MAX_PARAMETER:
                raise KioskError(
                    f"{name} is {getattr(self, name)}; it must be a positive number, 1e-6 to 1e6"
                )
        for name in ("cx", "cy"):
            if not abs(getattr(self, name)) <= MAX_PARAMETER:
                raise KioskError(f"{name} is {getattr(self, name)}; it must be a finite number, -1e6 to 1e6")
        if self.min_range_m is not None and not 0 <= self.min_range_m <= MAX_MIN_RANGE_M:
            raise KioskError(f"min_range_m is {self.min_range_m}; it must be 0 to {MAX_MIN_RANGE_M} metres")


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One capture. `color` is RGB; `depth` is in units of `intrinsics.depth_unit_m`, with 0 for no reading.

    `time_s` is on the source's clock. Recognition uses no other clock, so a replay is deterministic.
    """

    color: NDArray[np.uint8]
    depth: NDArray[np.uint16] | None = None
    intrinsics: Intrinsics | None = None
    time_s: float = 0.0

    def __post_init__(self) -> None:
        color, depth, camera = self.color, self.depth, self.intrinsics
        if color.dtype != np.uint8 or color.ndim != 3 or color.shape[2] != 3 or not color.size:
            raise KioskError(f"colour must be height x width x 3 uint8, not {color.shape} {color.dtype}")
        if depth is None:
            return
        if depth.dtype != np.uint16 or depth.ndim != 2:
            raise KioskError(f"depth must be one 16-bit channel, not {depth.shape} {depth.dtype}")
        if camera is None:
            raise KioskError("depth needs the camera's intrinsics")
        for name, (height, width) in (("colour", color.shape[:2]), ("depth", depth.shape)):
            if (width, height) != (camera.width, camera.height):
                raise KioskError(
                    f"{name} is {width}x{height}, but the intrinsics say {camera.width}x{camera.height}"
                )


type ImageInput = Frame | NDArray[np.uint8] | str | PathLike[str]  # a frame, an RGB array or a photo's path
