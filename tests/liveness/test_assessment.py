"""The three liveness results, on simulated and real faces. tools/liveness_figures.py measures more trials."""

import numpy as np
import pytest
from PIL import Image

from kiosk import Recognizer
from kiosk.config.schema import RecognitionConfig
from kiosk.face.finder import find_faces
from kiosk.liveness import LivenessEvidence, assess_enrolment_liveness, assess_liveness, measure_depth
from kiosk.liveness.classifier import compute_activations
from kiosk.liveness.measurements import measure_noise_mm
from kiosk.pipeline import create_pipeline
from kiosk.simulator import Attack, Pose, Sensor, print_attack, still, visit
from kiosk.sources.manifest import read_manifest
from tests.support.door import DETECTOR, Sample, create_enrolled_pipeline, load_samples
from tests.support.models import load_models
from tests.support.sites import Site
from tools import liveness_figures, train_liveness

LOW_NOISE_SENSOR = Sensor(disparity_noise_px=0.05)
STANDING_FRAMES = range(35, 50)


def find_face(frame):
    return find_faces(frame, DETECTOR)[0]


def accumulate_evidence(frames):
    evidence = LivenessEvidence()
    for frame in frames:
        evidence = evidence.add_frame(measure_depth(find_face(frame)))
    return evidence


def render_standing_frames(person, distance_m=0.7, **sensor_options):
    scene = visit(person, pose=Pose(distance_m)).seen_by(sensor=Sensor(**sensor_options))
    return [scene[index] for index in STANDING_FRAMES]


@pytest.mark.parametrize("kind", ["flat", "tilted", "curved", "ball", "folded"])
def test_a_held_print_is_a_spoof(kind):
    attack = print_attack(still(1), kind, 5, sensor=LOW_NOISE_SENSOR)
    assert assess_liveness(accumulate_evidence([attack])).liveness == "spoof"
    assert assess_enrolment_liveness(find_face(attack)) == "spoof"


def test_heads_from_flat_to_deep_set_are_live_without_a_reference():
    results = {
        assess_liveness(accumulate_evidence([still(person, Pose(0.55))])).liveness for person in range(50, 62)
    }
    assert results == {"live"}


def test_heavy_noise_makes_a_face_and_a_print_inconclusive_with_a_hint():
    pipeline = create_pipeline(RecognitionConfig(), load_models())
    face_frame = render_standing_frames(1, 1.3, disparity_noise_px=0.3)[0]
    for frame in face_frame, print_attack(still(1), distance_m=1.3, sensor=Sensor(0.3)):
        (observation,) = pipeline.analyze_frame(frame)
        assert (pipeline.decide_still(observation).reason, observation.hint_reason) == (
            "inconclusive",
            "too_far",
        )


@pytest.mark.parametrize("rows", [np.s_[198:228], np.s_[185:240]], ids=["spectacles", "goggles"])
def test_holes_are_no_evidence_of_paper(rows):
    frame = still(1)
    frame.depth[rows, 275:365] = 0
    assert assess_liveness(accumulate_evidence([frame])).liveness != "spoof"


def test_only_the_varying_noise_falls_with_more_frames():
    varying, fixed = (accumulate_evidence(render_standing_frames(1, fixed_noise=share)) for share in (0, 1))
    assert measure_noise_mm(varying.relief) < 0.7 * measure_noise_mm(fixed.relief)
    single, repeated = (accumulate_evidence([still(1)] * count) for count in (1, 5))
    assert assess_liveness(repeated).checks[-1] == pytest.approx(assess_liveness(single).checks[-1])


@pytest.mark.parametrize("kind", ["flat", "wrapped"])
def test_a_print_cannot_use_the_earlier_frames_of_a_face(kind):
    frames = render_standing_frames(2)[:8]
    assert assess_liveness(accumulate_evidence(frames)).liveness == "live"
    attack = print_attack(still(1), kind, wearer=still(2))
    assert assess_liveness(accumulate_evidence([*frames, attack])).liveness != "live"


def test_the_enrolled_relief_raises_its_owners_score_above_other_peoples(data_directory):
    directory = data_directory / "facex"
    rows = read_manifest(directory / "enroll.csv")
    gallery = create_enrolled_pipeline([Sample(row.person, row.load_frame()) for row in rows]).gallery
    for row in read_manifest(directory / "probes.csv"):
        if (row.fields["pose"], row.fields["expression"]) == ("4", "3"):
            evidence = accumulate_evidence([row.load_frame()])
            scores = {
                other.person: assess_liveness(evidence, gallery.get_reliefs(other.person)).checks[-1].value
                for other in rows
            }
            assert max(scores, key=scores.get) == row.person


def test_one_command_adds_depth_to_a_person_enrolled_from_a_photo(tmp_path):
    site, photo_file = Site(tmp_path / "site"), tmp_path / "photo.png"
    Image.fromarray(still(1).color).save(photo_file)
    assert site.run_kiosk("enroll", "staff-01", photo_file).exit_code == 0
    with Recognizer.open(site.config_file) as recognizer:
        assert recognizer.identify(still(1, seed=1)).liveness == "live"
        assert recognizer.gallery.get_reliefs("staff-01") == []  # a visit stores nothing
    (record,) = site.run_kiosk("enroll", "staff-01", "sim:enroll:1", "--json").records
    assert record["result"] == "updated"
    with Recognizer.open(site.config_file) as recognizer:
        assert len(recognizer.gallery.get_reliefs("staff-01")) == record["faces"] > 0
        assert recognizer.identify(still(1, seed=1)).outcome == "granted"


def test_real_flat_faces_are_enrolled_and_granted(data_directory):
    references = read_manifest(data_directory / "facex" / "enroll.csv")
    pipelines = liveness_figures.create_enrolled_pipelines(references)
    probes = read_manifest(data_directory / "facex" / "probes.csv")
    frames = [row.load_frame() for row in probes if row.fields["near_frontal"] == "1"]
    assert {assess_enrolment_liveness(find_face(frame)) for frame in frames} == {"live"}
    for pipeline in pipelines.values():
        results = [pipeline.identify(frame).liveness for frame in frames]
        assert "spoof" not in results
        assert results.count("live") >= 0.9 * len(results)


def test_real_visits_with_the_recorded_error_are_granted_when_near_and_never_spoofs(data_directory):
    references = read_manifest(data_directory / "facex" / "enroll.csv")
    pipeline = liveness_figures.create_enrolled_pipelines(references)["depth"]
    probes = read_manifest(data_directory / "facex" / "probes.csv")
    for row in probes:
        if (row.fields["sex"], row.fields["pose"], row.fields["expression"]) == ("female", "4", "3"):
            near, far = (
                liveness_figures.decide_visit(pipeline, row.load_frame(), range_m, data_directory, seed=0)
                for range_m in (0.6, 1.3)
            )
            assert (near.outcome, near.person) == ("granted", row.person)
            assert far.liveness != "spoof"


def test_no_print_of_a_real_face_passes(data_directory):
    pipeline = create_pipeline(RecognitionConfig(), load_models())
    frames = [row.load_frame() for row in read_manifest(data_directory / "facex" / "enroll.csv")]
    victims = [(frame, [measure_depth(find_face(frame)).relief]) for frame in frames]
    table = liveness_figures.measure_apcer(victims, pipeline, scale=0.01)
    assert len(table) >= len(Attack)
    assert not any(any(row["granted, depth"] + row["granted, photo"]) for row in table.values())


def test_the_training_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    reliefs, labels = rng.normal(size=(4, 15, 14, 2)).astype(np.float32), np.array([0, 1, 1, 0])
    weights = [rng.normal(0, 0.2, weight.shape) for weight in train_liveness.create_weights((15, 14, 2), rng)]
    direction = [rng.normal(0, 1e-7, weight.shape) for weight in weights]

    def compute_loss(weights):
        log_odds = compute_activations(weights, reliefs)[-1]
        return np.mean(np.logaddexp(0, log_odds) - labels * log_odds)

    gradients = train_liveness.compute_gradients(weights, reliefs, labels)
    expected = compute_loss(list(map(np.add, weights, direction, strict=True))) - compute_loss(weights)
    assert sum(map(np.vdot, gradients, direction, strict=True)) == pytest.approx(expected, rel=0.01)


def test_a_real_turned_face_that_fails_registration_is_not_a_spoof(data_directory, monkeypatch):
    monkeypatch.setattr("kiosk.face.analyzer.register_face", lambda *_: None)
    pipeline = create_pipeline(RecognitionConfig(), load_models())
    samples = [sample for sample in load_samples(data_directory, "probes") if not sample.is_near_frontal]
    results = [each.liveness for sample in samples[:60] for each in pipeline.analyze_frame(sample.frame)]
    assert results.count("inconclusive") > 40
    assert "spoof" not in results
