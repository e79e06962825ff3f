"""A proportion of attempts, with confidence bounds that allow for correlation within each person."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

_TAIL_PROBABILITY = 0.025


@dataclass(frozen=True, slots=True)
class Rate:
    value: float
    lower_bound: float
    upper_bound: float
    count: int
    total: int

    @property
    def complement(self) -> Rate:
        return Rate(
            1 - self.value, 1 - self.upper_bound, 1 - self.lower_bound, self.total - self.count, self.total
        )

    def __str__(self) -> str:
        digits = 2 if 0 < self.upper_bound < 0.02 else 1
        bounds = f"{100 * self.lower_bound:.{digits}f}-{100 * self.upper_bound:.{digits}f}"
        return f"{self.value:.{digits}%} ({bounds})"


def compute_rate(is_hit: NDArray[np.bool_], person_ids: NDArray[np.intp], value: float | None = None) -> Rate:
    """Return the hit rate with 95% Clopper-Pearson bounds on the effective sample size (Korn and Graubard).

    That size ranges from the number of people, if each person's outcomes are identical, to the number of
    attempts. `value` replaces the proportion of hits, for a rate that is not a plain count.
    """
    attempt_count, hit_rate, cluster_sizes = len(is_hit), float(is_hit.mean()), np.bincount(person_ids)
    variance = float(np.sum(np.bincount(person_ids, is_hit - hit_rate) ** 2)) / attempt_count**2
    person_count = np.count_nonzero(cluster_sizes)
    if 0 < hit_rate < 1 and person_count > 1:
        effective_size = (
            min(attempt_count, hit_rate * (1 - hit_rate) / variance) if variance else attempt_count
        )
        # Correct for the degrees of freedom: few people give a noisy estimate of the variance.
        t_ratio = stdtrit(attempt_count - 1, _TAIL_PROBABILITY) / stdtrit(person_count - 1, _TAIL_PROBABILITY)
        effective_size *= float(t_ratio) ** 2
    else:  # The correlation cannot be estimated, so assume that it is 1.
        effective_size = attempt_count**2 / float(np.sum(cluster_sizes**2))
    value = hit_rate if value is None else value
    successes, failures = value * effective_size, (1 - value) * effective_size
    lower_bound = float(betaincinv(successes, failures + 1, _TAIL_PROBABILITY)) if successes else 0.0
    upper_bound = float(betaincinv(successes + 1, failures, 1 - _TAIL_PROBABILITY)) if failures else 1.0
    return Rate(value, lower_bound, upper_bound, int(is_hit.sum()), attempt_count)
