import shutil
from dataclasses import replace

import numpy as np
import pytest

from kiosk.calibration.fitting import fit_fusion, fit_weights, select_shares
from kiosk.calibration.profile import read_profile
from kiosk.calibration.sample import ScoreSample
from kiosk.config.schema import RecognitionConfig
from kiosk.evaluation.site_sample import FACES_PER_VISIT, list_visit_inputs, load_usable_visits
from kiosk.gallery.gallery import compute_threshold
from kiosk.pipeline import create_pipeline
from kiosk.simulator import still
from kiosk.sources.folder import write_folder
from tests.support.sites import Site, run_kiosk


@pytest.fixture
def sample_rows(read_dataset):
    return read_dataset("rap3df", "enroll", slice(40)) + read_dataset("rap3df", "probes", slice(40))


def test_calibration_limits_the_stranger_rate_and_meets_it_on_unseen_people(
    sample_rows, read_dataset, write_manifest, tmp_path
):
    result = run_kiosk("calibrate", write_manifest("sample", sample_rows + sample_rows[:60]), "--json")
    (record,) = result.records
    assert result.exit_code == 1
    assert "cannot support recognition.stranger_rate 0.001, which needs 3,000 visits" in result.stderr
    assert record["pairing"] == "depth"
    assert 60 <= record["visits"] <= len(sample_rows) - 40
    min_rate = read_profile(tmp_path / "calibration.json").least_stranger_rate
    assert 3 / record["visits"] <= min_rate == record["least_stranger_rate"] < 3.3 / record["visits"]

    site = Site(tmp_path / "site", recognition={"calibration": str(tmp_path / "calibration.json")})
    references = write_manifest("enroll", sample_rows[:40])
    probes = write_manifest("probes", read_dataset("rap3df", "probes", slice(8)))
    evaluate_arguments = "evaluate", "--enroll", references, "--probes", probes, "--json"
    for command in (("identify", "--manifest", probes), evaluate_arguments):
        assert f"no rate below {min_rate:g}" in site.run_kiosk(*command).error_message
    strangers = write_manifest(
        "strangers",
        read_dataset("rap3df", "enroll", slice(40, None)) + read_dataset("rap3df", "probes", slice(40, None)),
    )
    (metrics,) = site.run_kiosk(
        *evaluate_arguments, "--strangers", strangers, "--set", f"recognition.stranger_rate={min_rate}"
    ).records
    assert metrics["bounds"]["strangers_accepted"][0] <= min_rate
    assert metrics["named"] > 0.3


def test_one_face_under_two_ids_fails_the_held_out_check(read_dataset, write_manifest, tmp_path):
    originals = read_dataset("rap3df", "enroll", slice(20)) + read_dataset("rap3df", "probes", slice(20))
    duplicates = []
    for row in originals:
        (frame,) = list_visit_inputs(write_manifest("one", [row]))[0].readers[0]()
        frame.color[0, 0] += 1
        duplicates.append({"person": row["person"] + "-again", "frame": frame})
    assert (
        "no person has two ids"
        in run_kiosk("calibrate", write_manifest("sample", originals + duplicates)).error_message
    )
    assert not list(tmp_path.glob("*calibration.json*"))


def test_calibrate_ignores_the_sites_current_calibration(write_manifest, tmp_path):
    site = Site(tmp_path / "site", recognition={"calibration": str(tmp_path / "missing.json")})
    sample = write_manifest("sample", [{"person": "staff-01", "frame": still(1)}])
    assert "too small a sample" in site.run_kiosk("calibrate", sample).error_message


def test_stills_of_one_visit_count_once(sample_rows, write_manifest):
    sample = write_manifest(
        "sample", [row | {"visit": "later" if "near_frontal" in row else "first"} for row in sample_rows]
    )
    assert "needs 20 people and 60 visits" in run_kiosk("calibrate", sample).error_message


def test_a_recording_is_one_visit_and_its_copy_is_skipped(write_manifest, tmp_path):
    frames = [replace(still(1, seed=seed), time_s=seed / 30) for seed in range(7)]
    write_folder(tmp_path / "sample/staff-01/monday", frames)
    shutil.copytree(tmp_path / "sample/staff-01/monday", tmp_path / "sample/staff-01/tuesday")
    manifest = write_manifest("list", [{"person": "staff-01", "color": "sample/staff-01/monday"}])
    for sample in (tmp_path / "sample", manifest):
        (visit,) = load_usable_visits(list_visit_inputs(sample), create_pipeline(RecognitionConfig()))
        assert (visit.person, len(visit.faces), visit.has_depth) == ("staff-01", FACES_PER_VISIT, True)
    assert "too small a sample: 0 people" in run_kiosk("calibrate", manifest).error_message


def create_sample(seed, impostor_std=1.0, person_count=30):
    """Return scores in which only the term `gradients` separates genuine from impostor pairs."""
    rng, person_ids = np.random.default_rng(seed), np.arange(person_count)
    probe_person_ids = person_ids.repeat(6)
    is_genuine = probe_person_ids[:, None] == person_ids
    term_scores = {
        name: rng.normal(0, impostor_std, is_genuine.shape) + gain * is_genuine
        for name, gain in (("gradients", 4), ("lbp", 0))
    }
    return ScoreSample(probe_person_ids, person_ids, term_scores, np.eye(person_count), None)


def test_share_search_moves_weight_away_from_an_uninformative_term():
    sample = create_sample(0)
    shares = select_shares(
        fit_weights({"gradients": 1, "lbp": 1}, 0, sample), sample, create_sample(1)
    ).shares
    assert shares["gradients"] >= 4 * shares["lbp"]


@pytest.mark.parametrize("stranger_rate", [0.05, 0.01])
def test_the_rate_holds_for_a_population_with_a_wider_impostor_distribution(stranger_rate):
    shares, wide_sample = {"gradients": 1, "lbp": 1}, create_sample(2, impostor_std=3)

    def measure_false_accept_rate(fusion):
        trials = create_sample(3, impostor_std=3).generate_trials(fusion, 1)
        scores = np.concatenate([scores[~is_genuine] for scores, is_genuine in trials])
        return np.mean(fusion.calibrate_scores(scores, 1) >= compute_threshold(1, stranger_rate))

    assert measure_false_accept_rate(fit_fusion(shares, 0, create_sample(0))) > stranger_rate
    fusion = fit_fusion(shares, 0, create_sample(0), adverse_populations=[[wide_sample]])
    assert 0 < measure_false_accept_rate(fusion) <= stranger_rate
