import hashlib
import os
import shutil
import socket
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from kiosk.errors import KioskError
from kiosk.models import Models, files, install
from tests.support.models import get_model_directory
from tests.support.sites import Site

STUB_CONTENTS = {"first.bin": b"first" * 100_000, "second.bin": b"second" * 100_000}


@pytest.fixture
def empty_site(tmp_path):
    return Site(tmp_path / "site")


@pytest.fixture
def stub_directory(tmp_path, monkeypatch):
    """Return a directory of stub model files."""
    directory = tmp_path / "published"
    directory.mkdir()
    for name, content in STUB_CONTENTS.items():
        (directory / name).write_bytes(content)
    model_files = [
        files.ModelFile(name, len(raw), hashlib.sha256(raw).hexdigest(), "")
        for name, raw in STUB_CONTENTS.items()
    ]
    monkeypatch.setattr(files, "MODEL_FILES", model_files)
    return directory


def set_publisher_port(monkeypatch, port):
    monkeypatch.setenv("no_proxy", "*")
    local_files = [replace(file, publisher_url=f"http://127.0.0.1:{port}") for file in files.MODEL_FILES]
    monkeypatch.setattr(files, "MODEL_FILES", local_files)


@pytest.fixture
def served_directory(stub_directory, monkeypatch):
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    # A client that aborts a download would make the server print to the command's captured stderr.
    monkeypatch.setattr(HTTPServer, "handle_error", lambda *_: None)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=stub_directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        set_publisher_port(monkeypatch, server.server_port)
        yield stub_directory
        server.shutdown()


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_a_new_site_has_no_models(empty_site):
    assert Models.load(empty_site.config.models) is None


def test_the_real_files_install_from_a_directory_and_load(empty_site):
    result = empty_site.run_kiosk("models", "pull", "--from", get_model_directory(), "--json")
    assert result.records == [{"installed": True, "folder": str(empty_site.config.models)}]
    assert Models.load(empty_site.config.models) is not None


@pytest.mark.parametrize(
    "corrupt_file",
    [
        lambda path: path.unlink(),
        lambda path: shutil.rmtree(path.parent),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes() + b"\0"),
        lambda path: path.write_bytes(b"\2" + path.read_bytes()[1:]),
    ],
    ids=["deleted", "directory deleted", "truncated", "lengthened", "altered"],
)
def test_damaged_models_are_rejected_until_pulled_again(empty_site, corrupt_file):
    directory = empty_site.config.models
    install.pull_models(directory, get_model_directory())
    corrupt_file(directory / files.DETECTOR.name)
    with pytest.raises(KioskError, match=f"{files.DETECTOR.name}.*kiosk models pull"):
        Models.load(directory)
    install.pull_models(directory, get_model_directory())
    assert all(file.read(directory) for file in files.MODEL_FILES)


def test_a_download_reports_every_byte_and_is_not_repeated(empty_site, served_directory):
    chunk_sizes = []
    install.pull_models(empty_site.config.models, on_progress=chunk_sizes.append)
    assert read_directory(empty_site.config.models) == STUB_CONTENTS
    assert len(chunk_sizes) > len(STUB_CONTENTS)
    assert sum(chunk_sizes) == sum(map(len, STUB_CONTENTS.values()))
    shutil.rmtree(served_directory)
    assert empty_site.run_kiosk("models", "pull").exit_code == 0


def test_a_strict_umask_does_not_hide_the_models_from_the_daemons_user(empty_site, stub_directory):
    umask = os.umask(0o077)
    try:
        install.pull_models(empty_site.config.models, stub_directory)
    finally:
        os.umask(umask)
    assert empty_site.config.models.stat().st_mode & 0o777 == 0o755
    assert (empty_site.config.models / "first.bin").stat().st_mode & 0o777 == 0o644


def test_files_install_from_a_directory(empty_site, stub_directory):
    assert empty_site.run_kiosk("models", "pull", "--from", stub_directory).exit_code == 0
    assert read_directory(empty_site.config.models) == STUB_CONTENTS


@pytest.mark.parametrize(
    ("response_body", "expected_message"),
    [
        (None, "not found"),
        (b"<html>Sign in to use this network</html>", "wrong checksum"),
        (STUB_CONTENTS["second.bin"][:-20], "wrong checksum"),
        (bytes(10_000_000), "larger than"),
    ],
    ids=["absent", "a web page", "truncated", "too large"],
)
def test_a_bad_second_download_installs_nothing(
    empty_site, served_directory, response_body, expected_message
):
    (served_directory / "second.bin").unlink()
    if response_body:
        (served_directory / "second.bin").write_bytes(response_body)
    paths_before = set(empty_site.directory.iterdir())
    error_message = empty_site.run_kiosk("models", "pull").error_message
    assert "second.bin" in error_message
    assert expected_message in error_message
    assert set(empty_site.directory.iterdir()) == paths_before


@pytest.mark.parametrize("is_listening", [False, True], ids=["connection refused", "timeout"])
def test_an_unreachable_publisher_fails_and_suggests_the_from_option(empty_site, monkeypatch, is_listening):
    monkeypatch.setattr(install, "TIMEOUT_S", 0.1)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        set_publisher_port(monkeypatch, server.getsockname()[1])
        assert "--from DIR" in empty_site.run_kiosk("models", "pull").error_message
    assert Models.load(empty_site.config.models) is None


def test_an_invalid_source_directory_is_named_in_the_error(empty_site, tmp_path):
    assert files.DETECTOR.name in empty_site.run_kiosk("models", "pull", "--from", tmp_path).error_message
    assert "typo" in empty_site.run_kiosk("models", "pull", "--from", tmp_path / "typo").error_message


def test_a_site_with_the_former_models_is_told_to_pull_and_then_loads(empty_site):
    directory = empty_site.config.models
    directory.mkdir()
    (directory / "dlib_face_recognition_resnet_model_v1.dat").write_bytes(b"former weights")
    assert "run `kiosk models pull`" in empty_site.run_kiosk("run", "--source", "sim:visit:1").stderr
    assert empty_site.run_kiosk("models", "pull", "--from", get_model_directory()).exit_code == 0
    assert Models.load(directory) is not None
