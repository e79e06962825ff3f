"""Atomic file writes: a reader sees the old content or the complete new content."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kiosk.errors import KioskError
from kiosk.runtime.ownership import copy_owner as copy_owner
from kiosk.runtime.scratch import create_scratch_directory


@contextmanager
def write_atomically(
    path: Path,
    *,
    replace: bool = False,
    owner_of: Path | None = None,
    mode: int = 0o600,
    sync: bool = True,
    needs_name: bool = False,
) -> Iterator[Path]:
    """Yield the path of an empty draft, and give it the name `path` if the block succeeds.

    The draft has no name, so not even SIGKILL leaves it behind, and only this process can open it. With
    `needs_name` (for SQLite), or on a file system without unnamed files, it is in a scratch directory.
    The file gets the owner of `owner_of`; see `copy_owner`. With `sync`, it survives a power cut.
    """
    if not replace and os.path.lexists(path):
        raise _create_exists_error(path)
    if not path.parent.is_dir():
        raise KioskError(f"{path.parent}: no such directory")
    with ExitStack() as cleanup:
        descriptor = None if needs_name else _open_unnamed_file(path.parent, mode)
        if is_unnamed := descriptor is not None:
            draft_path = Path(f"/proc/self/fd/{descriptor}")
        if descriptor is None:
            draft_path = cleanup.enter_context(create_scratch_directory(path.parent)) / path.name
            descriptor = os.open(draft_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        cleanup.callback(os.close, descriptor)
        os.fchmod(descriptor, mode)
        if owner_of:
            copy_owner(owner_of, descriptor)
        try:
            yield draft_path
            if sync:
                os.fsync(descriptor)
            if not replace:
                _link_new_file(draft_path, path)
            elif is_unnamed:  # link() cannot replace a file, and rename() needs a name
                named_path = cleanup.enter_context(create_scratch_directory(path.parent)) / path.name
                os.link(draft_path, named_path, follow_symlinks=True)
                named_path.replace(path)
            else:
                draft_path.replace(path)
        except OSError as error:
            if str(error.filename) == str(draft_path):
                error.filename = str(path)
            raise
    if sync:
        _sync_directory(path.parent)


def _open_unnamed_file(directory: Path, mode: int) -> int | None:
    """Return a descriptor, or None on a file system without O_TMPFILE, such as FAT or NFS."""
    try:
        return os.open(directory, os.O_TMPFILE | os.O_RDWR, mode)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return None


def _link_new_file(draft_path: Path, path: Path) -> None:
    """Give the draft the name `path`, unless another process has taken that name since the draft began."""
    try:
        os.link(draft_path, path, follow_symlinks=True)
    except OSError as error:
        if os.path.lexists(path):
            raise _create_exists_error(path) from None
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP):
            raise
        path.touch(exist_ok=False)  # FAT has no hard links, so reserve the name
        draft_path.replace(path)


def _create_exists_error(path: Path) -> KioskError:
    return KioskError(f"{path}: already exists, and is never overwritten")


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
