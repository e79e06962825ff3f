"""The references of one kind, with depth or without. A probe is fully compared with a bounded number."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kiosk.features.coarse import compute_cosines
from kiosk.features.extractor import Features, Scores
from kiosk.features.network import NetworkExtractor
from kiosk.features.schemes import TERMS
from kiosk.features.templates import COARSE_KEY, NETWORK_KEY, RELIEF_KEY, Templates
from kiosk.gallery.fusion import Comparisons, get_cohort_size
from kiosk.gallery.index import VectorIndex
from kiosk.gallery.neighbourhood import NetworkSimilarities

_SHORTLIST_SIZES = {NETWORK_KEY: 6, COARSE_KEY: 32}  # in faces, by the indexed feature
_MAX_SHORTLISTED_PER_PERSON = 3  # so that one person's many faces cannot displace their twin
_POOL_SIZE = 256  # the probe's nearest faces


@dataclass(frozen=True, slots=True)
class Reference:
    person_id: int
    templates: Templates


class Ranking(NamedTuple):
    slots: NDArray[np.intp]  # the probe's nearest faces first
    similarities: Scores  # of the indexed feature


def get_shortlist_cutoff(rankings: Iterable[Ranking], network: NetworkExtractor | None) -> float:
    """Return the similarity below which a reference can be neither the match nor its rival."""
    if network is None:
        return -math.inf
    max_similarity = max((ranking.similarities[0] for ranking in rankings), default=0)
    return min(network.similarity_scale.min_match, max_similarity - network.similarity_scale.rival_margin)


class _CohortCache:
    """The cohort's templates, stacked once for all probes, with spare rows for a shortlist.

    It is valid until the index changes.
    """

    def __init__(self, keys: list[int], members: list[Templates], shortlist_size: int) -> None:
        self.keys = keys
        rows = members + members[:1] * shortlist_size
        self._stacks = {
            name: np.array([templates[name] for templates in rows])
            for name in members[0]
            if name != RELIEF_KEY
        }
        self._member_similarity: dict[int, Scores] = {}  # by the length of the probe's coarse descriptor

    def stack_candidates(self, shortlist: Sequence[Templates]) -> dict[str, Features]:
        """Return the members' templates followed by the shortlist's, as views valid until the next call."""
        for name, stack in self._stacks.items():
            for row, templates in enumerate(shortlist, len(self.keys)):
                stack[row] = templates[name]
        return {name: stack[: len(self.keys) + len(shortlist)] for name, stack in self._stacks.items()}

    def compute_similarity(self, descriptors: Features, length: int) -> Scores:
        """Return candidates x members, from the first `length` values of the candidates' `descriptors`."""
        size = len(self.keys)
        members = np.ascontiguousarray(descriptors[:size, :length])
        if length not in self._member_similarity:
            self._member_similarity[length] = compute_cosines(members, members)
        return np.vstack([self._member_similarity[length], compute_cosines(descriptors[size:], members)])


class GalleryPartition:
    def __init__(self, network: NetworkExtractor | None) -> None:
        self._network = network
        self._indexed_feature = NETWORK_KEY if network else COARSE_KEY
        self._index = VectorIndex(network.compute_similarities if network else compute_cosines)
        self._references: dict[int, Reference] = {}
        self._keys_by_person: dict[int, list[int]] = {}
        self._cohort: _CohortCache | None = None

    @property
    def person_count(self) -> int:
        return len(self._keys_by_person)

    def add_reference(self, key: int, reference: Reference) -> None:
        """Add a reference. Call it oldest first, so that a restart of the daemon keeps the same cohort."""
        self._references[key] = reference
        self._keys_by_person.setdefault(reference.person_id, []).append(key)
        self._index.add_vector(key, reference.person_id, reference.templates[self._indexed_feature])
        self._cohort = None

    def remove_reference(self, key: int) -> None:
        person_id = self._references.pop(key).person_id
        self._index.remove_vector(key)
        self._keys_by_person[person_id].remove(key)
        if not self._keys_by_person[person_id]:
            del self._keys_by_person[person_id]
        self._cohort = None

    def rank_references(self, probe: Templates) -> Ranking:
        return Ranking(*self._index.find_nearest(probe[self._indexed_feature], _POOL_SIZE))

    def compare(self, probe: Templates, ranking: Ranking, min_similarity: float) -> Comparisons:
        """Compare `probe` with the cohort, and with a shortlist of the references above `min_similarity`."""
        index, cohort = self._index, self._get_cohort()
        ranked_keys = index.keys[ranking.slots[ranking.similarities >= min_similarity]].tolist()
        shortlist = self._select_shortlist(ranked_keys, cohort.keys)
        stacks = cohort.stack_candidates([self._references[key].templates for key in shortlist])
        network_similarities = None
        if network := self._network:
            pool_person_ids, best_ranks = np.unique(index.person_ids[ranking.slots], return_index=True)
            embeddings, pool_embeddings = stacks[NETWORK_KEY], index.vectors[ranking.slots[best_ranks]]
            network_similarities = NetworkSimilarities(
                probe_to_candidate=network.compare(probe[NETWORK_KEY], embeddings)[None],
                probe_to_pool=ranking.similarities[best_ranks][None],
                candidate_to_pool=network.compute_similarities(embeddings, pool_embeddings),
                pool_person_ids=pool_person_ids,
                scale=network.similarity_scale,
            )
        return Comparisons(
            person_ids=np.array([self._references[key].person_id for key in cohort.keys + shortlist]),
            term_scores={
                name: TERMS[name].extractor.compare(probe[name], stack)[None]
                for name, stack in stacks.items()
                if name in TERMS and name in probe
            },
            cohort_similarity=cohort.compute_similarity(stacks[COARSE_KEY], len(probe[COARSE_KEY])),
            network_similarities=network_similarities,
        )

    def _get_cohort(self) -> _CohortCache:
        """Return the cohort: the oldest reference of each of the earliest enrolled people."""
        if self._cohort is None:
            oldest_keys = (
                key
                for key, reference in self._references.items()
                if self._keys_by_person[reference.person_id][0] == key
            )
            keys = list(islice(oldest_keys, get_cohort_size(network=self._network is not None)))
            members = [self._references[key].templates for key in keys]
            self._cohort = _CohortCache(keys, members, _SHORTLIST_SIZES[self._indexed_feature])
        return self._cohort

    def _select_shortlist(self, ranked_keys: Iterable[int], cohort_keys: list[int]) -> list[int]:
        shortlist: list[int] = []
        person_ids: list[int] = []
        for key in ranked_keys:
            person_id = self._references[key].person_id
            if key not in cohort_keys and person_ids.count(person_id) < _MAX_SHORTLISTED_PER_PERSON:
                person_ids.append(person_id)
                shortlist.append(key)
                if len(shortlist) == _SHORTLIST_SIZES[self._indexed_feature]:
                    break
        return shortlist
