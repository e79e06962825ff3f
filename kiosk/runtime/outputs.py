"""Files at paths that users name. An output replaces only an earlier output of its own kind."""

import os
import re
import resource
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from kiosk.errors import KioskError
from kiosk.runtime.files import write_atomically
from kiosk.runtime.locks import lock_path
from kiosk.runtime.signals import defer_termination

HEADER_BYTES = 4096


@dataclass(frozen=True, slots=True)
class OutputKind:
    description: str  # with its article: "a JUnit report"
    header_pattern: bytes  # matches at the start of the first HEADER_BYTES of such a file


class FileStager(Protocol):
    def __call__(self, name: str, text: str, *, replaces: OutputKind | None = None) -> Path: ...


@contextmanager
def write_output(path: Path, *, replaces: OutputKind | None = None, mode: int = 0o600) -> Iterator[Path]:
    """Yield the path of a draft, as `write_atomically` does. Of two concurrent writers, one fails.

    An existing `path` is refused, unless it is of the kind `replaces`. It then keeps its owner and
    its permissions, and a symlink to it stays a symlink.
    """
    with ExitStack() as cleanup:
        replaced_path = None
        if replaces and path.exists():
            replaced_path = path.resolve()
            mode = cleanup.enter_context(_lock_earlier_output(path, replaces))
        yield cleanup.enter_context(
            write_atomically(
                replaced_path or path, replace=bool(replaced_path), owner_of=replaced_path, mode=mode
            )
        )


@contextmanager
def write_output_files(directory: Path) -> Iterator[FileStager]:
    """Yield a function that stages a private file under `directory`, and returns its future path.

    The files appear when the block succeeds, and SIGTERM waits for that. With a transaction inside the
    block, they therefore appear only after its commit.
    """
    # Each draft holds a descriptor, and a fleet has more doors than the usual soft limit of 1,024.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with defer_termination(), ExitStack() as cleanup, ExitStack() as drafts:

        def stage_file(name: str, text: str, *, replaces: OutputKind | None = None) -> Path:
            path = directory / name
            for parent in reversed(path.parents):
                if not parent.exists():
                    parent.mkdir(mode=0o700)
                    cleanup.callback(_remove_if_empty, parent)
            drafts.enter_context(write_output(path, replaces=replaces)).write_text(text, encoding="utf-8")
            return path

        yield stage_file


@contextmanager
def _lock_earlier_output(path: Path, kind: OutputKind) -> Iterator[int]:
    """Hold `path` against other writers, and yield its permissions. Raise unless it is of this `kind`."""
    kind_error = KioskError(f"{path}: already exists and is not {kind.description}, so it is not replaced")
    conflict_error = KioskError(f"{path}: another output is being written to this file")
    if not path.is_file():
        raise kind_error
    with lock_path(path, os.O_RDWR, conflict_error) as descriptor:
        status = os.fstat(descriptor)
        if not os.path.samestat(status, path.stat()):
            raise conflict_error
        if not re.match(kind.header_pattern, os.read(descriptor, HEADER_BYTES), re.DOTALL):
            raise kind_error
        yield stat.S_IMODE(status.st_mode)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
