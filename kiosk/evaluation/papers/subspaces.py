"""2DPCA and 2DFLD, as in ComFusFace (section 3.1), on an image or on its LBP codes."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from kiosk.features.extractor import Features, Image, TrainableExtractor

type Matrix = NDArray[np.float64]

AXIS_COUNT = 60
_RIDGE = 0.01  # of the mean within-class variance


class _SubspaceExtractor(TrainableExtractor):
    """Pass `compute_lbp_codes` as `encode` for the paper's LBP+ schemes."""

    def __init__(self, encode: Callable[[Image], NDArray[Any]] = np.asarray) -> None:
        self._encode = encode

    @property
    def id(self) -> str:
        return f"{type(self).__name__.lower()}(encode={self._encode.__name__})"

    @abstractmethod
    def _compute_directions(self, images: Sequence[NDArray[Any]], people: Sequence[str]) -> Matrix:
        """Return unit column vectors, in ascending order of eigenvalue."""

    def fit(self, images: Sequence[Image], people: Sequence[str]) -> None:
        directions = self._compute_directions([self._encode(image) for image in images], people)
        self.axes = directions[:, ::-1][:, :AXIS_COUNT].astype(np.float32)

    def extract_reference(self, image: Image) -> Features:
        """Project `image` (equation 9). The mean image is not subtracted, as it cancels in every distance."""
        return np.asarray(self._encode(image) @ self.axes)

    def extract_probe(self, image: Image) -> Features:
        return self.extract_reference(image)

    def compare(self, probe: Features, templates: Features) -> NDArray[np.float32]:
        """Return minus the sum of the columns' distances (equation 10)."""
        return np.array(
            [-np.linalg.norm(template - probe, axis=0).sum() for template in templates], np.float32
        )


class Pca2d(_SubspaceExtractor):
    def _compute_directions(self, images: Sequence[NDArray[Any]], people: Sequence[str]) -> Matrix:
        return np.asarray(eigh(_compute_scatter(images))[1])


class Fld2d(_SubspaceExtractor):
    def _compute_directions(self, images: Sequence[NDArray[Any]], people: Sequence[str]) -> Matrix:
        images_by_person = defaultdict(list)
        for image, person in zip(images, people, strict=True):
            images_by_person[person].append(image)
        within_scatter = np.asarray(sum(map(_compute_scatter, images_by_person.values())))
        between_scatter = _compute_scatter(images) - within_scatter
        # With one image per person the within-class scatter is 0, and the ridge reduces this to 2DPCA.
        ridge = _RIDGE * within_scatter.diagonal().mean() or 1.0
        directions = eigh(between_scatter, within_scatter + ridge * np.eye(len(within_scatter)))[1]
        return np.asarray(directions / np.linalg.norm(directions, axis=0))


def _compute_scatter(images: Sequence[NDArray[Any]]) -> Matrix:
    """Return the scatter matrix: equation 6 without its division."""
    mean = sum(image.astype(np.float64) for image in images) / len(images)
    return np.asarray(sum(deviation.T @ deviation for deviation in (image - mean for image in images)))
