"""The position of the face in a set of crops. All are cropped identically, so the references determine it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.evaluation.protocol import Sample
from kiosk.face.detector import BOX_MM, Box
from kiosk.face.observation import FaceObservation
from kiosk.face.photo import align_face, build_photo_face

_INITIAL_SIZES = (1.05, 1.25, 1.5)  # from a crop of the whole head to one of the face alone
_SAMPLED_REFERENCE_COUNT = 40


class CropFraming(NamedTuple):
    """The detector's box, as fractions of a crop's width and height."""

    x: float = 0.5
    y: float = 0.5
    size: float = 1.25

    @classmethod
    def from_references(cls, references: Sequence[Sample]) -> Self:
        estimates = []
        for sample in references[:: max(1, len(references) // _SAMPLED_REFERENCE_COUNT)]:
            with suppress(KioskError):  # Enrolment reports an unreadable reference.
                grey = np.asarray(cv2.cvtColor(sample.load_frame().color, cv2.COLOR_RGB2GRAY), np.uint8)
                alignments = (align_face(grey, cls(size=size).compute_box(grey)) for size in _INITIAL_SIZES)
                best = max(alignments, key=lambda alignment: alignment.correlation)
                height, width = grey.shape
                estimates.append([*best.centre_px / (width, height), best.px_per_mm * BOX_MM / width])
        return cls(*np.median(estimates, axis=0)) if estimates else cls()

    def analyze_crop(self, color: NDArray[np.uint8]) -> FaceObservation:
        """Align the face that this framing locates. No face is searched for, and no quality check applies."""
        grey = np.asarray(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY), np.uint8)
        box = self.compute_box(grey)
        return FaceObservation(box, face=build_photo_face(color, grey, align_face(grey, box)))

    def compute_box(self, grey: NDArray[np.uint8]) -> Box:
        height, width = grey.shape
        return Box.from_centre(np.array([self.x * width, self.y * height]), self.size * width)
