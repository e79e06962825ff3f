"""The response to repeated refusals that shuts nobody out: a higher threshold."""

import math
from collections.abc import Mapping

from kiosk.config.policy import EscalationConfig

_INITIAL_INCREASE = 1.0  # log10 units: a tenth of the false accept rate
_DECAY_COUNT = 100


def compute_threshold_increase(excess_count: int) -> float:
    """Return the increase after `excess_count` refusals beyond the limit, within one window.

    The sum of `10 ** -increase` over all counts is below 10.1: any number of further visits has the false
    accept probability of about ten.
    """
    return _INITIAL_INCREASE + 2 * math.log10(1 + max(excess_count, 0) / _DECAY_COUNT)


def compute_threshold_increases(
    refusal_counts: Mapping[str | None, int], config: EscalationConfig
) -> dict[str | None, float]:
    """Map the refusal counts of the escalations in force to increases. A limit of 0 disables its kind."""
    return {
        person_id: compute_threshold_increase(count - limit)
        for person_id, count in refusal_counts.items()
        if (limit := config.spoofs if person_id else config.failures)
    }
