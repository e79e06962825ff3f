import csv
import re
import stat

import numpy as np
import pytest

from kiosk.config.schema import RecognitionConfig
from kiosk.evaluation.catalogue import TABLES
from kiosk.evaluation.views import (
    StillAnalysis,
    compute_adaboost_luma,
    compute_pca_aligned_depth,
    get_intensity_region,
)
from kiosk.features.schemes import SCHEMES
from kiosk.frames import Frame
from kiosk.pipeline import create_pipeline
from kiosk.simulator import Pose, still
from kiosk.simulator.attacks import print_attack
from tests.support.models import get_model_directory
from tests.support.sites import Site, run_kiosk

BLANK_FRAME = Frame(np.full((120, 120, 3), 128, np.uint8))


def run_evaluate(references, probes, *options):
    return run_kiosk("evaluate", "--enroll", references, "--probes", probes, *options)


@pytest.fixture
def small_manifests(read_dataset, write_manifest):
    """The reference and probe manifests of six people with depth."""
    return [write_manifest(name, read_dataset("rap3df", name, slice(6))) for name in ("enroll", "probes")]


@pytest.mark.parametrize(("name", "min_rank1"), [("orl", 0.96), ("yaleb", 0.93)])
def test_hmm2d_recognises_unaligned_crops(data_directory, name, min_rank1):
    manifests = data_directory / name / "enroll.csv", data_directory / name / "probes.csv"
    (record,) = run_evaluate(*manifests, "--scheme", "hmm2d", "--cropped", "--json").records
    assert record["scheme"] == "hmm2d"
    assert record["bounds"]["rank1"][0] < record["rank1"] < record["bounds"]["rank1"][1]
    assert record["rank1"] >= min_rank1


def test_every_intensity_scheme_runs_on_crops(read_dataset, write_manifest):
    manifests = [write_manifest(name, read_dataset("orl", name, slice(4))) for name in ("enroll", "probes")]
    records = run_evaluate(
        *manifests, "--cropped", "--scheme", "all", "--scheme", "scalable", "--json"
    ).records
    intensity_schemes = {name for name in TABLES["all"] if name.endswith(":intensity")}
    assert len(intensity_schemes) == 6
    assert {record["scheme"] for record in records} == {*intensity_schemes, *SCHEMES, "scalable"}
    assert not any("depth" in record["scheme"] for record in records)
    assert min(record["rank1"] for record in records) >= 0.5  # Chance is a quarter.
    assert "needs depth" in run_evaluate(*manifests, "--cropped", "--scheme", "icp").error_message


def test_all_runs_both_papers_and_reports_them_in_one_file(small_manifests, tmp_path):
    result = run_evaluate(
        *small_manifests,
        "--scheme",
        "all",
        "--scheme",
        "paper-hmm:depth:coif1",
        "--json",
        "--report",
        "r.html",
    )
    records = {record["scheme"]: record for record in result.records}
    assert list(records) == [*TABLES["all"], "paper-hmm:depth:coif1"]
    for name in ("default", "2dpca", "paper-lbp", "scalable", "paper-hmm:intensity", "icp"):
        assert records[name]["rank1"] > 0.4, name  # Chance is a sixth.
    curve = records["2dpca"]["weight_curve"]
    expected_rank1 = [records[name]["rank1"] for name in ("2dpca:intensity", "2dpca", "2dpca:depth")]
    assert [curve["0.0"], curve["0.5"], curve["1.0"]] == expected_rank1
    page = (tmp_path / "r.html").read_text()
    assert all(f"Chart: {title}" in page for title in ("ROC", "DET", "CMC", "Fusion weight", "icp"))
    assert all(link.startswith("data:image/svg") for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_nothing_is_fitted_on_the_probes(read_dataset, write_manifest, tmp_path):
    probe_rows = read_dataset("rap3df", "probes", slice(12))
    second_references = list({row["person"]: row for row in probe_rows}.values())
    references = write_manifest("enroll", read_dataset("rap3df", "enroll", slice(12)) + second_references)
    probes = [row for row in probe_rows if row not in second_references][:9]
    mislabelled = [row | {"person": probes[0]["person"]} for row in probes[:3]]
    tuned_settings, first_rows = [], []
    for name, rows in (("some", probes), ("others", mislabelled)):
        (record,) = run_evaluate(
            references, write_manifest(name, rows), "--scheme", "scalable", "--json", "--scores", name
        ).records
        tuned_settings.append([record[key] for key in ("tuned", "channels", "depth_weight")])
        first_rows.append((tmp_path / name).read_text().splitlines()[1])
    assert tuned_settings[0] == tuned_settings[1]
    assert tuned_settings[0][0] is True
    assert first_rows[0] == first_rows[1]


def test_grant_count_equals_that_of_identify(small_manifests, tmp_path):
    site = Site(tmp_path / "site", models=str(get_model_directory()))
    site.run_kiosk("enroll", "--manifest", small_manifests[0])
    decisions = site.run_kiosk("identify", "--manifest", small_manifests[1], "--json").records
    (record,) = run_evaluate(*small_manifests, "--config", site.config_file, "--json").records
    assert (record["scheme"], record["network"]) == ("default", True)
    granted = sum(decision["outcome"] == "granted" for decision in decisions)
    assert record["counts"]["granted"] == [granted, len(decisions)]
    assert 0 < record["granted"] < record["rank1"]  # A probe that fails a quality check still has a rank.


def test_strangers_attacks_groups_and_faceless_probes_are_counted(write_manifest):
    references = write_manifest(
        "enroll", [{"person": f"p{person}", "frame": still(person)} for person in (1, 2)]
    )
    probes = [
        {"person": f"p{person}", "frame": still(person, seed=1), "Group": "day"} for person in (1, 2, 7)
    ]
    probes.append({"person": "p1", "frame": BLANK_FRAME, "Group": "night"})
    attacks = [{"frame": print_attack(still(1), kind, 0), "kind": kind} for kind in ("flat", "curved")]
    attacks.append({"frame": still(1, seed=2), "kind": "the real face"})
    result = run_evaluate(
        *(
            references,
            write_manifest("probes", probes),
            "--json",
            "--attacks",
            write_manifest("attacks", attacks),
        ),
        *("--strangers", write_manifest("strangers", [{"frame": still(8)}])),
    )
    (record,) = result.records
    assert result.exit_code == 0
    assert "'p7', name a person who is not enrolled" in result.stderr
    assert record["counts"]["rank1"] == [2, 3]
    assert record["counts"]["failed_to_acquire"] == [1, 5]
    assert record["counts"]["strangers_accepted"] == [0, 2]
    assert {name: group["rank1"] for name, group in record["groups"].items()} == {"day": 1, "night": 0}
    assert {kind: attack["granted"] for kind, attack in record["attacks"].items()} == {
        "curved": 0,
        "flat": 0,
        "the real face": 1,
    }


def test_labels_are_escaped_and_output_files_are_private(read_dataset, write_manifest, tmp_path):
    names = {"s1": "=1+1", "s2": "<b>김</b>"}
    manifests = [
        write_manifest(
            name,
            [
                row | dict.fromkeys(("person", "group"), names[row["person"]])
                for row in read_dataset("orl", name, slice(2))
            ],
        )
        for name in ("enroll", "probes")
    ]
    options = "--cropped", "--scheme", "2dpca", "--scores", "s.csv", "--report", "r.html"
    assert "<b>김</b>" in run_evaluate(*manifests, *options).stdout
    header, first, *_ = csv.reader((tmp_path / "s.csv").read_text("utf-8-sig").splitlines())
    assert header[-2:] == ["'=1+1", "<b>김</b>"]
    assert first[3:5] == ["'=1+1", "'=1+1"]
    assert 0 > float(first[-2]) > float(first[-1])
    assert "<td>&lt;b&gt;김&lt;/b&gt;</td>" in (tmp_path / "r.html").read_text()
    for file_name in "s.csv", "r.html":
        assert stat.S_IMODE((tmp_path / file_name).stat().st_mode) == 0o600
    assert "already exists" in run_evaluate(*manifests, *options).error_message
    assert run_evaluate(*manifests, *options, "--overwrite").exit_code == 0
    swapped_options = *options[:3], "--scores", "r.html", "--overwrite"
    assert "is not a file of scores" in run_evaluate(*manifests, *swapped_options).error_message


def test_an_unreadable_still_is_a_miss_and_sets_exit_code_1(read_dataset, write_manifest):
    references = write_manifest(
        "enroll", [*read_dataset("orl", "enroll", slice(1)), {"person": "s2", "color": "lost.png"}]
    )
    probes = write_manifest(
        "probes", [*read_dataset("orl", "probes", slice(2)), {"person": "s1", "color": "gone.png"}]
    )
    strangers = write_manifest(
        "strangers", [{"color": "never.png"}, *read_dataset("orl", "probes", slice(2, 3))]
    )
    result = run_evaluate(references, probes, "--strangers", strangers, "--cropped", "--json")
    assert result.records[0]["counts"]["strangers_accepted"][1] == 5
    assert result.exit_code == 1
    assert "gone.png" in result.stderr
    assert (result.records[0]["counts"]["rank1"], result.records[0]["failed_to_enrol"]) == ([5, 11], 1)


def test_a_sample_with_no_face_at_all_gives_zeros_and_a_report(write_manifest, tmp_path):
    manifests = [
        write_manifest(name, [{"person": "a", "frame": BLANK_FRAME}]) for name in ("enroll", "probes")
    ]
    result = run_evaluate(
        *manifests, "--scheme", "default", "--scheme", "2dpca", "--json", "--report", "r.html"
    )
    assert [(record["rank1"], record["failed_to_acquire"]) for record in result.records] == [(0, 1), (0, 1)]
    assert "Chart: ROC" in (tmp_path / "r.html").read_text()


def test_invalid_input_is_rejected_with_its_cause(small_manifests, write_manifest, tmp_path):
    assert "try hmm2d" in run_evaluate(*small_manifests, "--scheme", "hmm-2d").error_message
    assert (
        "is not a stranger" in run_evaluate(*small_manifests, "--strangers", small_manifests[1]).error_message
    )
    assert "no 'shift' column" in run_evaluate(*small_manifests, "--group-by", "shift").error_message
    (empty_directory := tmp_path / "empty").mkdir()
    error_message = run_evaluate(*small_manifests, "--models", empty_directory).error_message
    assert "does not contain the models" in error_message
    assert (
        "names no person"
        in run_evaluate(
            small_manifests[0], write_manifest("x", [{"person": "x", "color": "x.png"}])
        ).error_message
    )
    assert (
        "line 2"
        in run_evaluate(
            small_manifests[0], write_manifest("y", [{"person": "", "color": "x.png"}])
        ).error_message
    )


def test_paper_preprocessing_is_roll_invariant_and_locates_the_eye_corners(data_directory):
    pipeline = create_pipeline(RecognitionConfig())
    upright, rolled = (
        StillAnalysis(still(1, Pose(distance_m=0.55, roll_deg=roll)), pipeline) for roll in (0, 15)
    )
    intensity, depth = compute_adaboost_luma(upright), compute_pca_aligned_depth(upright)
    assert (intensity.shape, depth.shape) == ((200, 200), (150, 130))
    assert 16 <= intensity.min() < intensity.max() <= 235
    for view in (compute_pca_aligned_depth, get_intensity_region):
        assert np.corrcoef(view(upright).ravel(), view(rolled).ravel())[0, 1] > 0.8
