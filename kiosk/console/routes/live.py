"""The live preview, presence and recent events for the operator, and the door screen's restricted view."""

from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kiosk.console.access.middleware import get_cookie_name
from kiosk.console.access.roles import Role
from kiosk.console.context import ConsoleContext, get_context
from kiosk.console.routes.inputs import PageSize, RequestInput
from kiosk.console.routes.pages import set_session_cookie
from kiosk.daemon.view import FaceInView
from kiosk.events.schema import Visitor
from kiosk.store import Person, StoreError


class EventsInput(RequestInput):
    after: str | None = None  # the id of the last event that the client has received


class PresenceInput(RequestInput):
    limit: PageSize = 10  # of `last_seen`


class DoorScreenInput(RequestInput):
    renew: bool = False


async def get_preview(request: Request) -> Response:
    context = get_context(request)
    preview = await context.preview_encoder.get_next_preview("color", "depth")
    faces = [_serialize_face(context, face) for face in preview.faces]
    return JSONResponse({"size": preview.frame_size, "faces": faces, **preview.images})


async def get_door_screen(request: Request) -> Response:
    context, should_renew = get_context(request), DoorScreenInput.parse_query(request).renew
    preview, watcher = await context.preview_encoder.get_next_preview("color"), context.watcher
    is_locked_down = False
    with suppress(StoreError):  # the daemon then reports `store_failed`
        is_locked_down = context.shared_store.lockdown.get_active() is not None
    screen = context.door_screen.select_screen(
        watcher.health if preview.frame_size else None,
        preview.faces,
        datetime.now(UTC),
        is_locked_down=is_locked_down,
        unlocked_at=watcher.unlocked_at,
    )
    person = context.get_person(screen.person_id) if screen.person_id else None
    text = person.name if person else screen.text
    response = JSONResponse(
        {"show": screen.state, "title": screen.title, "text": text, "color": preview.images.get("color")}
    )
    secret = request.cookies.get(get_cookie_name(context.config))
    if should_renew and secret and request.state.credential.role is Role.DOOR:
        set_session_cookie(request, response, secret, Role.DOOR)
    return response


def list_events(request: Request) -> Response:
    context, last_event_id = get_context(request), EventsInput.parse_query(request).after
    events, get_person = context.watcher.recent_events, cache(context.shared_store.people.get)
    start_index = next((index + 1 for index, event in enumerate(events) if event["id"] == last_event_id), 0)
    records = []
    for event in events[start_index:]:
        record, time = event, datetime.fromisoformat(event["time"])
        with suppress(StoreError):  # the events may be what reports that error
            person = get_person(event["person"]) if event.get("person") else None
            # An id may have been given to another person since the event.
            record = _add_person_name(event, person if person and person.enrolled <= time else None)
        records.append(record | {"site_time": context.format_time(time)})
    return JSONResponse({"events": records})


def get_presence(request: Request) -> Response:
    """`visitors` is null while it is unknown who is in view."""
    context, limit = get_context(request), PresenceInput.parse_query(request).limit
    visitors = context.watcher.presence.visitors if context.watcher.presence else None
    times = context.shared_store.sightings.get_last_seen(limit, is_replay=context.watcher.is_replaying)
    last_seen = [
        {"person": person_id, "time": time.isoformat(), "site_time": context.format_time(time)}
        for person_id, time in times.items()
    ]
    records = (_add_person_name(item, context.get_person(item["person"])) for item in last_seen)
    return JSONResponse(
        {
            "visitors": visitors and [_serialize_visitor(context, visitor) for visitor in visitors],
            "last_seen": [record for record in records if record["person"]],
        }
    )


def _serialize_face(context: ConsoleContext, face: FaceInView) -> dict[str, Any]:
    record = asdict(face) | {"outcome": None, "reason": None}
    del record["visitor"]
    return (
        record
        | (_serialize_visitor(context, face.visitor) if face.visitor else {})
        | {"decided": face.decided}
    )


def _serialize_visitor(context: ConsoleContext, visitor: Visitor) -> dict[str, Any]:
    record = visitor.model_dump(mode="json") | {"site_since": context.format_time(visitor.since)}
    return _add_person_name(record, context.get_person(visitor.person) if visitor.person else None)


def _add_person_name(record: dict[str, Any], person: Person | None) -> dict[str, Any]:
    if not record.get("person"):
        return record
    return record | ({"name": person.name} if person else {"person": None, "erased": True})


ROUTES = [
    Route("/api/preview", get_preview),
    Route("/api/door", get_door_screen),
    Route("/api/events", list_events),
    Route("/api/presence", get_presence),
]
