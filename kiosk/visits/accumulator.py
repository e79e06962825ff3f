"""Accumulate the scores and liveness of a visit's frames.

The result is a running mean, never a maximum: a contradicting frame lowers it, and a longer visit does not
make a run of high impostor scores more likely.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from kiosk.decisions import Liveness, Reason
from kiosk.gallery.gallery import MatchResult, select_match
from kiosk.liveness import aggregate_liveness

MIN_FRAME_COUNT = 3
_MAX_SCORE_EXCESS = 3.0  # the most by which one frame's contribution can exceed the threshold


class ScoreAccumulator:
    def __init__(self) -> None:
        self.frame_count = 0
        self._live_frame_count = 0
        self._weights: Counter[Liveness] = Counter()
        self._score_sums = {liveness: defaultdict[str, float](float) for liveness in Liveness}

    def add_frame(
        self, scores: Mapping[str, float], liveness: Liveness, distance_m: float | None, threshold: float
    ) -> None:
        # Near frames have more detail, so the approach to the door must not outweigh standing at it.
        weight = round(100 / max(distance_m or 1.0, 0.6) ** 2)
        self.frame_count += 1
        self._live_frame_count += liveness is Liveness.LIVE
        self._weights[liveness] += weight
        # Scale instead of clipping, to preserve the margin between the best score and the next.
        max_score = threshold + _MAX_SCORE_EXCESS
        scale = max_score / max(max_score, *scores.values()) if scores else 1.0
        for person, score in scores.items():
            self._score_sums[liveness][person] += weight * scale * max(score, 0.0)

    @property
    def liveness(self) -> Liveness:
        liveness = aggregate_liveness(self._weights)
        has_too_few_frames = liveness is Liveness.LIVE and self._live_frame_count < MIN_FRAME_COUNT
        return Liveness.INCONCLUSIVE if has_too_few_frames else liveness

    def select_match(self, threshold: float, *, live_only: bool) -> MatchResult:
        """Select from the mean scores. Fewer than `MIN_FRAME_COUNT` frames give `unknown`."""
        match = select_match(self.compute_mean_scores(live_only=live_only), threshold)
        return (
            match if self.frame_count >= MIN_FRAME_COUNT else MatchResult(Reason.UNKNOWN, None, match.score)
        )

    def compute_mean_scores(self, *, live_only: bool = False) -> dict[str, float]:
        """Return weighted means by person.

        With `live_only`, a spoof or unchecked frame scores 0, and inconclusive frames can only lower a mean.
        """
        total_weight = self._weights.total()
        means: defaultdict[str, float] = defaultdict(float)
        for score_sums in self._score_sums.values():
            for person, score_sum in score_sums.items():
                means[person] += score_sum / total_weight
        if live_only:
            conclusive_weight = total_weight - self._weights[Liveness.INCONCLUSIVE]
            live_sums = self._score_sums[Liveness.LIVE]
            return {
                person: round(min(means[person], score_sum / conclusive_weight), 3)
                for person, score_sum in live_sums.items()
            }
        return {person: round(mean, 3) for person, mean in means.items()}
