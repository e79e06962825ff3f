"""One face's attempt on a track: it turns analysed frames into the observations of a visit."""

import math
from collections.abc import Mapping
from dataclasses import replace

from kiosk.decisions import Decision, Liveness, Mode
from kiosk.face.canonical import CanonicalFace
from kiosk.face.observation import FaceObservation
from kiosk.gallery.gallery import Gallery, select_match
from kiosk.pipeline import Observation
from kiosk.visits.accumulator import MIN_FRAME_COUNT
from kiosk.visits.appearance import MIN_SAME_PERSON_SIMILARITY, AppearanceDescriptor, FaceHistory
from kiosk.visits.context import TrackingContext
from kiosk.visits.motion import MotionModel
from kiosk.visits.schedule import AnalysisSchedule
from kiosk.visits.visit import EARLY_REJECTION_MARGIN, Visit, get_best_score

_MIN_PLAUSIBLE_SCORE = 2.0  # one impostor comparison in 100 reaches it
_MIN_SAME_PERSON_SCORE = 4.0  # between two faces of one track
_MAX_IMPOSTOR_SIMILARITY = 0.6


class Attempt:
    """A frame without its own gallery search repeats the last scores, and never causes a decision.

    Scores that reach the threshold are repeated only on frames that are not live, where they cannot raise the
    mean on which a grant depends. So skipping searches does not raise the false accept rate.
    """

    def __init__(self, context: TrackingContext, motion: MotionModel, number: int = 1) -> None:
        self.visit = Visit(context.pipeline.settings, number)
        self.history = FaceHistory()
        self.started_s = self.first_usable_s = motion.last_seen_s
        self.observation: Observation | None = None  # of the last usable frame before the decision
        self._searched: Observation | None = None  # the last search's result, without liveness
        self._frontal_observation: FaceObservation | None = None  # the registered face that is turned least
        self._verification_gallery: Gallery | None = None  # cached until the next face is added
        self._context, self._motion = context, motion

    @property
    def has_registered_face(self) -> bool:
        return self._frontal_observation is not None

    @property
    def margin(self) -> float:
        """The last search's best score minus the threshold; 0 before the first search."""
        observation = self.observation
        return (
            get_best_score(observation) - self.visit.get_threshold(observation.threshold)
            if observation
            else 0
        )

    @property
    def is_waiting(self) -> bool:
        """Whether the face matches, and only its motion or the timeout delays the decision."""
        return (
            self.observation is not None
            and self.margin >= 0
            and self.visit.accumulator.frame_count >= MIN_FRAME_COUNT
            and (self._is_passing or self.visit.is_provisional(self.observation))
        )

    def invalidate_scores(self) -> None:
        """Adopt the context's new pipeline, and search again on the next frame."""
        self.visit.settings = self._context.pipeline.settings
        self._searched = self._verification_gallery = None

    def add_face(
        self,
        face_observation: FaceObservation,
        descriptor: AppearanceDescriptor,
        schedule: AnalysisSchedule,
        searched: Observation | None,
    ) -> Decision | None:
        """Add a usable frame. `searched` is its own search, if it differs too much to be averaged."""
        pipeline, box, time_s = self._context.pipeline, self._motion.box, self._motion.last_seen_s
        self.history.add_face(descriptor, pipeline.measure_depth(face_observation), is_steady=not searched)
        self._verification_gallery = None
        if _get_turn_deg(face_observation) < _get_turn_deg(self._frontal_observation):
            self._frontal_observation = face_observation
        if self.visit.decision:
            return None
        if self.observation is None:
            self.first_usable_s = time_s
        if self._searched and not searched:
            repeated = self._assess(replace(self._searched, face_observation=face_observation, time_s=time_s))
            if self.margin >= 0:
                is_search_due = self._can_confirm(repeated)
            else:
                is_search_due = self.margin >= -EARLY_REJECTION_MARGIN or schedule.is_search_due(
                    descriptor, box, time_s
                )
            if not (is_search_due or self._is_refusal_due(repeated)):
                self.observation = repeated
                self.visit.accumulate_observation(repeated, is_passing=self._is_passing)
                return None
        self._searched = searched or pipeline.match_probe(
            face_observation, self.history.compute_mean_face(), time_s
        )
        schedule.record_search(descriptor, box, time_s)
        self.observation = self._assess(self._searched)
        return self.visit.update(self.observation, is_passing=self._is_passing)

    def skip_frame(self) -> bool:
        """Pass over a frame without analysing it. Return False if it must be analysed for a decision."""
        if self.observation is None or self._searched is None:
            return False
        position = replace(self.observation.face_observation, distance_m=self._motion.distance_m)
        repeated = replace(self.observation, face_observation=position, time_s=self._motion.last_seen_s)
        if self._is_refusal_due(repeated):
            return False
        if self.margin < 0:  # otherwise the mean would overweight the high scores, which are sampled densely
            self.visit.accumulate_observation(repeated, is_passing=self._is_passing)
        return True

    def is_other_person(self, similarity: float, scores: Mapping[str, float]) -> bool:
        """Classify a change of appearance. If one side matches a person, test the other side's score."""
        threshold, visit = self._context.pipeline.gallery.threshold, self.visit
        mean_scores = visit.accumulator.compute_mean_scores()
        previous_person = self._get_person()
        if person := select_match(scores, threshold).person:
            if previous_person:
                return person != previous_person
            return visit.accumulator.frame_count > 0 and mean_scores.get(person, 0) < _MIN_PLAUSIBLE_SCORE
        # `verify_face` catches the false alarms of both limits.
        max_similarity = _MAX_IMPOSTOR_SIMILARITY if visit.decision else MIN_SAME_PERSON_SIMILARITY
        return similarity < max_similarity and (
            previous_person is None or scores.get(previous_person, 0) < _MIN_PLAUSIBLE_SCORE
        )

    def verify_face(self, face: CanonicalFace, *, is_match: bool) -> bool:
        """Return whether `face` matches this attempt's own, whatever the site's gallery holds by now.

        `is_match` says whether `face` matches an enrolled person. If neither side does, a false positive only
        omits a second refusal, so a plausible score suffices.
        """
        is_identified = is_match or self._get_person() is not None
        min_score = _MIN_SAME_PERSON_SCORE if is_identified else _MIN_PLAUSIBLE_SCORE
        if (gallery := self._verification_gallery) is None:
            site_gallery = self._context.pipeline.gallery
            gallery = self._verification_gallery = Gallery(site_gallery.extractor, site_gallery.fusions)
            gallery.enrol_face("visitor", self.history.compute_mean_face())
            # Two views that are turned in opposite directions match poorly, but each matches a frontal one.
            if self._frontal_observation and self._frontal_observation.face:
                gallery.enrol_face("visitor", self._frontal_observation.face)
        return gallery.search(face).scores.get("visitor", 0) >= min_score

    def _get_person(self) -> str | None:
        """Return the person of the decision or, before it, the person whom the mean scores match."""
        visit, threshold = self.visit, self._context.pipeline.gallery.threshold
        return (visit.decision or select_match(visit.accumulator.compute_mean_scores(), threshold)).person

    @property
    def _is_passing(self) -> bool:
        return self.visit.settings.mode is Mode.DOOR and self._motion.trajectory.is_passing

    def _is_refusal_due(self, observation: Observation) -> bool:
        return not self._is_passing and self.visit.is_refusal_due(observation)

    def _can_confirm(self, observation: Observation) -> bool:
        settings = self.visit.settings
        needs_liveness = settings.mode is Mode.DOOR and settings.requires_liveness
        return not needs_liveness or observation.liveness is Liveness.LIVE

    def _assess(self, searched: Observation) -> Observation:
        context = self._context
        return context.apply_escalation(context.pipeline.add_liveness(searched, self.history.evidence))


def _get_turn_deg(observation: FaceObservation | None) -> float:
    return observation.pose.turn_deg if observation and observation.pose else math.inf
