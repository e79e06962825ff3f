"""The state machine of one person's time in front of the camera, which ends in at most one decision.

It depends only on its observations: it uses no image, gallery, store or clock.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

from kiosk.decisions import Decision, Liveness, Mode, Outcome, Reason
from kiosk.gallery.gallery import select_match
from kiosk.pipeline import DecisionSettings, Observation
from kiosk.visits.accumulator import MIN_FRAME_COUNT, ScoreAccumulator

DECISION_TIMEOUT_S = 2.5  # from the first usable frame to a refusal
# While liveness is inconclusive, each step towards the camera extends the timeout.
_APPROACH_STEP_M, _APPROACH_EXTENSION_S, _MAX_DECISION_TIMEOUT_S = 0.05, 1.0, 6.0
_MIN_REJECTED_FRAME_COUNT = 10  # fewer frames that fail a quality check give no decision
_IGNORED_REJECTION_REASONS = (Reason.TOO_FAR, Reason.NO_FACE)

_EARLY_REJECTION_FRAME_COUNT = 6
_MAX_GOOD_VIEW_TURN_DEG, _MAX_GOOD_VIEW_DISTANCE_M = 15.0, 1.0
_MAX_STATIONARY_RANGE_M = 0.04  # over those frames; more means that the person is still walking
EARLY_REJECTION_MARGIN = 2.0  # log10 units below the threshold


class Visit:
    """Undecided until `update` or `close` returns a decision. That state is final."""

    def __init__(self, settings: DecisionSettings, attempt: int = 1) -> None:
        """`attempt` counts the visits on one continuous track, including this one."""
        self.settings, self.attempt = settings, attempt
        self.decision: Decision | None = None
        # Monitor mode accumulates frames that are too distant for a liveness result separately.
        self._primary, self._fallback = ScoreAccumulator(), ScoreAccumulator()
        self._rejection_counts: Counter[Reason] = Counter()
        self._early_rejection = EarlyRejection()
        self._attended_frame_count = 0  # the usable frames in which the visitor was not passing by
        self._deadline_s = self._max_deadline_s = self._step_distance_m = math.inf
        self._last_observed_s, self._threshold = 0.0, math.inf

    @property
    def accumulator(self) -> ScoreAccumulator:
        """The primary accumulator, unless it has too few frames and the fallback has more."""
        has_enough_frames = self._primary.frame_count >= min(MIN_FRAME_COUNT, self._fallback.frame_count)
        return self._primary if has_enough_frames else self._fallback

    def update(self, observation: Observation, *, is_passing: bool = False) -> Decision | None:
        """Add an observation of the visitor. Return the decision if this observation causes it.

        While the visitor `is_passing`, scores accumulate but nothing is decided.
        """
        if self.decision:
            return None
        if reason := observation.face_observation.rejection_reason:
            self._last_observed_s = observation.time_s
            self._rejection_counts[reason] += not is_passing
            return None
        is_refusal_due = self.is_refusal_due(observation)
        self.accumulate_observation(observation, is_passing=is_passing)
        if is_passing:
            return None
        decision = self._decide_from_mean()
        # The current frame must also match the same person, and pass liveness, by itself.
        match = select_match(observation.scores or {}, self._threshold)
        current = self.settings.create_decision(match, observation.liveness)
        is_confirmed = decision.reason is current.reason is Reason.MATCH and decision.person == current.person
        if is_confirmed and self.accumulator is self._primary:
            return self._set_decision(decision)
        return self._set_decision(self._create_final_decision()) if is_refusal_due else None

    def accumulate_observation(self, observation: Observation, *, is_passing: bool = False) -> None:
        """Add a usable observation without deciding. Its scores may be those of an earlier frame."""
        self._last_observed_s, self._threshold = observation.time_s, self.get_threshold(observation.threshold)
        accumulator = self._fallback if self.is_provisional(observation) else self._primary
        distance_m = observation.face_observation.distance_m
        accumulator.add_frame(observation.scores or {}, observation.liveness, distance_m, self._threshold)
        self._early_rejection = self._early_rejection.add_observation(observation, self._threshold)
        if not is_passing:
            self._attended_frame_count += 1
            self._update_deadline(observation)

    def is_provisional(self, observation: Observation) -> bool:
        """Return whether monitor mode should wait for a nearer view, which may give a liveness result."""
        return (
            self.settings.mode is Mode.MONITOR
            and observation.face_observation.distance_m is not None
            and observation.liveness not in (Liveness.LIVE, Liveness.SPOOF)
        )

    def is_refusal_due(self, observation: Observation) -> bool:
        """Return whether `update(observation)` would end the visit even without a match."""
        threshold = self.get_threshold(observation.threshold)
        return (
            observation.time_s >= self._deadline_s
            or self._early_rejection.add_observation(observation, threshold).is_triggered
        )

    def record_mismatch(self, observation: Observation) -> None:
        """Count a frame of this track that shows another person as a score of 0 for everyone."""
        self._last_observed_s = observation.time_s
        distance_m = observation.face_observation.distance_m
        self.accumulator.add_frame({}, observation.liveness, distance_m, observation.threshold)

    def close(self) -> Decision | None:
        """End an undecided visit, never with a grant. Return None if it has too few frames."""
        if self.decision:
            return None
        return self._set_decision(self._create_final_decision() or self._create_quality_refusal())

    def get_threshold(self, gallery_threshold: float) -> float:
        """Add `2 * log10(attempt)`, which bounds the false accept rate over all attempts on one track."""
        return gallery_threshold + 2 * math.log10(self.attempt)

    def _update_deadline(self, observation: Observation) -> None:
        time_s, distance_m = observation.time_s, observation.face_observation.distance_m or math.inf
        if self._attended_frame_count == 1:
            self._deadline_s = time_s + DECISION_TIMEOUT_S
            self._max_deadline_s = time_s + _MAX_DECISION_TIMEOUT_S
        if distance_m < self._step_distance_m - _APPROACH_STEP_M:
            self._step_distance_m = distance_m
            if observation.liveness is Liveness.INCONCLUSIVE:
                extended_s = min(time_s + _APPROACH_EXTENSION_S, self._max_deadline_s)
                self._deadline_s = max(self._deadline_s, extended_s)

    def _create_final_decision(self) -> Decision | None:
        if min(self.accumulator.frame_count, self._attended_frame_count) < MIN_FRAME_COUNT:
            return None
        decision = self._decide_from_mean()
        if decision.outcome is Outcome.GRANTED:  # no current frame has confirmed it
            return replace(self.settings.create_refusal(Reason.UNKNOWN), score=decision.score)
        return decision

    def _create_quality_refusal(self) -> Decision | None:
        counts = self._rejection_counts.copy()
        for reason in _IGNORED_REJECTION_REASONS:
            del counts[reason]
        if counts.total() < _MIN_REJECTED_FRAME_COUNT:
            return None
        return self.settings.create_refusal(counts.most_common(1)[0][0])

    def _decide_from_mean(self) -> Decision:
        liveness = self.accumulator.liveness
        live_only = self.settings.requires_liveness and liveness is Liveness.LIVE
        match = self.accumulator.select_match(self._threshold, live_only=live_only)
        return self.settings.create_decision(match, liveness)

    def _set_decision(self, decision: Decision | None) -> Decision | None:
        if decision is not None:
            self.decision = replace(decision, time_s=self._last_observed_s)
        return self.decision


@dataclass(frozen=True, slots=True)
class EarlyRejection:
    """Detects that no better view can be expected. It can cause an earlier refusal, but never a grant."""

    best_margin: float = -math.inf  # the visit's best score minus the threshold
    distances_m: tuple[float, ...] = ()  # of the latest consecutive good views

    def add_observation(self, observation: Observation, threshold: float) -> EarlyRejection:
        best_margin = max(self.best_margin, get_best_score(observation) - threshold)
        pose = observation.face_observation.pose
        distance_m = observation.face_observation.distance_m or math.inf
        is_frontal = pose is not None and pose.turn_deg <= _MAX_GOOD_VIEW_TURN_DEG
        if is_frontal and distance_m <= _MAX_GOOD_VIEW_DISTANCE_M and observation.liveness is Liveness.LIVE:
            return EarlyRejection(
                best_margin, (*self.distances_m, distance_m)[-_EARLY_REJECTION_FRAME_COUNT:]
            )
        return EarlyRejection(best_margin)

    @property
    def is_triggered(self) -> bool:
        """Whether the face is near, frontal and stationary, and no score has approached the threshold."""
        return (
            len(self.distances_m) == _EARLY_REJECTION_FRAME_COUNT
            and max(self.distances_m) - min(self.distances_m) <= _MAX_STATIONARY_RANGE_M
            and self.best_margin < -EARLY_REJECTION_MARGIN
        )


def get_best_score(observation: Observation) -> float:
    return max((observation.scores or {}).values(), default=-math.inf)
