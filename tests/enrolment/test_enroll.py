"""`kiosk enroll`, on simulated people unless a test uses the real data set."""

import csv
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from PIL import Image

from kiosk.sources.manifest import read_manifest
from tests.support.models import get_model_directory
from tests.support.sites import Site, run_kiosk_process


@pytest.fixture
def empty_site(tmp_path):
    return Site(tmp_path / "site")


@pytest.fixture(scope="module")
def photo_paths(data_directory):
    """Return the paths of real photos of six people."""
    with (data_directory / "lfw/enroll.csv").open() as stream:
        return [data_directory / "lfw" / row["color"] for row in csv.DictReader(stream)][:6]


def write_manifest(directory, *lines):
    (directory / "staff.csv").write_text("\n".join(lines))
    return directory / "staff.csv"


def get_results(command_result):
    return [record["reason"] or record["result"] for record in command_result.records]


def list_people(site):
    return {record["person"]: record for record in site.run_kiosk("people", "list", "--json").records}


@pytest.fixture
def mixed_manifest(photo_paths, tmp_path):
    Image.new("RGB", (300, 300), "grey").save(tmp_path / "wall.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "wall.png").read_bytes()[:200])
    Image.fromarray(np.hstack([np.asarray(Image.open(photo_path)) for photo_path in photo_paths[4:]])).save(
        tmp_path / "two.png"
    )
    rows = {
        f"staff-01;{photo_paths[0]};Staff One;1;30.06.2031": "enrolled",
        f"staff-01;{photo_paths[0]};;;": "unchanged",
        f"staff-01;{photo_paths[1]};Someone Else;;": "bad_details",
        f"staff-02;{photo_paths[0]};;;": "duplicate",
        "staff-03;wall.png;;;": "no_face",
        "staff-04;cut.png;;;": "unreadable",
        "staff-05;absent.png;;;": "unreadable",
        "staff-06;two.png;;;": "several_faces",
        f"staff-07;{photo_paths[2]};;1;": "not_stored",
        f"staff-08;{photo_paths[2]};;;01/02/2031": "bad_details",
        f";{photo_paths[2]};;;": "bad_details",
        f"직원-09;{photo_paths[3]};;;": "enrolled",
    }
    return write_manifest(tmp_path, "Person;Photo;Name;Card;Valid Until", *rows), list(rows.values())


def test_each_row_has_a_result_and_a_second_run_changes_nothing(empty_site, mixed_manifest):
    manifest, expected = mixed_manifest
    command_result = empty_site.run_kiosk("enroll", "--manifest", manifest, "--json")
    assert (command_result.exit_code, get_results(command_result)) == (1, expected)
    assert [record["line"] for record in command_result.records] == list(range(2, 14))
    enrolled, audit_output = list_people(empty_site), empty_site.run_kiosk("audit", "--json").stdout
    assert enrolled.keys() == {"staff-01", "직원-09"}
    assert (enrolled["staff-01"]["valid_until"], enrolled["staff-01"]["faces"]) == ("2031-06-30", 1)
    second_result = empty_site.run_kiosk("enroll", "--manifest", manifest, "--json")
    assert get_results(second_result) == [result.replace("enrolled", "unchanged") for result in expected]
    assert empty_site.run_kiosk("audit", "--json").stdout == audit_output


def test_dry_run_predicts_the_results_and_stores_nothing(empty_site, mixed_manifest):
    manifest, expected = mixed_manifest
    assert (
        get_results(empty_site.run_kiosk("enroll", "--manifest", manifest, "--dry-run", "--json")) == expected
    )
    assert empty_site.run_kiosk("audit", "--json").records == []
    assert list_people(empty_site) == {}


def test_manifest_updates_details_and_preserves_a_revocation(empty_site, photo_paths, tmp_path):
    empty_site.run_kiosk("enroll", "staff-01", photo_paths[0], "--name", "Staff One", "--groups", "staff")
    empty_site.run_kiosk("people", "revoke", "staff-01")
    command_result = empty_site.run_kiosk(
        "enroll",
        "--manifest",
        write_manifest(tmp_path, "person,color,name,groups", f"staff-01,{photo_paths[0]},,lab"),
    )
    assert "updated" in command_result.stdout
    assert "is revoked" in command_result.stderr
    record = list_people(empty_site)["staff-01"]
    assert (record["name"], record["groups"], record["revoked"], record["faces"]) == (
        "Staff One",
        ["lab"],
        True,
        1,
    )


def test_unchanged_photos_are_not_decoded_again_and_a_changed_one_is(
    empty_site, photo_paths, tmp_path, monkeypatch
):
    (tmp_path / "photos").mkdir()
    Image.open(photo_paths[0]).save(tmp_path / "photos/staff-01.png")
    arguments = (
        "enroll",
        "--manifest",
        write_manifest(tmp_path, "id", "staff-01", "staff-02"),
        "--sync",
        "--json",
    )
    assert get_results(empty_site.run_kiosk(*arguments)) == ["enrolled", "waiting"]
    with monkeypatch.context() as patch:
        patch.delattr(Image, "open")
        assert get_results(empty_site.run_kiosk(*arguments)) == ["unchanged", "waiting"]
    for person_id, photo_path in ("staff-01", photo_paths[1]), ("staff-02", photo_paths[2]):
        Image.open(photo_path).save(tmp_path / f"photos/{person_id}.png")
    assert get_results(empty_site.run_kiosk(*arguments)) == ["other_person", "enrolled"]


@pytest.mark.parametrize("uses_models", [False, True])
def test_directory_of_several_people_or_of_a_nas_enrols_nobody(
    empty_site, photo_paths, tmp_path, uses_models
):
    if uses_models:
        empty_site.update_config(models=str(get_model_directory()))
    names = [
        "staff-01/a.jpg",
        "#recycle/a.jpg",
        "train/a.jpg",
        "mixed/a.jpg",
        "mixed/b.jpg",
        "staff-01/b.pic",
    ]
    for name, photo_path in zip(names, photo_paths, strict=True):
        (tmp_path / "faces" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo_path, tmp_path / "faces" / name)
    result = empty_site.run_kiosk("enroll", "--manifest", tmp_path / "faces", "--json")
    assert get_results(result) == ["several_people", "several_people", "enrolled"]
    assert all(f"{name}: skipped" in result.stderr for name in ("#recycle", "train", "b.pic"))
    assert empty_site.run_kiosk("enroll", "mixed", tmp_path / "faces/mixed").exit_code == 1
    assert list_people(empty_site).keys() == {"staff-01"}


def test_unusable_photo_of_another_person_refuses_the_directory(empty_site, photo_paths, tmp_path):
    empty_site.update_config(models=str(get_model_directory()))
    (directory := tmp_path / "staff-01").mkdir()
    Image.open(photo_paths[0]).save(directory / "a.png")
    for photo_path, expected in (photo_paths[1], "several_people"), (photo_paths[0], "enrolled"):
        Image.open(photo_path).point(lambda level: level // 10).save(directory / "b.png")
        result = empty_site.run_kiosk("enroll", "staff-01", directory, "--json")
        assert get_results(result) == [expected, "too_dark"]


def test_replacement_with_another_face_inherits_no_access(empty_site, photo_paths):
    empty_site.run_kiosk("enroll", "staff-01", photo_paths[0], "--groups", "lab", "--card", "7")
    for photo_path, expected in (photo_paths[0], (["lab"], 7)), (photo_paths[1], ([], None)):
        result = empty_site.run_kiosk("enroll", "staff-01", photo_path, "--replace")
        record = list_people(empty_site)["staff-01"]
        assert (result.exit_code, record["faces"], (record["groups"], record["card"])) == (0, 1, expected)
    assert "groups: lab -> none" in result.stdout


@pytest.mark.parametrize("arguments", [["absent.jpg"], ["absent.jpg", "--card", "x"], ["wall.png"]])
def test_failed_enrolment_still_narrows(empty_site, photo_paths, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (100, 100), "grey").save("wall.png")
    empty_site.run_kiosk("enroll", "staff-01", photo_paths[0])
    options = "--valid-until", "2020-01-07 09:00Z", "--groups", "lab"
    assert empty_site.run_kiosk("enroll", "staff-01", *arguments, *options).exit_code != 0
    record = list_people(empty_site)["staff-01"]
    assert (record["valid_until"], record["groups"]) == ("2020-01-07T09:00:00+00:00", [])


def test_unreadable_source_changes_nothing(empty_site, photo_paths):
    assert (
        "absent.jpg" in empty_site.run_kiosk("enroll", "staff-01", photo_paths[0], "absent.jpg").error_message
    )
    assert list_people(empty_site) == {}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "give PERSON"),
        (["a", "--manifest", "x"], "give PERSON"),
        (["--manifest", "x", "--name", "a"], "details come from its columns"),
        ([" ", "x"], "id is empty"),
    ],
)
def test_invalid_usage_is_rejected(empty_site, arguments, expected_message):
    assert expected_message in empty_site.run_kiosk("enroll", *arguments).error_message


def test_duplicate_face_requires_allow_similar(empty_site, photo_paths):
    empty_site.run_kiosk("enroll", "staff-01", photo_paths[0])
    assert "already enrolled as staff-01" in empty_site.run_kiosk("enroll", "staff-02", photo_paths[0]).stderr
    assert empty_site.run_kiosk("enroll", "staff-02", photo_paths[0], "--allow-similar").exit_code == 0
    assert get_results(empty_site.run_kiosk("enroll", "staff-03", photo_paths[0], "--json")) == ["duplicate"]


@pytest.mark.parametrize("dry_run_options", [[], ["--dry-run"]])
def test_with_the_network_an_id_accepts_photos_of_its_own_person_only(
    empty_site, data_directory, tmp_path, dry_run_options
):
    empty_site.update_config(models=str(get_model_directory()))
    paths_by_person = {}
    for row in read_manifest(data_directory / "orl/enroll.csv"):
        paths_by_person.setdefault(row.person, []).append(data_directory / "orl" / row.fields["color"])
    first_paths, second_paths, third_paths = (
        paths_by_person["s1"],
        paths_by_person["s8"],
        paths_by_person["s3"],
    )
    empty_site.run_kiosk("enroll", "staff-01", first_paths[0])
    rows = [
        f"staff-01,{second_paths[0]}",
        f"staff-01,{first_paths[2]}",
        f"staff-02,{second_paths[0]}",
        f"staff-02,{third_paths[0]}",
        f"staff-02,{second_paths[1]}",
    ]
    command_result = empty_site.run_kiosk(
        "enroll", "--manifest", write_manifest(tmp_path, "person,color", *rows), "--json", *dry_run_options
    )
    assert get_results(command_result) == ["other_person", "updated", "enrolled", "other_person", "updated"]
    assert "warning" not in command_result.stderr
    for option in "--allow-different", "--replace":
        assert (
            empty_site.run_kiosk("enroll", "staff-01", third_paths[0], option, *dry_run_options).exit_code
            == 0
        )


@pytest.mark.parametrize("uses_models", [False, True])
def test_other_faces_are_refused_under_an_existing_id(empty_site, data_directory, tmp_path, uses_models):
    if uses_models:
        empty_site.update_config(models=str(get_model_directory()))
    directory = data_directory / "rap3df"
    shutil.copy(directory / "intrinsics.json", tmp_path)
    rows = [
        f"staff-01,{directory / row.fields['color']},{directory / row.fields['depth']}"
        for row in read_manifest(directory / "enroll.csv")[:11]
    ]
    manifest = write_manifest(tmp_path, "person,color,depth", *rows)
    results = get_results(empty_site.run_kiosk("enroll", "--manifest", manifest, "--json"))
    assert results == ["enrolled", *["other_person"] * 10]


def test_recording_enrols_once_and_replace_deletes_its_faces(empty_site, photo_paths, tmp_path):
    assert get_results(empty_site.run_kiosk("enroll", "staff-01", "sim:enroll:1", "--json")) == ["enrolled"]
    assert list_people(empty_site)["staff-01"]["faces"] > 1
    assert get_results(empty_site.run_kiosk("enroll", "staff-01", "sim:enroll:1", "--json")) == ["unchanged"]
    (tmp_path / "new").mkdir()
    for number, photo_path in enumerate(photo_paths[:2]):
        Image.open(photo_path).save(tmp_path / f"new/{number}.png")
    assert (
        empty_site.run_kiosk(
            "enroll", "staff-01", tmp_path / "new", "--replace", "--allow-different"
        ).exit_code
        == 0
    )
    assert list_people(empty_site)["staff-01"]["faces"] == 2


def test_camera_is_the_default_source(empty_site):
    command_result = empty_site.run_kiosk(
        "enroll", "staff-01", "--set", "daemon.source=sim:enroll:1", "--json"
    )
    assert [(record["source"], record["result"]) for record in command_result.records] == [
        ("camera", "enrolled")
    ]


def test_print_attack_is_not_enrolled(empty_site):
    assert empty_site.run_kiosk("enroll", "staff-01", "sim:print:1").exit_code == 1
    assert list_people(empty_site) == {}


@pytest.mark.parametrize("dataset_name", ["rap3df", "lfw"])
def test_real_manifest_enrols_every_person(empty_site, data_directory, dataset_name):
    command_result = run_kiosk_process(
        "enroll",
        "--manifest",
        data_directory / dataset_name / "enroll.csv",
        "--json",
        "--config",
        empty_site.config_file,
    )
    assert [record for record in command_result.records if record["result"] != "enrolled"] == []
    assert len(list_people(empty_site)) == {"rap3df": 64, "lfw": 300}[dataset_name]


@pytest.mark.parametrize(
    "pass_options", [["--hours", 2, "--single-entry"], ["--visitor", "--valid-until", "tomorrow 17:00"]]
)
def test_one_command_enrols_a_visitor_who_is_erased_after_the_pass(empty_site, photo_paths, pass_options):
    assert empty_site.run_kiosk("enroll", "guest", photo_paths[0], *pass_options).exit_code == 0
    record = list_people(empty_site)["guest"]
    assert (record["faces"], record["single_entry"]) == (1, "--single-entry" in pass_options)
    with empty_site.open_store() as store:
        assert store.erase_expired_visitors(datetime.now(UTC) + timedelta(hours=1)) == []
        assert store.erase_expired_visitors(datetime.now(UTC) + timedelta(days=2)) == ["guest"]


def test_pass_needs_an_end_and_converts_staff_only_on_confirmation(empty_site, photo_paths):
    arguments = "enroll", "staff-01", photo_paths[0]
    assert "--hours or --valid-until" in empty_site.run_kiosk(*arguments, "--visitor").error_message
    assert empty_site.run_kiosk(*arguments).exit_code == 0
    assert "--yes" in empty_site.run_kiosk(*arguments, "--hours", 1).error_message
    assert list_people(empty_site)["staff-01"]["valid_until"] is None


def test_two_simulated_people_are_granted_without_the_models(empty_site):
    for person in 1, 2:
        assert empty_site.run_kiosk("enroll", f"staff-{person}", f"sim:enroll:{person}").exit_code == 0
    records = empty_site.run_kiosk("replay", "sim:visit:1,visit:2", "--json").records
    assert [(record["outcome"], record["person"]) for record in records] == [
        ("granted", "staff-1"),
        ("granted", "staff-2"),
    ]
