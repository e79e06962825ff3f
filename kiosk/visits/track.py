"""One head followed across frames. It assigns each analysed face to a visit."""

import math
from dataclasses import replace

from kiosk.decisions import Decision, Hint, Liveness, Mode, Reason
from kiosk.face.observation import FaceObservation
from kiosk.frames import Frame
from kiosk.gallery.gallery import select_match
from kiosk.liveness import assess_face_liveness
from kiosk.pipeline import Observation
from kiosk.visits.accumulator import MIN_FRAME_COUNT
from kiosk.visits.appearance import MIN_SAME_PERSON_SIMILARITY, STEADY_SIMILARITY, AppearanceDescriptor
from kiosk.visits.attempt import Attempt
from kiosk.visits.context import TrackingContext
from kiosk.visits.motion import MotionModel
from kiosk.visits.schedule import NEW_VIEW_SCALE, AnalysisSchedule
from kiosk.visits.visit import EARLY_REJECTION_MARGIN, Visit

_HINT_INTERVAL_S = 1.0
_MIN_REPLACED_FRAME_COUNT = 10  # a replaced visit with fewer frames is a tracking error and gets no decision


class Track:
    """A face that differs from the visitor's starts a candidate attempt, which takes over if it persists."""

    def __init__(self, position: FaceObservation, frame: Frame, context: TrackingContext) -> None:
        self.face_observation = position
        self.motion = MotionModel(position, frame)
        self.schedule = AnalysisSchedule()
        self.was_occluded = False
        self.was_lost = False  # whether it was out of view since its last usable face
        self.visit_number: int | None = None  # assigned with the visit's first hint or decision
        self.last_decision: Decision | None = None  # the last that was emitted
        self.last_visit_started_s = frame.time_s  # of that decision's visit
        self._context = context
        self._attempt = Attempt(context, self.motion)
        self._candidate: Attempt | None = None
        self._is_retry = False  # whether the attempt has the same face as `last_decision`
        self._retry_width_px = math.inf
        self._last_hint_s = -math.inf

    @property
    def visit(self) -> Visit:
        return self._attempt.visit

    @property
    def liveness(self) -> Liveness:
        """As of the last frame that was added to the visit."""
        observation = self._attempt.observation
        return observation.liveness if observation else Liveness.UNCHECKED

    @property
    def has_face(self) -> bool:
        """Whether the last analysed frame had a face, or any frame of the visit had a usable one."""
        return bool(self.face_observation.face or self._attempt.history.descriptors)

    @property
    def is_decided(self) -> bool:
        """Whether the visit has a decision, and the face in view is known to be that visitor's."""
        return self.visit.decision is not None and not (self._candidate or self.was_lost)

    @property
    def is_passing(self) -> bool:
        return self.visit.settings.mode is Mode.DOOR and self.motion.trajectory.is_passing

    @property
    def hint_reason(self) -> Reason | None:
        """What the visitor must correct before a decision is possible, or None."""
        reason, observation = self.face_observation.rejection_reason, self._attempt.observation
        if self.visit.decision or self.is_passing or reason is Reason.NO_FACE:
            return None
        return reason or (
            observation.hint_reason if observation and self.visit.settings.requires_liveness else None
        )

    def update_position(self, position: FaceObservation, frame: Frame) -> None:
        self.motion.update(position, frame)
        self.face_observation = replace(
            self.face_observation, box=position.box, distance_m=position.distance_m
        )
        self.was_occluded = False

    def adopt_visit_number(self, visit_number: int | None) -> None:
        """Continue a visit that was already reported, on this track or another."""
        self.visit_number = visit_number
        self.last_decision = self.last_decision and replace(self.last_decision, visit=visit_number)

    def invalidate_scores(self) -> None:
        for attempt in filter(None, (self._attempt, self._candidate)):
            attempt.invalidate_scores()

    def skip_frame(self, frame: Frame) -> bool:
        """Pass over `frame` if it adds no evidence. Otherwise return False: it is due for `update_face`."""
        attempt, schedule, box = self._attempt, self.schedule, self.motion.box
        if self._candidate or self.was_lost:
            return False
        if self.visit.decision:
            return box.width <= self._retry_width_px and not schedule.is_recheck_due(
                frame.color, box, frame.time_s
            )
        if self.face_observation.rejection_reason:
            return self.is_passing and not schedule.is_recheck_due(frame.color, box, frame.time_s)
        if attempt.is_waiting:
            is_due = schedule.is_recheck_due(frame.color, box, frame.time_s)
        elif attempt.margin < -EARLY_REJECTION_MARGIN:
            is_moving = self.motion.trajectory.is_approaching or self.is_passing
            is_due = schedule.is_analysis_due(frame.color, box, frame.time_s, is_moving=is_moving)
        else:
            is_due = attempt.margin >= 0 or schedule.is_backoff_due(
                frame.color, box, frame.time_s, attempt.first_usable_s
            )
        return not is_due and attempt.skip_frame()

    def update_face(self, face_observation: FaceObservation, frame: Frame) -> list[Decision | Hint]:
        """Add the analysis of the face at the position that this track was last moved to."""
        self.face_observation = face_observation
        self.schedule.record_analysis(frame.color, self.motion.box, frame.time_s)
        if face := face_observation.face:
            self.motion.add_face(face_observation, frame)
        if face is None or face_observation.rejection_reason:
            observation = Observation(
                frame.time_s, face_observation, self._context.pipeline.gallery.threshold
            )
            self.visit.update(observation, is_passing=self.is_passing)
            return [*self._emit_hint()]
        self.was_lost = False
        return [*self._add_usable_face(AppearanceDescriptor(face)), *self._emit_hint()]

    def close(self) -> list[Decision]:
        """End the visit, never with a grant."""
        return self._emit_decision(self.visit.close())

    def _add_usable_face(self, descriptor: AppearanceDescriptor) -> list[Decision]:
        attempt, searched = self._attempt, None
        references = attempt.history.descriptors
        similarities = descriptor.compute_similarities(references) if references else [1.0]
        if similarities[-1] <= STEADY_SIMILARITY:
            pipeline = self._context.pipeline
            searched = pipeline.match_probe(self.face_observation, descriptor.face, self.motion.last_seen_s)
            scores = searched.scores or {}
            if attempt.is_other_person(max(similarities), scores):
                is_match = select_match(scores, searched.threshold).person is not None
                if not is_match and self._is_misaligned(searched):
                    self.visit.record_mismatch(searched)
                    return []
                needs_verification = references and (attempt.visit.decision or not is_match)
                if not (needs_verification and attempt.verify_face(descriptor.face, is_match=is_match)):
                    return self._update_candidate(descriptor, searched)
        self._candidate = None
        if attempt.visit.decision and self.motion.box.width > self._retry_width_px:
            self._start_attempt(Attempt(self._context, self.motion, self.visit.attempt + 1), is_retry=True)
        return self._emit_decision(
            self._attempt.add_face(self.face_observation, descriptor, self.schedule, searched)
        )

    def _is_misaligned(self, searched: Observation) -> bool:
        """Return whether the visitor's head fails registration, as in profile, with no evidence of a print.

        Such a face resembles nobody, so it is no evidence of another person.
        """
        observation = searched.face_observation
        return (
            self._attempt.has_registered_face
            and observation.pose is None
            and assess_face_liveness(observation) is Liveness.INCONCLUSIVE
        )

    def _update_candidate(self, descriptor: AppearanceDescriptor, searched: Observation) -> list[Decision]:
        candidate, is_door = self._candidate, self.visit.settings.mode is Mode.DOOR
        if (
            candidate is None
            or max(descriptor.compute_similarities(candidate.history.descriptors))
            < MIN_SAME_PERSON_SIMILARITY
        ):
            # Monitor mode grants nothing, so a change of face gains nothing and needs no higher threshold.
            number = self.visit.attempt + 1 if is_door else 1
            candidate = self._candidate = Attempt(self._context, self.motion, number)
        decision = candidate.add_face(self.face_observation, descriptor, self.schedule, searched)
        self.visit.record_mismatch(candidate.observation or searched)
        if candidate.visit.accumulator.frame_count < MIN_FRAME_COUNT:
            return []
        # In monitor mode the replaced person gets no refusal, because another track will follow them.
        frame_count = self.visit.accumulator.frame_count
        # During the approach, depth noise changes the appearance of one face.
        is_replaced = frame_count >= _MIN_REPLACED_FRAME_COUNT and not self.motion.trajectory.is_approaching
        refusal = self.close() if is_door and is_replaced else []
        self._start_attempt(candidate, is_retry=False)
        return [*refusal, *self._emit_decision(decision)]

    def _start_attempt(self, attempt: Attempt, *, is_retry: bool) -> None:
        self._attempt, self._is_retry, self._retry_width_px = attempt, is_retry, math.inf
        self.visit_number = self._candidate = None

    def _emit_decision(self, decision: Decision | None) -> list[Decision]:
        if decision is None:
            return []
        # These refusals may be due to distance alone, so a clearly nearer view starts another attempt.
        if decision.reason is (
            Reason.INCONCLUSIVE if self.visit.settings.mode is Mode.DOOR else Reason.UNKNOWN
        ):
            self._retry_width_px = NEW_VIEW_SCALE * self.motion.box.width
        if (previous := self.last_decision) and self._is_repetition(previous, decision):
            self.visit_number = previous.visit
            return []
        self.last_decision = replace(decision, visit=self._assign_visit_number())
        self.last_visit_started_s = self._attempt.started_s
        return [self.last_decision]

    def _is_repetition(self, previous: Decision, decision: Decision) -> bool:
        """A hand or an expression can be misclassified as a change of person. Two strangers are distinct."""
        people = {previous.person, decision.person} - {None}
        # A print's appearance changes whenever noise makes it pass or fail registration.
        is_same_print = decision.reason is Reason.SPOOF and not people
        return previous.reason is decision.reason and (self._is_retry or is_same_print or len(people) == 1)

    def _emit_hint(self) -> list[Hint]:
        reason, time_s = self.hint_reason, self.motion.last_seen_s
        if reason is None or time_s - self._last_hint_s < _HINT_INTERVAL_S:
            return []
        self._last_hint_s = time_s
        return [Hint(reason, time_s, self._assign_visit_number())]

    def _assign_visit_number(self) -> int:
        self.visit_number = self.visit_number or next(self._context.visit_numbers)
        return self.visit_number
