"""Fuse raw scores into one score, and calibrate it against the impostor distribution."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from kiosk.features.extractor import Scores
from kiosk.gallery.cohort import (
    NO_PERSON,
    PersonIds,
    compute_cohort_offset,
    compute_cohort_residuals,
)
from kiosk.gallery.neighbourhood import NetworkSimilarities

RoundedFloat = Annotated[float, AfterValidator(lambda value: float(f"{value:.5g}"))]
PositiveRoundedFloat = Annotated[RoundedFloat, Field(gt=0)]


def get_cohort_size(*, network: bool) -> int:
    """Return a smaller size with the network, which has its own, cheaper, normalisation by neighbours."""
    return 12 if network else 64


def get_pairing_name(probe_has_depth: bool, reference_has_depth: bool, network: bool) -> str:
    """Return the key of the `Fusion` for this kind of probe and reference."""
    return ("photo", "mixed", "depth")[probe_has_depth + reference_has_depth] + "+network" * network


@dataclass(frozen=True, slots=True)
class Comparisons:
    """Raw scores of probes against candidate references. The cohort is a prefix of the candidates."""

    person_ids: PersonIds  # by candidate
    term_scores: Mapping[str, Scores]  # by term name: probes x candidates
    cohort_similarity: Scores  # candidates x cohort
    network_similarities: NetworkSimilarities | None


class ProfileRecord(BaseModel):
    """A part of a calibration profile. Its field names are the file's JSON keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Weight(ProfileRecord):
    """A term's weight in the sum, and the mean and standard deviation of its raw impostor scores."""

    share: Annotated[float, Field(ge=0)]
    mean: RoundedFloat
    spread: PositiveRoundedFloat


class Tail(ProfileRecord):
    """With `people` enrolled, a fraction 10 ** -(offset + slope * x) of fused impostor scores reach x."""

    people: Annotated[int, Field(gt=0)]
    offset: RoundedFloat
    slope: PositiveRoundedFloat


class Fusion(ProfileRecord):
    """The fusion and calibration parameters for one pairing of probe and reference."""

    extractors: Mapping[str, str]  # the id of each extractor whose scores were fitted, by term name
    weights: Mapping[str, Weight]
    network_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    tails: tuple[Tail, ...] = ()

    @property
    def shares(self) -> dict[str, float]:
        return {name: weight.share for name, weight in self.weights.items()}

    def standardise_scores(self, term_scores: Mapping[str, Scores]) -> Scores:
        """Return the weighted mean of the terms' z-scores."""
        share_sum = sum(weight.share for weight in self.weights.values())
        gains = {name: weight.share / weight.spread / share_sum for name, weight in self.weights.items()}
        impostor_mean = sum(gains[name] * weight.mean for name, weight in self.weights.items())
        weighted_scores = (gain * term_scores[name] for name, gain in gains.items())
        return np.ascontiguousarray(sum(weighted_scores, -impostor_mean))

    def compute_raw_similarity(self, comparisons: Comparisons) -> Scores:
        """Return scores that rank the candidates without cohort normalisation."""
        if network := comparisons.network_similarities:
            return network.probe_to_candidate
        return self.standardise_scores(comparisons.term_scores)

    def fuse_scores(self, comparisons: Comparisons, excluded_person: int = NO_PERSON) -> Scores:
        """Return probes x candidates, with `excluded_person` left out of the cohort."""
        scores = self.standardise_scores(comparisons.term_scores)
        arguments = scores, comparisons.cohort_similarity, comparisons.person_ids, excluded_person
        grid_scores: Scores = compute_cohort_residuals(*arguments) + compute_cohort_offset(*arguments)
        if not (network := comparisons.network_similarities):
            return grid_scores
        return grid_scores + self.network_share * (
            network.normalise_scores(comparisons.person_ids) - grid_scores
        )

    def calibrate_scores(self, fused_scores: Scores, person_count: int) -> Scores:
        """Return -log10 of the false match rate: 4 means that 1 impostor comparison in 10,000 is as high."""
        tail = interpolate_tail(self.tails, person_count)
        return tail.offset + tail.slope * fused_scores


def interpolate_tail(tails: Sequence[Tail], person_count: int) -> Tail:
    """Interpolate `tails` on the logarithm of the gallery size. Beyond them, use the nearest."""
    sizes, size = np.log([tail.people for tail in tails]), math.log(person_count)
    return Tail.model_construct(
        people=person_count,
        offset=float(np.interp(size, sizes, [tail.offset for tail in tails])),
        slope=float(np.interp(size, sizes, [tail.slope for tail in tails])),
    )
