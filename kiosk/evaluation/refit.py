"""Fit a site's calibration profile, and record the lowest false accept rate that its sample supports."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from scipy.special import bdtrc

from kiosk.calibration.fitting import fit_fusion, fit_weights, select_shares
from kiosk.calibration.profile import CalibrationProfile, load_profile
from kiosk.calibration.sample import ScoreSample
from kiosk.config.schema import MAX_STRANGER_RATE
from kiosk.errors import KioskError
from kiosk.evaluation.site_sample import LabelledVisit
from kiosk.features.templates import TemplateExtractor
from kiosk.gallery.fusion import Fusion, get_pairing_name
from kiosk.gallery.gallery import Gallery, select_match

MIN_PERSON_COUNT, MAX_PERSON_COUNT = 20, 1000
RULE_OF_THREE = 3  # No failure in n trials bounds their rate at 3 / n, with 95% confidence.
MIN_VISIT_COUNT = math.ceil(RULE_OF_THREE / MAX_STRANGER_RATE)
_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True, slots=True)
class PairingSample:
    """The visits for one pairing: one reference for each person, and their other visits as probes."""

    references: Mapping[str, LabelledVisit]
    probes: Sequence[LabelledVisit]

    @property
    def people(self) -> list[str]:
        """The people who have both a reference and a probe."""
        return sorted(set(self.references) & {visit.person for visit in self.probes})

    @property
    def min_stranger_rate(self) -> float:
        """Rounded up to two significant digits, so that a user can type it."""
        exact_rate = RULE_OF_THREE / len(self.probes)
        digits = 1 - math.floor(math.log10(exact_rate))
        return float(math.ceil(round(exact_rate * 10**digits, 9)) / 10**digits)

    def split_by_person(self) -> tuple[PairingSample, PairingSample]:
        """Return two halves that have no person in common."""
        first_people = set(self.people[::2])
        first, second = (
            PairingSample(
                {
                    person: visit
                    for person, visit in self.references.items()
                    if (person in first_people) == is_first
                },
                [visit for visit in self.probes if (visit.person in first_people) == is_first],
            )
            for is_first in (True, False)
        )
        return first, second

    def compute_scores(self, extractor: TemplateExtractor) -> ScoreSample:
        references = [(person, visit.faces[0]) for person, visit in self.references.items()]
        probes = [(visit.person, face) for visit in self.probes for face in visit.faces]
        return ScoreSample.from_faces(extractor, references, probes)


@dataclass(frozen=True, slots=True)
class RefitResult:
    pairing: str
    fusion: Fusion
    person_count: int
    visit_count: int
    min_stranger_rate: float
    has_new_shares: bool  # False if the shipped shares did as well on the held-out people
    held_out_visit_count: int
    false_accept_count: int  # among the held-out visits, at `min_stranger_rate`


def refit_pairings(extractor: TemplateExtractor, visits: Sequence[LabelledVisit]) -> list[RefitResult]:
    """Return a result for each pairing that has enough people and visits."""
    samples = dict(_group_by_pairing(visits, has_network=bool(extractor.network)))
    largest = max(samples.values(), key=lambda sample: (len(sample.people), len(sample.probes)))
    if any(len(sample.references) > MAX_PERSON_COUNT for sample in samples.values()):
        raise KioskError(f"the sample exceeds the limit of {MAX_PERSON_COUNT:,} people")
    sufficient_samples = {
        name: sample
        for name, sample in samples.items()
        if len(sample.people) >= MIN_PERSON_COUNT and len(sample.probes) >= MIN_VISIT_COUNT
    }
    if not sufficient_samples:
        raise KioskError(
            f"too small a sample: {len(largest.people)} people have a usable visit besides their first, and "
            f"there are {len(largest.probes)} such visits; calibration needs {MIN_PERSON_COUNT} people and "
            f"{MIN_VISIT_COUNT} visits, and the frames of one visit count once"
        )
    return [_refit_pairing(extractor, name, sample) for name, sample in sufficient_samples.items()]


def build_profile(scheme: str, results: Sequence[RefitResult]) -> CalibrationProfile:
    return CalibrationProfile(
        scheme=scheme,
        pairings={result.pairing: result.fusion for result in results},
        least_stranger_rate=max(result.min_stranger_rate for result in results),
    )


def _group_by_pairing(
    visits: Sequence[LabelledVisit], has_network: bool
) -> Iterator[tuple[str, PairingSample]]:
    for probe_has_depth, reference_has_depth in ((True, True), (True, False), (False, False)):
        first_visits = {
            visit.person: visit for visit in reversed(visits) if visit.has_depth == reference_has_depth
        }
        # Only enrolled people: a few unenrolled ones would alone determine the tail of the largest gallery.
        probes = [
            visit
            for visit in visits
            if visit.has_depth == probe_has_depth and first_visits.get(visit.person, visit) is not visit
        ]
        name = get_pairing_name(probe_has_depth, reference_has_depth, has_network)
        yield name, PairingSample(first_visits, probes)


def _refit_pairing(extractor: TemplateExtractor, name: str, sample: PairingSample) -> RefitResult:
    training, held_out = sample.split_by_person()
    training_scores, held_out_scores = training.compute_scores(extractor), held_out.compute_scores(extractor)
    shipped_fusion = load_profile(extractor.scheme.name).pairings[name]
    initial_fusion = fit_weights(shipped_fusion.shares, shipped_fusion.network_share, training_scores)
    fusion = select_shares(initial_fusion, training_scores, held_out_scores)

    min_rate, trial_count = sample.min_stranger_rate, len(held_out.probes)
    gallery = Gallery(
        extractor, {name: fit_fusion(fusion.shares, fusion.network_share, training_scores)}, min_rate
    )
    for person, visit in training.references.items():
        gallery.enrol_face(person, visit.faces[0])
    false_accept_count = sum(
        any(select_match(gallery.search(face).scores, gallery.threshold).person for face in visit.faces)
        for visit in held_out.probes
    )
    if false_accept_count and bdtrc(false_accept_count - 1, trial_count, min_rate) < _SIGNIFICANCE_LEVEL:
        raise KioskError(
            f"{name}: {false_accept_count} of {trial_count} visits by held-out people were false accepts, "
            f"too many for a rate of {min_rate:g}; check the labels, and that no person has two ids"
        )
    return RefitResult(
        pairing=name,
        fusion=fit_fusion(fusion.shares, fusion.network_share, sample.compute_scores(extractor)),
        person_count=len(sample.references),
        visit_count=len(sample.probes),
        min_stranger_rate=min_rate,
        has_new_shares=fusion is not initial_fusion,
        held_out_visit_count=trial_count,
        false_accept_count=false_accept_count,
    )
