"""Metrics from scores. Minus infinity is a missing score: no face was found, or a shortlist excluded it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kiosk.decisions import Decision, Outcome
from kiosk.evaluation.bounds import Rate, compute_rate
from kiosk.evaluation.protocol import Role, Sample

type Scores = NDArray[np.float32]
type Mask = NDArray[np.bool_]

FALSE_MATCH_RATES = (0.01, 0.001, 0.0001)
STRANGER_RATES = (0.01, 0.002)
_MIN_ERROR_COUNT = 3  # a threshold is estimated only for a rate that allows this many errors in the sample


def compute_ranks(scores: Scores, true_indices: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the rank of each genuine score, from 1. A tie takes the worse rank, a missing score infinity."""
    genuine_scores = scores[np.arange(len(scores)), true_indices]
    return np.where(np.isfinite(genuine_scores), np.sum(scores >= genuine_scores[:, None], axis=1), np.inf)


@dataclass(frozen=True)
class Trials:
    attempts: Sequence[Sample]
    true_indices: NDArray[np.intp]  # the column of each probe's person, and -1 for other attempts
    scores: Scores  # attempts x people
    decisions: Sequence[Decision] | None = None  # only a pipeline has a threshold and liveness

    @cached_property
    def ranks(self) -> NDArray[np.float64]:
        return compute_ranks(self.scores, self.true_indices)

    @cached_property
    def genuine_scores(self) -> Scores:
        """One for each attempt, but valid only for probes."""
        return self.scores[np.arange(len(self.scores)), self.true_indices]

    @cached_property
    def impostor_scores(self) -> Scores:
        """The scores of every acquired face against every other person, in ascending order."""
        is_scored = np.isfinite(self.scores).any(1) & ~self._get_role_mask(Role.ATTACK)
        is_impostor = self.true_indices[:, None] != np.arange(self.scores.shape[1])
        scores: Scores = self.scores[is_scored[:, None] & is_impostor]
        return np.sort(scores)

    def compute_error_curve(self) -> tuple[Scores, NDArray[np.float64], NDArray[np.float64]]:
        """Return each genuine score as a threshold, with its false match rate and its miss rate."""
        genuine, impostor = np.sort(self.genuine_scores[self.true_indices >= 0]), self.impostor_scores
        thresholds = np.unique(genuine[np.isfinite(genuine)])
        false_match_rates = 1 - np.searchsorted(impostor, thresholds) / max(len(impostor), 1)
        return thresholds, false_match_rates, np.searchsorted(genuine, thresholds) / len(genuine)

    def compute_metrics(self, group: str | None = None) -> dict[str, Rate]:
        """Return the metrics that the sample supports. A `group` uses the whole sample's thresholds."""
        is_included = np.ones(len(self.attempts), np.bool_) if group is None else self._get_group_mask(group)
        metrics = {
            name: compute_rate(is_hit[is_selected], self._person_ids[is_selected])
            for name, (is_counted, is_hit) in self._outcomes.items()
            if (is_selected := is_counted & is_included).any()
        }
        thresholds, false_match_rates, miss_rates = self.compute_error_curve()
        if group is None and len(thresholds) and len(self.impostor_scores):
            max_rates, is_probe = np.maximum(false_match_rates, miss_rates), self.true_indices >= 0
            is_missed = self.genuine_scores[is_probe] < thresholds[max_rates.argmin()]
            metrics["eer"] = compute_rate(is_missed, self._person_ids[is_probe], float(max_rates.min()))
        return metrics

    def compute_group_metrics(self) -> dict[str, dict[str, Rate]]:
        groups = {sample.group for sample in self.attempts if sample.group and sample.role is not Role.ATTACK}
        return {group: self.compute_metrics(group) for group in sorted(groups)}

    def compute_attack_rates(self) -> dict[str, Rate]:
        """Return the proportion of attacks granted, by kind."""
        if self.decisions is None:
            return {}
        is_attack, is_granted = self._outcomes["attacks_granted"]
        kinds = sorted({sample.group for sample in self.attempts if sample.role is Role.ATTACK})
        masks = {kind: is_attack & self._get_group_mask(kind) for kind in kinds}
        return {kind: compute_rate(is_granted[mask], self._person_ids[mask]) for kind, mask in masks.items()}

    def _get_role_mask(self, role: Role) -> Mask:
        return np.array([sample.role is role for sample in self.attempts])

    def _get_group_mask(self, group: str) -> Mask:
        return np.array([sample.group == group for sample in self.attempts])

    @cached_property
    def _person_ids(self) -> NDArray[np.intp]:
        """An integer id for the person of each attempt. Each unlabelled attempt has a distinct id."""
        names = [sample.person or f"\0{index}" for index, sample in enumerate(self.attempts)]
        return np.unique(names, return_inverse=True)[1]

    @cached_property
    def _outcomes(self) -> dict[str, tuple[Mask, Mask]]:
        """For each metric, the attempts that it counts and those that are hits."""
        is_probe, is_stranger = self._get_role_mask(Role.PROBE), self._get_role_mask(Role.STRANGER)
        best_scores, is_rank1 = self.scores.max(1), self.ranks == 1
        outcomes = {
            "rank1": (is_probe, is_rank1),
            "failed_to_acquire": (is_probe | is_stranger, np.isinf(best_scores)),
        }
        for rate in FALSE_MATCH_RATES:
            if (threshold := _find_threshold(self.impostor_scores, rate)) is not None:
                outcomes[f"recognised_at_fmr_{rate}"] = is_probe, self.genuine_scores > threshold
        for rate in STRANGER_RATES:
            if (threshold := _find_threshold(np.sort(best_scores[is_stranger]), rate)) is not None:
                outcomes[f"recognised_at_strangers_{rate}"] = is_probe, is_rank1 & (best_scores > threshold)
        if self.decisions is None:
            return outcomes
        pairs = zip(self.decisions, self.attempts, strict=True)
        is_correct = np.array([decision.person == sample.person for decision, sample in pairs])
        is_named = np.array([decision.person is not None for decision in self.decisions])
        is_granted = np.array([decision.outcome is Outcome.GRANTED for decision in self.decisions])
        return outcomes | {
            "named": (is_probe, is_correct),
            "granted": (is_probe, is_correct & is_granted),
            "misnamed": (is_probe, is_named & ~is_correct),
            "strangers_accepted": (is_stranger, is_named),
            "attacks_granted": (self._get_role_mask(Role.ATTACK), is_granted),
        }


def _find_threshold(ascending_scores: Scores, rate: float) -> float | None:
    """Return the score that at most `rate` of `ascending_scores` exceed, or None if there are too few."""
    error_count = int(len(ascending_scores) * rate + 1e-9)
    return float(ascending_scores[-error_count - 1]) if error_count >= _MIN_ERROR_COUNT else None
