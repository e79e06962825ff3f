import stat

import numpy as np
import pytest
from PIL import Image

from kiosk.frames import Frame
from kiosk.simulator import Pose, still
from kiosk.simulator.attacks import print_attack
from tests.support.sites import Site


@pytest.fixture
def enrolled_site(tmp_path, write_manifest):
    new_site = Site(tmp_path / "site")
    rows = [{"person": f"staff-0{person}", "frame": still(person, Pose(0.5))} for person in (1, 2)]
    new_site.run_kiosk("enroll", "--manifest", write_manifest("staff", rows))
    return new_site


def test_a_grant_is_explained_in_a_private_image(enrolled_site, tmp_path):
    result = enrolled_site.run_kiosk("inspect", "sim:visit:1", "--frame", 50)
    assert result.stdout.startswith("granted (match)  staff-01\nnose tip at")
    assert all(word in result.stdout for word in ("turn", "liveness score", "hmm2d", "staff-02"))
    assert "FAILED" not in result.stdout
    assert "contains any face" in result.stderr
    assert stat.S_IMODE((tmp_path / "inspect.png").stat().st_mode) == 0o600
    with Image.open(tmp_path / "inspect.png") as image:
        assert image.height > 900
    assert "already exists" in enrolled_site.run_kiosk("inspect", "sim:visit:1").error_message


def test_each_refusal_matches_identify_and_names_its_failed_check(enrolled_site, write_manifest):
    frames = {
        "turn_to_camera": still(1, Pose(distance_m=0.7, yaw_deg=48)),
        "spoof": print_attack(still(1), "flat", 0),
        "no_depth": Frame(still(1).color),
        "no_face": Frame(np.zeros((3, 900, 3), np.uint8)),
    }
    stills = write_manifest("stills", [{"frame": frame} for frame in frames.values()])
    decisions = enrolled_site.run_kiosk("identify", "--manifest", stills, "--json").records
    for frame_number, (reason, decision) in enumerate(zip(frames, decisions, strict=True), start=1):
        (record,) = enrolled_site.run_kiosk(
            "inspect", "--manifest", stills, "--frame", frame_number, "--overwrite", "--json"
        ).records
        assert (record["reason"], record["score"]) == (reason, decision["score"])
        assert decision["reason"] == reason
        failed_checks = [check["name"] for check in record["checks"] if not check["passed"]]
        assert bool(failed_checks) == (reason in ("turn_to_camera", "spoof"))
        assert ("turn (degrees)" in failed_checks) == (reason == "turn_to_camera")
        assert ("curvature (mm)" in failed_checks) == (reason == "spoof")
        assert [candidate["person"] for candidate in record["candidates"][:1]] == ["staff-01"] * (
            reason != "no_face"
        )


def test_policy_applies_to_the_inspected_decision(enrolled_site):
    enrolled_site.run_kiosk("people", "revoke", "staff-01")
    (record,) = enrolled_site.run_kiosk("inspect", "sim:visit:1", "--frame", 50, "--json").records
    assert (record["outcome"], record["reason"], record["person"]) == ("denied", "revoked", "staff-01")
    assert record["candidates"][0]["person"] == "staff-01"


def test_an_out_of_range_frame_leaves_no_file(enrolled_site, tmp_path):
    assert "fewer frames" in enrolled_site.run_kiosk("inspect", "sim:empty:0.1", "--frame", 99).error_message
    assert (
        "only 2 stills"
        in enrolled_site.run_kiosk(
            "inspect", "--manifest", tmp_path / "staff.csv", "--frame", 3
        ).error_message
    )
    assert not list(tmp_path.glob("*inspect.png*"))
