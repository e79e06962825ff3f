"""The raw scores of labelled faces, from which any gallery of those faces can be scored again."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kiosk.face.canonical import CanonicalFace
from kiosk.features.coarse import compute_cosines
from kiosk.features.extractor import Scores
from kiosk.features.schemes import TERMS
from kiosk.features.templates import COARSE_KEY, NETWORK_KEY, TemplateExtractor
from kiosk.gallery.cohort import NO_PERSON, PersonIds
from kiosk.gallery.fusion import Comparisons, Fusion, get_cohort_size
from kiosk.gallery.neighbourhood import NetworkSimilarities

type LabelledFaces = Sequence[tuple[str, CanonicalFace]]

_SAMPLED_PERSON_COUNT = 768  # summed over all random galleries of one size


@dataclass(frozen=True, slots=True)
class ScoreSample:
    """The raw scores of every probe against every reference."""

    probe_person_ids: PersonIds  # NO_PERSON for a person without a reference
    reference_person_ids: PersonIds
    term_scores: dict[str, Scores]
    reference_similarity: Scores  # references x references
    network_similarities: NetworkSimilarities | None  # every reference is both a candidate and in the pool

    @classmethod
    def from_faces(
        cls,
        extractor: TemplateExtractor,
        references: LabelledFaces,
        probes: Iterable[tuple[str, CanonicalFace]],
    ) -> Self:
        """Score `probes` against `references`. Within each, either all faces have depth or none has."""
        person_ids = {person: person_id for person_id, person in enumerate(dict(references))}
        reference_person_ids = np.array([person_ids[person] for person, _ in references])
        enrolled = [extractor.extract_reference(face) for _, face in references]
        stacks = {name: np.array([templates[name] for templates in enrolled]) for name in enrolled[0]}
        comparators = {name: TERMS[name].extractor.compare for name in stacks if name in TERMS}
        if network := extractor.network:
            comparators[NETWORK_KEY] = network.compare
        probe_person_ids, rows = [], []
        for person, face in probes:
            probe = extractor.extract_probe(face)
            probe_person_ids.append(person_ids.get(person, NO_PERSON))
            rows.append(
                {
                    name: compare(probe[name], stacks[name])
                    for name, compare in comparators.items()
                    if name in probe
                }
            )
        scores: dict[str, Scores] = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        network_similarities = None
        if network:
            probe_similarities, embeddings = scores.pop(NETWORK_KEY), stacks[NETWORK_KEY]
            network_similarities = NetworkSimilarities(
                probe_to_candidate=probe_similarities,
                probe_to_pool=probe_similarities,
                candidate_to_pool=network.compute_similarities(embeddings, embeddings),
                pool_person_ids=reference_person_ids,
                scale=network.similarity_scale,
            )
        descriptors = np.ascontiguousarray(stacks[COARSE_KEY][:, : len(probe[COARSE_KEY])])
        reference_similarity = compute_cosines(descriptors, descriptors)
        return cls(
            np.array(probe_person_ids),
            reference_person_ids,
            scores,
            reference_similarity,
            network_similarities,
        )

    @property
    def person_count(self) -> int:
        return int(self.reference_person_ids.max()) + 1

    @property
    def is_genuine(self) -> NDArray[np.bool_]:
        """Probes x references."""
        return np.asarray(self.probe_person_ids[:, None] == self.reference_person_ids)

    @property
    def max_gallery_size(self) -> int:
        """The most people that leave a quarter of the probes as impostors.

        Only a probe of an unenrolled person is an impostor: a genuine reference lowers the other scores.
        """
        has_enough_impostors = np.mean(self.probe_person_ids == NO_PERSON) >= 0.25
        return self.person_count if has_enough_impostors else max(1, self.person_count * 3 // 4)

    def fuse_scores(self, fusion: Fusion, reference_indices: NDArray[np.intp]) -> Scores:
        """Return every probe's fused scores in a gallery of `reference_indices`, one for each person."""
        if network := self.network_similarities:
            probe_similarities = network.probe_to_candidate.take(reference_indices, 1)
            network = replace(
                network,
                probe_to_candidate=probe_similarities,
                probe_to_pool=probe_similarities,
                candidate_to_pool=network.candidate_to_pool[reference_indices].take(reference_indices, 1),
                pool_person_ids=reference_indices,
            )
        cohort_indices = reference_indices[: get_cohort_size(network=network is not None)]
        term_scores = {name: scores.take(reference_indices, 1) for name, scores in self.term_scores.items()}
        cohort_similarity = self.reference_similarity[reference_indices].take(cohort_indices, 1)
        # A sample of photos lacks the depth terms of a fusion for depth, and is scored by the other terms.
        weights = {name: weight for name, weight in fusion.weights.items() if name in term_scores}
        comparisons = Comparisons(reference_indices, term_scores, cohort_similarity, network)
        return fusion.model_copy(update={"weights": weights}).fuse_scores(comparisons)

    def generate_trials(
        self, fusion: Fusion, gallery_size: int
    ) -> Iterator[tuple[Scores, NDArray[np.bool_]]]:
        """Yield the fused scores against random galleries of `gallery_size`, each with its genuine mask."""
        permute, is_genuine = np.random.default_rng(gallery_size).permutation, self.is_genuine
        usable_count = self.person_count // gallery_size * gallery_size
        for _ in range(max(1, _SAMPLED_PERSON_COUNT // self.person_count)):
            order = permute(len(self.reference_person_ids))
            one_per_person = order[np.unique(self.reference_person_ids[order], return_index=True)[1]]
            for indices in permute(one_per_person)[:usable_count].reshape(-1, gallery_size):
                yield self.fuse_scores(fusion, indices), is_genuine[:, indices]
