"""The state that all tracks of a stream share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from kiosk.pipeline import Observation, Pipeline


@dataclass(slots=True)
class TrackingContext:
    """A reload replaces `pipeline`, while the tracks and their visits continue."""

    pipeline: Pipeline
    # The escalations in force, by person. The key None denotes the whole door.
    threshold_increases: Mapping[str | None, float] = field(default_factory=dict)
    visit_numbers: Iterator[int] = field(default_factory=lambda: count(1))

    def apply_escalation(self, observation: Observation) -> Observation:
        """Raise the threshold and require conclusive liveness if the door or best candidate is escalated."""
        scores, increases = observation.scores or {}, self.threshold_increases
        best_candidate = max(scores, key=scores.__getitem__, default=None)
        if not (increase := max(increases.get(None, 0.0), increases.get(best_candidate, 0.0))):
            return observation
        return replace(observation, threshold=observation.threshold + increase).require_conclusive_liveness()
