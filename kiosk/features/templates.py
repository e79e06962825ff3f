"""Run all of a scheme's feature extractors on a canonical face."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kiosk.face.canonical import CanonicalFace
from kiosk.face.relief import RELIEF_ID, extract_relief
from kiosk.features.coarse import TERM_WEIGHTS, compute_coarse_descriptor
from kiosk.features.extractor import Features
from kiosk.features.network import NETWORK_ID, NetworkExtractor
from kiosk.features.schemes import TERMS, Scheme
from kiosk.models import Models

# The values are field names in stored templates.
NETWORK_KEY, COARSE_KEY, RELIEF_KEY = "network", "outline", "liveness_relief"
# Part of the id of every term. Increment it whenever a term's extractor or channel changes its output.
REVISION = 4

type Templates = Mapping[str, Features]  # of one face, by term name or by one of the keys above


@dataclass(frozen=True)
class TemplateExtractor:
    scheme: Scheme
    models: Models | None = None

    @property
    def network(self) -> NetworkExtractor | None:
        """The network's extractor, if the scheme uses it and the models are installed."""
        return NetworkExtractor(self.models) if self.models and self.scheme.network_weights else None

    @property
    def term_weights(self) -> Mapping[str, float]:
        return (self.models and self.scheme.network_weights) or self.scheme.weights

    @cached_property
    def tag(self) -> str:
        """The cache key of the reference templates: it changes with the id of any extractor."""
        ids = get_extractor_ids([*self.term_weights, *TERM_WEIGHTS], network=self.network is not None)
        ids |= {RELIEF_KEY: RELIEF_ID}
        return f"{self.scheme.name}/{hashlib.sha256(repr(ids).encode()).hexdigest()[:16]}"

    def get_term_names(self, face: CanonicalFace) -> list[str]:
        """Return the scheme's terms whose channel `face` has."""
        return _filter_available_terms(self.term_weights, face)

    def extract_probe(self, face: CanonicalFace) -> Templates:
        probe = self._extract_built_in_probe(face)
        if network := self.network:
            probe[NETWORK_KEY] = network.extract_probe(face)
        return probe

    def extract_reference(self, face: CanonicalFace) -> Templates:
        return self.extract_reference_and_probe(face)[0]

    def extract_reference_and_probe(self, face: CanonicalFace) -> tuple[Templates, Templates]:
        """Return the results of `extract_reference` and `extract_probe`, which share most of their work."""
        probe = self._extract_built_in_probe(face)
        reference = {
            name: TERMS[name].extractor.extract_reference(TERMS[name].compute_image(face))
            for name in self.get_term_names(face)
        }
        reference[COARSE_KEY] = probe[COARSE_KEY]
        if network := self.network:
            reference[NETWORK_KEY], probe[NETWORK_KEY] = network.extract_reference_and_probe(face)
        if face.depth_mm is not None:
            reference[RELIEF_KEY] = extract_relief(face.depth_mm, face.visibility).astype(np.float16)
        return reference, probe

    def _extract_built_in_probe(self, face: CanonicalFace) -> dict[str, Features]:
        features = {
            name: TERMS[name].extractor.extract_probe(TERMS[name].compute_image(face))
            for name in _filter_available_terms(dict.fromkeys([*self.term_weights, *TERM_WEIGHTS]), face)
        }
        return features | {COARSE_KEY: compute_coarse_descriptor(features)}


def get_extractor_ids(term_names: Iterable[str], *, network: bool) -> dict[str, str]:
    """Return the current id of each term's extractor, and of the network's."""
    ids = {name: f"{TERMS[name].extractor.id}/{REVISION}" for name in term_names}
    return ids | {NETWORK_KEY: NETWORK_ID} if network else ids


def _filter_available_terms(term_names: Iterable[str], face: CanonicalFace) -> list[str]:
    return [name for name in term_names if face.depth_mm is not None or not TERMS[name].needs_depth]


def has_depth(templates: Templates) -> bool:
    return any(TERMS[name].needs_depth for name in templates if name in TERMS)


def serialize_templates(templates: Templates) -> bytes:
    stream = io.BytesIO()
    layout = [(name, features.dtype, features.shape) for name, features in templates.items()]
    np.save(stream, np.array(tuple(templates.values()), layout), allow_pickle=False)
    return stream.getvalue()


def deserialize_templates(data: bytes) -> Templates:
    record = np.load(io.BytesIO(data), allow_pickle=False)
    return {name: record[name] for name in record.dtype.names}
