"""The operations of `Site` on people. Vision libraries are imported only when a face is analysed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from datetime import date
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from kiosk.config import Config
from kiosk.enrolment.details import parse_details_leniently
from kiosk.errors import KioskError
from kiosk.store import ChangeResult, ChangeSource, Person, Store

if TYPE_CHECKING:
    from kiosk.enrolment.lists import ImportPlan, PersonPlan
    from kiosk.frames import ImageInput
    from kiosk.recognizer import Recognizer


class PersonDetails(TypedDict, total=False):
    """The fields of `Person` that can be set. A `str` is parsed like the command's option."""

    name: str
    groups: Sequence[str]
    card: int | str | None
    valid_from: date | str | None
    valid_until: date | str | None
    consent: str
    visitor: bool
    single_entry: bool


class EnrolmentError(KioskError):
    """At least one source was refused. `plan.reports` has the result of every source, stored or not."""

    def __init__(self, plan: PersonPlan) -> None:
        super().__init__(
            "; ".join(f"{report.source}: {report.message}" for report in plan.reports if report.reason)
        )
        self.plan = plan


class ChangeError(KioskError):
    """A change was refused. `result.changes` has its part that narrows access, which was applied."""

    def __init__(self, result: ChangeResult) -> None:
        super().__init__(result.describe_errors())
        self.result = result


class PeopleOperations:
    """Each change is audited with `reason`. If a change fails, its part that narrows access still applies."""

    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.store = config, store

    @cached_property
    def recognizer(self) -> Recognizer:
        """Created on first use, because it loads the models and the gallery."""
        from kiosk.recognizer import Recognizer

        return Recognizer(self.config, self.store)

    def list_people(self) -> list[Person]:
        """Return every person, sorted by id."""
        return self.store.people.list_all()

    def get_person(self, person_id: str) -> Person:
        """Return the person, or raise KioskError if `person_id` is not enrolled."""
        return self.store.people.get_required(person_id)

    def enroll_person(
        self,
        person_id: str,
        *sources: ImageInput,
        replace: bool = False,
        allow_similar: bool = False,
        allow_different: bool = False,
        dry_run: bool = False,
        reason: str = "",
        on_hint: Callable[[str], None] = lambda _: None,
        **details: Unpack[PersonDetails],
    ) -> PersonPlan:
        """Add faces from arrays, frames, photos, recordings or, with no source, the site's camera.

        Return the changes and a report for each source, or raise EnrolmentError if any was refused.
        """
        from kiosk.daemon.control import read_live_frames
        from kiosk.enrolment import batch
        from kiosk.enrolment.enroller import Enroller

        store, person_id = self.store, Person(person_id).id
        fields, errors = self._parse_details(details)
        store.fleet.require_editable()
        with nullcontext() if dry_run else batch.apply_narrowing_on_error(store, person_id, fields, reason):
            person = store.people.get(person_id) or Person(person_id)
            result = store.people.plan_record_changes(
                person, fields, source=ChangeSource.OPERATOR, errors=errors
            )
            if errors or result.errors.keys() - {"card"}:  # a card in use is refused in the report
                raise KioskError("; ".join(dict.fromkeys(result.errors.values())))
            enroller = Enroller(
                self.recognizer,
                dry_run=dry_run,
                replace=replace,
                allow_similar=allow_similar,
                allow_different=allow_different,
                note=reason,
            )
            if sources:
                items = batch.create_source_items(enroller, self.config, person_id, sources, fields, on_hint)
            else:
                with closing(read_live_frames(self.config)) as frames:
                    items = [batch.create_live_item(enroller, frames, fields, on_hint)]
            plan = enroller.enrol_items(person_id, items)
        if any(report.reason for report in plan.reports):
            raise EnrolmentError(plan)
        return plan

    def update_person(
        self, person_id: str, *, reason: str = "", **details: Unpack[PersonDetails]
    ) -> ChangeResult:
        """Set `details`, and return the record with each change's old and new value."""
        return self._apply_changes(person_id, *self._parse_details(details), reason)

    def revoke_person(self, person_id: str, *, reason: str = "") -> ChangeResult:
        return self._apply_changes(person_id, {"revoked": True}, {}, reason)

    def reinstate_person(self, person_id: str, *, reason: str = "") -> ChangeResult:
        return self._apply_changes(person_id, {"revoked": False}, {}, reason)

    def change_people(
        self,
        person_ids: Sequence[str],
        get_changes: Callable[[Person], Mapping[str, Any]],
        *,
        errors: Mapping[str, str] | None = None,
        reason: str = "",
    ) -> list[ChangeResult]:
        """Set the fields that `get_changes` returns for each current record. Unknown ids are skipped.

        A refusal is in that result's `errors`. If `errors` is given, only what narrows access applies.
        """
        people = self.store.people

        def change_person(person_id: str) -> ChangeResult | None:
            if (person := people.get(person_id)) is None:
                return None
            return people.apply_changes(person_id, get_changes(person), errors=errors, note=reason)

        return [result for result in self.store.database.run_in_batches(person_ids, change_person) if result]

    def erase_person(self, person_id: str, *, reason: str = "") -> None:
        """Delete the person's faces and details permanently. `reason` is kept, so it must name nobody."""
        self.erase_people([person_id], reason=reason)

    def erase_people(self, person_ids: Sequence[str], *, reason: str = "") -> None:
        self.store.erase_people(person_ids, reason)

    def plan_import(
        self,
        path: str | PathLike[str],
        *,
        sync: bool = False,
        columns: Mapping[str, str] | None = None,
        photos: str | PathLike[str] | None = None,
        sheets: Sequence[str] = (),
        day_first: bool | None = None,
        replace: bool = False,
        allow_similar: bool = False,
        allow_different: bool = False,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> ImportPlan:
        """Return what importing a staff list would change. The options are those of `kiosk enroll`."""
        from kiosk.enrolment import lists

        list_options = lists.ListOptions(
            columns=columns or {}, day_first=day_first, sheets=sheets, photos=Path(photos) if photos else None
        )
        staff_list = lists.read_staff_list(Path(path), self.config, list_options)
        options = lists.ImportOptions(
            sync=sync, replace=replace, allow_similar=allow_similar, allow_different=allow_different
        )
        return lists.plan_import(self.store, self.config, staff_list, options, on_progress)

    def apply_import(
        self,
        plan: ImportPlan,
        *,
        is_confirmed: bool = False,
        reason: str = "",
        on_commit: Callable[[PersonPlan], None] = lambda _: None,
    ) -> list[PersonPlan]:
        """Write `plan`, and return each person's outcome.

        With `plan.confirmation` and without `is_confirmed`, store only what the rows restrict, and raise.
        """
        from kiosk.enrolment import lists

        outcomes = []
        for outcome in lists.apply_import(self.store, plan, note=reason, is_confirmed=is_confirmed):
            outcomes.append(outcome)
            on_commit(outcome)
        return outcomes

    def _parse_details(self, details: Mapping[str, object]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the valid fields, and an error message for each invalid one."""
        known_names = PersonDetails.__optional_keys__
        errors = {name: f"{name} is not a detail of a person" for name in details.keys() - known_names}
        values = {name: value for name, value in details.items() if name in known_names}
        texts = {name: value for name, value in values.items() if isinstance(value, str)}
        fields, text_errors = parse_details_leniently(texts, self.config.policy.timezone)
        fields |= {name: value for name, value in values.items() if name not in texts}
        return fields, errors | text_errors

    def _apply_changes(
        self, person_id: str, fields: Mapping[str, Any], errors: Mapping[str, str], reason: str
    ) -> ChangeResult:
        result = self.store.people.apply_changes(person_id, fields, errors=errors, note=reason)
        if result.errors:
            raise ChangeError(result)
        return result
