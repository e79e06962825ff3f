"""People. The id is a query parameter, where slashes and dots have no path semantics."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kiosk.console.context import get_context, open_store, run_with_store
from kiosk.console.errors import ApiError
from kiosk.console.people_index import StateFilter, search_entries
from kiosk.console.routes.inputs import DetailsInput, PageSize, ReasonInput, RequestInput
from kiosk.enrolment.details import parse_details_leniently
from kiosk.policy.advice import describe_access_blocker, describe_unknown_groups, list_effective_hours
from kiosk.runtime.times import format_local_time
from kiosk.store import Person, RevisionConflictError, Store
from kiosk.store.person import normalize_group


class SearchInput(RequestInput):
    q: Annotated[str, Field(max_length=200)] = ""
    state: StateFilter | None = None
    group: str | None = None
    offset: Annotated[int, Field(ge=0)] = 0
    limit: PageSize = 50


class PersonIdInput(RequestInput):
    id: str


class PersonUpdateInput(DetailsInput, ReasonInput):
    revoked: bool | None = None
    revision: str | None = None  # if given, the change is refused unless the record still has it


def search_people(request: Request) -> Response:
    parameters, now = SearchInput.parse_query(request), datetime.now(UTC)
    with open_store(request) as store:
        entries, zone = get_context(request).people_index.load_entries(store), store.people.timezone
        matches = search_entries(entries, parameters.q)
        if group := normalize_group(parameters.group or ""):
            matches = [entry for entry in matches if group in entry.person.groups]
        if parameters.state:
            matches = [entry for entry in matches if entry.has_state(parameters.state, now, zone)]
        page = matches[parameters.offset : parameters.offset + parameters.limit]
        return JSONResponse(
            {
                "people": [_serialize_person(store, entry.person, entry.face_count) for entry in page],
                "total": len(matches),
                "groups": sorted({group for entry in entries for group in entry.person.groups}),
                "today": now.astimezone(zone).date().isoformat(),
            }
        )


def get_person(request: Request) -> Response:
    with open_store(request) as store:
        return JSONResponse(_describe_person(request, store, _get_requested_person(request, store)))


async def update_person(request: Request) -> Response:
    parameters = await PersonUpdateInput.parse_body(request)

    def apply_change(store: Store) -> Response:
        changes, errors = parse_details_leniently(parameters.detail_texts, store.people.timezone)
        if parameters.revoked is not None:
            changes["revoked"] = parameters.revoked
        person_id = _get_requested_person(request, store).id
        try:
            result = store.people.apply_changes(
                person_id,
                changes,
                errors=errors,
                expected_revision=parameters.revision,
                note=parameters.reason,
            )
        except RevisionConflictError as error:
            raise ApiError(409, str(error), current=_describe_person(request, store, error.current)) from None
        record = _describe_person(request, store, result.person)
        if result.errors:
            raise ApiError(400, result.describe_errors(), current=record)
        return JSONResponse(record)

    return await run_with_store(request, apply_change)


async def erase_person(request: Request) -> Response:
    parameters = await ReasonInput.parse_body(request)

    def apply_change(store: Store) -> None:
        try:
            store.erase_person(_get_requested_person(request, store).id, parameters.reason)
        finally:
            get_context(request).people_index.load_entries(store)  # removes the record from memory

    await run_with_store(request, apply_change)
    return JSONResponse({"result": "erased"})


def _get_requested_person(request: Request, store: Store) -> Person:
    person_id = PersonIdInput.parse_query(request).id
    if person := store.people.get(person_id):
        return person
    raise HTTPException(404, f"no person is enrolled with id {person_id!r}")


def _describe_person(request: Request, store: Store, person: Person) -> dict[str, object]:
    """Return the record, with how the policy treats the person."""
    context, now = get_context(request), datetime.now(UTC)
    policy = context.config.policy
    is_plainly_revoked = person.revoked and not person.consent_withdrawn
    return _serialize_person(store, person, len(store.faces.get_origins(person.id))) | {
        "advice": None if is_plainly_revoked else describe_access_blocker(person, policy),
        "warnings": describe_unknown_groups(person.groups, policy, store.fleet),
        "hours": list_effective_hours(person, policy),
        "locked_out": person.id in store.lockouts.get_active(now, is_replay=context.watcher.is_replaying),
        "today": now.astimezone(policy.timezone).date().isoformat(),
    }


def _serialize_person(store: Store, person: Person, face_count: int) -> dict[str, object]:
    zone = store.people.timezone
    times = {"valid_from": person.valid_from, "valid_until": person.valid_until, "enrolled": person.enrolled}
    return person.to_record() | {
        "card": None if person.card is None else str(person.card),  # JavaScript would round one above 2**53
        "faces": face_count,
        "revision": person.revision,
        "state": person.get_state(datetime.now(UTC), zone),
        "site_times": {
            name: format_local_time(time, zone) for name, time in times.items() if isinstance(time, datetime)
        },
    }


ROUTES = [
    Route("/api/people", search_people),
    Route("/api/person", get_person),
    Route("/api/person", update_person, methods=["PATCH"]),
    Route("/api/person", erase_person, methods=["DELETE"]),
]
