"""One connection to an SQLCipher file: keys, transactions, migrations and error translation."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import sqlcipher3

from kiosk.errors import KioskError
from kiosk.runtime.files import write_atomically
from kiosk.store.database_files import DatabaseFiles, get_side_files
from kiosk.store.migrations import MIGRATIONS

type Row = tuple[Any, ...]

BUSY_TIMEOUT_S = 5.0
BATCH_DURATION_S = 0.1
INTEGRITY_CHECK_CACHE_KB = 64_000
_CHECKPOINT = "PRAGMA wal_checkpoint(PASSIVE)"
_POLLS_PER_TIMEOUT = 500
_MIN_POLL_INTERVAL_S = 0.001


class StoreError(KioskError):
    """The store cannot be read or written: it is locked, corrupt, or on a full disk."""


class StoreBusyError(StoreError):
    """Another connection held a lock for longer than the busy timeout."""


class StoreReplacedError(StoreError):
    """The connection's files are no longer those at the store's path. Open the store again."""


class Database:
    """A thread-safe connection. Many processes may open one file: reads never block; writes queue."""

    def __init__(self, path: Path, key: str) -> None:
        self.path = path
        self.key = key
        self._lock = threading.RLock()
        self._busy_timeout_s = BUSY_TIMEOUT_S
        self._files = DatabaseFiles(path)
        self._commit_callbacks: set[Callable[[], None]] = set()
        with self._guard_connection():
            self._connection = _open_connection(path, key)

    @classmethod
    def create(cls, path: Path, key: str) -> None:
        with (
            write_atomically(path, owner_of=path.parent, needs_name=True) as temporary_path,
            closing(cls(temporary_path, key)) as database,
        ):
            # SQLite would apply a lost store's write-ahead log to the new one.
            for side_file in get_side_files(path):
                side_file.unlink(missing_ok=True)
            database._apply_migrations()
            database.execute("PRAGMA journal_mode = WAL")

    @classmethod
    def open(cls, path: Path, keys: Sequence[str]) -> Self | None:
        """Open `path` and migrate it to the current schema. Return None if none of `keys` decrypts it."""
        for key in keys:
            database = cls(path, key)
            try:
                if database._is_key_valid():
                    database._prepare_connection()
                    return database
            except BaseException:
                database.close()
                raise
            database.close()
        return None

    def close(self) -> None:
        with self._lock, closing(self._files):
            if self._files.is_superseded:
                with self._files.prevent_checkpoint_on_close():
                    self._connection.close()
                return
            with suppress(sqlcipher3.Error):
                if self._connection.total_changes:
                    self._connection.execute(_CHECKPOINT)
            self._connection.close()

    @property
    def is_replaced(self) -> bool:
        """Whether a file of this connection was moved, deleted, replaced or truncated since it opened."""
        with self._lock:
            return self._files.is_replaced

    def set_busy_timeout(self, timeout_s: float) -> None:
        """Set the maximum wait for another connection's lock, after which StoreBusyError is raised."""
        with self._guard_connection():
            self._connection.execute(f"PRAGMA busy_timeout = {round(timeout_s * 1000)}")
            self._busy_timeout_s = timeout_s

    @contextmanager
    def limit_busy_timeout(self, timeout_s: float) -> Iterator[None]:
        with self._lock:
            original_timeout_s = self._busy_timeout_s
            self.set_busy_timeout(timeout_s)
            try:
                yield
            finally:
                self.set_busy_timeout(original_timeout_s)

    def execute(self, sql: str, *parameters: object) -> list[Row]:
        with self._guard_connection():
            if not self._connection.in_transaction:
                self.check_not_replaced()
            rows: list[Row] = self._connection.execute(sql, parameters).fetchall()
            return rows

    def execute_many(self, sql: str, rows: Iterable[Row]) -> None:
        with self._guard_connection():
            self._connection.executemany(sql, rows)

    def fetch_value(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        rows = self.execute(sql, *parameters)
        return rows[0][0] if rows else None

    def iter_rows(self, sql: str, *parameters: object) -> Iterator[Row]:
        """Yield the rows without loading all of them into memory."""
        with self._guard_connection():
            self.check_not_replaced()
            cursor = self._connection.execute(sql, parameters)
        while True:
            with self._guard_connection():
                rows = cursor.fetchmany(64)
            if not rows:
                return
            yield from rows

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Make the block atomic and durable. A nested transaction joins the outer one."""
        with self._lock:
            with self._guard_connection():
                is_nested = self._connection.in_transaction
            if is_nested:
                yield
                return
            try:
                if write:
                    self._begin_write()
                else:
                    self.execute("BEGIN")
                yield
                self.check_not_replaced()
                while self._commit_callbacks:
                    self._commit_callbacks.pop()()
                self.execute("COMMIT")
            finally:
                self._commit_callbacks.clear()
                if self._connection.in_transaction:
                    self.execute("ROLLBACK")

    def call_before_commit(self, callback: Callable[[], None]) -> None:
        """Call `callback` once, at the end of the current transaction, unless that is rolled back."""
        self._commit_callbacks.add(callback)

    def run_in_batches[T, R](self, items: Iterable[T], apply_item: Callable[[T], R]) -> list[R]:
        """Return `apply_item(item)` for each item, committing every BATCH_DURATION_S so that others write.

        An error rolls back only the current batch.
        """
        remaining_items, results = deque(items), []
        while remaining_items:
            with self.transaction():
                deadline_s = time.monotonic() + BATCH_DURATION_S
                results.append(apply_item(remaining_items.popleft()))
                while remaining_items and time.monotonic() < deadline_s:
                    results.append(apply_item(remaining_items.popleft()))
        return results

    def check_not_replaced(self) -> None:
        if self.is_replaced:
            raise StoreReplacedError(f"{self.path}: was moved, deleted or replaced while it was open")

    def checkpoint_wal(self) -> None:
        """Copy committed changes to the main file, so that it is complete by itself. It blocks nobody."""
        self.execute(_CHECKPOINT)

    def truncate_wal(self, timeout_s: float | None = None) -> bool:
        """Empty the write-ahead log, which holds old copies of pages. Return False if a reader blocks it."""
        # SQLite's own busy handler would block the daemon's writes while it waits for the reader.
        with self.limit_busy_timeout(0):
            self.checkpoint_wal()  # the slow part, without the write lock
            deadline_s = time.monotonic() + (BUSY_TIMEOUT_S if timeout_s is None else timeout_s)
            while self.fetch_value("PRAGMA wal_checkpoint(TRUNCATE)"):
                if time.monotonic() >= deadline_s:
                    return False
                time.sleep(0.02)
            return True

    def check_integrity(self) -> None:
        """Read and authenticate every page in use. Raise StoreError if one is corrupt."""
        # The check reads the audit indexes in random order, and an evicted page must be decrypted again.
        original_cache_size = self.fetch_value("PRAGMA cache_size")
        self.execute(f"PRAGMA cache_size = -{INTEGRITY_CHECK_CACHE_KB}")
        check_result = self.fetch_value("PRAGMA integrity_check(1)")
        self.execute(f"PRAGMA cache_size = {original_cache_size}")
        if check_result != "ok":
            raise StoreError(f"{self.path}: is damaged")

    def copy_to(self, path: Path) -> None:
        """Write a consistent single-file copy to `path`, encrypted with the same key."""
        with self._guard_connection(), closing(_open_connection(path, self.key)) as target:
            self._connection.backup(target)
            target.execute("PRAGMA journal_mode = DELETE")

    @contextmanager
    def lock_exclusively(self) -> Iterator[None]:
        """Exclude every other connection. Raise StoreError if one is open."""
        self.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._files.close()
        try:
            # SQLite leaves WAL mode only if this is the only connection. Waiting would block new ones.
            with self.limit_busy_timeout(0):
                self.execute("PRAGMA journal_mode = DELETE")
        except StoreError:
            raise StoreError(f"{self.path}: is in use; stop the daemon and other commands first") from None
        yield
        self.execute("PRAGMA locking_mode = NORMAL")
        self.execute("PRAGMA journal_mode = WAL")

    def change_key(self, key: str) -> None:
        self.execute(f"PRAGMA rekey = \"x'{key}'\"")
        self.key = key

    def _begin_write(self) -> None:
        """Take the write lock in turn. SQLite's busy handler sleeps through the gaps of a busy writer."""
        deadline_s = time.monotonic() + self._busy_timeout_s
        self._files.yield_to_waiting_writers(self._busy_timeout_s)
        # The shorter a writer's timeout, the more often it polls, so the daemon goes first.
        poll_interval_s = max(self._busy_timeout_s / _POLLS_PER_TIMEOUT, _MIN_POLL_INTERVAL_S)
        with self.limit_busy_timeout(0):
            while True:
                with self._files.announce_waiting_writer():
                    try:
                        self.execute("BEGIN IMMEDIATE")
                        return
                    except StoreBusyError:
                        if time.monotonic() >= deadline_s:
                            raise
                    time.sleep(poll_interval_s)

    def _is_key_valid(self) -> bool:
        with self._guard_connection():
            try:
                return bool(self._connection.execute("PRAGMA user_version").fetchone()[0])
            except sqlcipher3.DatabaseError as error:
                if "not a database" in str(error):
                    return False
                raise

    def _prepare_connection(self) -> None:
        version = self.fetch_value("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise StoreError(f"{self.path}: version {version} is newer than this kiosk reads; upgrade it")
        self.execute("PRAGMA journal_mode = WAL")
        self.execute("PRAGMA journal_size_limit = 8000000")
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA secure_delete = ON")
        if version < len(MIGRATIONS):
            self._apply_migrations()
        self.execute("PRAGMA foreign_keys = ON")
        self.execute("PRAGMA user_version")  # a read creates the side files
        self._files.open()

    def _apply_migrations(self) -> None:
        with self.transaction():
            for script in MIGRATIONS[self.fetch_value("PRAGMA user_version") :]:
                # executescript() would commit, and a migration must be atomic.
                statement = ""
                for line in script.splitlines(keepends=True):
                    statement += line
                    if sqlite3.complete_statement(statement):
                        self.execute(statement)
                        statement = ""
            self.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @contextmanager
    def _guard_connection(self) -> Iterator[None]:
        """Hold the connection's lock, and translate SQLCipher's errors to StoreError."""
        with self._lock:
            try:
                yield
            except sqlcipher3.Error as error:
                self.check_not_replaced()  # that is the cause, if so
                error_type = StoreBusyError if "database is locked" in str(error) else StoreError
                raise error_type(f"{self.path}: {error}") from None


def _open_connection(path: Path, key: str) -> Any:
    # With mode=rw, a missing file is an error instead of a new, empty store.
    connection = sqlcipher3.connect(
        f"{path.absolute().as_uri()}?mode=rw",
        uri=True,
        timeout=BUSY_TIMEOUT_S,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.execute("PRAGMA cipher_log_level = NONE")
    connection.execute(f"PRAGMA key = \"x'{key}'\"")  # a raw key skips the slow key derivation
    return connection
