"""A site's encrypted store."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Self

from kiosk.config import Config
from kiosk.runtime.files import write_atomically
from kiosk.runtime.scratch import remove_abandoned_directories
from kiosk.store import keys
from kiosk.store.audit import Action, AuditLog
from kiosk.store.database import Database, StoreError
from kiosk.store.erased_ids import ErasedIds
from kiosk.store.escalations import EscalationRepository
from kiosk.store.faces import FaceRepository
from kiosk.store.fleet import FleetState, Role
from kiosk.store.journal import AccessJournal
from kiosk.store.lockdown import LockdownRepository
from kiosk.store.lockouts import LockoutRepository
from kiosk.store.people import PersonRepository
from kiosk.store.person import PersonState
from kiosk.store.rotation import finish_rotation
from kiosk.store.sightings import SightingRepository

VISITOR_BATCH_SIZE = 100


class Store:
    def __init__(
        self, database: Database, timezone: tzinfo | None = None, store_keys: Sequence[str] = ()
    ) -> None:
        """`store_keys` are all keys of the key file, including the retired ones."""
        self.database = database
        self.audit = AuditLog(database)
        self.fleet = FleetState(database)
        self.erased_ids = ErasedIds(database, store_keys, self.get_erased_subjects)
        self.journal = AccessJournal(database, self.fleet, self.erased_ids)
        self.people = PersonRepository(
            database, self.audit, self.fleet, self.erased_ids, self.journal, timezone
        )
        self.faces = FaceRepository(database, self.people, self.audit, self.fleet)
        self.lockdown = LockdownRepository(database, self.audit, self.fleet)
        self.lockouts = LockoutRepository(database, self.people, self.audit)
        self.escalations = EscalationRepository(database, self.people, self.audit)
        self.sightings = SightingRepository(database, self.people)
        self._is_finalization_pending = False

    @staticmethod
    def create(config: Config) -> None:
        """Create an empty store, and a key file unless one exists."""
        key_file = keys.get_key_file(config.store)
        if not key_file.exists():
            keys.write_keys(key_file, [keys.generate_key()])
        Database.create(config.store.path, keys.read_site_keys(key_file)[0])

    @classmethod
    def open(cls, config: Config) -> Self:
        path, key_file = config.store.path, keys.get_key_file(config.store)
        _remove_abandoned_files(path)
        if key_file.parent != path.parent:
            remove_abandoned_directories(key_file.parent)
        if not path.is_file():
            raise StoreError(
                f"{path}: no store here; run `kiosk init {config.site_directory}` or `kiosk restore`"
            )
        store_keys = keys.read_site_keys(key_file)
        database = Database.open(path, store_keys)
        if database is None:
            raise StoreError(
                f"{key_file}: this key does not open {path}; it is the wrong key, or the store is damaged"
            )
        store = cls(database, config.policy.timezone, store_keys)
        try:
            finish_rotation(store, key_file)
            store.journal.fill_if_incomplete()
        except BaseException:
            store.close()
            raise
        return store

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def path(self) -> Path:
        return self.database.path

    def transaction(self, *, write: bool = True) -> AbstractContextManager[None]:
        """Make several writes atomic or, with `write=False`, give several reads one snapshot."""
        return self.database.transaction(write=write)

    def get_setting(self, name: str) -> str | None:
        value: str | None = self.database.fetch_value("SELECT value FROM settings WHERE name = ?", name)
        return value

    def set_setting(self, name: str, value: str, details: Mapping[str, object] | None = None) -> None:
        """Store `value`. If it changed, record `name` and `details`, but not `value`, in the audit log."""
        with self.transaction():
            if self.get_setting(name) != value:
                self.database.execute("REPLACE INTO settings VALUES (?, ?)", name, value)
                self.audit.record_change(Action.SETTING, details={"setting": name, **(details or {})})

    def check_integrity(self) -> None:
        """Raise StoreError unless every page in use can be read and authenticated."""
        self.database.check_integrity()

    def check_writable(self) -> None:
        """Raise StoreError unless a write reaches the disk."""
        self.database.execute("REPLACE INTO settings VALUES ('write_check', hex(randomblob(8)))")

    def erase_person(self, person_id: str, note: str = "") -> None:
        """Delete all data that identifies a person. Their audit entries remain, anonymised."""
        self.erase_people([person_id], note)

    def erase_people(self, person_ids: Sequence[str], note: str = "") -> None:
        subjects = [self.people.get_subject(person_id) for person_id in person_ids]
        self.database.run_in_batches(subjects, lambda subject: self.erase_subject(subject, note))
        self.finalize_erasure()

    def erase_expired_visitors(self, now: datetime) -> list[str]:
        """Erase a batch of the visitors whose passes have ended, and return their ids.

        It waits for no reader; a later call completes the work of `finalize_erasure`.
        """
        person_ids = []
        # A door follows the administering site, which may have extended a pass meanwhile.
        if self.fleet.role is not Role.DOOR and self._list_expired_visitors(now):
            with self.transaction():
                person_ids = self._list_expired_visitors(now)[:VISITOR_BATCH_SIZE]
                for person_id in person_ids:
                    self.erase_subject(self.people.get_subject(person_id), "the visitor pass ended")
            self._is_finalization_pending = True
        if self._is_finalization_pending:
            with suppress(OSError):  # a full disk must not stop the daemon
                self._write_tombstone_file()
                self._is_finalization_pending = not self.database.truncate_wal(timeout_s=0)
        return person_ids

    def erase_subject(self, subject: bytes, note: str = "") -> None:
        """Perform the transactional part of an erasure. Call `finalize_erasure` after the commit."""
        self.fleet.mark_erased(subject)
        if self.fleet.role is not Role.DOOR and (person_id := self.people.get_id(subject)):
            self.erased_ids.add(person_id)
            for entry in self.journal.list_lost_entries(person_id):  # a backup may hold these subjects
                self.add_tombstone(entry.subject)
                self.journal.mark_changed(entry.subject)
        self.journal.mark_changed(subject)
        self.database.execute("DELETE FROM subjects WHERE subject = ?", subject)
        self.database.execute("DELETE FROM lockouts WHERE subject = ?", subject)
        self.add_tombstone(subject)
        self.audit.record_erasure(subject, note)

    def finalize_erasure(self) -> None:
        """Write the tombstone file, and truncate the write-ahead log, which still holds erased data."""
        _remove_abandoned_files(self.path)
        self._write_tombstone_file()
        if not self.database.truncate_wal():
            raise StoreError(
                f"{self.path}: erased, but a backup or export is still reading the old pages;"
                " run `kiosk audit prune` after it ends to overwrite them"
            )

    def get_erased_subjects(self) -> set[bytes]:
        """Return the tombstones in the database and in the tombstone file: subjects, and hashes of ids."""
        path = self._tombstone_file
        lines = path.read_text(errors="replace").split() if path.exists() else []
        try:
            subjects = {bytes.fromhex(line) for line in lines}
        except ValueError:
            raise StoreError(f"{path}: is damaged; remove it") from None
        return subjects | {subject for (subject,) in self.database.execute("SELECT subject FROM erased")}

    def add_tombstone(self, subject: bytes) -> None:
        """Mark `subject` as erased, so that neither a restore nor replication recreates it."""
        self.database.execute("INSERT OR IGNORE INTO erased VALUES (?)", subject)

    def remove_tombstone(self, subject: bytes) -> None:
        """Delete the database's tombstone of `subject`. The tombstone file is not modified."""
        self.database.execute("DELETE FROM erased WHERE subject = ?", subject)

    def has_tombstone(self, subject: bytes) -> bool:
        """Return whether the database has a tombstone of `subject`. The tombstone file is not read."""
        return bool(self.database.fetch_value("SELECT 1 FROM erased WHERE subject = ?", subject))

    def _write_tombstone_file(self) -> None:
        """Keep the tombstones outside the database too, because a restore usually follows its loss."""
        subjects = sorted(self.get_erased_subjects())
        with write_atomically(self._tombstone_file, replace=True, owner_of=self.path) as temporary_path:
            temporary_path.write_text("".join(f"{subject.hex()}\n" for subject in subjects))

    def _list_expired_visitors(self, now: datetime) -> list[str]:
        return [
            visitor.id
            for visitor in self.people.list_visitors()
            if visitor.get_validity_state(now, self.people.timezone) is PersonState.EXPIRED
        ]

    @property
    def _tombstone_file(self) -> Path:
        return self.path.with_name(f"{self.path.name}-erased")


def _remove_abandoned_files(store_path: Path) -> None:
    """Remove the copies of the store that killed commands left, including the restore of version 0.1.0."""
    remove_abandoned_directories(store_path.parent)
    for suffix in ("", "-wal", "-shm"):
        with suppress(OSError):
            Path(f"{store_path}-restoring{suffix}").unlink()
