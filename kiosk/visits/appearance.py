"""Compare a face with those of earlier frames, without a gallery, and average the frames of one face."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kiosk.face.canonical import CanonicalFace, average_faces
from kiosk.features.extractor import Features
from kiosk.features.schemes import TERMS
from kiosk.liveness import DepthMeasurement, LivenessEvidence

STEADY_SIMILARITY = 0.8  # above this, two frames differ by little more than noise
MIN_SAME_PERSON_SIMILARITY = 0.52  # below this, two people are more likely than one
_AVERAGED_FRAME_COUNT = 4
_TERM = TERMS["gradients"]


class AppearanceDescriptor:
    def __init__(self, face: CanonicalFace) -> None:
        self.face = face
        self._image = _TERM.compute_image(face)

    @cached_property
    def _probe_features(self) -> Features:
        return _TERM.extractor.extract_probe(self._image)

    @cached_property
    def _reference_features(self) -> Features:
        return _TERM.extractor.extract_reference(self._image)

    def compute_similarities(self, earlier: Sequence[AppearanceDescriptor]) -> list[float]:
        references = np.array([descriptor._reference_features for descriptor in earlier])
        return [float(score) for score in _TERM.extractor.compare(self._probe_features, references)]


class FaceHistory:
    """The usable faces of one visit: the first, the latest, a window to average, and their depth evidence."""

    def __init__(self) -> None:
        self.descriptors: list[AppearanceDescriptor] = []  # the first and the latest
        self.evidence = LivenessEvidence()
        self._window: deque[CanonicalFace] = deque(maxlen=_AVERAGED_FRAME_COUNT)
        self._has_measurement = False

    def add_face(
        self, descriptor: AppearanceDescriptor, measurement: DepthMeasurement | None, *, is_steady: bool
    ) -> None:
        """Restart the window unless the face `is_steady` and, like the last, has or lacks a measurement."""
        self.descriptors = [*self.descriptors[:1], descriptor]
        if not is_steady or self._has_measurement != (measurement is not None):
            self._window.clear()
        self._window.append(descriptor.face)
        self._has_measurement = measurement is not None
        self.evidence = self.evidence.add_frame(measurement)

    def compute_mean_face(self) -> CanonicalFace:
        return average_faces(self._window)
