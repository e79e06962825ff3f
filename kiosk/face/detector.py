"""The interface of a face detector for colour images, and its results."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from kiosk.face.canonical import CanonicalFace
from kiosk.face.pose import Array

BOX_MM = 172.0  # the side of a detection box on an adult's face; every detector scales its boxes to it


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_centre(cls, centre_px: Array, side_px: float) -> Self:
        rounded_side_px = max(1, round(side_px))
        left, top = round(centre_px[0] - side_px / 2), round(centre_px[1] - side_px / 2)
        return cls(left, top, rounded_side_px, rounded_side_px)

    @property
    def centre(self) -> Array:
        return np.array([self.x + self.width / 2, self.y + self.height / 2])

    @property
    def slices(self) -> tuple[slice, slice]:
        rows = slice(max(0, self.y), max(0, self.y + self.height))
        return rows, slice(max(0, self.x), max(0, self.x + self.width))

    def overlaps_with(self, other: Box) -> bool:
        """Return whether the intersection is so large that both boxes contain the same face."""
        width = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        height = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        return min(width, height) > 0 and width * height > 0.4 * min(self.width, other.width) ** 2

    def compute_cut_fraction(self, image_width: int, image_height: int) -> float:
        """Return the fraction of the area that is outside the image."""
        width = min(self.x + self.width, image_width) - max(self.x, 0)
        height = min(self.y + self.height, image_height) - max(self.y, 0)
        return 1 - max(width, 0) * max(height, 0) / (self.width * self.height)

    def compute_prominence(self, image_width: int, image_height: int) -> float:
        """Return the width, reduced by up to half as the centre approaches the edge of the image."""
        return float(self.width * (1 - np.abs(self.centre / (image_width, image_height) - 0.5).max()))


@dataclass(frozen=True, slots=True, eq=False)
class Detection:
    """One face, in pixels of the image that was searched."""

    box: Box
    confidence: float  # from 0 to 1; comparable only between detections of one detector
    landmarks: Array | None = None  # 5 x 2: the eyes, the nose tip and the mouth corners

    def translate_by(self, x_px: int, y_px: int) -> Detection:
        """Convert from a crop whose top left corner is at (`x_px`, `y_px`) to the whole image."""
        box = self.box._replace(x=self.box.x + x_px, y=self.box.y + y_px)
        landmarks = None if self.landmarks is None else self.landmarks + np.array([x_px, y_px])
        return Detection(box, self.confidence, landmarks)


class Detector(Protocol):
    """Detects faces in RGB images. The search methods trade recall for time differently."""

    has_high_recall: ClassVar[bool]  # whether `detect_in_region` also finds turned, tilted and dim faces

    def detect_in_photo(self, color: NDArray[np.uint8]) -> list[Detection]:
        """Search a whole image that has no depth, for the highest recall. Sort by descending prominence."""

    def detect_in_region(self, color: NDArray[np.uint8], min_width_px: float) -> list[Detection]:
        """Search a large region of a frame, fast enough for every frame. Sort by descending width."""

    def detect_on_head(self, color: NDArray[np.uint8], min_width_px: float) -> Iterable[Detection]:
        """Search a crop around one head closely. The caller stops at the first detection that it accepts."""

    def may_have_face(self, color: NDArray[np.uint8]) -> bool:
        """Return False only if this crop, which is about 1.5 boxes wide, certainly has no face."""

    def verify_face(self, face: CanonicalFace) -> bool:
        """Return whether the colour shows a face where the depth registration located one."""
