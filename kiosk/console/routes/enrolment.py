"""Enrolment from uploaded photos, or from the camera with pose hints. A lock allows one at a time."""

from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kiosk.console.access.middleware import UPLOAD_PATH
from kiosk.console.context import get_actor, get_context, open_store
from kiosk.console.errors import ApiError
from kiosk.console.jobs import acquire_enrolment_lock, stream_job
from kiosk.console.routes.inputs import EnrolmentInput
from kiosk.enrolment.details import parse_details
from kiosk.errors import KioskError
from kiosk.store import Person

if TYPE_CHECKING:
    from kiosk.console.enrolment_job import EnrolmentJob

MAX_PHOTO_COUNT = 20


async def enrol_from_photos(request: Request) -> Response:
    async with (
        acquire_enrolment_lock(request),
        request.form(max_files=MAX_PHOTO_COUNT, max_fields=20) as form,
    ):
        photos = [photo for photo in form.getlist("photos") if isinstance(photo, UploadFile)]
        fields = {name: value for name, value in form.items() if name != "photos"}
        parameters = EnrolmentInput.model_validate(fields)
        if not photos:
            raise KioskError("photos: at least one file is required")
        result = await run_in_threadpool(lambda: _create_job(request, parameters).enrol_from_photos(photos))
        return JSONResponse(result)


async def enrol_from_camera(request: Request) -> Response:
    """Stream JSON lines: hints, then the reports or an error. A disconnect cancels the enrolment."""
    parameters = await EnrolmentInput.parse_body(request)
    await run_in_threadpool(_validate_enrolment, request, parameters)
    return stream_job(
        request,
        lambda show_hint, cancel_event: _create_job(request, parameters).enrol_from_camera(
            show_hint, cancel_event
        ),
    )


def _validate_enrolment(request: Request, parameters: EnrolmentInput) -> None:
    """Check `existing` against the store, so that a mistyped id cannot give a face another's access."""
    with open_store(request) as store:
        person_id = Person(
            parameters.person, **parse_details(parameters.detail_texts, store.people.timezone)
        ).id
        store.fleet.require_editable()
        holder = store.people.get(person_id)
    if parameters.existing and not holder:
        raise HTTPException(409, f"{person_id} is not enrolled; enrol them from the People page")
    if holder and not parameters.existing:
        holder_text = f" as {holder.name}" if holder.name else ""
        message = (
            f"{person_id} is already enrolled{holder_text}; use another id, or add faces from their page"
        )
        raise ApiError(409, message, holder={"person": holder.id, "name": holder.name})


def _create_job(request: Request, parameters: EnrolmentInput) -> EnrolmentJob:
    _validate_enrolment(request, parameters)
    # Imported lazily, so that starting or restarting the console takes little CPU time from the daemon.
    from kiosk.console.enrolment_job import EnrolmentJob

    return EnrolmentJob(get_context(request).config, get_actor(request), parameters)


ROUTES = [
    Route(UPLOAD_PATH, enrol_from_photos, methods=["POST"]),
    Route("/api/enrol/camera", enrol_from_camera, methods=["POST"]),
]
