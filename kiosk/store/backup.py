"""Backup, restore and key rotation. A backup is a copy of the store, encrypted with the key then current."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from kiosk.config import Config
from kiosk.config.policy import PolicyConfig
from kiosk.errors import KioskError
from kiosk.runtime.files import write_atomically
from kiosk.runtime.locks import lock_path
from kiosk.runtime.scratch import create_scratch_directory, link_scratch_parent
from kiosk.store import keys
from kiosk.store.audit import Action
from kiosk.store.database import Database, StoreError
from kiosk.store.merge import BackupMerger, MergeReport, is_unused
from kiosk.store.rotation import begin_rotation
from kiosk.store.saved_policy import adopt_policy, read_metadata, write_metadata
from kiosk.store.store import Store


@dataclass(frozen=True, slots=True)
class BackupSummary:
    """The field names are those of `kiosk backup --json`."""

    people: int
    audit_entries: int
    audit_problem: str | None


@dataclass(frozen=True, slots=True)
class RestoreSummary:
    report: MergeReport
    backup_time: datetime | None
    adopted_policy: dict[str, Any]  # the settings that were added to the configuration file
    warnings: list[str]

    def get_counts(self) -> dict[str, int]:
        """Return counts of people, named as in `kiosk restore --json` and in the audit entry."""
        return {
            "restored": self.report.restored_count,
            "erased_since": self.report.erased_since_count,
            "enrolled_since": self.report.enrolled_since_count,
        }


def create_backup(store: Store, path: Path, policy: PolicyConfig) -> BackupSummary:
    """Copy `store`, which may be in use, with `policy`. `path` appears only once the copy is verified."""
    with (
        link_scratch_parent(store.path.parent, path.parent),
        write_atomically(path, needs_name=True) as temporary_path,
    ):
        try:
            store.database.copy_to(temporary_path)
            with Store(Database(temporary_path, store.database.key)) as backup:
                write_metadata(backup, policy)
                backup.check_integrity()
                verification = backup.audit.verify_chain()
                summary = BackupSummary(
                    len(backup.people), verification.entry_count, verification.error_message
                )
        except StoreError as error:
            raise StoreError(f"{path}: no backup was made ({error})") from None
    store.audit.record_change(Action.BACKUP, details={"people": summary.people})
    return summary


def restore_backup(config: Config, path: Path, key_file: Path | None = None) -> RestoreSummary:
    """Merge the backup at `path` into the site: first its policy, then its people. See merge.py."""
    key_file = key_file or keys.get_key_file(config.store)
    with _open_backup(path, key_file, config.store.path) as backup, _queue_restore(config):
        if not config.store.path.exists():
            Store.create(config)
        metadata = read_metadata(backup, config.terminal)
        with Store.open(config) as store:
            adopted_policy, warnings = adopt_policy(config, metadata.policy, is_new_store=is_unused(store))
            if zone_name := adopted_policy.get("timezone"):
                store.people.timezone = ZoneInfo(zone_name)
            report = BackupMerger(store, backup).merge()
            if report.unverified_ids:
                warnings.append(_describe_unverified(report, metadata.time, store.people.timezone))
            summary = RestoreSummary(report, metadata.time, adopted_policy, warnings)
            details = {**summary.get_counts(), **({"policy": adopted_policy} if adopted_policy else {})}
            store.audit.record_change(Action.RESTORE, details=details)
            store.finalize_erasure()
    return summary


def rotate_key(config: Config) -> None:
    """Encrypt the store with a new key. Raise StoreError if another connection is open."""
    with Store.open(config) as store:
        new_key = begin_rotation(store, keys.get_key_file(config.store))
    # SQLCipher reports no error when rekeying fails and rolls back.
    with Store.open(config) as store:
        if store.database.key != new_key:
            raise StoreError(f"{config.store.path}: still has its old key; is the disk full?")


def _queue_restore(config: Config) -> AbstractContextManager[object]:
    """Wait for any other restore of this site. The key file is the lock, since the store may be missing."""
    key_file = keys.get_key_file(config.store)
    return lock_path(key_file, os.O_RDONLY, None) if key_file.exists() else nullcontext()


@contextmanager
def _open_backup(path: Path, key_file: Path, store_path: Path) -> Iterator[Store]:
    """Open a working copy next to `store_path`: an older backup needs migration, and must not be modified."""
    candidate_keys = keys.read_keys(key_file)
    with create_scratch_directory(store_path.parent) as directory:
        copy_path = directory / "backup.db"
        shutil.copyfile(path, copy_path)
        try:
            database = Database.open(copy_path, candidate_keys)
        except StoreError as error:
            raise StoreError(str(error).replace(str(copy_path), str(path))) from None
        if database is None:
            raise KioskError(
                f"{path}: not a backup that {key_file} opens; give its site's key with --key-file"
            )
        with closing(database):
            database.path = path  # for error messages
            database.check_integrity()
            yield Store(database, store_keys=candidate_keys)


def _describe_unverified(report: MergeReport, backup_time: datetime | None, zone: tzinfo | None) -> str:
    time_text = f" of {backup_time.astimezone(zone):%Y-%m-%d %H:%M %Z}" if backup_time else ""
    return (
        f"changes after the backup{time_text} are unknown here for {len(report.unverified_ids)} people;"
        " copy the old store.db-erased and store.db-access here and restore again, or"
        " repeat every revocation, erasure and end date since then"
    )
