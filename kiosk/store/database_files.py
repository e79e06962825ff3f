"""The files behind one connection: whether they are still the store's, and which writer goes next."""

import fcntl
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MAX_YIELD_S = 0.05  # bounds the delay that a stopped process, which never takes its turn, causes
_YIELD_POLL_INTERVAL_S = 0.001


def get_side_files(path: Path) -> tuple[Path, Path, Path]:
    """Return the write-ahead log, its index and the rollback journal of the database `path`."""
    return Path(f"{path}-wal"), Path(f"{path}-shm"), Path(f"{path}-journal")


class DatabaseFiles:
    """Create it just before the connection. Until `open`, and after `close`, it watches only the main file.

    A writer that waits for SQLite's write lock holds a shared flock on the write-ahead log. That is the only
    file that may be opened here: closing a descriptor of another would release SQLite's POSIX locks on it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._statuses = {self._path: status} if (status := _get_status(self._path)) else {}
        self._max_size = 0
        self._is_replaced = False
        self._wal_descriptor: int | None = None

    def open(self) -> None:
        wal_path, index_path, _ = get_side_files(self._path.resolve())
        with suppress(FileNotFoundError):  # the store has just been moved, which `is_replaced` reports
            self._statuses |= {wal_path: wal_path.stat(), index_path: index_path.stat()}
            self._max_size = self._path.stat().st_size
            self._wal_descriptor = os.open(wal_path, os.O_RDONLY)

    def close(self) -> None:
        self._statuses = {path: status for path, status in self._statuses.items() if path == self._path}
        if self._wal_descriptor is not None:
            os.close(self._wal_descriptor)
            self._wal_descriptor = None

    @property
    def is_replaced(self) -> bool:
        """Once true, it stays true, even if the files are moved back."""
        for path, original_status in self._statuses.items():
            status = _get_status(path)
            if not (status and os.path.samestat(status, original_status)):
                self._is_replaced = True
            elif path == self._path and self._wal_descriptor is not None:
                self._is_replaced |= status.st_size < self._max_size  # in WAL mode, a store never shrinks
                self._max_size = max(self._max_size, status.st_size)
        return self._is_replaced

    @property
    def is_superseded(self) -> bool:
        """Whether another connection has created new side files for the same main file."""
        changed_paths = [
            path
            for path, original_status in self._statuses.items()
            if (status := _get_status(path)) and not os.path.samestat(status, original_status)
        ]
        return bool(changed_paths) and self._path not in changed_paths and self._path.exists()

    @contextmanager
    def prevent_checkpoint_on_close(self) -> Iterator[None]:
        """Keep SQLite from writing an obsolete log over newer pages, and from deleting the newer log.

        It does both on closing, if it gets an exclusive lock. A lock on an open file description prevents
        that even within one process. sqlcipher3 does not expose SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE.
        """
        with self._path.open("rb") as stream:
            fcntl.fcntl(stream, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 0, 0, 0))
            yield

    def yield_to_waiting_writers(self, timeout_s: float) -> None:
        deadline_s = time.monotonic() + min(timeout_s, MAX_YIELD_S)
        while not self._set_wal_lock(fcntl.LOCK_EX) and time.monotonic() < deadline_s:
            time.sleep(_YIELD_POLL_INTERVAL_S)

    @contextmanager
    def announce_waiting_writer(self) -> Iterator[None]:
        try:
            self._set_wal_lock(fcntl.LOCK_SH)
            yield
        finally:
            self._set_wal_lock(fcntl.LOCK_UN)

    def _set_wal_lock(self, operation: int) -> bool:
        try:
            if self._wal_descriptor is not None:
                fcntl.flock(self._wal_descriptor, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def _get_status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError:
        return None
