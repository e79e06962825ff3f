"""Writes plans to the store."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

from kiosk.enrolment.plan import Action, EnrolmentReport, EnrolmentResult, PendingWrite, PersonPlan
from kiosk.enrolment.reporting import is_revocation
from kiosk.errors import KioskError
from kiosk.store import ChangeResult, Effect, Person, Store, StoreError, diff_people
from kiosk.store.person import normalize_text

_PLANS_PER_YIELD = 100
_UNCONFIRMED_ERRORS = {"confirmation": "is missing"}  # with any error, the store only narrows access


def apply_plans(store: Store, plans: Sequence[PersonPlan], note: str = "") -> Iterator[PersonPlan]:
    """Yield each plan after its commit. Those that narrow access come first, in case the run is interrupted.

    If a record has changed since its plan was made, only what narrows access is applied, and the plan is
    yielded with the reason `conflict`.
    """
    note = normalize_text(note, "the reason")
    releasing_plans = [plan for plan in plans if plan.write and plan.write.releases_card]
    store.database.run_in_batches(releasing_plans, partial(_release_card, store, note))
    pending_plans = sorted((plan for plan in plans if plan.write), key=lambda plan: not _has_narrowing(plan))
    for batch in batched(pending_plans, _PLANS_PER_YIELD, strict=False):
        yield from store.database.run_in_batches(batch, partial(_apply_plan, store, note))
    yield from (plan for plan in plans if not plan.write)


def apply_restrictions(store: Store, plans: Sequence[PersonPlan], note: str = "") -> list[EnrolmentReport]:
    """Write only what narrows enrolled people's access, and return a report for each person who changed."""
    note = normalize_text(note, "the reason")
    changed_plans = [plan for plan in plans if plan.changes]
    reports = store.database.run_in_batches(changed_plans, partial(_apply_restriction, store, note))
    return [report for report in reports if report]


def _apply_restriction(store: Store, note: str, plan: PersonPlan) -> EnrolmentReport | None:
    if not (plan.write and plan.write.original and store.people.get(plan.person)):
        return None
    result = store.people.apply_changes(
        plan.person, plan.write.details, source=plan.write.source, errors=_UNCONFIRMED_ERRORS, note=note
    )
    if not result.changes:
        return None
    report = next(report for report in plan.reports if report.changes)
    if not report.reason:
        label = EnrolmentResult.REVOKED if is_revocation(result) else EnrolmentResult.UPDATED
        report = replace(report, result=label)
    return replace(report, faces=0, changes=result.changes)


def _has_narrowing(plan: PersonPlan) -> bool:
    return plan.action is not Action.JOIN and any(change.effect is Effect.NARROWS for change in plan.changes)


def _release_card(store: Store, note: str, plan: PersonPlan) -> None:
    if plan.write and store.people.get(plan.person) in _iter_expected_records(store, plan.write):
        store.people.apply_changes(plan.person, {"card": None}, source=plan.write.source, note=note)


def _apply_plan(store: Store, note: str, plan: PersonPlan) -> PersonPlan:
    write = plan.write
    assert write is not None
    try:
        _check_unchanged(store, plan.person, write)
        result = _write_details(store, plan, write, note)
    except StoreError:
        raise
    except KioskError as error:
        if not store.people.get(plan.person):
            return _create_conflict_plan(plan, str(error), None)
        errors = {"conflict": str(error)}
        result = store.people.apply_changes(
            plan.person, write.details, source=write.source, errors=errors, note=note
        )
    if result.errors.keys() - write.errors.keys():
        return _create_conflict_plan(plan, "; ".join(result.errors.values()), result)
    if write.faces:
        store.faces.add(plan.person, write.faces, replace=write.replaces_faces, note=note)
    store.faces.set_file_signatures(plan.person, write.signatures_by_origin)
    if write.original is None and result.person != plan.updated:
        # The store has applied restrictions that outlasted the loss of an earlier database.
        changes = diff_people(Person(plan.person), result.person, store.people.timezone)
        reports = [
            replace(report, changes=() if index else changes) for index, report in enumerate(plan.reports)
        ]
        return PersonPlan(plan.person, plan.action, changes, tuple(reports), result.person)
    return replace(plan, write=None)


def _iter_expected_records(store: Store, write: PendingWrite) -> Iterator[Person | None]:
    """Yield the record that `write` assumes, and then that record after `apply_restrictions`."""
    yield write.original
    if write.original:
        yield store.people.plan_record_changes(
            write.original, write.details, source=write.source, errors=_UNCONFIRMED_ERRORS
        ).person


def _check_unchanged(store: Store, person_id: str, write: PendingWrite) -> None:
    expected_records = (
        replace(record, card=None) if record and write.releases_card else record
        for record in _iter_expected_records(store, write)
    )
    has_other_faces = write.faces and tuple(store.faces.get_origins(person_id)) != write.original_face_ids
    if store.people.get(person_id) not in expected_records or has_other_faces:
        raise KioskError(f"{person_id} was changed or erased during the enrolment; repeat it")


def _write_details(store: Store, plan: PersonPlan, write: PendingWrite, note: str) -> ChangeResult:
    assert plan.updated is not None
    if write.original is None:
        return ChangeResult(store.people.add(plan.updated, source=write.source, note=note))
    if write.is_new_holder:
        result = store.people.reassign_id(plan.person, write.details, source=write.source, note=note)
        if result.errors:
            raise KioskError("; ".join(result.errors.values()))
        return result
    return store.people.apply_changes(
        plan.person, write.details, source=write.source, errors=write.errors, note=note
    )


def _create_conflict_plan(plan: PersonPlan, message: str, result: ChangeResult | None) -> PersonPlan:
    changes = result.changes if result else ()
    reports = tuple(
        replace(
            report,
            result=EnrolmentResult.REFUSED,
            faces=0,
            reason="conflict",
            message=message,
            changes=() if index else changes,
        )
        for index, report in enumerate(plan.reports)
    )
    return PersonPlan(plan.person, Action.REFUSE, changes, reports, result.person if result else None)
