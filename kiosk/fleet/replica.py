"""Conversion between a store and the list's records. It resolves every conflict, and does no network I/O."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import structlog

from kiosk.fleet.compatibility import create_date_only_person
from kiosk.fleet.keys import RejectedMessageError, WireModel
from kiosk.store import ChangeSource, NewFace, Person, Store, StoreError
from kiosk.store.access import narrow_person
from kiosk.store.audit import Action
from kiosk.store.fleet import FACES_SUFFIX, RULES_KEY, FleetRules, Listing, Member, Role

REPLICATION_ACTOR = "the fleet"  # the audit log's actor for replicated changes
_REJECTION_LOG_INTERVAL_S = 60.0
_ERASURE_RETRY_INTERVAL_S = 60.0

log = structlog.get_logger()


class Enrolment(WireModel, frozen=True):
    """A person's details, or their faces with a placeholder person, revoked until the details arrive."""

    person: Person  # see `create_date_only_person`
    salt: str
    faces: list[NewFace] | None = None
    exact: dict[str, Any] | None = None  # the result of `Person.to_record`

    def get_person(self) -> Person:
        return Person.from_record(self.exact) if self.exact else self.person


class Record(WireModel, frozen=True):
    """The rules or an enrolment. With neither, it is a tombstone: the person of its key was erased."""

    version: int
    position: int = 0  # its intended position in the bucket; a replay has a different one
    revocation: int = 0
    rules: FleetRules | None = None
    enrolment: Enrolment | None = None
    # In a lockdown, `rules.members` is empty and the members are here. A door of release 0.1.0 knows no
    # lockdown, but denies everyone if it is not a member.
    suspended_members: dict[str, Member] | None = None


class Replica:
    def __init__(self, store: Store) -> None:
        store.audit.actor = REPLICATION_ACTOR
        self.store, self.fleet = store, store.fleet
        self.rejection_count = 0
        self._is_admin = store.fleet.role is Role.ADMIN
        self._last_rejection_log_s = self._last_erasure_failure_s = -math.inf
        self._has_unfinalized_erasures = True
        # The erasure file beside the store survives a rollback of the store itself.
        with store.transaction():
            for subject in store.get_erased_subjects():
                if store.people.get_by_subject(subject):
                    store.erase_subject(subject)
                store.add_tombstone(subject)

    def issue_record(self, key: str) -> Record:
        """Return the record to publish for `key`, with a new version if it has a pending change."""
        with self.store.transaction():
            listing = self.fleet.get_listing(key)
            enrolment = None if key == RULES_KEY else self._load_enrolment(key)
            if listing.pending:
                version = self.fleet.get_next_version()
                is_revoked = bool(enrolment and enrolment.faces is None and enrolment.get_person().revoked)
                is_new_revocation = is_revoked and (listing.held or not listing.revoked)
                revocation_version = version if is_new_revocation else listing.revocation
                listing = Listing(key, version, is_revoked, revocation_version)
                self.fleet.put_listing(listing)
            rules = self.fleet.rules if key == RULES_KEY else None
        if rules and rules.lockdown:
            wire_rules = rules.model_copy(update={"members": {}})
            return Record(version=listing.version, rules=wire_rules, suspended_members=rules.members)
        return Record(
            version=listing.version, revocation=listing.revocation, rules=rules, enrolment=enrolment
        )

    def reject_replay(self, key: str, record: Record, position: int) -> None:
        """Raise if a known version is not at its signed position. A new version is valid at any position."""
        if record.position != position and record.version <= self.fleet.get_listing(key).version:
            raise RejectedMessageError("the record is a replay of this site's version, or of an older one")

    def apply_record(self, key: str, record: Record) -> None:
        """Write an authenticated `record` to the store. A rejected record changes nothing."""
        with self.fleet.begin_replication():
            local_version = self.fleet.get_listing(key).version
            if record.version == local_version and not self._has_ignored_fields(record):
                return
            if record.version < local_version:
                raise RejectedMessageError(
                    f"record version {record.version} is older than this site's version {local_version}"
                )
            if record.version < (min_version := self.fleet.rules.floor):
                raise RejectedMessageError(
                    f"record version {record.version} predates the list's reissue at version {min_version}"
                )
            if record.rules:
                members = record.suspended_members or record.rules.members
                self._apply_rules(record.version, record.rules.model_copy(update={"members": members}))
            elif record.enrolment:
                self._apply_enrolment(key, record, record.enrolment)
            else:
                self._erase_subject(_parse_subject(key))
                self.fleet.put_listing(Listing(key, record.version))

    def revoke_held_people(self, keys: list[str], door_name: str) -> None:
        """Revoke on the list the people whom a door revoked or erased. A door cannot erase from the list."""
        self.store.audit.actor = f"door {door_name}"
        try:
            for key in keys:
                if (person := self.store.people.get_by_subject(_parse_subject(key))) and not person.revoked:
                    self.store.people.update(person.id, revoked=True)
        finally:
            self.store.audit.actor = REPLICATION_ACTOR

    def erase_obsolete_records(self) -> None:
        """Erase the people that a reissued list omits. Call it only when the local list is complete."""
        for key in self.fleet.list_obsolete_keys():
            with self.fleet.begin_replication():
                self._erase_subject(_parse_subject(key))
                self.fleet.delete_listing(key)

    def erase_all_people(self) -> None:
        """Erase every person without a tombstone, so that they replicate again if this door rejoins."""

        def erase_subject(subject: bytes) -> None:
            with self.fleet.begin_replication():
                self.store.erase_subject(subject)
                self.store.remove_tombstone(subject)

        self.fleet.reset_versions()  # after an interruption, the door loads the whole list again
        self.store.database.run_in_batches(self.store.people.list_subjects(), erase_subject)

    def finalize_erasures(self) -> None:
        """Overwrite erased data in the store's write-ahead log. A backup in progress defers this."""
        is_due = time.monotonic() - self._last_erasure_failure_s > _ERASURE_RETRY_INTERVAL_S
        if self._has_unfinalized_erasures and is_due:
            try:
                self.store.finalize_erasure()
                self._has_unfinalized_erasures = False
            except StoreError:
                self._last_erasure_failure_s = time.monotonic()

    def report_rejection(self, error: RejectedMessageError) -> None:
        """Count `error`. Log and audit it at a limited rate, so that many rejections cannot fill the disk."""
        self.rejection_count += 1
        if time.monotonic() - self._last_rejection_log_s > _REJECTION_LOG_INTERVAL_S:
            self._last_rejection_log_s = time.monotonic()
            log.error("rejected a record", reason=str(error))
            with suppress(StoreError):
                self.store.audit.record_change(Action.REFUSED, details={"why": str(error)})

    @contextmanager
    def catch_rejection(self) -> Iterator[None]:
        try:
            yield
        except RejectedMessageError as error:
            self.report_rejection(error)

    def _load_enrolment(self, key: str) -> Enrolment | None:
        person = self.store.people.get_by_subject(_parse_subject(key))
        if person is None:
            return None
        salt = self.store.people.get_salt(person.id)
        if key.endswith(FACES_SUFFIX):
            faces = self.store.faces.export_faces(person.id)
            return Enrolment(person=Person(person.id, revoked=True), salt=salt, faces=faces)
        date_only_person = create_date_only_person(person)
        is_exact = date_only_person == person and not (person.visitor or person.consent_withdrawn)
        return Enrolment(person=date_only_person, salt=salt, exact=None if is_exact else person.to_record())

    def _has_ignored_fields(self, record: Record) -> bool:
        """Return whether this door may have applied `record` as release 0.1.0, which ignores newer fields."""
        has_newer_fields = record.suspended_members or (record.enrolment and record.enrolment.exact)
        return not self._is_admin and bool(has_newer_fields)

    def _apply_rules(self, version: int, rules: FleetRules) -> None:
        merged_rules, local_rules = rules, self.fleet.rules
        if local_rules.lockdown_version > rules.lockdown_version:  # the issuer was restored from a backup
            local_fields = {
                "lockdown": local_rules.lockdown,
                "lockdown_version": local_rules.lockdown_version,
            }
            merged_rules = rules.model_copy(update=local_fields)
        if merged_rules.lockdown != local_rules.lockdown:
            action = Action.LOCKDOWN if merged_rules.lockdown else Action.RELEASE
            self.store.audit.record_change(action, details={"scope": "fleet"})
        if self._is_admin:  # it was restored from a backup, and may have changed its members since
            local_members = local_rules.members
            removed_members = {member_id: door for member_id, door in local_members.items() if door.removed}
            members = local_members | rules.members | removed_members
            merged_rules = merged_rules.model_copy(update={"members": members})
        self.fleet.set_value(RULES_KEY, merged_rules.model_dump_json())
        self.fleet.put_listing(Listing(RULES_KEY, version, pending=self._is_admin and merged_rules != rules))

    def _apply_enrolment(self, key: str, record: Record, enrolment: Enrolment) -> None:
        store, person, subject = self.store, enrolment.get_person(), _parse_subject(key)
        if not store.has_tombstone(subject):
            self._resolve_id_conflict(person.id, subject, record.version)
        if store.has_tombstone(subject):
            is_held = enrolment.faces is None
            self.fleet.put_listing(
                Listing(key, record.version, is_held and person.revoked, held=is_held, pending=self._is_admin)
            )
            return
        if enrolment.faces is None:
            is_unpublished = self._is_admin and self.fleet.get_listing(key).pending
            person = replace(person, revoked=self._resolve_revocation(key, record, person.revoked))
            if is_unpublished:
                person = self._keep_unpublished_restrictions(key, person)
        if store.people.get(person.id) is None:
            store.people.add(person, source=ChangeSource.FLEET, salt=enrolment.salt)
        elif enrolment.faces is None:
            store.people.update(person.id, source=ChangeSource.FLEET, **person.get_fields())
        if enrolment.faces is not None:
            store.faces.replace_if_changed(person.id, enrolment.faces)
            self.fleet.put_listing(Listing(key, record.version))

    def _keep_unpublished_restrictions(self, key: str, person: Person) -> Person:
        """Return `person` narrowed by this site's record, which it changed after a restore from a backup."""
        people = self.store.people
        narrowed = narrow_person(person, people.get(person.id) or person, people.timezone)
        if narrowed != person:
            self.fleet.put_listing(replace(self.fleet.get_listing(key), pending=True))
        return narrowed

    def _resolve_revocation(self, key: str, record: Record, is_revoked: bool) -> bool:
        """Update the listing of `key`, and return whether its person is revoked at this site.

        A record lifts a revocation only if its issuer had that revocation; a restored site may lack it.
        """
        listing = self.fleet.get_listing(key)
        predates_revocation = listing.revoked and record.revocation < listing.revocation
        is_held = not is_revoked and bool(listing.held or predates_revocation)
        revocation_version = max(listing.revocation, record.revocation)
        is_pending = is_held and self._is_admin
        self.fleet.put_listing(
            Listing(key, record.version, is_revoked, revocation_version, is_held, pending=is_pending)
        )
        return is_revoked or is_held

    def _resolve_id_conflict(self, person_id: str, subject: bytes, version: int) -> None:
        """If two subjects share `person_id`, erase the older one: its tombstone has not arrived yet."""
        people = self.store.people
        if people.get(person_id) is None or (local_subject := people.get_subject(person_id)) == subject:
            return
        local_version = max(self.fleet.get_listing(key).version for key in _get_record_keys(local_subject))
        older_subject = subject if local_version > version else local_subject
        self._erase_subject(older_subject)
        if self._is_admin:
            for key in _get_record_keys(older_subject):
                self.fleet.put_listing(replace(self.fleet.get_listing(key), pending=True))

    def _erase_subject(self, subject: bytes) -> None:
        if not self.store.has_tombstone(subject):
            self.store.erase_subject(subject)
            self._has_unfinalized_erasures = True


def _parse_subject(key: str) -> bytes:
    return bytes.fromhex(key.removesuffix(FACES_SUFFIX))


def _get_record_keys(subject: bytes) -> tuple[str, str]:
    """Return the keys of a person's details and of their faces."""
    return subject.hex(), subject.hex() + FACES_SUFFIX
