"""The protocol that every feature extractor implements."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

type Image = NDArray[np.float32]
type Features = NDArray[Any]
type Scores = NDArray[np.floating]


class FeatureExtractor[Input](Protocol):
    """Extracts and compares features. `Input` is one channel's image, or a whole canonical face."""

    @property
    def id(self) -> str:
        """The algorithm and its parameters or weights. Only features with the same id are comparable."""

    def extract_reference(self, source: Input, /) -> Features:
        """Return the template of a reference. All templates of one extractor have the same shape."""

    def extract_probe(self, source: Input, /) -> Features:
        """Return the features of a probe, whose layout may differ from a template's."""

    def compare(self, probe: Features, templates: Features) -> NDArray[np.float32]:
        """Return the similarity of `probe` to each of the stacked `templates`; higher is more similar."""


type ImageExtractor = FeatureExtractor[Image]  # runs on intensity or on depth


@runtime_checkable
class TrainableExtractor(FeatureExtractor[Image], Protocol):
    """An extractor that must be fitted before it extracts."""

    def fit(self, images: Sequence[Image], people: Sequence[str]) -> None:
        """Fit to the reference `images`, labelled by `people`. Probes are never used for fitting."""
