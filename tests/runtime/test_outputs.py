import errno
import os
import signal
import subprocess
import sys

import pytest

from kiosk.errors import KioskError
from kiosk.runtime.locks import acquire_lock
from kiosk.runtime.outputs import OutputKind, write_output, write_output_files
from kiosk.runtime.scratch import create_scratch_directory

REPORT = OutputKind("a report", b"report")
WRITER_SCRIPT = """
import signal, sys
from pathlib import Path
from kiosk.runtime.outputs import write_output
from kiosk.runtime.scratch import create_scratch_directory, link_scratch_parent
from kiosk.runtime.signals import unwind_on_termination

class Finaliser:
    def __del__(self):
        signal.raise_signal(int(sys.argv[1]))

site, out = Path("site"), Path("out")
with (
    unwind_on_termination(),
    write_output(out / "audit.csv") as draft_path,
    link_scratch_parent(site, out),
    create_scratch_directory(out) as directory,
):
    draft_path.write_text("plaintext")
    (directory / "copy.db").write_text("ciphertext")
    Finaliser()  # Python discards an exception that is raised in there
    signal.pause()
"""


@pytest.fixture(params=["ext4", "fat"])
def output_path(request, tmp_path, monkeypatch):
    """A path on this file system, or on one that has neither unnamed files nor hard links."""
    open_file = os.open

    def open_on_fat(path, flags, *arguments, **options):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "Operation not supported")
        return open_file(path, flags, *arguments, **options)

    def link_on_fat(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "fat":
        monkeypatch.setattr(os, "open", open_on_fat)
        monkeypatch.setattr(os, "link", link_on_fat)
    return tmp_path / "out.txt"


def write_report(path, text="report 2"):
    with write_output(path, replaces=REPORT) as draft_path:
        draft_path.write_text(text)


def test_output_replaces_only_its_own_kind_and_keeps_its_mode_and_symlink(output_path):
    write_report(output_path, "report 1")
    output_path.chmod(0o640)
    (link := output_path.with_name("link")).symlink_to(output_path)
    write_report(link)
    assert (output_path.read_text(), output_path.stat().st_mode & 0o777) == ("report 2", 0o640)
    for content in ("a key", ""):
        output_path.write_text(content)
        with pytest.raises(KioskError, match="is not a report"):
            write_report(link)
        assert output_path.read_text() == content
    assert sorted(output_path.parent.iterdir()) == [link, output_path]


def test_first_of_two_writers_to_finish_keeps_a_new_path(output_path):
    with pytest.raises(KioskError, match="already exists"), write_output(output_path, replaces=REPORT):
        write_report(output_path)
    assert output_path.read_text() == "report 2"
    assert list(output_path.parent.iterdir()) == [output_path]


def test_second_writer_of_an_existing_path_is_refused(output_path):
    output_path.write_text("report 0")
    with write_output(output_path, replaces=REPORT) as draft_path:
        draft_path.write_text("report 1")
        with pytest.raises(KioskError, match="another output"):
            write_report(output_path)
    assert output_path.read_text() == "report 1"


def test_staged_files_and_their_directories_appear_only_on_success(tmp_path):
    def stage_files(error):
        with write_output_files(tmp_path / "fleet") as stage_file:
            path = stage_file("doors/a.json", "secret")
            assert not path.exists()
            if error:
                raise error
        return path

    with pytest.raises(KioskError):
        stage_files(KioskError())
    assert not list(tmp_path.iterdir())
    assert stage_files(None).read_text() == "secret"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_signal_leaves_no_plaintext_and_nothing_after_the_next_start(tmp_path, signal_number):
    directories = [tmp_path / "out", tmp_path / "site"]
    for directory in directories:
        directory.mkdir()
    command = [sys.executable, "-c", WRITER_SCRIPT, str(signal_number.value)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
    assert (process.returncode, process.stderr) == (-signal_number, b"")
    if signal_number == signal.SIGKILL:
        assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["ciphertext"]
        with create_scratch_directory(tmp_path / "site") as first, create_scratch_directory(first.parent):
            assert first.exists(), "a directory in use is not abandoned"
    assert sorted(tmp_path.rglob("*")) == directories


@pytest.mark.parametrize("target", ["directory", "file"])
def test_lock_file_is_never_a_symlink(tmp_path, target):
    (tmp_path / "directory").mkdir()
    (lock_path := tmp_path / "events.lock").symlink_to(target)
    with pytest.raises(OSError, match="symbolic links"), acquire_lock(lock_path, KioskError()):
        pass
    assert not (tmp_path / "file").exists()
