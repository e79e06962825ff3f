"""The visit state machine, driven by timelines of synthetic observations at 10 frames a second."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiosk.decisions import Liveness, Mode, Reason
from kiosk.face.canonical import CanonicalFace
from kiosk.face.checks import Check
from kiosk.face.detector import Box
from kiosk.face.observation import FaceObservation
from kiosk.face.pose import Pose, compute_frontal_rotation
from kiosk.pipeline import DecisionSettings, Observation
from kiosk.visits.accumulator import ScoreAccumulator
from kiosk.visits.visit import Visit

THRESHOLD = 5.0
DOOR, MONITOR = DecisionSettings(), DecisionSettings(Mode.MONITOR)
NOSE_MM = np.array([0.0, 0.0, 700.0])
FRONTAL_POSE = Pose(compute_frontal_rotation(NOSE_MM), NOSE_MM)
EMPTY_FACE = CanonicalFace(np.empty(0), None, np.empty(0), np.empty(0))  # a visit reads no pixels


def create_observation(liveness=Liveness.LIVE, *, distance_m=0.7, failed_check=None, **scores):
    checks = (Check("test check", 0, 1, True, failed_check),) if failed_check else ()
    face_observation = FaceObservation(Box(0, 0, 1, 1), distance_m, EMPTY_FACE, checks, FRONTAL_POSE)
    return Observation(0.0, face_observation, THRESHOLD, scores, liveness)


def run_timeline(observations, settings=DOOR, attempt=1):
    """Return each decision as (frame index or "close", outcome, reason, person)."""
    visit = Visit(settings, attempt)
    decisions = {
        index: visit.update(replace(observation, time_s=index / 10))
        for index, observation in enumerate(observations)
    }
    decisions["close"] = visit.close()
    return [
        (key, decision.outcome, decision.reason, decision.person)
        for key, decision in decisions.items()
        if decision
    ]


GENUINE, IMPOSTOR, NEAR_MISS = (create_observation(alice=score) for score in (8.0, 0.0, 4.0))
PRINT, NO_DEPTH, NOISY = (
    create_observation(liveness, alice=8.0)
    for liveness in (Liveness.SPOOF, Liveness.UNCHECKED, Liveness.INCONCLUSIVE)
)
TOO_DARK, TOO_FAR = (
    create_observation(failed_check=reason, alice=8.0) for reason in (Reason.TOO_DARK, Reason.TOO_FAR)
)
APPROACH = [create_observation(distance_m=0.99 - 0.01 * index, alice=0.0) for index in range(30)]


@pytest.mark.parametrize(
    ("timeline", "expected"),
    [
        pytest.param([GENUINE] * 2, [], id="two frames are too few"),
        pytest.param([GENUINE] * 40, [(2, "granted", "match", "alice")], id="one grant, at the third frame"),
        pytest.param([NEAR_MISS] * 40, [(25, "denied", "unknown", None)], id="timeout"),
        pytest.param(
            [TOO_DARK] * 5 + [NEAR_MISS] * 40,
            [(30, "denied", "unknown", None)],
            id="the timeout starts at the first usable frame",
        ),
        pytest.param([NEAR_MISS] * 4, [("close", "denied", "unknown", None)], id="departure"),
        pytest.param(
            [IMPOSTOR] * 6 + [GENUINE] * 40, [(5, "denied", "unknown", None)], id="early rejection is final"
        ),
        pytest.param(APPROACH, [(25, "denied", "unknown", None)], id="no early rejection while walking"),
        pytest.param(
            [NEAR_MISS] + [IMPOSTOR] * 40,
            [(25, "denied", "unknown", None)],
            id="no early rejection after a score near the threshold",
        ),
        pytest.param(
            [IMPOSTOR, IMPOSTOR, create_observation(alice=60.0)],
            [("close", "denied", "unknown", None)],
            id="one outlier does not dominate the mean",
        ),
        pytest.param(
            [GENUINE, GENUINE, NEAR_MISS],
            [("close", "denied", "unknown", None)],
            id="a grant needs the current frame, and closing never grants",
        ),
        pytest.param(
            [create_observation(alice=8.0, bob=7.5)] * 3,
            [("close", "denied", "ambiguous", None)],
            id="two matches",
        ),
        pytest.param([PRINT] * 40, [(25, "denied", "spoof", "alice")], id="print"),
        pytest.param([NO_DEPTH] * 40, [(25, "denied", "no_depth", "alice")], id="no depth"),
        pytest.param(
            [PRINT] * 2 + [GENUINE] * 10, [(6, "granted", "match", "alice")], id="70% of frames must be live"
        ),
        pytest.param([NOISY] * 40, [(25, "denied", "inconclusive", "alice")], id="inconclusive"),
        pytest.param(
            [NOISY] * 15 + [GENUINE] * 9,
            [(17, "granted", "match", "alice")],
            id="three live frames suffice after inconclusive frames",
        ),
        pytest.param(
            [NOISY] * 15 + [NEAR_MISS] * 2 + [create_observation(alice=5.5)],
            [("close", "denied", "unknown", None)],
            id="inconclusive frames do not raise the score of live frames",
        ),
        pytest.param([TOO_DARK] * 9, [], id="nine rejected frames are a passer-by"),
        pytest.param([TOO_DARK] * 10, [("close", "denied", "too_dark", None)], id="ten rejected frames"),
        pytest.param([TOO_FAR] * 40, [], id="out of range"),
    ],
)
def test_a_door_timeline_gives_the_expected_decision(timeline, expected):
    assert run_timeline(timeline) == expected


def test_a_passer_by_is_decided_only_on_stopping():
    visit = Visit(DOOR)
    assert not any(visit.update(GENUINE, is_passing=True) for _ in range(5))
    assert visit.update(GENUINE).outcome == "granted"


def test_a_passer_by_gets_no_refusal_at_close():
    visit = Visit(DOOR)
    for observation in [IMPOSTOR, TOO_DARK] * 20:
        visit.update(observation, is_passing=True)
    assert visit.close() is None


@pytest.mark.parametrize(("step_m", "expected_index"), [(0.0, 25), (0.01, 60)])
def test_approaching_extends_the_timeout_of_an_inconclusive_visit(step_m, expected_index):
    timeline = [
        create_observation(Liveness.INCONCLUSIVE, distance_m=1.5 - step_m * index, alice=8.0)
        for index in range(80)
    ]
    assert run_timeline(timeline) == [(expected_index, "denied", "inconclusive", "alice")]


def test_monitor_mode_names_a_face_at_once_if_the_source_has_no_depth():
    timeline = [create_observation(Liveness.UNCHECKED, distance_m=None, alice=8.0)] * 40
    assert run_timeline(timeline, MONITOR) == [(2, "seen", "match", "alice")]


def test_liveness_can_be_disabled():
    settings = DecisionSettings(requires_liveness=False)
    assert run_timeline([NO_DEPTH] * 3, settings) == [(2, "granted", "match", "alice")]


def test_a_later_attempt_has_a_higher_threshold():
    timeline = [create_observation(alice=5.5)] * 3
    assert run_timeline(timeline) == [(2, "granted", "match", "alice")]
    assert run_timeline(timeline, attempt=2) == [("close", "denied", "unknown", None)]


def test_monitor_mode_waits_for_the_timeout_only_for_a_distant_face():
    assert run_timeline([GENUINE] * 40, MONITOR) == [(2, "seen", "match", "alice")]
    assert run_timeline([NO_DEPTH] * 40, MONITOR) == [(25, "seen", "match", "alice")]
    assert run_timeline([NO_DEPTH] * 5 + [GENUINE] * 5, MONITOR) == [(7, "seen", "match", "alice")]


def test_frames_of_another_person_lower_the_mean():
    visit = Visit(DOOR)
    for _ in range(2):
        visit.record_mismatch(GENUINE)
    assert [bool(visit.update(GENUINE)) for _ in range(4)] == [False, False, False, True]


def test_a_mismatch_among_distant_frames_does_not_lower_the_mean_of_near_frames():
    visit = Visit(MONITOR)
    visit.update(NO_DEPTH)
    visit.record_mismatch(NO_DEPTH)
    assert [visit.update(GENUINE) for _ in range(3)][-1].score == 8.0


def test_a_decision_at_close_has_the_time_of_the_last_observation():
    visit = Visit(DOOR)
    for time_s in 7.0, 7.1, 7.2:
        visit.update(replace(NEAR_MISS, time_s=time_s))
    assert visit.close().time_s == 7.2


@given(
    st.lists(st.sampled_from([GENUINE, IMPOSTOR, NEAR_MISS, PRINT, NO_DEPTH, NOISY, TOO_DARK]), max_size=40)
)
def test_any_timeline_gives_at_most_one_decision_and_grants_only_on_a_live_match(timeline):
    decisions = run_timeline(timeline)
    assert len(decisions) <= 1
    assert all(timeline[index] is GENUINE for index, outcome, _, _ in decisions if outcome == "granted")


@given(st.lists(st.tuples(st.floats(-5, 60), st.sampled_from(Liveness)), min_size=1, max_size=40))
def test_the_accumulator_matches_only_if_most_frames_are_live_and_positive(frames):
    accumulator = ScoreAccumulator()
    for score, liveness in frames:
        accumulator.add_frame({"alice": score}, liveness, 0.7, THRESHOLD)
    if accumulator.liveness == "live" and accumulator.select_match(THRESHOLD, live_only=True).person:
        frames = [(score, liveness) for score, liveness in frames if liveness != "inconclusive"]
        assert len(frames) >= 3
        assert sum(score > 0 and liveness == "live" for score, liveness in frames) >= 0.6 * len(frames)
