"""Run schemes over a protocol. Each still is read once, and of an attempt only the scores are kept."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kiosk.config.schema import RecognitionConfig
from kiosk.decisions import Decision
from kiosk.errors import KioskError
from kiosk.evaluation.catalogue import PaperScheme
from kiosk.evaluation.framing import CropFraming
from kiosk.evaluation.metrics import Scores, Trials, compute_ranks
from kiosk.evaluation.papers.channels import (
    DEPTH_WEIGHTS,
    ChannelScorer,
    FusionPlanner,
    ReferenceImages,
    fuse_min_max,
)
from kiosk.evaluation.protocol import EvaluationProtocol, Role, Sample
from kiosk.evaluation.views import StillAnalysis
from kiosk.face.observation import FaceObservation
from kiosk.models import Models
from kiosk.pipeline import Pipeline, create_pipeline

MAX_SCORE_COUNT = 250_000_000  # attempts x people x schemes

type ProgressTracker = Callable[[Sequence[Sample], str], Iterable[Sample]]


@dataclass(frozen=True, slots=True)
class SchemeResult:
    scheme: str
    trials: Trials
    unenrolled_count: int  # people without a usable reference
    settings: Mapping[str, str | float | bool]
    weight_curve: Sequence[float] = ()  # rank-1 at each of `DEPTH_WEIGHTS`; reported, never used for tuning


@dataclass
class Experiment:
    protocol: EvaluationProtocol
    models: Models | None = None
    is_cropped: bool = False
    max_distance_m: float = 1.5
    track_progress: ProgressTracker = lambda samples, _: samples
    read_errors: list[str] = field(default_factory=list)  # one message for each unreadable still

    def run_schemes(self, schemes: Mapping[str, Pipeline | PaperScheme]) -> list[SchemeResult]:
        """Enrol the references and score the attempts. Each pipeline's gallery must be empty."""
        person_indices = {person: index for index, person in enumerate(self.protocol.people)}
        person_count = len(person_indices)
        shape = len(self.protocol.attempts), person_count
        if np.prod(shape) * len(schemes) > MAX_SCORE_COUNT:
            raise KioskError(f"attempts x people x schemes exceeds the limit of {MAX_SCORE_COUNT:,} scores")
        pipelines = {name: scheme for name, scheme in schemes.items() if isinstance(scheme, Pipeline)}
        paper_schemes = {name: scheme for name, scheme in schemes.items() if isinstance(scheme, PaperScheme)}
        references, gallery_people = self._enrol_references(
            list(pipelines.values()), paper_schemes.values(), person_indices
        )
        planner = FusionPlanner(references, person_count)
        plans = {name: planner.create_plan(scheme) for name, scheme in paper_schemes.items()}
        channels = {channel for plan in plans.values() for channel in plan.channels}
        scorers = {channel: ChannelScorer(channel, references, person_count) for channel in channels}
        views = {channel.view for channel in channels}

        scores = {key: np.full(shape, -np.inf, np.float32) for key in (*pipelines, *channels)}
        decisions: dict[str, list[Decision]] = {name: [] for name in pipelines}
        attempts: list[Sample] = []
        for sample in self.track_progress(self.protocol.attempts, "Scoring"):
            still, row_index = self._load_still(sample), len(attempts)
            # An unreadable probe counts as a miss. An unreadable stranger or attack is not a true reject.
            if not still and sample.role is not Role.PROBE:
                continue
            attempts.append(sample)
            images = {view: view(still) if still else None for view in views}
            for channel, scorer in scorers.items():
                scores[channel][row_index] = scorer.compute_scores(images)
            for name, pipeline in pipelines.items():
                face_observation = still.face_observation if still else None
                score_row = scores[name][row_index]
                decisions[name].append(_decide_attempt(pipeline, face_observation, person_indices, score_row))

        scores = {key: rows[: len(attempts)] for key, rows in scores.items()}
        true_indices, results = replace(self.protocol, attempts=attempts).true_indices, {}
        for name, pipeline in pipelines.items():
            trials, gallery = Trials(attempts, true_indices, scores[name], decisions[name]), pipeline.gallery
            settings = {"network": bool(gallery.extractor.network), "threshold": gallery.threshold}
            results[name] = SchemeResult(name, trials, person_count - len(gallery_people), settings)
        for name, plan in plans.items():
            channel_scores = [scores[channel] for channel in plan.channels]
            enrolled = {index for channel in plan.channels for index in scorers[channel].person_indices}
            trials = Trials(attempts, true_indices, plan.fuse_scores(channel_scores))
            curve = () if plan.depth_weight is None else _compute_weight_curve(channel_scores, true_indices)
            results[name] = SchemeResult(name, trials, person_count - len(enrolled), plan.settings, curve)
        return [results[name] for name in schemes]

    def _enrol_references(
        self,
        pipelines: Sequence[Pipeline],
        paper_schemes: Iterable[PaperScheme],
        person_indices: Mapping[str, int],
    ) -> tuple[list[ReferenceImages], set[str]]:
        """Return the reference images for `paper_schemes`, and the people enrolled in `pipelines`."""
        views = {channel.view for scheme in paper_schemes for channel in scheme.intensity + scheme.depth}
        references, gallery_people = [], set()
        for sample in self.track_progress(self.protocol.references, "Enrolling"):
            if still := self._load_still(sample):
                images = {view: view(still) for view in views}
                references.append(ReferenceImages(person_indices[sample.person], images))
                if pipelines and (face := still.enrolment_face):
                    gallery_people.add(sample.person)
                    for pipeline in pipelines:
                        pipeline.gallery.enrol_face(sample.person, face)
        if not references:
            raise KioskError(f"no reference could be read: {self.read_errors[0]}")
        return references, gallery_people

    @cached_property
    def _face_pipeline(self) -> Pipeline:
        """The pipeline that finds each face once for all schemes. Its gallery stays empty."""
        return create_pipeline(RecognitionConfig(max_distance_m=self.max_distance_m), self.models)

    @cached_property
    def _framing(self) -> CropFraming | None:
        return CropFraming.from_references(self.protocol.references) if self.is_cropped else None

    def _load_still(self, sample: Sample) -> StillAnalysis | None:
        try:
            frame = sample.load_frame()
        except KioskError as error:
            self.read_errors.append(str(error))
            return None
        return StillAnalysis(frame, self._face_pipeline, self._framing)


def _decide_attempt(
    pipeline: Pipeline,
    face_observation: FaceObservation | None,
    person_indices: Mapping[str, int],
    score_row: Scores,
) -> Decision:
    """Return the decision without its scores, which are written to `score_row`."""
    decision = pipeline.decide_still(pipeline.analyze_face(face_observation) if face_observation else None)
    for person, score in (decision.scores or {}).items():
        score_row[person_indices[person]] = score
    return replace(decision, scores=None)


def _compute_weight_curve(channel_scores: Sequence[Scores], true_indices: NDArray[np.intp]) -> list[float]:
    is_probe = true_indices >= 0
    intensity, depth = (scores[is_probe] for scores in channel_scores)
    fused_scores = (fuse_min_max(intensity, depth, weight) for weight in DEPTH_WEIGHTS)
    return [float(np.mean(compute_ranks(scores, true_indices[is_probe]) == 1)) for scores in fused_scores]
