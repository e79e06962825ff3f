"""Normalisation of the network's similarities by the neighbourhoods of the probe and of the reference.

Impostors of one sex, ancestry, camera or light score higher against each other than the average pair does.
The similarity of a face to its nearest other people measures that, for the very group that the face is in.
"""

from dataclasses import dataclass

import numpy as np

from kiosk.features.extractor import Scores
from kiosk.features.network import SimilarityScale
from kiosk.gallery.cohort import PersonIds

NEIGHBOUR_COUNT = 8
# Up to `dense_neighbour`, the impostor tail both shifts and widens as the neighbours' similarity rises.
# Beyond it the tail only shifts, and this additional gain would refuse the members of a large, uniform group.
_WIDENING_GAIN = 1.75


@dataclass(frozen=True, slots=True)
class NetworkSimilarities:
    """Similarities between embeddings. The pool holds one face of each person near the probe."""

    probe_to_candidate: Scores
    probe_to_pool: Scores
    candidate_to_pool: Scores
    pool_person_ids: PersonIds
    scale: SimilarityScale

    def normalise_scores(self, person_ids: PersonIds) -> Scores:
        """Return probes x candidates: the similarity above both faces' neighbours', in `scale.score_unit`.

        `person_ids` are the candidates'. A candidate's own person is never among the neighbours.
        """
        floor = self.scale.min_neighbour
        is_own = person_ids[:, None] == self.pool_person_ids
        candidate_neighbours = _select_highest(
            np.where(is_own, floor, self.candidate_to_pool), NEIGHBOUR_COUNT, floor
        )
        # One spare neighbour of each probe replaces the candidate's own person, where that is among them.
        probe_neighbours = _select_highest(self.probe_to_pool, NEIGHBOUR_COUNT + 1, floor)
        own_similarities = np.where(is_own.any(1), self.probe_to_pool[:, is_own.argmax(1)], floor)
        omitted = np.maximum(own_similarities, probe_neighbours.min(1, keepdims=True))
        total = probe_neighbours.sum(1, keepdims=True) - omitted + candidate_neighbours.sum(1)
        level = total / (2 * NEIGHBOUR_COUNT)
        baseline = level + _WIDENING_GAIN * (np.minimum(level, self.scale.dense_neighbour) - floor)
        return np.asarray((self.probe_to_candidate - baseline) / self.scale.score_unit)


def _select_highest(similarities: Scores, count: int, floor: float) -> Scores:
    """Return the `count` highest values of each row, with `floor` for those that are lower or missing."""
    padded = np.hstack([similarities, np.full((len(similarities), count), floor, similarities.dtype)])
    return np.partition(padded, -count, axis=1)[:, -count:]
