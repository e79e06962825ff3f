"""The intermediate results of the decision on one frame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kiosk.decisions import Decision, Outcome
from kiosk.face.canonical import CanonicalFace
from kiosk.face.checks import Check
from kiosk.face.observation import FaceObservation
from kiosk.features.schemes import TERMS
from kiosk.features.templates import NETWORK_KEY, Templates, has_depth
from kiosk.frames import Frame
from kiosk.gallery.fusion import get_pairing_name
from kiosk.gallery.gallery import MIN_MATCH_MARGIN
from kiosk.pipeline import Observation
from kiosk.recognizer import Recognizer

MAX_CANDIDATES = 3


class TableRow(NamedTuple):
    cells: Sequence[str]
    has_passed: bool | None = None


@dataclass(frozen=True, slots=True)
class Candidate:
    person: str
    score: float
    # In standard deviations above the impostor mean, except the network's, which is a cosine.
    extractor_scores: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Inspection:
    frame: Frame
    observation: Observation | None
    decision: Decision
    threshold: float
    candidates: Sequence[Candidate]

    @property
    def face_observation(self) -> FaceObservation | None:
        return self.observation.face_observation if self.observation else None

    @property
    def checks(self) -> Sequence[Check]:
        """The quality checks, followed by the liveness checks if liveness was measured."""
        if not self.observation:
            return ()
        return (*self.observation.face_observation.checks, *self.observation.liveness_checks)

    def to_record(self) -> dict[str, object]:
        pose = self.face_observation.pose if self.face_observation else None
        decision_fields = "outcome", "reason", "person", "score", "liveness"
        return {
            **{name: getattr(self.decision, name) for name in decision_fields},
            "threshold": self.threshold,
            "nose_mm": pose and pose.nose_mm.tolist(),
            "pose_deg": pose and {"yaw": pose.yaw_deg, "pitch": pose.pitch_deg, "roll": pose.roll_deg},
            "checks": [
                {
                    "name": check.name,
                    "value": float(check.value),
                    "limit": check.limit,
                    "passed": check.has_passed,
                }
                for check in self.checks
            ],
            "candidates": [
                {"person": candidate.person, "score": candidate.score, **candidate.extractor_scores}
                for candidate in self.candidates
            ],
        }

    def format_headline(self) -> TableRow:
        decision = self.decision
        text = f"{decision.outcome} ({decision.reason})  {decision.person or ''}".rstrip()
        return TableRow([text], decision.outcome is Outcome.GRANTED)

    def format_findings(self) -> Iterator[str]:
        if not self.observation:
            yield "no head or face was found"
            return
        face_observation = self.observation.face_observation
        if pose := face_observation.pose:
            x, y, z = pose.nose_mm
            yield (
                f"nose tip at ({x:.0f}, {y:.0f}, {z:.0f}) mm; yaw {pose.yaw_deg:.0f}, "
                f"pitch {pose.pitch_deg:.0f} and roll {pose.roll_deg:.0f} degrees"
            )
        if not face_observation.face:
            yield "a head-sized object was found, but no face on it"
            return
        if not pose:
            has_distance = bool(face_observation.distance_m)
            yield "the depth does not fit a head" if has_distance else "no depth: analysed as a photo"
        yield f"liveness: {self.observation.liveness}"
        if self.candidates:
            yield (
                f"a match is the only score of {self.threshold:.2f} or more, "
                f"and leads by {MIN_MATCH_MARGIN:g}"
            )
        else:
            yield "the gallery is empty"

    def build_tables(self) -> list[list[TableRow]]:
        """Return the tables that have data. The first row of each is its header."""
        check_rows = [TableRow(["gate", "value", "limit", "result"])]
        for check in self.checks:
            limit = f"{'at least' if check.is_minimum else 'at most'} {check.limit:g}"
            result = "passed" if check.has_passed else f"FAILED: {check.reason}"
            check_rows.append(TableRow([check.name, f"{check.value:.2f}", limit, result], check.has_passed))
        names = list(
            dict.fromkeys(name for candidate in self.candidates for name in candidate.extractor_scores)
        )
        headers = (f"{name} cosine" if name == NETWORK_KEY else name for name in names)
        score_rows = [TableRow(["candidate", "score", *headers])]
        for candidate in self.candidates:
            scores = candidate.extractor_scores
            cells = (f"{scores[name]:.2f}" if name in scores else "-" for name in names)
            score_rows.append(TableRow([candidate.person, f"{candidate.score:.2f}", *cells]))
        return [table for table in (check_rows, score_rows) if len(table) > 1]


def inspect_frame(recognizer: Recognizer, frame: Frame) -> Inspection:
    """Decide as `recognizer.identify` does, and keep the observation that the decision was made from."""
    recognizer.refresh()
    observation = next(iter(recognizer.pipeline.analyze_frame(frame)), None)
    decision = recognizer.policy.evaluate_decision(recognizer.pipeline.decide_still(observation))
    candidates = []
    if observation and observation.face_observation.face and decision.scores:
        probe = recognizer.gallery.extractor.extract_probe(observation.face_observation.face)
        best_scores = sorted(decision.scores.items(), key=lambda item: -item[1])[:MAX_CANDIDATES]
        candidates = [
            Candidate(person, score, _compute_extractor_scores(recognizer, probe, person))
            for person, score in best_scores
        ]
    return Inspection(frame, observation, decision, recognizer.gallery.threshold, candidates)


def _compute_extractor_scores(recognizer: Recognizer, probe: Templates, person: str) -> dict[str, float]:
    """Return each extractor's best result over the stored faces of `person`."""
    gallery, faces = recognizer.gallery, recognizer.store.faces
    network = gallery.extractor.network
    scores: dict[str, float] = {}
    for face_data in filter(None, map(faces.get_data, faces.get_origins(person))):
        reference = gallery.extractor.extract_reference(CanonicalFace.from_bytes(face_data))
        fusion = gallery.fusions[get_pairing_name(has_depth(probe), has_depth(reference), bool(network))]
        for name, weight in fusion.weights.items():
            raw_score = float(TERMS[name].extractor.compare(probe[name], reference[name][None])[0])
            scores[name] = max((raw_score - weight.mean) / weight.spread, scores.get(name, -np.inf))
        if network:
            similarity = float(network.compare(probe[NETWORK_KEY], reference[NETWORK_KEY][None])[0])
            scores[NETWORK_KEY] = max(similarity, scores.get(NETWORK_KEY, -np.inf))
    return scores
