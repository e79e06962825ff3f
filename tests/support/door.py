"""Door-mode metrics on rap3df, shared by the tests and by tools/."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from kiosk.config.schema import RecognitionConfig
from kiosk.decisions import Mode
from kiosk.face.cascade import CascadeDetector
from kiosk.face.finder import find_faces
from kiosk.face.observation import FaceObservation
from kiosk.frames import Frame
from kiosk.pipeline import create_pipeline
from kiosk.simulator import Pose
from kiosk.sources.manifest import read_manifest
from tests.support.ict import render_ict_sample

DETECTOR = CascadeDetector()


@dataclass(frozen=True, eq=False)
class Sample:
    person: str
    frame: Frame
    is_near_frontal: bool = True

    @cached_property
    def face_observation(self) -> FaceObservation | None:
        return next(iter(find_faces(self.frame, DETECTOR)), None)

    def to_photo(self):
        return Sample(self.person, Frame(self.frame.color))

    def decide_with(self, pipeline):
        return pipeline.decide_still(self.face_observation and pipeline.analyze_face(self.face_observation))


@cache
def load_samples(data_directory, manifest_name):
    rows = read_manifest(data_directory / "rap3df" / f"{manifest_name}.csv")
    return [Sample(row.person, row.load_frame(), row.fields.get("near_frontal") != "0") for row in rows]


def create_enrolled_pipeline(references, models=None, mode=Mode.DOOR):
    pipeline = create_pipeline(RecognitionConfig(), models, mode)
    for reference in references:
        pipeline.gallery.enrol_face(reference.person, reference.face_observation.face)
    return pipeline


def measure_recognition(pipeline, probes):
    trials = [(probe, probe.decide_with(pipeline)) for probe in probes]
    frontal_decisions = [decision for probe, decision in trials if probe.is_near_frontal]
    return {
        "rank1": np.mean([_get_best_candidate(decision) == probe.person for probe, decision in trials]),
        "granted": np.mean([decision.outcome == "granted" for decision in frontal_decisions]),
        "called_spoof": np.mean([decision.reason == "spoof" for decision in frontal_decisions]),
        "as_another": sum(decision.person not in (None, probe.person) for probe, decision in trials),
    }


def _get_best_candidate(decision):
    return max(decision.scores, key=decision.scores.get) if decision.scores else None


def count_impostor_grants(references, samples, models=None):
    """Return the grant count and the attempt count of the `samples` whose person is not in `references`."""
    pipeline = create_enrolled_pipeline(references, models)
    enrolled_people = {reference.person for reference in references}
    impostors = [sample for sample in samples if sample.person not in enrolled_people]
    usable_impostors = [
        sample
        for sample in impostors
        if sample.face_observation and not sample.face_observation.rejection_reason
    ]
    return sum(sample.decide_with(pipeline).outcome == "granted" for sample in usable_impostors), len(
        impostors
    )


def measure_pose_errors(data_directory, seeds, **options):
    """Return nose tip (mm) and rotation (degrees) errors on ICT-FaceKit heads within 30 degrees at 0.7 m."""
    errors = []
    for seed in seeds:
        yaw, pitch, roll = np.random.default_rng(seed).uniform(-1, 1, 3) * (30, 20, 10)
        true_pose = Pose(distance_m=0.7, yaw_deg=yaw, pitch_deg=pitch, roll_deg=roll)
        sample = render_ict_sample(data_directory, seed, true_pose, **options)
        if pose := next((observation.pose for observation in find_faces(sample.frame, DETECTOR)), None):
            rotation_error = Rotation.from_matrix(sample.rotation.T @ pose.rotation).magnitude()
            errors.append((np.linalg.norm(pose.nose_mm - sample.nose_tip_mm), np.degrees(rotation_error)))
        else:
            errors.append((999, 180))
    return np.array(errors)
