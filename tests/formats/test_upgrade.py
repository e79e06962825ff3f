"""A 0.1.0 site that had dlib's models works after one `kiosk models pull`, and nobody enrols again."""

import json
from datetime import UTC, datetime

import pytest

from kiosk import Recognizer
from kiosk.config import load_config
from kiosk.daemon.maintenance import collect_warnings
from tests.formats.support import create_site, run_json, run_kiosk, select_fields
from tests.support.models import get_model_directory


def upgrade_models(site):
    (site / "models").mkdir()
    (site / "models.installed").touch()
    (site / "models" / "shape_predictor_5_face_landmarks.dat").touch()
    result = run_kiosk("run", "--source", "sim:visit:1", "--config", site, exit_codes=(2,))
    assert "run `kiosk models pull`" in result.stderr
    run_json(site, "models", "pull", "--from", get_model_directory())


@pytest.mark.parametrize("is_restored", [False, True], ids=["site", "backup"])
def test_stored_faces_are_recognised_by_the_new_network(
    admin_site, release_directory, recording_file, tmp_path, is_restored
):
    site = create_site(tmp_path / "new") if is_restored else admin_site
    if is_restored:
        run_json(site, "restore", release_directory / "site.backup", "--key-file", admin_site / "store.key")
    upgrade_models(site)
    assert select_fields(run_json(site, "identify", release_directory / "staff-01.jpg"), "person") == [
        ("staff-01",)
    ]
    assert select_fields(run_json(site, "replay", recording_file), "person", "liveness") == [
        ("staff-02", "live")
    ]


def test_a_calibration_of_the_former_network_is_reported(admin_site, release_directory):
    profile_file = release_directory / "calibration.json"
    profile = json.loads(profile_file.read_text())
    profile["pairings"]["depth+network"] = profile["pairings"]["depth"] | {"network_share": 0.82}
    profile_file.write_text(json.dumps(profile))
    overrides = [f"recognition.calibration={profile_file}", "recognition.stranger_rate=0.046"]
    options = [part for override in overrides for part in ("--set", override)]

    findings = {each["check"]: each for each in run_json(admin_site, "doctor", *options, exit_codes=(0, 1))}
    assert findings["recognition"]["status"] == "warning"
    assert "is used for depth+network" in findings["recognition"]["detail"]
    with Recognizer.open(load_config(admin_site, overrides)) as recognizer:
        assert findings["recognition"]["detail"] in collect_warnings(recognizer, datetime.now(UTC))
