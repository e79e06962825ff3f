"""Exclusive locks between processes. The kernel releases a lock when its holder exits."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from kiosk.runtime.ownership import copy_owner


@contextmanager
def acquire_lock(path: Path, conflict_error: Exception) -> Iterator[None]:
    """Lock the file `path`, or raise `conflict_error` without waiting if it is locked already.

    It is created with the owner of its directory. A symlink or a directory at `path` is an OSError.
    """
    with lock_path(path, os.O_CREAT | os.O_NOFOLLOW, conflict_error):
        copy_owner(path.parent, path)
        yield


def acquire_directory_lock(directory: Path, conflict_error: Exception) -> AbstractContextManager[int]:
    """Lock an existing `directory`, or raise `conflict_error` without waiting if it is locked already."""
    return lock_path(directory, os.O_DIRECTORY, conflict_error)


@contextmanager
def lock_path(path: Path, open_flags: int, conflict_error: Exception | None) -> Iterator[int]:
    """Open `path` with `open_flags`, lock it, and yield the descriptor. With no `conflict_error`, wait."""
    descriptor = os.open(path, open_flags | os.O_NONBLOCK, 0o600)  # opening a FIFO must not block
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if conflict_error:
                raise conflict_error from None
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
