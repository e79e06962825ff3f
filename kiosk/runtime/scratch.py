"""Temporary directories that outlive no process for long.

The creator holds a lock on each one, which the kernel releases at exit. An unlocked one is therefore
abandoned, and any process may remove it.
"""

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kiosk.runtime.locks import acquire_directory_lock

# A lock on a directory is invisible to other hosts that mount it, so each host removes only its own.
_PREFIX = f".kiosk-scratch-{zlib.crc32(os.uname().nodename.encode()):08x}-"
_LINK_NAME = "linked-parent"


@contextmanager
def create_scratch_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private directory in `parent` (default: the system's), after removing abandoned ones."""
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    remove_abandoned_directories(parent)
    with ExitStack() as cleanup:
        while True:
            try:
                directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(parent)) from None
            # Until it is locked, another process may take it for abandoned.
            with suppress(BlockingIOError, FileNotFoundError):
                cleanup.enter_context(acquire_directory_lock(directory, BlockingIOError()))
                if directory.exists():
                    break
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
        yield directory


@contextmanager
def link_scratch_parent(parent: Path, other_parent: Path) -> Iterator[None]:
    """If this process is killed in the block, make the next clean-up of `parent` include `other_parent`."""
    with ExitStack() as cleanup:
        with suppress(OSError):  # a full disk in `parent` must not prevent a write to `other_parent`
            directory = cleanup.enter_context(create_scratch_directory(parent))
            (directory / _LINK_NAME).symlink_to(other_parent.absolute())
        yield


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the scratch directories in `parent` that no process holds, where permissions allow it."""
    for directory in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), acquire_directory_lock(directory, BlockingIOError()):
            link = directory / _LINK_NAME
            linked_parent = link.readlink() if link.is_symlink() else None
            shutil.rmtree(directory)  # refuses a symlink
            if linked_parent:
                remove_abandoned_directories(linked_parent)
