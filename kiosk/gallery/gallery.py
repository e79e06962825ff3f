"""The enrolled templates, the search of them with a probe, and the selection of a match from the scores."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from kiosk.decisions import Reason
from kiosk.face.canonical import CanonicalFace
from kiosk.features.extractor import Features, Scores
from kiosk.features.templates import RELIEF_KEY, TemplateExtractor, Templates, has_depth
from kiosk.gallery.fusion import Comparisons, Fusion, get_pairing_name
from kiosk.gallery.partition import GalleryPartition, Reference, get_shortlist_cutoff

MIN_MATCH_MARGIN = 1.0  # in log10 units: the best score must be ten times rarer for an impostor than the next
# A few references are too small a cohort to normalise an unusual camera or illumination, so a small gallery
# uses the threshold of a gallery of this size.
MIN_COMPARISON_COUNT = 48
# A running mean, observed for any duration, exceeds a threshold at most e times as often as one frame does.
_SEQUENTIAL_TEST_FACTOR = math.e


@dataclass(frozen=True, slots=True)
class MatchResult:
    reason: Reason  # match, unknown or ambiguous
    person: str | None
    score: float | None


class GallerySearch(NamedTuple):
    scores: dict[str, float]  # by person
    threshold: float


def compute_threshold(face_count: int, stranger_rate: float) -> float:
    """Return the minimum score of a match. It rises with `face_count`: each face can cause a false accept."""
    return math.log10(max(face_count, MIN_COMPARISON_COUNT) * _SEQUENTIAL_TEST_FACTOR / stranger_rate)


def select_match(scores: Mapping[str, float], threshold: float) -> MatchResult:
    """Accept the best score if it alone reaches `threshold` and leads by `MIN_MATCH_MARGIN`."""
    if not scores:
        return MatchResult(Reason.UNKNOWN, None, None)
    person = max(scores, key=scores.__getitem__)
    best_score = scores[person]
    second_score = max((score for other, score in scores.items() if other != person), default=-math.inf)
    if not best_score >= threshold:
        return MatchResult(Reason.UNKNOWN, None, best_score)
    if second_score >= threshold or best_score - second_score < MIN_MATCH_MARGIN:
        return MatchResult(Reason.AMBIGUOUS, None, best_score)
    return MatchResult(Reason.MATCH, person, best_score)


def round_scores(scores: Mapping[str, float], max_score: float = math.inf) -> dict[str, float]:
    """Limit `scores` to `max_score`, and round them to the precision that decisions use."""
    return {person: round(min(score, max_score), 3) for person, score in scores.items()}


class Gallery:
    def __init__(
        self, extractor: TemplateExtractor, fusions: Mapping[str, Fusion], stranger_rate: float = 0.001
    ) -> None:
        """`fusions` are a calibration profile's pairings."""
        self.extractor = extractor
        self.fusions = fusions
        self._stranger_rate = stranger_rate
        self._partitions = {with_depth: GalleryPartition(extractor.network) for with_depth in (False, True)}
        self._unused_person_ids, self._transient_keys = count(), count(-1, -1)
        self._entries: dict[int, tuple[GalleryPartition, str]] = {}  # key to partition and person
        self._person_ids: dict[str, int] = {}
        self._people: dict[int, str] = {}
        self._templates: dict[str, dict[int, Templates]] = {}  # by person, then by key

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: int) -> bool:
        return key in self._entries

    @property
    def threshold(self) -> float:
        return compute_threshold(len(self), self._stranger_rate)

    def add(self, key: int, person: str, templates: Templates) -> None:
        """Add the result of `extractor.extract_reference`. Add the oldest faces first, each `key` once."""
        person_id = self._person_ids.setdefault(person, next(self._unused_person_ids))
        self._people[person_id] = person
        self._templates.setdefault(person, {})[key] = templates
        partition = self._partitions[has_depth(templates)]
        partition.add_reference(key, Reference(person_id, templates))
        self._entries[key] = partition, person

    def enrol_face(self, person: str, face: CanonicalFace) -> None:
        """Add a face that exists only in memory."""
        self.add(next(self._transient_keys), person, self.extractor.extract_reference(face))

    def remove(self, key: int) -> None:
        partition, person = self._entries.pop(key)
        partition.remove_reference(key)
        del self._templates[person][key]
        if not self._templates[person]:
            del self._templates[person], self._people[self._person_ids.pop(person)]

    def get_reliefs(self, person: str) -> list[Features]:
        """Return the relief of each face that `person` enrolled with depth."""
        references = self._templates.get(person, {}).values()
        return [templates[RELIEF_KEY] for templates in references if RELIEF_KEY in templates]

    def search(self, face: CanonicalFace) -> GallerySearch:
        """Return calibrated scores. They omit people outside the cohort whom the shortlist excludes."""
        return self.search_probe(self.extractor.extract_probe(face) if self._entries else {})

    def search_probe(self, probe: Templates) -> GallerySearch:
        """Search with the result of `extractor.extract_probe`."""
        partitions = {with_depth: each for with_depth, each in self._partitions.items() if each.person_count}
        rankings = {
            with_depth: partition.rank_references(probe) for with_depth, partition in partitions.items()
        }
        cutoff = get_shortlist_cutoff(rankings.values(), self.extractor.network)
        scores: dict[str, float] = {}
        for with_depth, partition in partitions.items():
            if rankings[with_depth].similarities[0] < cutoff:
                continue
            fusion = self.fusions[
                get_pairing_name(has_depth(probe), with_depth, bool(self.extractor.network))
            ]
            comparisons = partition.compare(probe, rankings[with_depth], cutoff)
            for person_id, score in self._resolve_ties(
                fusion, comparisons, partition.person_count, cutoff
            ).items():
                person = self._people[person_id]
                scores[person] = max(round(score, 3), scores.get(person, -math.inf))
        return GallerySearch(scores, self.threshold)

    def _resolve_ties(
        self, fusion: Fusion, comparisons: Comparisons, person_count: int, cutoff: float
    ) -> dict[int, float]:
        """Return the calibrated scores, with the best two equal if each would match without the other.

        Cohort normalisation otherwise lowers the scores of twins, because each explains the other's.
        """
        scores = _reduce_by_person(
            comparisons, fusion.calibrate_scores(fusion.fuse_scores(comparisons), person_count)
        )
        candidate_ids = comparisons.person_ids
        if network := comparisons.network_similarities:
            candidate_ids = candidate_ids[network.probe_to_candidate[0] >= cutoff]
        if len(set(candidate_ids.tolist())) > 1:
            similarities = _reduce_by_person(comparisons, fusion.compute_raw_similarity(comparisons))
            first, second = sorted(similarities, key=similarities.__getitem__, reverse=True)[:2]
            tied_score = math.inf
            for person_id, excluded_id in ((second, first), (first, second)):
                fused_scores = fusion.fuse_scores(comparisons, excluded_person=excluded_id)
                calibrated_scores = fusion.calibrate_scores(fused_scores, person_count - 1)
                tied_score = min(tied_score, _reduce_by_person(comparisons, calibrated_scores)[person_id])
                if tied_score < self.threshold:
                    return scores
            scores[first] = scores[second] = tied_score
        return scores


def _reduce_by_person(comparisons: Comparisons, scores: Scores) -> dict[int, float]:
    """Return the maximum over each person's faces, for a single probe."""
    best_scores: dict[int, float] = {}
    for person_id, score in zip(comparisons.person_ids.tolist(), scores[0].tolist(), strict=True):
        best_scores[person_id] = max(score, best_scores.get(person_id, score))
    return best_scores
