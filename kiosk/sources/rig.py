"""A depth camera's calibration: two lenses, and the extrinsics between them."""

import math
from dataclasses import dataclass

from kiosk.errors import KioskError
from kiosk.frames import Intrinsics

MAX_PIXELS = 4096 * 2160
MAX_FOCAL_RATIO = 8  # Colour pixels across one depth pixel; it bounds the cost of registration.
MAX_DISPARITY_PX = 126  # The search range of a D400's stereo matcher.


@dataclass(frozen=True, slots=True)
class Lens:
    """`distortion` is k1, k2, p1, p2, k3, and in OpenCV's rational model also k4, k5, k6.

    The SDK's three Brown-Conrady models, "inverse" included, all project a point by these
    coefficients, and agree with OpenCV's model to a small fraction of a pixel.
    """

    pinhole: Intrinsics
    model: str = "none"
    distortion: tuple[float, ...] = (0.0,) * 5

    def __post_init__(self) -> None:
        if self.pinhole.width * self.pinhole.height > MAX_PIXELS:
            raise KioskError(
                f"{self.pinhole.width}x{self.pinhole.height} exceeds the limit of {MAX_PIXELS} pixels"
            )
        if len(self.distortion) not in (5, 8) or not all(map(math.isfinite, self.distortion)):
            raise KioskError("the lens's distortion must be five or eight finite numbers")
        if any(self.distortion) and "conrady" not in self.model.lower():
            raise KioskError(f"the lens model {self.model!r} is not supported")


@dataclass(frozen=True, slots=True)
class Rig:
    """`rotation` (column-major, as in the SDK) and `translation_m` map depth to colour coordinates.

    `baseline_m` is the distance between the stereo imagers, or None if it is unknown.
    """

    depth: Lens
    color: Lens
    rotation: tuple[float, ...] = (1, 0, 0, 0, 1, 0, 0, 0, 1)
    translation_m: tuple[float, ...] = (0, 0, 0)
    baseline_m: float | None = None

    def __post_init__(self) -> None:
        if max(self.focal_ratio) > MAX_FOCAL_RATIO or not all(
            abs(x) < 1.01 for x in self.rotation + self.translation_m
        ):
            raise KioskError("the calibration between depth and colour is not plausible")

    @property
    def min_range_m(self) -> float | None:
        """The distance at which the disparity reaches `MAX_DISPARITY_PX`."""
        if not self.baseline_m:
            return None
        return round(self.depth.pinhole.fx * self.baseline_m / MAX_DISPARITY_PX, 3)

    @property
    def focal_ratio(self) -> tuple[float, float]:
        color, depth = self.color.pinhole, self.depth.pinhole
        return color.fx / depth.fx, color.fy / depth.fy


def check_intrinsics(intrinsics: Intrinsics) -> Intrinsics:
    """Return `intrinsics` if a real camera, or a crop of its image, could have them. Else name the field."""
    width, height, fx = intrinsics.width, intrinsics.height, intrinsics.fx
    limits = {
        "fx": (width / 10, width * 30),  # A field of view of 157 to 2 degrees.
        "fy": (fx / 2, fx * 2),
        "cx": (-max(width, fx) / 2, width + max(width, fx) / 2),
        "cy": (-max(height, fx) / 2, height + max(height, fx) / 2),
        "depth_unit_m": (1e-5, 0.01),
    }
    for name, (minimum, maximum) in limits.items():
        if not minimum <= (value := getattr(intrinsics, name)) <= maximum:
            raise KioskError(
                f"{name} is {value:g}, which is not plausible for a {width}x{height} camera; "
                f"it must be {minimum:g} to {maximum:g}"
            )
    return intrinsics


def round_float32(value: float) -> float:
    """Round to 7 digits, so that the SDK's float32 depth unit is 0.001, not 0.0010000000474974513."""
    return float(f"{value:.7g}")
