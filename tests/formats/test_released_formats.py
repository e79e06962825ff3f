"""The minimal site in v1: one simulated person, a backup and a recording."""

from tests.formats.support import create_site, run_json, select_fields


def assert_site_content(site, recording_file):
    people = run_json(site, "people", "list")
    assert select_fields(people, "person", "card", "faces") == [("staff-02", 1002, 1)]
    assert select_fields(run_json(site, "audit", "verify"), "ok") == [(True,)]
    decisions = run_json(site, "replay", recording_file)
    assert select_fields(decisions, "outcome", "person") == [("granted", "staff-02")]


def test_configuration_store_and_recording_grant_the_enrolled_person(minimal_site, recording_file):
    assert_site_content(minimal_site, recording_file)


def test_backup_restores_into_a_new_site(minimal_site, recording_file, tmp_path):
    site = create_site(tmp_path / "new")
    run_json(site, "restore", minimal_site / "site.backup", "--key-file", minimal_site / "store.key")
    assert_site_content(site, recording_file)
