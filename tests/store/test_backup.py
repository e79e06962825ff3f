import pytest

from kiosk.store import NewFace, Person, migrations
from tests.support.sites import Site


@pytest.fixture
def backup_file(populated_site, site_store, tmp_path):
    """Back up while another connection is open, with changes still in the write-ahead log."""
    site_store.people.update("staff-01", groups=("staff",), note="Name 1 joined")
    assert populated_site.run_kiosk("backup", tmp_path / "monday.backup").exit_code == 0
    return tmp_path / "monday.backup"


def list_people(site):
    return {record["person"]: record for record in site.run_kiosk("people", "list", "--json").records}


def test_backup_is_one_private_encrypted_file_that_is_never_overwritten(populated_site, backup_file):
    assert sorted(path.name for path in backup_file.parent.iterdir()) == ["monday.backup", "site"]
    assert backup_file.stat().st_mode & 0o077 == 0
    assert b"staff-01" not in backup_file.read_bytes()
    assert "already exists" in populated_site.run_kiosk("backup", backup_file).error_message


def test_restore_to_a_new_site_copies_people_faces_and_audit_log(populated_site, backup_file, tmp_path):
    new_site = Site(tmp_path / "new")
    with new_site.open_store() as store:
        store.set_setting("made", "before the restore")
    assert "--key-file" in new_site.run_kiosk("restore", backup_file).error_message
    original_content = backup_file.read_bytes()
    assert (
        new_site.run_kiosk(
            "restore", backup_file, "--key-file", populated_site.directory / "store.key"
        ).exit_code
        == 0
    )
    assert list_people(new_site) == list_people(populated_site)
    assert (
        new_site.run_kiosk("audit", "--json").records[:5]
        == populated_site.run_kiosk("audit", "--json").records[:5]
    )
    assert new_site.run_kiosk("audit", "verify").exit_code == 0
    with new_site.open_store() as store:
        (face_id,) = store.faces.get_origins("staff-02")
        assert (store.faces.get_data(face_id), store.faces.get_templates(face_id)) == (
            b"face 2",
            {"lbp": b"template 2"},
        )
    assert backup_file.read_bytes() == original_content
    assert not list(new_site.directory.glob("*restoring*"))


def test_restore_reverts_changes_but_not_erasures_revocations_or_enrolments(
    populated_site, site_store, backup_file
):
    site_store.erase_person("staff-02")
    site_store.people.update("staff-01", revoked=True, name="Mistake")
    site_store.faces.add("staff-01", [NewFace(b"wrong face")], replace=True)
    site_store.people.add(Person("staff-03"))
    revision = site_store.faces.get_changes().revision
    result = populated_site.run_kiosk("restore", backup_file, "--json")
    assert result.records[0].items() >= {"restored": 1, "erased_since": 1, "enrolled_since": 1}.items()
    people = list_people(populated_site)
    assert people.keys() == {"staff-01", "staff-03"}
    assert (people["staff-01"]["name"], people["staff-01"]["revoked"]) == ("Name 1", True)
    assert [
        site_store.faces.get_data(face_id) for face_id in site_store.faces.get_changes(revision).added
    ] == [b"face 1"]
    assert site_store.audit.verify_chain().error_message is None


def test_restore_leaves_a_reassigned_card_with_its_new_holder(populated_site, site_store, backup_file):
    site_store.people.update("staff-01", card=None)
    site_store.people.add(Person("staff-03", card=1))
    assert populated_site.run_kiosk("restore", backup_file).exit_code == 0
    assert [record["card"] for record in list_people(populated_site).values()] == [None, 2, 1]


def test_erasure_survives_the_loss_of_the_store(populated_site, site_store, backup_file):
    site_store.erase_person("staff-01")
    site_store.close()
    (populated_site.directory / "store.db").unlink()
    assert populated_site.run_kiosk("restore", backup_file).exit_code == 0
    assert list_people(populated_site).keys() == {"staff-02"}
    assert "Name 1" not in populated_site.run_kiosk("audit", "--json").stdout
    assert populated_site.run_kiosk("audit", "verify").exit_code == 0


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-200] + bytes([data[-200] ^ 1]) + data[-199:],
    ],
)
def test_corrupt_backup_changes_nothing(populated_site, backup_file, corrupt_bytes):
    backup_file.write_bytes(corrupt_bytes(backup_file.read_bytes()))
    original_content = populated_site.run_kiosk("audit", "--json").stdout
    assert "monday.backup" in populated_site.run_kiosk("restore", backup_file).error_message
    assert populated_site.run_kiosk("audit", "--json").stdout == original_content


def test_backup_with_a_newer_schema_is_rejected(populated_site, site_store, tmp_path):
    site_store.database.execute(f"PRAGMA user_version = {len(migrations.MIGRATIONS) + 1}")
    (tmp_path / "newer.backup").touch()
    site_store.database.copy_to(tmp_path / "newer.backup")
    result = Site(tmp_path / "new").run_kiosk(
        "restore", tmp_path / "newer.backup", "--key-file", populated_site.directory / "store.key"
    )
    assert "newer.backup: version" in result.error_message


def test_key_rotation_requires_exclusive_access_and_invalidates_the_old_key(
    populated_site, site_store, backup_file
):
    key_file = populated_site.directory / "store.key"
    old_key_text = key_file.read_text()
    assert "stop the daemon" in populated_site.run_kiosk("rotate-key").error_message
    assert key_file.read_text() == old_key_text
    site_store.close()
    assert populated_site.run_kiosk("rotate-key").exit_code == 0
    assert populated_site.run_kiosk("restore", backup_file).exit_code == 0, "older backups still open"
    assert len(list_people(populated_site)) == 2
    key_file.write_text(old_key_text)
    assert "wrong key" in populated_site.run_kiosk("people", "list").error_message


def test_key_rotation_warns_about_the_osdp_bridge(populated_site):
    assert (
        "Restart the OSDP" in populated_site.run_kiosk("rotate-key", "--set", "bridges.osdp.port=bus").stderr
    )
