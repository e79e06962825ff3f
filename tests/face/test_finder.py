from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiosk import Frame, Intrinsics
from kiosk.face.finder import find_faces
from kiosk.face.heads import CoarseDepthMap
from kiosk.liveness import assess_face_liveness
from kiosk.simulator import D435_CAMERA, Pose, Sensor, empty, print_attack, queue, still
from kiosk.sources import open_source
from tests.support.door import DETECTOR, measure_pose_errors


def find_one_face(frame, **options):
    (observation,) = find_faces(frame, DETECTOR, **options)
    return observation


def assess_frame(frame):
    return assess_face_liveness(find_one_face(frame))


@pytest.mark.parametrize(("yaw", "pitch", "roll"), [(0, 0, 0), (25, 0, 0), (-20, 12, 0), (0, -15, 12)])
def test_the_pose_is_measured(yaw, pitch, roll):
    observation = find_one_face(still(1, Pose(yaw_deg=yaw, pitch_deg=pitch, roll_deg=roll), seed=3))
    pose = observation.pose
    assert (pose.yaw_deg, pose.pitch_deg, pose.roll_deg) == pytest.approx((yaw, pitch, roll), abs=6)
    assert (observation.rejection_reason, assess_face_liveness(observation)) == (None, "live")


@pytest.mark.parametrize(
    "options",
    [{"sensor": Sensor(0.08)}, {"hair": True, "cap": True, "sensor": Sensor(0.08, spikes=0.002, holes=0.02)}],
    ids=["bare", "cluttered"],
)
def test_nose_tip_and_pose_errors_are_small_on_independent_heads(data_directory, options):
    errors = measure_pose_errors(data_directory, range(300, 330), **options)
    nose_error_mm, rotation_error_deg = np.median(errors, axis=0)
    assert nose_error_mm <= 3
    assert rotation_error_deg <= 3


def test_an_empty_room_has_no_face():
    assert find_faces(empty()[0], DETECTOR) == []


@pytest.mark.parametrize(("width_px", "height_px"), [(60, 60), (40, 220)], ids=["ball", "ankle"])
def test_a_skin_coloured_ellipsoid_is_no_face(width_px, height_px):
    room = empty()[0]
    y, x = np.ogrid[-240:240, -320:320]
    height = np.sqrt(np.maximum(0, 1 - (x / width_px) ** 2 - (y / height_px) ** 2))
    color = np.where(height[..., None] > 0, height[..., None] * (225, 180, 150), room.color).astype(np.uint8)
    depth = np.where(height > 0, 900 - 1.4 * width_px * height, room.depth).astype(np.uint16)
    observations = find_faces(Frame(color, depth, room.intrinsics), DETECTOR)
    assert not any(observation.face for observation in observations)


@pytest.mark.parametrize(
    ("pose", "gain", "reason"),
    [
        (Pose(yaw_deg=55), 1, "turn_to_camera"),
        (Pose(distance_m=1.0), 0.06, "too_dark"),
        (Pose(), 0, "too_dark"),
        (Pose(), 12, "too_bright"),
    ],
)
def test_a_failed_quality_check_gives_its_reason(pose, gain, reason):
    frame = still(2, pose)
    frame = replace(frame, color=cv2.convertScaleAbs(frame.color, alpha=gain))
    assert find_one_face(frame).rejection_reason == reason


def test_the_maximum_distance_is_configurable():
    frame = still(2, Pose(distance_m=1.0))
    assert find_one_face(frame).rejection_reason is None
    assert find_one_face(frame, max_distance_m=0.8).rejection_reason == "too_far"


def test_the_depth_unit_is_applied():
    frame = still(1)
    rescaled = Frame(frame.color, frame.depth * np.uint16(10), replace(frame.intrinsics, depth_unit_m=0.0001))
    assert find_one_face(rescaled).distance_m == pytest.approx(find_one_face(frame).distance_m, abs=0.001)


def test_liveness_is_unchecked_without_depth():
    frame = still(1)
    for frame_without_depth in Frame(frame.color), replace(frame, depth=np.zeros_like(frame.depth)):
        observation = find_one_face(frame_without_depth)
        assert (observation.rejection_reason, observation.face.depth_mm) == (None, None)
        assert assess_face_liveness(observation) == "unchecked"


def test_the_nearest_face_is_first():
    nearer, further = find_faces(queue(9, 3)[60], DETECTOR, limit=2)
    assert nearer.distance_m < further.distance_m


@pytest.mark.parametrize("shape", ["head", "body"])
def test_a_nearer_person_without_a_face_takes_precedence(shape):
    frame = still(1, Pose(distance_m=1.1, right_m=0.3))
    y, x = np.ogrid[-240:240, -260:380]
    mask = np.hypot(x / 75, y / 100) < 1 if shape == "head" else (np.abs(x) < 120) & (y < 999)
    color = np.where(mask[..., None], 40, frame.color).astype(np.uint8)
    depth = np.where(mask, 600 + (x**2 + (shape == "head") * y**2) / 160, frame.depth).astype(np.uint16)
    assert find_one_face(frame).rejection_reason is None
    assert find_one_face(Frame(color, depth, frame.intrinsics)).rejection_reason == "no_face"


def test_a_real_cluttered_room_gives_no_false_detection_and_no_miss(data_directory):
    with open_source(data_directory / "realsense" / "single_depth_color_640x480.bag") as source:
        room = next(iter(source))
    assert not any(observation.face for observation in find_faces(room, DETECTOR, limit=8))
    person = still(1, Pose(distance_m=1.1, right_m=-0.2))
    mask = (person.depth > 0) & (person.depth < 1400)
    color, depth = (
        np.where(mask[..., None], person.color, room.color),
        np.where(mask, person.depth, room.depth),
    )
    assert find_one_face(Frame(color, depth, person.intrinsics)).distance_m == pytest.approx(1.1, abs=0.04)


def test_a_corridor_is_not_searched_but_a_print_in_it_is_found():
    wall_depth = (450 * D435_CAMERA.fx / np.abs(np.arange(640) - 320.5)).clip(0, 4000).astype(np.uint16)
    corridor = CoarseDepthMap(np.tile(wall_depth, (480, 1)), D435_CAMERA)
    assert (corridor.find_heads(), corridor.find_search_region(1500)) == ([], None)
    attack = print_attack(still(1), "tilted", 0)
    assert assess_frame(replace(attack, depth=np.minimum(attack.depth, wall_depth))) == "spoof"


def test_a_face_too_near_for_depth_takes_precedence_over_the_face_behind():
    further = still(1, Pose(distance_m=1.1, right_m=0.35))
    nearer = still(2, Pose(distance_m=0.45, right_m=-0.06))
    mask = (nearer.depth < 700) & (np.arange(640) < 400)
    color = np.where(mask[..., None], nearer.color, further.color)
    depth = np.where(mask, 0, further.depth).astype(np.uint16)
    assert assess_frame(Frame(color, depth, D435_CAMERA)) == "unchecked"


@settings(max_examples=60)
@given(st.integers(1, 90), st.integers(1, 90), st.floats(5, 3000), st.integers(1, 65535), st.integers(0, 99))
def test_a_random_image_from_any_camera_raises_nothing_and_is_not_live(
    width, height, focal_px, max_depth, seed
):
    rng = np.random.default_rng(seed)
    surface = cv2.resize(rng.random((6, 6)), (width, height))
    depth = (max_depth * (0.5 + surface / 2) * (surface > seed / 150)).astype(np.uint16)
    color = rng.integers(0, 256, (height, width, 3), np.uint8)
    camera = Intrinsics(width, height, focal_px, focal_px, width / 2, height / 2)
    for frame in Frame(color, depth, camera), Frame(color):
        assert "live" not in map(assess_face_liveness, find_faces(frame, DETECTOR, limit=2))


@pytest.mark.parametrize("right_m", [-0.4, -0.36, 0.36, 0.42])
def test_a_head_cut_by_the_image_edge_gives_at_most_one_face(right_m):
    frame = still(1, Pose(distance_m=0.7, right_m=right_m, up_m=right_m / 2))
    assert sum(observation.face is not None for observation in find_faces(frame, DETECTOR, limit=4)) <= 1
