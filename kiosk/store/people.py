"""The enrolled people. Each change follows the rule in access.py, and is committed with its audit entry."""

import json
import secrets
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from kiosk.errors import KioskError
from kiosk.store import access, vault
from kiosk.store.access import Fields
from kiosk.store.audit import Action, AuditLog
from kiosk.store.chain import compute_subject
from kiosk.store.changes import ChangeResult, ChangeSource, RevisionConflictError
from kiosk.store.database import Database
from kiosk.store.erased_ids import ErasedIdError, ErasedIds
from kiosk.store.fleet import FleetState
from kiosk.store.journal import AccessJournal
from kiosk.store.person import MAX_CARD, Person, compute_bucket, normalize_text
from kiosk.store.person_queries import PersonQueries

# The origin of a restriction that arrives from the fleet is unknown, so it is treated as manual.
_MANUAL_SOURCES = (ChangeSource.OPERATOR, ChangeSource.FLEET)
HOLDER_DEFAULTS = {"name": "", "groups": (), "card": None, "consent": ""}


class PersonRepository(PersonQueries):
    def __init__(
        self,
        database: Database,
        audit: AuditLog,
        fleet: FleetState,
        erased_ids: ErasedIds,
        journal: AccessJournal,
        timezone: tzinfo | None,
    ) -> None:
        super().__init__(database)
        self._audit = audit
        self._fleet = fleet
        self._erased_ids = erased_ids
        self._journal = journal
        self.timezone = timezone  # the site's; None is the system's

    def is_erased_id(self, person_id: str) -> bool:
        """Return whether this id was erased, in any spelling, and nobody is enrolled under it now."""
        return self._erased_ids.contains_any_spelling(person_id) and self.get(person_id) is None

    def set_manual_restrictions(self, person_id: str, names: Iterable[str]) -> None:
        """Replace the person's manual restrictions. Call it in a transaction."""
        subject = self._fetch_column("subject", person_id)
        self._database.execute("DELETE FROM manual_restrictions WHERE subject = ?", subject)
        sql = "INSERT INTO manual_restrictions VALUES (?, ?)"
        self._database.execute_many(sql, ((subject, name) for name in names))
        self._journal.mark_changed(subject)

    def add(
        self,
        person: Person,
        *,
        source: ChangeSource = ChangeSource.OPERATOR,
        note: str = "",
        salt: str | None = None,
    ) -> Person:
        """Insert `person` and return the stored record. Raise ErasedIdError if a list names an erased id.

        Pass `salt` only to recreate the same subject from a backup or a replica.
        """
        defaults = Person(person.id, enrolled=person.enrolled)
        values = access.localize_bounds(person.get_fields(), self.timezone)
        person = replace(person, **values)
        with self._database.transaction():
            if self.get(person.id):
                raise KioskError(f"{person.id!r} is already enrolled")
            if source is ChangeSource.LIST and self._erased_ids.contains_any_spelling(person.id):
                raise ErasedIdError(person.id)
            errors = access.find_conflicts(defaults, values, source, self.timezone)
            if errors := errors | self._find_card_conflict(defaults, values):
                raise KioskError(ChangeResult(person, errors=errors).describe_errors())
            subject = self._write_person(person, salt or secrets.token_hex(16))
            self._fleet.mark_changed(subject)
            self._fleet.mark_changed(subject, faces=True)
            self._record_manual_restrictions(defaults, person, values, source)
            changes = access.diff_people(defaults, person, self.timezone)
            self._audit.record_field_changes(Action.ENROL, subject, changes, source, note)
            return self._apply_lost_restrictions(person) if source is ChangeSource.LIST else person

    def plan_changes(
        self,
        person_id: str,
        changes: Fields,
        *,
        source: ChangeSource = ChangeSource.OPERATOR,
        errors: Mapping[str, str] | None = None,
        expected_revision: str | None = None,
    ) -> ChangeResult:
        """Return the result that `apply_changes` would have, without writing."""
        person = self.get_required(person_id)
        if expected_revision not in (None, person.revision):
            raise RevisionConflictError(person)
        return self.plan_record_changes(person, changes, source=source, errors=errors)

    def plan_record_changes(
        self,
        person: Person,
        changes: Fields,
        *,
        source: ChangeSource,
        errors: Mapping[str, str] | None = None,
        released_cards: Set[int] = frozenset(),
    ) -> ChangeResult:
        """Plan `changes` to `person`, who need not be stored. `released_cards` are treated as available."""
        errors = dict(errors or {})
        if changes.get("card") not in released_cards:
            errors |= self._find_card_conflict(person, changes)
        # Most rows of a list change nothing, and need no further query.
        if not errors and changes.items() <= person.get_fields().items():
            return ChangeResult(person)
        read_only_errors = self._find_read_only_fields(person, changes)
        changes = {name: value for name, value in changes.items() if name not in read_only_errors}
        if "consent_withdrawn" in read_only_errors and not person.consent_withdrawn:
            changes["revoked"] = True
        return access.resolve_changes(
            person,
            changes,
            source=source,
            errors=errors | read_only_errors,
            manual_restrictions=self.get_manual_restrictions(person.id),
            zone=self.timezone,
        )

    def apply_changes(
        self,
        person_id: str,
        changes: Fields,
        *,
        source: ChangeSource = ChangeSource.OPERATOR,
        errors: Mapping[str, str] | None = None,
        expected_revision: str | None = None,
        note: str = "",
    ) -> ChangeResult:
        """Set fields of `Person`. If any is invalid, or `errors` is given, apply only what narrows access.

        `errors` holds the caller's own failures, by field. Raise RevisionConflictError, and write nothing,
        if `expected_revision` is given and is not the record's revision.
        """
        try:
            normalize_text(note, "the reason")
        except KioskError as error:
            note, errors = "", {**(errors or {}), "reason": str(error)}
        with self._database.transaction():
            original = self.get_required(person_id)
            result = self.plan_changes(
                person_id, changes, source=source, errors=errors, expected_revision=expected_revision
            )
            self._write_result(original, result, source, note)
            requested = {name: value for name, value in changes.items() if name not in result.errors}
            self._record_manual_restrictions(original, result.person, requested, source)
            return result

    def update(
        self,
        person_id: str,
        *,
        source: ChangeSource = ChangeSource.OPERATOR,
        expected_revision: str | None = None,
        note: str = "",
        **changes: Any,
    ) -> bool:
        """Call `apply_changes`, raise KioskError if it has errors, and return whether any value changed."""
        result = self.apply_changes(
            person_id, changes, source=source, expected_revision=expected_revision, note=note
        )
        if result.errors:
            raise KioskError(result.describe_errors())
        return bool(result.changes)

    def reassign_id(
        self,
        person_id: str,
        details: Fields,
        *,
        source: ChangeSource = ChangeSource.OPERATOR,
        note: str = "",
    ) -> ChangeResult:
        """Give the id to another person, who inherits its restrictions, but no name, group, card or consent.

        If the result has errors, nothing was written.
        """
        with self._database.transaction():
            original = self.get_required(person_id)
            # A restore compares `enrolled` to tell the holders apart, so it must differ.
            enrolled = max(datetime.now(UTC).replace(microsecond=0), original.enrolled + timedelta(seconds=1))
            changes = {**HOLDER_DEFAULTS, **details, "enrolled": enrolled}
            result = self.plan_changes(person_id, changes, source=source)
            if result.errors:
                return ChangeResult(original, errors=result.errors)
            self._write_result(original, result, source, note)
            self._record_manual_restrictions(result.person, result.person, details, source)
            return result

    def _apply_lost_restrictions(self, person: Person) -> Person:
        """Treat a list's joiner whom a lost database knew as a change to that database's record."""
        if not (entries := self._journal.list_lost_entries(person.id)):
            return person
        restrictions = entries[-1].manual_restrictions
        result = access.resolve_changes(
            replace(entries[-1].apply_to(person), card=None),
            {name: value for name, value in person.get_fields().items() if value},
            source=ChangeSource.LIST,
            errors={},
            manual_restrictions=restrictions,
            zone=self.timezone,
        )
        narrowed = access.narrow_person(person, result.person, self.timezone)
        self.set_manual_restrictions(person.id, restrictions)
        return self.apply_changes(person.id, narrowed.get_fields(), source=ChangeSource.RESTORE).person

    def _write_result(self, original: Person, result: ChangeResult, source: ChangeSource, note: str) -> None:
        updated = result.person
        if updated == original:
            return
        subject, action = self.get_subject(original.id), Action.SET
        # The fleet may refuse the change, so it comes before any write.
        if replace(updated, revoked=original.revoked) != original:
            self._fleet.mark_changed(subject)
        if updated.revoked != original.revoked:
            self._fleet.mark_blocked(subject, is_blocked=updated.revoked)
            action = Action.REVOKE if updated.revoked else Action.REINSTATE
        self._write_person(updated, self.get_salt(original.id))
        self._audit.record_field_changes(action, subject, result.changes, source, note)

    def _record_manual_restrictions(
        self, original: Person, updated: Person, requested: Fields, source: ChangeSource
    ) -> None:
        if source in _MANUAL_SOURCES:
            names = self.get_manual_restrictions(updated.id)
            if (new_names := access.update_manual_restrictions(names, original, updated, requested)) != names:
                self.set_manual_restrictions(updated.id, new_names)

    def _find_card_conflict(self, person: Person, changes: Fields) -> dict[str, str]:
        card = changes.get("card")
        # A door may receive the record of a card's new holder before that of its previous holder.
        if card == person.card or self._fleet.is_replicating or not isinstance(card, int):
            return {}
        holder_id = self.get_card_holder(card) if 0 <= card <= MAX_CARD else None
        return {"card": f"card {card} belongs to {holder_id}"} if holder_id else {}

    def _find_read_only_fields(self, person: Person, changes: Fields) -> dict[str, str]:
        """At a fleet's door, return an error message for each change but a revocation."""
        try:
            if not self._fleet.is_replicating:
                self._fleet.require_editable()
        except KioskError as error:
            values = person.get_fields()
            names = (name for name in changes if name != "revoked" and changes[name] != values.get(name))
            return dict.fromkeys(names, str(error))
        return {}

    def _write_person(self, person: Person, salt: str) -> bytes:
        subject = compute_subject(salt, person.id)
        record_json = json.dumps(person.to_record() | {"salt": salt}, ensure_ascii=False)
        self._database.execute(
            "INSERT INTO subjects VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
            " SET card_bucket = excluded.card_bucket, slot = excluded.slot, is_visitor = excluded.is_visitor",
            subject,
            compute_bucket(person.id),
            compute_bucket(person.card),
            vault.store_bytes(self._database, record_json.encode()),
            person.visitor,
        )
        self._journal.mark_changed(subject)
        return subject
