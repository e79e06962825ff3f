"""A real visitor who turns their head remains one visitor."""

from dataclasses import replace
from itertools import chain

import cv2
import numpy as np
import pytest

from kiosk import Frame, Intrinsics
from kiosk.config.schema import RecognitionConfig
from kiosk.decisions import Decision
from kiosk.pipeline import create_pipeline
from kiosk.visits.context import TrackingContext
from kiosk.visits.door import DoorTracker
from tests.support.door import load_samples
from tests.support.models import load_models

FPS, FRAMES_PER_POSE, DISTANCE_MM = 8, 12, 750
CAMERA = Intrinsics(width=640, height=480, fx=613, fy=613, cx=320, cy=240, depth_unit_m=0.001)


def centre_head(still):
    """Return the head of a rap3df `still` at the centre of a full frame, at `DISTANCE_MM`."""
    camera, face_depth = still.intrinsics, still.depth[55:95, 45:75]
    face_mm = np.median(face_depth[face_depth > 0])
    scale = CAMERA.fx / camera.fx * face_mm / DISTANCE_MM
    transform = np.array(
        [[scale, 0, CAMERA.cx - scale * camera.cx], [0, scale, CAMERA.cy - scale * camera.cy]]
    )
    color, offsets_mm, coverage = (
        cv2.warpAffine(image, transform, (CAMERA.width, CAMERA.height))
        for image in (still.color, still.depth - face_mm, (abs(still.depth - face_mm) < 200).astype(float))
    )
    is_head = coverage > 0.99
    depth = np.where(is_head, DISTANCE_MM + offsets_mm, 3000).astype(np.uint16)
    return Frame(np.where(is_head[..., None], color, 110), depth, CAMERA)


@pytest.mark.parametrize("person_index", [34, 54, 58])
def test_an_impostor_who_looks_around_gets_one_refusal(data_directory, person_index):
    references = load_samples(data_directory, "enroll")
    pipeline = create_pipeline(RecognitionConfig(), load_models())
    pipeline.gallery.enrol_face("staff", pipeline.find_faces(references[0].frame)[0].face)
    probes = load_samples(data_directory, "probes")
    poses = [centre_head(probe.frame) for probe in probes if probe.person == references[person_index].person]
    frames = (
        replace(poses[index // FRAMES_PER_POSE], time_s=index / FPS)
        for index in range(len(poses) * FRAMES_PER_POSE)
    )
    tracker = DoorTracker(TrackingContext(pipeline))
    results = [*chain.from_iterable(map(tracker.track_frame, frames)), *tracker.close_tracks()]
    assert [result.outcome for result in results if isinstance(result, Decision)] == ["denied"]
