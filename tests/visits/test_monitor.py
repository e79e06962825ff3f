from collections import Counter
from itertools import chain, pairwise

import numpy as np
import pytest

from kiosk import Frame, Intrinsics
from kiosk.decisions import Decision, Departure, Mode
from kiosk.simulator import Pose, Sensor, crowd, print_visit, still, visit
from kiosk.visits.context import TrackingContext
from kiosk.visits.monitor import MonitorTracker
from tests.support.door import Sample, create_enrolled_pipeline, load_samples
from tests.support.models import load_models
from tests.support.photo_video import create_photo_pipeline, load_photos, render_photo_video

ENROLLED_PEOPLE = range(1, 7)
# At the default noise, the built-in extractors miss people who cross the view beyond 1 m.
LOW_NOISE_SENSOR = Sensor(disparity_noise_px=0.04)


@pytest.fixture(scope="module")
def monitor_pipeline():
    references = [Sample(f"staff-{person}", still(person)) for person in ENROLLED_PEOPLE]
    return create_enrolled_pipeline(references, mode=Mode.MONITOR)


def run_monitor(pipeline, frames):
    """Return the decisions, after asserting that each is `seen` and has exactly one departure."""
    tracker = MonitorTracker(TrackingContext(pipeline))
    results = [*chain.from_iterable(map(tracker.track_frame, frames)), *tracker.close_tracks()]
    decisions = [result for result in results if isinstance(result, Decision)]
    departures = [result for result in results if isinstance(result, Departure)]
    assert {decision.outcome for decision in decisions} == {"seen"}
    assert Counter((decision.visit, decision.person) for decision in decisions) == Counter(
        (departure.visit, departure.person) for departure in departures
    )
    assert (len(decisions) + len(departures), tracker.tracks) == (len(results), [])
    return decisions


@pytest.mark.parametrize("people", [[1], [1, 2, 9, 3], [1, 2, 9, 3, 4, 10, 5, 6]])
def test_people_who_cross_each_get_one_decision_and_one_departure(monitor_pipeline, people):
    decisions = run_monitor(monitor_pipeline, crowd(people).seen_by(sensor=LOW_NOISE_SENSOR))
    identified = [decision.person for decision in decisions if decision.person]
    assert (len(decisions), len(identified)) == (len(people), len(set(identified)))
    # The last three lanes are beyond the depth range, where the built-in extractors may miss a person.
    enrolled_in_range, enrolled = (
        {f"staff-{person}" for person in lanes if person in ENROLLED_PEOPLE} for lanes in (people[:5], people)
    )
    assert enrolled_in_range <= set(identified) <= enrolled


def test_an_identity_stays_on_its_track_through_crossings(monitor_pipeline):
    tracker, distances_m = MonitorTracker(TrackingContext(monitor_pipeline)), {}
    for frame in crowd([4, 3, 2, 1]).seen_by(sensor=LOW_NOISE_SENSOR):
        tracker.track_frame(frame)
        for track in tracker.visible_tracks:
            if decision := track.visit.decision:
                distances_m.setdefault(decision.person, []).append(track.face_observation.distance_m)
    lanes = [distances_m[f"staff-{person}"] for person in (4, 3, 2, 1)]
    assert all(max(nearer) < min(further) for nearer, further in pairwise(lanes))


def test_each_decision_has_its_liveness(monitor_pipeline):
    decisions = run_monitor(monitor_pipeline, print_visit(2, stay_s=0.7) + visit(9, stay_s=0.7))
    attack, bona_fide = sorted(decisions, key=lambda decision: decision.time_s)
    assert (bona_fide.person, bona_fide.liveness) == (None, "live")
    assert (attack.person, attack.reason, attack.liveness) == ("staff-2", "spoof", "spoof")


def test_a_matching_still_is_seen_and_not_granted(monitor_pipeline):
    decision = monitor_pipeline.identify(still(1))
    assert (decision.outcome, decision.person) == ("seen", "staff-1")


def test_eight_real_faces_in_two_dense_rows_are_all_identified(data_directory):
    samples = load_samples(data_directory, "enroll")[:8]
    rows = samples[:4], samples[4:]
    color, depth = (
        np.vstack([np.hstack([getattr(sample.frame, channel) for sample in row]) for row in rows])
        for channel in ("color", "depth")
    )
    camera = Intrinsics(476, 298, 365.5, 365.5, 238, 149)
    decisions = run_monitor(
        create_enrolled_pipeline(samples, load_models(), Mode.MONITOR),
        [Frame(color, depth, camera, index / 30) for index in range(60)],
    )
    assert sorted(decision.person or "" for decision in decisions) == sorted(
        sample.person for sample in samples
    )


def test_monitor_mode_reports_the_match_result_when_liveness_is_inconclusive():
    people = range(100, 106)
    references = [Sample(str(person), still(person)) for person in people]
    distant_frames = [still(person, Pose(distance_m=1.1), seed=1) for person in people]
    pipeline = create_enrolled_pipeline(references, mode=Mode.MONITOR)
    decisions = [pipeline.identify(frame) for frame in distant_frames]
    assert "inconclusive" in {decision.liveness for decision in decisions}
    assert {decision.reason for decision in decisions} == {"match", "unknown"}


def test_moving_faces_in_colour_video_are_named_once_each(data_directory):
    pipeline = create_photo_pipeline(
        load_photos(data_directory, "enroll", 0, 20), load_models(), Mode.MONITOR
    )
    photos = [
        *load_photos(data_directory, "probes", 0, 5).values(),
        *load_photos(data_directory, "strangers", 0, 1).values(),
    ]
    expected = {pipeline.identify(Frame(photo)).person for photo in photos} - {None}
    decisions = run_monitor(pipeline, render_photo_video(photos, seconds=1))
    assert len(expected) >= 4
    assert sorted(decision.person for decision in decisions if decision.person) == sorted(expected)
    assert {decision.liveness for decision in decisions} == {"unchecked"}


def test_every_face_is_analysed_in_each_frame_at_a_low_frame_rate(data_directory):
    photos = load_photos(data_directory, "enroll", 0, 4)
    pipeline = create_photo_pipeline(photos, load_models(), Mode.MONITOR)
    color = next(render_photo_video(list(photos.values()), group_size=4)).color
    decisions = run_monitor(pipeline, [Frame(color, time_s=index) for index in range(4)])
    assert sorted(decision.person for decision in decisions if decision.person) == sorted(photos)
