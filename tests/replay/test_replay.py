import json
import re
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kiosk.config.policy import LockoutConfig
from kiosk.replay import replay, with_faults
from kiosk.simulator import still, visit
from kiosk.sources import open_source
from kiosk.sources.faults import inject
from kiosk.sources.folder import write_folder
from tests.support.daemon import create_enrolled_site
from tests.support.sites import run_kiosk, run_kiosk_process


@pytest.fixture(scope="module")
def enrolled_site(tmp_path_factory):
    return create_enrolled_site(tmp_path_factory.mktemp("replay") / "site")


@pytest.fixture(scope="module")
def visit_recording(tmp_path_factory):
    """Return a recording of staff-01 at the door: one second at 10 fps."""
    scene, directory = visit(1), tmp_path_factory.mktemp("recording") / "visit"
    write_folder(directory, (scene[index] for index in range(30, 60, 3)))
    return directory


def get_outcomes(result):
    assert result.exit_code == 0, result
    return [(record["outcome"], record["reason"], record["person"]) for record in result.records]


def get_audit_head(enrolled_site):
    with enrolled_site.open_store() as store:
        return store.audit.verify_chain().head


def test_ten_replays_another_process_and_an_mcap_copy_print_the_same_bytes(
    enrolled_site, visit_recording, tmp_path
):
    head = get_audit_head(enrolled_site)
    first, *others = (enrolled_site.run_kiosk("replay", visit_recording, "--json") for _ in range(10))
    assert run_kiosk("recording", "convert", visit_recording, tmp_path / "copy.mcap").exit_code == 0
    others.append(
        run_kiosk_process("replay", tmp_path / "copy.mcap", "--json", "--config", enrolled_site.config_file)
    )
    assert get_outcomes(first) == [("granted", "match", "staff-01")]
    assert first.records[0]["origin"] == "replay"
    assert {other.stdout for other in others} == {first.stdout}
    assert get_audit_head(enrolled_site) == head


def test_the_real_d435_recording_produces_no_decision(enrolled_site, data_directory):
    assert (
        get_outcomes(
            enrolled_site.run_kiosk("replay", next((data_directory / "realsense").glob("*.bag")), "--json")
        )
        == []
    )


@pytest.mark.parametrize("depth_fault", ["no-depth", "no-depth:6-"])
def test_a_stream_without_depth_is_denied_where_the_same_frames_with_depth_are_granted(
    enrolled_site, visit_recording, depth_fault
):
    arguments = ["replay", visit_recording, "--json", "--fault", "drop:0-4"]
    assert get_outcomes(enrolled_site.run_kiosk(*arguments)) == [("granted", "match", "staff-01")]
    assert get_outcomes(enrolled_site.run_kiosk(*arguments, "--fault", depth_fault)) == [
        ("denied", "no_depth", "staff-01")
    ]


def test_a_frozen_stream_grants_nothing_because_its_repeats_are_withheld(enrolled_site, visit_recording):
    with open_source(visit_recording) as source:
        (unfiltered_decision,) = replay(enrolled_site.config_file, inject(source, ["freeze:0-"]))
        assert unfiltered_decision.outcome == "granted"
        assert len(list(with_faults(source, ["freeze:0-"]))) == 1
    assert (
        get_outcomes(enrolled_site.run_kiosk("replay", visit_recording, "--json", "--fault", "freeze:0-"))
        == []
    )


def test_a_stream_that_stops_one_frame_short_of_a_grant_grants_nothing(enrolled_site, visit_recording):
    arguments = ["replay", visit_recording, "--json", "--fault"]
    assert get_outcomes(enrolled_site.run_kiosk(*arguments, "drop:3-")) == [("granted", "match", "staff-01")]
    assert get_outcomes(enrolled_site.run_kiosk(*arguments, "drop:2-")) == []


def test_schedules_use_the_start_time_and_stored_lockouts_are_ignored(visit_recording, tmp_path):
    policy = {"timezone": "Asia/Seoul", "schedules": {"everyone": ["mon-fri 07:00-19:00"]}}
    enrolled_site = create_enrolled_site(tmp_path / "site", policy=policy)
    with enrolled_site.open_store() as store:
        store.lockouts.record_failure(None, datetime(2030, 1, 1, tzinfo=UTC), LockoutConfig(failures=1))
    for start, reason in [
        (["--at", "2027-03-01T08:42"], "match"),
        (["--at", "2027-03-01T10:30Z"], "outside_schedule"),
        ([], "clock_untrusted"),
    ]:
        assert (
            get_outcomes(enrolled_site.run_kiosk("replay", visit_recording, "--json", *start))[0][1] == reason
        )


def test_expectations_are_written_and_a_mismatch_is_shown_as_a_diff(enrolled_site, visit_recording, tmp_path):
    expected_file, report = tmp_path / "expected.jsonl", tmp_path / "report.xml"
    assert (
        "--update"
        in enrolled_site.run_kiosk("replay", visit_recording, "--expect", expected_file).error_message
    )
    updated = enrolled_site.run_kiosk(
        "replay", visit_recording, "--expect", expected_file, "--update", "--json"
    )
    assert enrolled_site.run_kiosk("replay", visit_recording, "--expect", expected_file).exit_code == 0

    (printed,) = updated.records
    expected_file.write_text(json.dumps(printed | {"score": printed["score"] + 0.3}))
    assert (
        enrolled_site.run_kiosk(
            "replay", visit_recording, "--expect", expected_file, "--tolerance", "0.4"
        ).exit_code
        == 0
    )
    result = enrolled_site.run_kiosk("replay", visit_recording, "--expect", expected_file, "--junit", report)
    assert result.exit_code == 1
    assert re.search(r"^- .*granted.*\n\+ .*granted.*\n\? score is off by -0.3", result.stderr, re.MULTILINE)
    suite = ElementTree.parse(report).find("testsuite")
    assert suite.get("failures") == "1"
    assert "score" in suite.find("testcase/failure").get("message")


def test_update_never_overwrites_another_kind_of_file(enrolled_site, visit_recording):
    before = enrolled_site.config_file.read_text()
    assert (
        "line 1"
        in enrolled_site.run_kiosk(
            "replay", visit_recording, "--expect", enrolled_site.config_file, "--update"
        ).error_message
    )
    assert enrolled_site.config_file.read_text() == before


def test_junit_replaces_only_a_report_and_a_refusal_writes_nothing(enrolled_site, tmp_path):
    expected_file, key_file = tmp_path / "expected.jsonl", enrolled_site.config.store.key_file
    arguments = ["replay", "sim:empty:0.1", "--expect", expected_file, "--update", "--junit"]
    original_key = key_file.read_text()
    assert "is not a JUnit report" in enrolled_site.run_kiosk(*arguments, key_file).error_message
    assert (key_file.read_text(), expected_file.exists()) == (original_key, False)
    for _ in range(2):
        assert enrolled_site.run_kiosk(*arguments, tmp_path / "report.xml").exit_code == 0


def test_the_documented_pytest_example_passes(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    (tmp_path / "test_door.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout


def test_identify_prints_one_line_per_row_in_order_and_audits_nothing(enrolled_site, tmp_path):
    frames = [still(1), still(2), still(1, seed=1)]
    write_folder(
        directory := tmp_path / "stills", (replace(frame, time_s=n) for n, frame in enumerate(frames))
    )
    colors, depths = (
        sorted(f"{kind}/{path.name}" for path in (directory / kind).iterdir()) for kind in ("rgb", "depth")
    )
    rows = [
        f"x,{colors[0]},{depths[0]}",
        f"staff-01,{colors[1]},{depths[1]}",
        "x,absent.png,",
        f"x,{colors[2]},",
    ]
    (directory / "stills.csv").write_text("\n".join(["person,color,depth", *rows]))
    head = get_audit_head(enrolled_site)
    result = enrolled_site.run_kiosk("identify", "--manifest", directory / "stills.csv", "--json", "--scores")
    assert [(record["outcome"], record["reason"], record["person"]) for record in result.records] == [
        ("granted", "match", "staff-01"),
        ("denied", "unknown", None),
        ("denied", None, None),
        ("denied", "no_depth", result.records[3]["person"]),
    ]
    assert result.records[0]["scores"]["staff-01"] > result.records[1]["scores"]["staff-01"]
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert "absent.png" in enrolled_site.run_kiosk("identify", tmp_path / "absent.png").error_message
    assert get_audit_head(enrolled_site) == head
