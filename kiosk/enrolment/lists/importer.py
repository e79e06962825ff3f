"""Plans the import of a staff list against the store, and applies the plan."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING

from kiosk.config import Config
from kiosk.enrolment.faces import FacePlanner
from kiosk.enrolment.lists.reader import StaffList
from kiosk.enrolment.plan import (
    Action,
    EnrolmentReport,
    EnrolmentResult,
    FaceOptions,
    PersonPlan,
    PersonRequest,
    RequestItem,
)
from kiosk.enrolment.planner import Planner, ProgressCallback, Snapshot
from kiosk.enrolment.reporting import GONE_STATES
from kiosk.enrolment.writer import apply_plans, apply_restrictions
from kiosk.errors import KioskError
from kiosk.policy.advice import describe_unknown_groups
from kiosk.sources.photo_files import is_non_person_name
from kiosk.store import ChangeSource, Person, Store
from kiosk.store.person import MAX_ID_LENGTH, fold_id, normalize_id

if TYPE_CHECKING:
    from kiosk.recognizer import Recognizer

ABSENT_SOURCE = "not on the list"
_MAX_LEAVER_SHARE = 0.5  # including those whom the list itself marks as leavers


class ConfirmationError(KioskError):
    """The plan would revoke an unusual share of the staff, and was not confirmed.

    `reports` has the restrictions that were stored nevertheless; see `apply_row_restrictions`.
    """

    def __init__(self, message: str, reports: Sequence[EnrolmentReport]) -> None:
        super().__init__(
            message + (f"; only the restrictions of {len(reports)} rows were stored" * bool(reports))
        )
        self.reports = reports


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportOptions(FaceOptions):
    sync: bool = False  # the list is the whole staff: whoever it lacks is revoked, unless a visitor


@dataclass(frozen=True, slots=True)
class ImportPlan:
    people: tuple[PersonPlan, ...]
    notices: tuple[str, ...] = ()
    confirmation: str | None = None  # why `apply_import` needs `is_confirmed`
    unconfirmed_ids: frozenset[str] = frozenset()  # the leavers who are unchanged until then

    def count_actions(self) -> Counter[Action]:
        return Counter(plan.action for plan in self.people)


def plan_import(
    store: Store,
    config: Config,
    staff_list: StaffList,
    options: ImportOptions | None = None,
    on_progress: ProgressCallback | None = None,
) -> ImportPlan:
    """Return what importing `staff_list` would do. It changes no person, and the plan needs no file."""

    def create_recognizer() -> Recognizer:
        from kiosk.recognizer import Recognizer

        return Recognizer(config, store)

    options = options or ImportOptions()
    store.fleet.require_editable()
    with store.transaction(write=False):
        people = {person.id: person for person in store.people.list_all()}
        snapshot = Snapshot(people, store.faces.count_by_person(), store.faces.list_file_signatures())
    requests, invalid_plans = _group_items(staff_list, people)
    absent_ids = people.keys() - {request.person for request in requests} if options.sync else set()
    requests += [
        PersonRequest(person_id, [RequestItem(ABSENT_SOURCE, {"revoked": True})])
        for person_id in sorted(absent_ids)
        if not people[person_id].visitor
    ]
    planner = Planner(
        store,
        FacePlanner(store, create_recognizer, options),
        snapshot,
        ChangeSource.LIST,
        stores_faceless=options.sync or staff_list.has_photo_library,
        skips_expired=options.sync,
    )
    plans = [
        plan
        for plan in planner.plan_requests(requests, on_progress)
        if plan.write or plan.person not in absent_ids
    ]
    notices = [*staff_list.notices]
    notices += [
        f"{person.id!r} is enrolled, but its directory is no person's; see `kiosk people erase`"
        for person in people.values()
        if not person.revoked
        and is_non_person_name(person.id)
        and any(f"/{person.id}: " in n for n in notices)
    ]
    new_groups = {group for plan in plans if plan.changes and plan.updated for group in plan.updated.groups}
    notices += describe_unknown_groups(new_groups, config.policy, store.fleet)
    import_plan = ImportPlan((*plans, *invalid_plans), tuple(notices))
    if options.sync:
        return _check_leaver_share(import_plan, people, absent_ids, config, store.people.timezone)
    return import_plan


def apply_import(
    store: Store, plan: ImportPlan, *, note: str = "", is_confirmed: bool = False
) -> Iterator[PersonPlan]:
    """Return an iterator that writes `plan`, and yields each person's outcome after its commit."""
    if plan.confirmation and not is_confirmed:
        raise ConfirmationError(plan.confirmation, apply_row_restrictions(store, plan, note=note))
    store.fleet.require_editable()
    return apply_plans(store, plan.people, note)


def apply_row_restrictions(store: Store, plan: ImportPlan, *, note: str = "") -> list[EnrolmentReport]:
    """Write what narrows access in an unconfirmed `plan`, except for `plan.unconfirmed_ids`.

    The plan can still be confirmed and applied afterwards.
    """
    store.fleet.require_editable()
    return apply_restrictions(store, [p for p in plan.people if p.person not in plan.unconfirmed_ids], note)


def _group_items(
    staff_list: StaffList, people: Mapping[str, Person]
) -> tuple[list[PersonRequest], list[PersonPlan]]:
    """Return a request for each person, and a refusal for each row without a valid id."""
    items_by_id: dict[str, list[RequestItem]] = defaultdict(list)
    invalid_plans = []
    for text, item in staff_list.items:
        try:
            items_by_id[normalize_id(text)].append(item)
        except KioskError as error:
            refusal, label = item.refusal, text[:MAX_ID_LENGTH]
            reason, message = (refusal.reason, str(refusal)) if refusal else ("bad_details", str(error))
            report = EnrolmentReport(
                label, item.source, EnrolmentResult.REFUSED, 0, reason, message, item.line
            )
            invalid_plans.append(PersonPlan(label, Action.REFUSE, (), (report,)))
    # An enrolled id that the list lacks, and an unknown id that it has, may be one id in two spellings.
    stored_ids_by_key, new_id_counts = (
        defaultdict(list),
        Counter(map(fold_id, items_by_id.keys() - people.keys())),
    )
    for person_id in people.keys() - items_by_id.keys():
        stored_ids_by_key[fold_id(person_id)].append(person_id)
    requests = []
    for person_id, items in items_by_id.items():
        request = PersonRequest(person_id, items)
        if person_id not in people:
            stored_ids = stored_ids_by_key.get(key := fold_id(person_id), [])
            if len(stored_ids) == new_id_counts[key] == 1:
                request = _redirect_request(request, stored_ids[0], is_number=key.isdecimal())
            elif staff_list.has_consent_column and not _mentions_consent(items):
                request = replace(request, warnings=["consent: none is recorded"])
        requests.append(request)
    return requests, invalid_plans


def _mentions_consent(items: Sequence[RequestItem]) -> bool:
    return any(name.startswith("consent") for item in items for name in (*item.details, *item.errors))


def _redirect_request(request: PersonRequest, stored_id: str, *, is_number: bool) -> PersonRequest:
    """A spreadsheet drops leading zeros. Other letter case may mean another person, so it only narrows."""
    if is_number:
        return PersonRequest(stored_id, request.items, [f"is written as {request.person} on the list"])
    error = {
        "person": f"person: {request.person!r} differs only in letter case from the enrolled {stored_id!r}"
    }
    return PersonRequest(
        stored_id, [replace(item, errors={**item.errors, **error}) for item in request.items]
    )


def _check_leaver_share(
    import_plan: ImportPlan,
    people: Mapping[str, Person],
    absent_ids: set[str],
    config: Config,
    zone: tzinfo | None,
) -> ImportPlan:
    """Return `import_plan`, with `confirmation` and `unconfirmed_ids` if the share of leavers is unusual."""
    now, plans = datetime.now(UTC), import_plan.people
    staff_ids = {p.id for p in people.values() if not p.visitor and p.get_state(now, zone) not in GONE_STATES}
    leaver_ids = staff_ids & {
        plan.person for plan in plans if plan.updated and plan.updated.get_state(now, zone) in GONE_STATES
    }
    absent_count, staff_count = len(leaver_ids & absent_ids), len(staff_ids)
    max_leaver_count = max(2, _MAX_LEAVER_SHARE * staff_count)
    is_unusual = (
        absent_count > max(1, config.lists.max_absent_share * staff_count)
        or absent_count == staff_count > 0
        or len(leaver_ids) > max_leaver_count
    )
    if not is_unusual:
        return import_plan
    confirmation = (
        f"this sync would revoke {len(leaver_ids)} of {staff_count} people, {absent_count} of them"
        " for not being on the list, as a truncated or wrong file would"
    )
    # Leavers that the rows state need confirmation only if their own number is unusual.
    unconfirmed_ids = leaver_ids if len(leaver_ids - absent_ids) > max_leaver_count else set()
    unconfirmed_ids |= absent_ids & {plan.person for plan in plans}
    return replace(import_plan, confirmation=confirmation, unconfirmed_ids=frozenset(unconfirmed_ids))
