from dataclasses import FrozenInstanceError, replace
from unittest.mock import create_autospec

import numpy as np
import pytest

from kiosk import Frame
from kiosk.config.schema import RecognitionConfig
from kiosk.face.detector import Box, Detection, Detector
from kiosk.pipeline import DecisionSettings, create_pipeline
from kiosk.simulator import Pose, empty, queue, still
from tests.support.door import Sample, create_enrolled_pipeline


@pytest.fixture(scope="module")
def door_pipeline():
    return create_enrolled_pipeline([Sample(f"staff-{person}", still(person)) for person in (1, 2, 3)])


def test_an_observation_has_the_time_scores_and_liveness_and_is_immutable(door_pipeline):
    (observation,) = door_pipeline.analyze_frame(replace(still(2, seed=1), time_s=4.5))
    assert (observation.time_s, observation.liveness) == (4.5, "live")
    assert observation.scores["staff-2"] > observation.threshold > observation.scores["staff-1"]
    with pytest.raises(FrozenInstanceError):
        observation.liveness = "spoof"
    with pytest.raises(TypeError):
        observation.scores["staff-1"] = 99.0


def test_observations_are_sorted_by_distance(door_pipeline):
    nearer, further = door_pipeline.analyze_frame(queue(9, 3)[60], limit=2)
    assert nearer.face_observation.distance_m < further.face_observation.distance_m


def test_a_frame_without_a_head_has_no_observation_and_is_denied(door_pipeline):
    frame = replace(empty()[0], time_s=2.0)
    decision = door_pipeline.identify(frame)
    assert door_pipeline.analyze_frame(frame) == ()
    assert (decision.outcome, decision.reason, decision.time_s) == ("denied", "no_face", 2.0)


def test_a_still_that_fails_a_quality_check_has_scores_but_no_person(door_pipeline):
    pipeline = replace(door_pipeline, settings=DecisionSettings(max_distance_m=0.9))
    decision = pipeline.identify(still(1, Pose(distance_m=1.0), seed=3))
    assert (decision.reason, decision.person) == ("too_far", None)
    assert max(decision.scores, key=decision.scores.get) == "staff-1"


def test_the_injected_detector_replaces_the_default():
    detector, box = create_autospec(Detector, instance=True), Box(10, 20, 150, 150)
    detector.detect_in_photo.return_value = [Detection(box, 0.9)]
    (observation,) = create_pipeline(RecognitionConfig(), detector=detector).analyze_frame(
        Frame(still(1).color)
    )
    assert observation.face_observation.box == box


def test_a_translated_detection_moves_its_box_and_its_landmarks():
    detection = Detection(Box(1, 2, 30, 30), 0.9, np.ones((5, 2))).translate_by(10, 20)
    assert (detection.box, detection.landmarks.tolist()) == (Box(11, 22, 30, 30), [[11, 21]] * 5)
