"""A nearest-neighbour index of vectors by key. Insertion and removal take amortised constant time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kiosk.features.extractor import Features, Scores


class VectorIndex:
    """`keys`, `person_ids` and `vectors` are indexed by the slots that `find_nearest` returns."""

    def __init__(self, compute_similarities: Callable[[Features, Features], Scores]) -> None:
        self._compute_similarities = compute_similarities
        self._slot_by_key: dict[int, int] = {}
        self.keys = np.empty(0, np.intp)
        self.person_ids = np.empty(0, np.intp)
        self.vectors: Features = np.empty((0, 0))

    def add_vector(self, key: int, person_id: int, vector: Features) -> None:
        slot = len(self._slot_by_key)
        if slot == len(self.keys):
            capacity = 2 * slot + 16
            self.keys, self.person_ids = np.resize(self.keys, capacity), np.resize(self.person_ids, capacity)
            # Unlike np.resize, np.zeros commits no memory until it is written, and duplicates no template.
            old_vectors, self.vectors = self.vectors, np.zeros((capacity, len(vector)), vector.dtype)
            self.vectors[:slot] = old_vectors.reshape(slot, len(vector))
        self._slot_by_key[key] = slot
        self.keys[slot], self.person_ids[slot], self.vectors[slot] = key, person_id, vector

    def remove_vector(self, key: int) -> None:
        slot, last_slot = self._slot_by_key[key], len(self._slot_by_key) - 1
        self._slot_by_key[int(self.keys[last_slot])] = slot
        del self._slot_by_key[key]
        for column in self.keys, self.person_ids, self.vectors:
            column[slot] = column[last_slot]
            column[last_slot] = 0

    def find_nearest(self, vector: Features, count: int) -> tuple[NDArray[np.intp], Scores]:
        """Return the slots of the `count` nearest vectors, nearest first, and their similarities.

        Keys break ties, so that the order does not depend on earlier removals.
        """
        similarities = self._compute_similarities(self.vectors[: len(self._slot_by_key)], vector[None])[:, 0]
        cutoff = np.partition(similarities, -count)[-count] if count < len(similarities) else -np.inf
        slots = np.flatnonzero(similarities >= cutoff)
        slots = slots[np.lexsort((self.keys[slots], -similarities[slots]))[:count]]
        return slots, similarities[slots]
