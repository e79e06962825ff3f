"""From a frame to observations: face analysis, gallery search and liveness assessment, in that order.

`create_pipeline` reads the calibration profile and the models. After that, nothing here does I/O or reads a
clock, and nothing depends on a store.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType

from kiosk.calibration.profile import get_profile_warning, load_profile
from kiosk.config.schema import RecognitionConfig
from kiosk.decisions import Decision, Liveness, Mode, Outcome, Reason
from kiosk.errors import KioskError
from kiosk.face.canonical import CanonicalFace
from kiosk.face.cascade import CascadeDetector
from kiosk.face.checks import Check
from kiosk.face.detector import Detector
from kiosk.face.finder import find_faces
from kiosk.face.observation import FaceObservation
from kiosk.face.yunet import YuNetDetector
from kiosk.features.schemes import get_scheme
from kiosk.features.templates import TemplateExtractor
from kiosk.frames import Frame
from kiosk.gallery.gallery import Gallery, MatchResult, select_match
from kiosk.liveness import (
    DepthMeasurement,
    LivenessEvidence,
    assess_liveness,
    get_denial_reason,
    measure_depth,
)
from kiosk.models import Models


@dataclass(frozen=True, slots=True, eq=False)
class Observation:
    """All that a decision uses about one head in one frame."""

    time_s: float
    face_observation: FaceObservation
    threshold: float  # the gallery's, at `time_s`
    scores: Mapping[str, float] | None = None  # by person; None if the gallery was not searched
    liveness: Liveness = Liveness.UNCHECKED
    liveness_checks: tuple[Check, ...] = ()
    liveness_hint: Reason | None = None  # what would improve an inconclusive or marginal result
    is_liveness_marginal: bool = False

    @property
    def hint_reason(self) -> Reason | None:
        """What the visitor must correct before this face can be granted, or None."""
        liveness_hint = self.liveness_hint if self.liveness is Liveness.INCONCLUSIVE else None
        return self.face_observation.rejection_reason or liveness_hint

    def require_conclusive_liveness(self) -> Observation:
        """Return the observation with a marginally live result changed to inconclusive."""
        return replace(self, liveness=Liveness.INCONCLUSIVE) if self.is_liveness_marginal else self


@dataclass(frozen=True, slots=True)
class DecisionSettings:
    mode: Mode = Mode.DOOR
    requires_liveness: bool = True
    max_distance_m: float = 1.5

    def create_refusal(self, reason: Reason) -> Decision:
        return Decision(Outcome.DENIED if self.mode is Mode.DOOR else Outcome.SEEN, reason)

    def create_decision(self, match: MatchResult, liveness: Liveness) -> Decision:
        """Combine a match result with its liveness. No other function creates a grant."""
        reason = get_denial_reason(liveness, self.mode, is_required=self.requires_liveness) or match.reason
        is_granted = self.mode is Mode.DOOR and reason is Reason.MATCH
        outcome = Outcome.GRANTED if is_granted else self.create_refusal(reason).outcome
        return Decision(outcome, reason, match.person, match.score, liveness)


@dataclass(frozen=True, slots=True, eq=False)
class Pipeline:
    """Keeps no state between frames. Its decisions are before policy."""

    detector: Detector
    gallery: Gallery
    settings: DecisionSettings
    warning: str | None = None  # about the configuration, for the status and for `kiosk doctor`

    def analyze_frame(self, frame: Frame, limit: int = 1) -> tuple[Observation, ...]:
        """Return an observation for each of at most `limit` heads, the nearest first."""
        return tuple(self.analyze_face(face, frame.time_s) for face in self.find_faces(frame, limit))

    def find_faces(self, frame: Frame, limit: int = 1) -> list[FaceObservation]:
        """Run the stages of `analyze_frame` that do not use the gallery."""
        return find_faces(frame, self.detector, limit, self.settings.max_distance_m)

    def analyze_face(self, face_observation: FaceObservation, time_s: float = 0.0) -> Observation:
        """Run the remaining stages of `analyze_frame`. A face that fails a quality check is also scored."""
        if face_observation.face is None:
            return Observation(time_s, face_observation, self.gallery.threshold)
        observation = self.match_probe(face_observation, face_observation.face, time_s)
        evidence = LivenessEvidence().add_frame(self.measure_depth(face_observation))
        return self.add_liveness(observation, evidence)

    def measure_depth(self, face_observation: FaceObservation) -> DepthMeasurement | None:
        """Return None without usable depth, as for a face that monitor mode names beyond `max_distance_m`."""
        is_in_range = (face_observation.distance_m or 0) <= self.settings.max_distance_m
        return measure_depth(face_observation) if is_in_range else None

    def match_probe(
        self, face_observation: FaceObservation, probe: CanonicalFace, time_s: float
    ) -> Observation:
        """Search with `probe`, which may average several frames. The result's liveness is `unchecked`."""
        search = self.gallery.search(probe)
        return Observation(time_s, face_observation, search.threshold, MappingProxyType(search.scores))

    def add_liveness(self, observation: Observation, evidence: LivenessEvidence) -> Observation:
        """Return `observation` with the assessment of `evidence`, whose newest frame is the observed one."""
        person = select_match(observation.scores or {}, observation.threshold).person
        result = assess_liveness(evidence, self.gallery.get_reliefs(person) if person else ())
        return replace(
            observation,
            liveness=result.liveness,
            liveness_checks=result.checks,
            liveness_hint=result.hint,
            is_liveness_marginal=result.is_marginal,
        )

    def decide_still(self, observation: Observation | None) -> Decision:
        """Decide on one observation, or on a still without a head. `scores` is set if there is a face."""
        if observation is None:
            return self.settings.create_refusal(Reason.NO_FACE)
        scores = None if observation.scores is None else dict(observation.scores)
        match = select_match(scores or {}, observation.threshold)
        if reason := observation.face_observation.rejection_reason:
            decision = self.settings.create_refusal(reason)
        else:
            decision = self.settings.create_decision(match, observation.liveness)
        return replace(decision, score=match.score, time_s=observation.time_s, scores=scores)

    def identify(self, frame: Frame) -> Decision:
        """Decide on the nearest person in a still."""
        nearest = next(iter(self.analyze_frame(frame)), None)
        return replace(self.decide_still(nearest), time_s=frame.time_s)


def create_detector(models: Models | None) -> Detector:
    """Return YuNet or, without the models, the AdaBoost cascade."""
    return YuNetDetector(models.detector) if models else CascadeDetector()


def create_pipeline(
    settings: RecognitionConfig,
    models: Path | Models | None = None,
    mode: Mode = Mode.DOOR,
    *,
    detector: Detector | None = None,
) -> Pipeline:
    """Return a pipeline with an empty gallery.

    `models` is the models directory, or loaded models that several pipelines share.
    """
    scheme = get_scheme(settings.scheme)
    profile = load_profile(scheme.name, settings.calibration)
    if settings.stranger_rate < profile.least_stranger_rate:
        raise KioskError(
            f"recognition.stranger_rate: {settings.calibration} supports no rate "
            f"below {profile.least_stranger_rate:g}"
        )
    extractor = TemplateExtractor(scheme, Models.load(models) if isinstance(models, Path) else models)
    return Pipeline(
        detector or create_detector(extractor.models if extractor.network else None),
        Gallery(extractor, profile.pairings, settings.stranger_rate),
        DecisionSettings(mode, settings.liveness, settings.max_distance_m),
        get_profile_warning(profile, settings.calibration),
    )
