"""Door-mode tracking, on simulated frames."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

from kiosk.decisions import Decision, Hint
from kiosk.enrolment.poses import PoseCollector
from kiosk.pipeline import DecisionSettings, Pipeline
from kiosk.simulator import Pose, empty, enrolment, print_visit, queue, still, swap, visit
from kiosk.visits.context import TrackingContext
from kiosk.visits.door import DoorTracker
from tests.support.door import DETECTOR, Sample, create_enrolled_pipeline
from tests.support.scenes import create_passing_scene, create_side_by_side_scene

GRANTED, UNKNOWN = ("granted", "match", "staff-1"), ("denied", "unknown", None)
EMPTY_FRAME = empty()[0]


@pytest.fixture(scope="module")
def door_pipeline():
    pose = Pose(distance_m=0.55)  # as in `enrolment`
    return create_enrolled_pipeline([Sample(f"staff-{person}", still(person, pose)) for person in (1, 2, 3)])


def run_tracker(pipeline, frames, **settings):
    tracker = DoorTracker(TrackingContext(replace(pipeline, settings=DecisionSettings(**settings))))
    timed_frames = (replace(frame, time_s=index / 30) for index, frame in enumerate(frames))
    return [*chain.from_iterable(map(tracker.track_frame, timed_frames)), *tracker.close_tracks()]


def collect_decisions(pipeline, frames, **settings):
    decisions = [
        result for result in run_tracker(pipeline, frames, **settings) if isinstance(result, Decision)
    ]
    return [(decision.outcome, decision.reason, decision.person) for decision in decisions]


def render_frames(person, frame_count, **pose):
    return [still(person, Pose(**pose), seed=seed + 1) for seed in range(frame_count)]


def test_each_visit_gets_one_decision(door_pipeline):
    scene = visit(1, stay_s=0.5) + visit(1, stay_s=0.5) + visit(9, stay_s=0.5)
    assert collect_decisions(door_pipeline, scene) == [GRANTED, GRANTED, UNKNOWN]


def test_a_cooperative_visitor_is_granted_on_the_third_frame(door_pipeline):
    assert collect_decisions(door_pipeline, render_frames(1, 2)) == []
    assert collect_decisions(door_pipeline, render_frames(1, 3)) == [GRANTED]


def test_a_near_frontal_impostor_is_rejected_on_the_sixth_frame(door_pipeline):
    (refusal,) = run_tracker(door_pipeline, render_frames(9, 12))
    assert (refusal.reason, refusal.time_s) == ("unknown", 5 / 30)


@pytest.mark.parametrize(
    "poses",
    [
        [Pose(yaw_deg=25)] * 9,
        [Pose(distance_m=1.2)] * 9,
        [Pose(distance_m=0.95 - 0.02 * step) for step in range(9)],
    ],
    ids=["turned", "far", "walking"],
)
def test_a_poor_view_prevents_early_rejection(door_pipeline, poses):
    frames = [still(9, pose, seed=seed) for seed, pose in enumerate(poses, 1)]
    (refusal,) = (result for result in run_tracker(door_pipeline, frames) if isinstance(result, Decision))
    assert (refusal.outcome, refusal.time_s) == ("denied", 8 / 30)


def test_an_absence_below_the_track_timeout_starts_no_new_visit(door_pipeline):
    frames = render_frames(1, 5) + [EMPTY_FRAME] * 8 + render_frames(1, 5)
    assert collect_decisions(door_pipeline, frames) == [GRANTED]


def test_a_long_static_scene_does_not_delay_the_next_visit(door_pipeline):
    (grant,) = run_tracker(door_pipeline, [EMPTY_FRAME] * 300 + render_frames(1, 3))
    assert (grant.outcome, grant.time_s) == ("granted", 302 / 30)


def test_a_rejected_impostor_who_stays_gets_no_second_attempt(door_pipeline):
    assert collect_decisions(door_pipeline, render_frames(9, 10) * 20) == [UNKNOWN]


def test_isolated_matching_frames_do_not_identify_an_impostor(door_pipeline):
    assert collect_decisions(door_pipeline, (render_frames(9, 4) + render_frames(1, 2)) * 5) == [UNKNOWN]


def test_an_impostor_does_not_inherit_the_previous_persons_frames(door_pipeline):
    assert collect_decisions(door_pipeline, render_frames(1, 2) + render_frames(9, 12)) == [UNKNOWN]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (1, 9, [GRANTED, UNKNOWN]),
        (9, 1, [UNKNOWN, GRANTED]),
        (9, 10, [UNKNOWN, UNKNOWN]),
        (1, 2, [GRANTED, ("granted", "match", "staff-2")]),
    ],
)
def test_a_change_of_person_on_one_track_starts_a_new_visit(door_pipeline, first, second, expected):
    assert collect_decisions(door_pipeline, render_frames(first, 12) + render_frames(second, 12)) == expected
    assert collect_decisions(door_pipeline, swap(first, second)) == expected


@pytest.mark.parametrize(
    ("people", "expected"), [((1, 2), [GRANTED, ("granted", "match", "staff-2")]), ((9, 10), [UNKNOWN] * 2)]
)
def test_two_people_side_by_side_get_one_decision_each(door_pipeline, people, expected):
    frames = list(create_side_by_side_scene(*people, seconds=1, period_s=1)) * 8
    assert sorted(collect_decisions(door_pipeline, frames)) == expected


@pytest.mark.parametrize(("person", "speed_m_per_s", "yaw_deg"), [(1, 1.2, 0), (9, 0.6, 0), (1, 1.0, 70)])
def test_a_passer_by_gets_no_decision(door_pipeline, person, speed_m_per_s, yaw_deg):
    scene = create_passing_scene(person, speed_m_per_s=speed_m_per_s, yaw_deg=yaw_deg)
    assert collect_decisions(door_pipeline, scene) == []


def test_a_passer_by_who_stops_is_granted(door_pipeline):
    scene = create_passing_scene(1, distance_m=0.7, speed_m_per_s=1.4, stop_s=0.4)
    assert collect_decisions(door_pipeline, scene) == [GRANTED]


@pytest.mark.parametrize(("person", "max_search_count"), [(1, 3), (9, 3)])
def test_a_standing_visitor_causes_few_gallery_searches(door_pipeline, monkeypatch, person, max_search_count):
    search_times_s, match_probe = [], Pipeline.match_probe

    def record_search(pipeline, face_observation, probe, time_s):
        search_times_s.append(time_s)
        return match_probe(pipeline, face_observation, probe, time_s)

    monkeypatch.setattr(Pipeline, "match_probe", record_search)
    assert len(collect_decisions(door_pipeline, render_frames(person, 6) * 15)) == 1
    assert len(search_times_s) <= max_search_count


def test_a_new_pipeline_and_gallery_keep_the_decision_and_the_attempt_count(door_pipeline):
    tracker = DoorTracker(TrackingContext(door_pipeline))
    frames = render_frames(10, 6) * 2 + render_frames(9, 6) * 3 + render_frames(9, 6, yaw_deg=30) * 3
    decisions = []
    for index, frame in enumerate(frames):
        if index == 30:
            tracker.replace_pipeline(create_enrolled_pipeline([Sample("new", still(9))]))
        decisions += tracker.track_frame(replace(frame, time_s=index / 30))
    assert [(decision.reason, decision.visit) for decision in decisions] == [("unknown", 1), ("unknown", 2)]
    assert [track.visit.attempt for track in tracker.visible_tracks] == [2]


@pytest.mark.parametrize(
    ("increases", "expected"),
    [
        ({None: 1.0}, GRANTED),
        ({"staff-2": 99.0}, GRANTED),
        ({None: 99.0}, UNKNOWN),
        ({"staff-1": 99.0}, UNKNOWN),
    ],
)
def test_an_escalation_raises_the_threshold_of_the_door_or_of_one_person(door_pipeline, increases, expected):
    tracker = DoorTracker(TrackingContext(door_pipeline, increases))
    frames = [
        replace(frame, time_s=index / 30) for index, frame in enumerate(render_frames(1, 6, distance_m=0.55))
    ]
    (decision,) = chain.from_iterable(map(tracker.track_frame, frames))
    assert (decision.outcome, decision.reason, decision.person) == expected


@pytest.mark.parametrize("min_range_m", [0.34, None])
@pytest.mark.parametrize("distance_m", [0.31])
def test_a_face_within_the_minimum_range_is_told_to_step_back(door_pipeline, distance_m, min_range_m):
    frame = still(1, Pose(distance_m))
    depth = np.where(frame.depth < 340, 0, frame.depth).astype(np.uint16)
    frame = replace(frame, depth=depth, intrinsics=replace(frame.intrinsics, min_range_m=min_range_m))
    assert door_pipeline.identify(frame).reason == "too_close"
    hint, refusal = run_tracker(door_pipeline, [frame] * 10)
    assert (hint.reason, refusal.reason) == ("too_close", "too_close")


def test_an_enrolled_person_behind_an_impostor_is_not_granted(door_pipeline):
    assert collect_decisions(door_pipeline, queue(9, 1)) == [UNKNOWN]


@pytest.mark.parametrize(("kind", "reason"), [("flat", "spoof"), ("wrapped", "inconclusive")])
def test_a_print_is_denied_once_with_the_id_of_its_subject(door_pipeline, kind, reason):
    scene = print_visit(1, kind, stay_s=0.7)
    assert collect_decisions(door_pipeline, scene) == [("denied", reason, "staff-1")]


def test_a_print_too_distorted_to_match_is_denied_once(door_pipeline):
    decisions = collect_decisions(door_pipeline, print_visit(1, "ball"))
    assert [decision[:2] for decision in decisions] == [("denied", "spoof")]


def test_a_print_alternating_with_a_live_impostor_is_denied(door_pipeline):
    print_frame = print_visit(1)[45]
    frames = [frame for impostor_frame in render_frames(9, 15) for frame in (impostor_frame, print_frame)]
    assert {outcome for outcome, _, _ in collect_decisions(door_pipeline, frames)} == {"denied"}


def test_missing_depth_is_denied_unless_liveness_is_disabled(door_pipeline):
    frames = [replace(frame, depth=None) for frame in render_frames(1, 5)]
    assert collect_decisions(door_pipeline, frames) == [("denied", "no_depth", "staff-1")]
    assert collect_decisions(door_pipeline, frames, requires_liveness=False) == [GRANTED]


def test_a_turned_head_gets_a_hint_and_then_a_refusal(door_pipeline):
    hint, refusal = run_tracker(door_pipeline, render_frames(1, 15, yaw_deg=55))
    assert (type(hint), hint.reason, hint.visit) == (Hint, "turn_to_camera", refusal.visit)
    assert (refusal.outcome, refusal.reason, refusal.person) == ("denied", "turn_to_camera", None)


def test_a_person_out_of_range_gets_no_decision(door_pipeline):
    assert collect_decisions(door_pipeline, render_frames(1, 15, distance_m=1.1), max_distance_m=0.9) == []


def test_an_empty_gallery_gives_unknown():
    assert collect_decisions(create_enrolled_pipeline([]), render_frames(1, 5)) == [UNKNOWN]


def test_guided_enrolment_collects_five_poses():
    collector = PoseCollector(DETECTOR)
    hints = [collector.add_frame(frame) for frame in enrolment(1)]
    assert (collector.is_complete, len(collector.faces)) == (True, 5)
    assert "turn your head a little to your left" in hints


def test_guided_enrolment_rejects_a_print_and_a_second_person():
    collector = PoseCollector(DETECTOR)
    assert collector.add_frame(print_visit(1)[45]) == "this is not a real face"
    collector.add_frame(still(1))
    assert collector.add_frame(still(2, Pose(yaw_deg=17))) == "only one person, please"
    assert len(collector.faces) == 1
