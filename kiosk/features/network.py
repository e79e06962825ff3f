"""The network's feature extractor, and every constant that depends on the scale of its similarities."""

from dataclasses import dataclass, replace
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.face import portrait
from kiosk.face.canonical import CanonicalFace
from kiosk.face.landmarks import LANDMARKS_MM, fit_similarity
from kiosk.face.yunet import YuNetDetector
from kiosk.features.extractor import FeatureExtractor, Features
from kiosk.features.vectors import compute_dot_products
from kiosk.models import Models, files
from kiosk.models.mobilefacenet import CROP_LANDMARKS_PX, CROP_SIDE_PX

_PREPROCESSING_REVISION = 1
NETWORK_ID = (
    f"mobilefacenet(weights={files.NETWORK.sha256[:16]}, landmarks={files.DETECTOR.sha256[:16]}, "
    f"preprocessing={_PREPROCESSING_REVISION})"
)
_UNIT_LENGTH = 512  # of a quantised embedding; no measured component exceeded int8 at this length
_NOMINAL_LANDMARKS_PX = LANDMARKS_MM / portrait.PITCH_MM + (portrait.SIDE_PX - 1) / 2
# Faces that the network cannot recognise (dark, blurred, in profile) resemble each other. Their embeddings
# are shortened, by the detector's confidence and by the raw embedding's norm, which lowers all their scores.
_CONFIDENCE_RANGE, _NORM_RANGE, _LENGTH_RANGE = (0.5, 0.8), (4.0, 6.0), (0.8, 1.0)


@dataclass(frozen=True, slots=True)
class SimilarityScale:
    """The characteristic similarities of one network's embeddings."""

    min_match: float  # a reference that is less similar to the probe cannot match
    rival_margin: float  # a reference this much less similar than the best cannot rival it
    min_neighbour: float  # the least that a face's nearest impostors are assumed to reach
    dense_neighbour: float  # nearest impostors above this mean that the gallery has many similar faces
    score_unit: float  # the standard deviation of impostor similarities


@dataclass(frozen=True, slots=True)
class NetworkExtractor(FeatureExtractor[CanonicalFace]):
    """The score is the cosine between embeddings, reduced where either face is of poor quality."""

    models: Models

    similarity_scale: ClassVar = SimilarityScale(
        min_match=0.3, rival_margin=0.15, min_neighbour=0.17, dense_neighbour=0.24, score_unit=0.06
    )

    @property
    def id(self) -> str:
        return NETWORK_ID

    def extract_reference(self, face: CanonicalFace) -> Features:
        return self.extract_reference_and_probe(face)[0]

    def extract_reference_and_probe(self, face: CanonicalFace) -> tuple[Features, Features]:
        """The reference averages the probe's embedding with the mirror image's, which enrolment affords."""
        mirrored_face = replace(face, portrait=np.ascontiguousarray(face.portrait[:, ::-1]))
        embedding = self._embed_face(face)
        return _quantise_mean([embedding, self._embed_face(mirrored_face)]), _quantise_mean([embedding])

    def extract_probe(self, face: CanonicalFace) -> Features:
        return _quantise_mean([self._embed_face(face)])

    def compare(self, probe: Features, templates: Features) -> NDArray[np.float32]:
        return self.compute_similarities(templates, probe[None]).ravel()

    @staticmethod
    def compute_similarities(left: Features, right: Features) -> NDArray[np.float32]:
        """Return the score of each row of `left` with each row of `right`."""
        return np.asarray(compute_dot_products(left, right) / np.float32(_UNIT_LENGTH**2))

    def _embed_face(self, face: CanonicalFace) -> NDArray[np.float32]:
        """Return the embedding, with a length of at most 1 that measures its quality."""
        detection = YuNetDetector(self.models.detector).detect_in_portrait(face)
        landmarks_px = (
            _NOMINAL_LANDMARKS_PX if not detection or detection.landmarks is None else detection.landmarks
        )
        crop = cv2.warpAffine(
            cv2.GaussianBlur(face.portrait, (3, 3), 0.5),
            fit_similarity(landmarks_px, CROP_LANDMARKS_PX),
            (CROP_SIDE_PX, CROP_SIDE_PX),
            borderMode=cv2.BORDER_REPLICATE,
        )
        embedding = self.models.network.embed_crop(np.asarray(crop, np.uint8))
        norm = np.linalg.norm(embedding)
        length = np.interp(norm, _NORM_RANGE, _LENGTH_RANGE) * np.interp(
            detection.confidence if detection else 0.0, _CONFIDENCE_RANGE, _LENGTH_RANGE
        )
        return embedding * np.float32(length / norm)


def _quantise_mean(embeddings: list[NDArray[np.float32]]) -> Features:
    """Return the mean direction at the mean length."""
    total, length = np.sum(embeddings, axis=0), np.linalg.norm(embeddings, axis=1).mean()
    return np.asarray(
        np.rint(total * (_UNIT_LENGTH * length / np.linalg.norm(total))).clip(-127, 127), np.int8
    )
