"""Merges a backup into a store, so that the narrower state wins. An interrupted merge can be repeated."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from kiosk.store import access, history
from kiosk.store.chain import RESTORE_SETTING
from kiosk.store.changes import ChangeSource, Effect, FieldChange
from kiosk.store.fleet import Role
from kiosk.store.journal import JournalEntry
from kiosk.store.person import Person
from kiosk.store.saved_policy import BACKUP_SETTING
from kiosk.store.store import Store

type ChangesByPerson = dict[str, tuple[FieldChange, ...]]


@dataclass(slots=True)
class MergeReport:
    restored_count: int = 0
    erased_since_count: int = 0  # in the backup, and not restored
    enrolled_since_count: int = 0  # not in the backup, and kept
    added_ids: list[str] = field(default_factory=list)  # only in the backup, if the store was in use
    erased_ids: list[str] = field(default_factory=list)  # in the store, and erased according to the backup
    unverified_ids: list[str] = field(default_factory=list)  # their changes since the backup are unknown
    changed: ChangesByPerson = field(default_factory=dict)  # from the store's state to the result
    kept: ChangesByPerson = field(default_factory=dict)  # from the backup's state to the result


def is_unused(store: Store) -> bool:
    """Return whether nobody was ever enrolled in `store`."""
    return not len(store.people) and not store.database.fetch_value("SELECT 1 FROM erased")


class BackupMerger:
    def __init__(self, store: Store, backup: Store) -> None:
        self._store, self._backup = store, backup
        self._zone = store.people.timezone
        self._report = MergeReport()
        self._interrupted_state = store.get_setting(RESTORE_SETTING)
        self._is_new_store = is_unused(store) or self._interrupted_state == "new"
        self._is_rejoining = is_unused(store) and store.fleet.role is None
        self._journal_entries: dict[bytes, JournalEntry] = {}

    def merge(self) -> MergeReport:
        # Replication must not see a rejoining site half restored: it would publish missing people as erased.
        is_atomic = self._is_rejoining and self._backup.fleet.role is not None
        with self._store.transaction() if is_atomic else nullcontext():
            self._merge_in_batches()
        return self._report

    def _merge_in_batches(self) -> None:
        store, report = self._store, self._report
        backup_ids = _get_ids_by_subject(self._backup)
        store.erased_ids.retain_keys(self._backup.erased_ids.list_keys())
        self._journal_entries = store.journal.load_entries()
        erased_subjects = self._find_erased_subjects(backup_ids)
        with store.transaction():
            if self._is_new_store and self._interrupted_state != "new":
                self._import_site_state()
            state = "new" if self._is_new_store else "used"
            store.database.execute("REPLACE INTO settings VALUES (?, ?)", RESTORE_SETTING, state)
        store.database.run_in_batches(
            erased_subjects, lambda subject: self._apply_erasure(subject, backup_ids)
        )
        report.erased_since_count = len(erased_subjects & backup_ids.keys())
        report.enrolled_since_count = len(_get_ids_by_subject(store).keys() - backup_ids)
        if store.fleet.role is not Role.DOOR:  # a door replicates its people from the fleet's list
            store.database.run_in_batches(backup_ids, self._merge_person)
        if self._is_new_store:
            history.import_older_entries(store.database, store.audit, self._backup.database)
        store.database.execute("DELETE FROM settings WHERE name = ?", RESTORE_SETTING)

    def _import_site_state(self) -> None:
        store, backup = self._store, self._backup
        history.import_head(store.database, store.audit, backup.database)
        settings = backup.database.execute("SELECT * FROM settings WHERE name != ?", BACKUP_SETTING)
        store.database.execute_many("INSERT OR IGNORE INTO settings VALUES (?, ?)", settings)
        if self._is_rejoining:
            store.fleet.restore_membership(backup.fleet)

    def _find_erased_subjects(self, backup_ids: dict[bytes, str]) -> set[bytes]:
        store, backup = self._store, self._backup
        # After a loss, a person may have been enrolled again under a new subject, and then erased.
        return (store.get_erased_subjects() | backup.get_erased_subjects()) | {
            subject
            for subject, person_id in backup_ids.items()
            if person_id in store.erased_ids
            and person_id not in backup.erased_ids
            and not store.people.get_id(subject)
        }

    def _apply_erasure(self, subject: bytes, backup_ids: dict[bytes, str]) -> None:
        store = self._store
        if person_id := store.people.get_id(subject):
            self._report.erased_ids.append(person_id)
        # An imported audit log lacks the erasures that followed the backup.
        if person_id or (self._is_new_store and subject in backup_ids):
            store.erase_subject(subject)
        if subject in backup_ids:
            store.erased_ids.add(backup_ids[subject])
        store.add_tombstone(subject)

    def _merge_person(self, subject: bytes) -> None:
        """Read the store's record here, in the batch's transaction: it may have changed since the start."""
        people, report = self._store.people, self._report
        saved = self._backup.people.get_by_subject(subject)
        if saved is None or self._store.has_tombstone(subject):
            return
        current, entry = people.get(saved.id), self._journal_entries.get(subject)
        is_same_subject = current is None or people.get_subject(saved.id) == subject
        if current and is_same_subject and current.enrolled > saved.enrolled:
            report.enrolled_since_count += 1  # the id has a new holder
            return
        merged = self._compute_merged_person(saved, current, entry)
        if current is None:
            self._add_person(saved)
            if entry is None:
                report.unverified_ids.append(saved.id)
        elif not is_same_subject:
            merged = replace(merged, name=current.name, consent=current.consent, enrolled=current.enrolled)
        own_restrictions = people.get_manual_restrictions(saved.id)
        restrictions = own_restrictions | self._backup.people.get_manual_restrictions(saved.id)
        restrictions |= entry.manual_restrictions if entry else frozenset()
        if merged != (current or saved):
            people.update(saved.id, source=ChangeSource.RESTORE, **merged.get_fields())
        if restrictions != own_restrictions:
            people.set_manual_restrictions(saved.id, restrictions)
        face_changes = self._restore_faces(saved.id) if is_same_subject else ()
        report.restored_count += is_same_subject
        if current and (changes := (*self._diff_access(current, merged), *face_changes)):
            report.changed[saved.id] = changes
        if changes := self._diff_access(saved, merged):
            report.kept[saved.id] = changes

    def _compute_merged_person(
        self, saved: Person, current: Person | None, entry: JournalEntry | None
    ) -> Person:
        latest = current or saved
        if entry:
            journaled = entry.apply_to(latest)
            latest = access.narrow_person(latest, journaled, self._zone)
            if current is None:
                # If the id has had a new holder, the backup's faces are those of the former one.
                is_revoked = latest.revoked or journaled.enrolled > saved.enrolled
                latest = replace(latest, visitor=journaled.visitor, revoked=is_revoked)
        merged = access.narrow_person(latest, saved, self._zone)
        card = merged.card if self._is_card_available(merged) else None
        return replace(merged, name=saved.name, consent=saved.consent, enrolled=saved.enrolled, card=card)

    def _add_person(self, saved: Person) -> None:
        person = saved if self._is_card_available(saved) else replace(saved, card=None)
        with self._begin_copy():
            salt = self._backup.people.get_salt(saved.id)
            self._store.people.add(person, source=ChangeSource.RESTORE, salt=salt)
        if not self._is_new_store:
            self._report.added_ids.append(saved.id)

    def _restore_faces(self, person_id: str) -> tuple[FieldChange, ...]:
        faces, saved_faces = self._store.faces, self._backup.faces.export_faces(person_id)
        old_ids = faces.get_origins(person_id).keys()
        if saved_faces:  # a person who was waiting for a face keeps the one that they have got since
            with self._begin_copy():
                faces.replace_if_changed(person_id, saved_faces)
        if faces.get_origins(person_id).keys() == old_ids:
            return ()
        return (FieldChange("faces", len(old_ids), f"the backup's {len(saved_faces)}", Effect.WIDENS),)

    def _begin_copy(self) -> AbstractContextManager[None]:
        """An administering site that lost its store must not publish the backup's records as new changes."""
        return self._store.fleet.begin_replication() if self._is_rejoining else nullcontext()

    def _is_card_available(self, person: Person) -> bool:
        return self._store.people.get_card_holder(person.card) in (None, person.id)

    def _diff_access(self, old: Person, new: Person) -> tuple[FieldChange, ...]:
        changes = access.diff_people(old, new, self._zone)
        return tuple(change for change in changes if change.effect is not Effect.NEUTRAL)


def _get_ids_by_subject(store: Store) -> dict[bytes, str]:
    return dict(store.database.execute("SELECT subject, id FROM people ORDER BY slot"))
