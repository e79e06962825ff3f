import random
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from kiosk.errors import KioskError
from kiosk.store import MAX_FACES_PER_PERSON, NewFace, Person, StoreError, migrations
from kiosk.store.keys import generate_key
from tests.support.sites import Site, run_kiosk, run_kiosk_process


def test_init_creates_private_files_and_never_overwrites(tmp_path):
    directory = tmp_path / "새 site? #1"
    assert run_kiosk("init", directory, "--offline").exit_code == 0
    original_content = {file.name: file.read_bytes() for file in directory.iterdir()}
    assert original_content.keys() == {"kiosk.yaml", "store.db", "store.key"}
    assert {file.stat().st_mode & 0o777 for file in directory.iterdir()} == {0o600}
    assert "never overwritten" in run_kiosk("init", directory, "--offline").error_message
    assert {file.name: file.read_bytes() for file in directory.iterdir()} == original_content
    assert run_kiosk("people", "list", "--json", "--config", directory).records == []


def test_init_succeeds_when_the_model_download_fails(tmp_path, monkeypatch):
    def raise_network_error(*_args, **_kwargs):
        raise KioskError("no network")

    monkeypatch.setattr("kiosk.models.install.pull_models", raise_network_error)
    result = run_kiosk("init", tmp_path)
    assert (result.exit_code, "no network" in result.stderr) == (0, True)
    assert run_kiosk("people", "list", "--config", tmp_path).exit_code == 0


def test_files_are_owner_only_and_encrypted_while_in_use(populated_site, site_store):
    site_store.people.add(Person("staff-03", name="Plain Name"))
    for file in populated_site.directory.iterdir():
        assert file.stat().st_mode & 0o077 == 0
        assert b"Plain Name" not in file.read_bytes()


@pytest.mark.parametrize("key", ["ab" * 32, "", "not a key", "\udcff"])
def test_wrong_key_gives_one_error_line_and_changes_nothing(populated_site, key):
    original_content = (populated_site.directory / "store.db").read_bytes()
    (populated_site.directory / "store.key").write_text(key, errors="surrogateescape")
    assert "store.key" in populated_site.run_kiosk("people", "list").error_message
    assert (populated_site.directory / "store.db").read_bytes() == original_content


def test_sqlcipher_writes_nothing_to_stderr(populated_site):
    (populated_site.directory / "store.key").write_text(generate_key())
    assert (
        "wrong key"
        in run_kiosk_process("people", "list", "--config", populated_site.config_file).error_message
    )


def test_world_readable_key_is_rejected(populated_site):
    (populated_site.directory / "store.key").chmod(0o644)
    assert "chmod 600" in populated_site.run_kiosk("people", "list").error_message


def test_key_is_read_from_a_systemd_credential(populated_site, tmp_path, monkeypatch):
    shutil.move(populated_site.directory / "store.key", tmp_path)
    assert "store.key" in populated_site.run_kiosk("people", "list").error_message
    (tmp_path / "store.key").chmod(0o440)
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert len(populated_site.run_kiosk("people", "list", "--json").records) == 2


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: b"",
        lambda data: data[:5000],
        lambda data: data[:4096] + bytes(byte ^ 1 for byte in data[4096:]),
    ],
)
def test_corrupt_store_is_reported_and_not_replaced(populated_site, corrupt_bytes):
    file = populated_site.directory / "store.db"
    file.write_bytes(corrupt_content := corrupt_bytes(file.read_bytes()))
    assert "store.db" in populated_site.run_kiosk("people", "list").error_message
    assert file.read_bytes() == corrupt_content


def test_missing_store_is_not_recreated(populated_site):
    (populated_site.directory / "store.db").unlink()
    assert "store.db" in populated_site.run_kiosk("people", "list").error_message
    assert not (populated_site.directory / "store.db").exists()


@pytest.fixture
def migration_list():
    released_migrations = list(migrations.MIGRATIONS)
    yield migrations.MIGRATIONS
    migrations.MIGRATIONS[:] = released_migrations


def test_upgrade_preserves_people_and_downgrade_is_rejected(populated_site, migration_list):
    migration_list.append("ALTER TABLE subjects ADD COLUMN floor INTEGER DEFAULT 3;\n")
    with populated_site.open_store() as store:
        assert store.database.execute("SELECT id, floor FROM people ORDER BY id") == [
            ("staff-01", 3),
            ("staff-02", 3),
        ]
    migration_list.pop()
    assert "newer" in populated_site.run_kiosk("people", "list").error_message


def test_failed_migration_changes_nothing(populated_site, migration_list):
    migration_list.append("DELETE FROM subjects;\nSELECT nonsense;\n")
    with pytest.raises(StoreError):
        populated_site.open_store()
    migration_list.pop()
    with populated_site.open_store() as store:
        assert len(store.people) == 2


def test_transaction_is_atomic(site_store):
    def add_conflicting_people():
        with site_store.transaction():
            site_store.people.add(Person("staff-03"))
            site_store.people.add(Person("staff-04", card=1))

    with pytest.raises(KioskError, match="card 1 belongs to staff-01"):
        add_conflicting_people()
    assert site_store.people.get("staff-03") is None
    assert site_store.audit.verify_chain().error_message is None


def test_face_changes_include_writes_of_another_connection(populated_site, site_store):
    start = site_store.faces.get_changes()
    assert start.added == {1: "staff-01", 2: "staff-02"}
    assert site_store.faces.get_changes(start.revision).added == {}
    with populated_site.open_store() as other_store:
        other_store.erase_person("staff-02")
        (new_face_id,) = other_store.faces.add("staff-01", [NewFace(b"again")], replace=True)
    changes = site_store.faces.get_changes(start.revision)
    assert (changes.added, changes.removed) == ({new_face_id: "staff-01"}, {1, 2})
    assert new_face_id == 3, "face ids are never reused"


def test_cached_templates_are_deleted_with_their_face(site_store):
    site_store.erase_person("staff-02")
    site_store.faces.cache_templates({1: {"new": b"a"}, 2: {"new": b"b"}})
    assert site_store.faces.get_templates(1) == {"lbp": b"template 1", "new": b"a"}
    site_store.faces.delete_templates(keep_tags=["new"])
    assert list(site_store.faces.iter_templates()) == [(1, "new", b"a")]
    assert (site_store.faces.get_data(1), site_store.faces.get_data(2)) == (b"face 1", None)


def test_vault_slots_of_replaced_faces_are_reused(site_store):
    def replace_and_count_slots(repeat_count):
        for _ in range(repeat_count):
            site_store.faces.add("staff-01", [NewFace(bytes(50_000), {"lbp": bytes(900)})], replace=True)
        return site_store.database.fetch_value("SELECT count(*) FROM vault")

    assert replace_and_count_slots(1) == replace_and_count_slots(5)


def test_face_count_per_person_is_limited(site_store):
    with pytest.raises(KioskError, match="at most"):
        site_store.faces.add("staff-01", [NewFace(b"x")] * MAX_FACES_PER_PERSON)
    assert site_store.faces.count_by_person() == {"staff-01": 1, "staff-02": 1}


def test_settings_are_persistent(populated_site, site_store):
    site_store.set_setting("models", "v1")
    with populated_site.open_store() as other_store:
        assert (other_store.get_setting("models"), other_store.get_setting("absent")) == ("v1", None)


def test_full_disk_is_an_error_and_loses_no_data(populated_site):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (33_000, 33_000))

    result = run_kiosk_process(
        "people", "erase", "staff-01", "--yes", "-c", populated_site.config_file, preexec_fn=limit_file_size
    )
    assert "store.db" in result.error_message
    assert len(populated_site.run_kiosk("people", "list", "--json").records) == 2


def decrypt_pages(store):
    """Return the plaintext of every page of the database file, including free space."""
    data = store.path.read_bytes()
    pages = []
    for start in range(0, len(data), 4096):
        page = data[start : start + 4096]
        body, iv = page[16 if start == 0 else 0 : -80], page[-80:-64]
        pages.append(iv + body)  # in CBC, a leading block serves as the next block's IV
    command = ["openssl", "enc", "-d", "-aes-256-cbc", "-nopad", "-K", store.database.key, "-iv", "00" * 16]
    return subprocess.run(command, input=b"".join(pages), capture_output=True, check=True).stdout


def test_erased_data_is_absent_from_the_decrypted_pages(tmp_path):
    site, rng = Site(tmp_path / "site"), random.Random(1)
    markers = [f"{rng.getrandbits(64):016x}" for _ in range(600)]
    with site.open_store() as store, closing(site.open_store()) as daemon_store:
        with store.transaction():
            for marker in markers:
                store.people.add(Person(f"{marker}-id", name=f"{marker}-name"), note=f"{marker}-note")
                face, template = (
                    f"{marker}-{kind}".encode() * rng.randint(5, 300) for kind in ("face", "lbp")
                )
                store.faces.add(f"{marker}-id", [NewFace(face, {"lbp": template})])
            for marker in rng.sample(markers, 300):
                store.people.update(f"{marker}-id", consent=f"{marker}-consent" * rng.randint(1, 9))
            erased_markers = rng.sample(markers, 400)
            for marker in erased_markers[1:]:
                store.erase_subject(store.people.get_subject(f"{marker}-id"))
        daemon_store.faces.get_changes()
        store.erase_person(f"{erased_markers[0]}-id")
        plaintext = decrypt_pages(store)
        assert (site.directory / "store.db-wal").stat().st_size == 0
    assert {marker for marker in markers if marker.encode() in plaintext} == set(markers) - set(
        erased_markers
    )


def test_listing_people_imports_no_vision_library(populated_site):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "kiosk",
        "people",
        "list",
        "--config",
        populated_site.config_file,
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "sqlcipher3" in imported_modules
    assert not imported_modules & {"numpy", "cv2", "numba", "PIL", "onnxruntime"}
