"""The import of a staff list in three requests: its columns, a plan, and the confirmation of that plan."""

import asyncio
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kiosk.console.access.middleware import IMPORT_COLUMNS_PATH, IMPORT_PLAN_PATH
from kiosk.console.context import get_context, open_store, run_with_store
from kiosk.console.jobs import stream_job
from kiosk.console.routes.inputs import ReasonInput, RequestInput
from kiosk.console.uploads import MAX_LOOSE_PHOTOS, open_photo_archive, open_upload
from kiosk.errors import KioskError
from kiosk.store.person import normalize_text

if TYPE_CHECKING:
    from kiosk.enrolment.lists import ListOptions, PersonPlan

PLAN_LIFETIME_S = 15 * 60


class ImportInput(RequestInput):
    columns: dict[str, str] = Field(default_factory=dict)  # header to field
    sheets: tuple[str, ...] = ()
    day_first: bool | None = None
    sync: bool = False
    allow_similar: bool = False
    allow_different: bool = False

    def build_list_options(self) -> ListOptions:
        from kiosk.enrolment.lists import ListOptions

        return ListOptions(columns=self.columns, day_first=self.day_first, sheets=self.sheets, is_upload=True)


class ConfirmationInput(ReasonInput):
    plan: str
    confirmed: bool = False  # required if the plan has a `confirmation`


async def list_columns(request: Request) -> Response:
    def inspect_upload(list_file: UploadFile, parameters: ImportInput) -> dict[str, Any]:
        from kiosk.enrolment import lists

        with open_upload(list_file.file, list_file.filename or "list") as path:
            layout = lists.inspect_list(path, get_context(request).config, parameters.build_list_options())
        return asdict(layout) | {"fields": [field for field in lists.Field if field is not lists.Field.DEPTH]}

    async with request.form(max_files=1, max_fields=1) as form:
        return JSONResponse(await run_in_threadpool(inspect_upload, *_parse_form(form)))


async def create_plan(request: Request) -> Response:
    context, loop = get_context(request), asyncio.get_running_loop()
    form = await request.form(max_files=MAX_LOOSE_PHOTOS + 1, max_fields=1)
    list_file, parameters = _parse_form(form)
    photos = [photo for photo in form.getlist("photos") if isinstance(photo, UploadFile)]

    def plan_upload(show_hint: Callable[[str], None], cancel_event: threading.Event) -> dict[str, Any]:
        from kiosk.enrolment.lists import ImportOptions, plan_import, read_staff_list

        def report_progress(done_count: int, total_count: int) -> None:
            if cancel_event.is_set():
                raise KioskError("cancelled")
            show_hint(f"checked {done_count:,} of {total_count:,}")

        if photos:
            from kiosk.daemon.setup import limit_thread_pools

            limit_thread_pools()
        options = ImportOptions(**parameters.model_dump(include={"sync", "allow_similar", "allow_different"}))
        with (
            open_upload(list_file.file, list_file.filename or "list") as list_path,
            open_photo_archive(photos) as archive_path,
            open_store(request) as store,
        ):
            list_options = replace(parameters.build_list_options(), photos=archive_path)
            staff_list = read_staff_list(list_path, context.config, list_options)
            plan = plan_import(store, context.config, staff_list, options, report_progress)
        plan_id = secrets.token_hex(16)
        context.import_plans = {plan_id: plan}
        loop.call_soon_threadsafe(
            loop.call_later, PLAN_LIFETIME_S, lambda: context.import_plans.pop(plan_id, 0)
        )
        summary = {"plan": plan_id, "notices": plan.notices, "confirmation": plan.confirmation}
        return summary | _serialize_people(plan.people)

    return stream_job(request, plan_upload)


async def apply_plan(request: Request) -> Response:
    parameters, plans = await ConfirmationInput.parse_body(request), get_context(request).import_plans
    note = normalize_text(parameters.reason, "the reason")
    if (plan := plans.get(parameters.plan)) is None:
        raise HTTPException(409, "this plan was applied, was replaced or has expired; preview the list again")
    if parameters.confirmed or not plan.confirmation:
        del plans[parameters.plan]
    from kiosk.enrolment.lists import ConfirmationError, apply_import

    try:
        outcomes = await run_with_store(
            request,
            lambda store: list(apply_import(store, plan, note=note, is_confirmed=parameters.confirmed)),
        )
    except ConfirmationError as error:  # what the rows themselves restrict has been written
        raise HTTPException(409, f"{error}; confirm it to continue") from None
    return JSONResponse(_serialize_people(outcomes))


def _parse_form(form: FormData) -> tuple[UploadFile, ImportInput]:
    if unknown_names := form.keys() - {"list", "photos", "options"}:
        raise KioskError(f"{min(unknown_names)}: is not one of list, photos and options")
    if not isinstance(list_file := form.get("list"), UploadFile):
        raise KioskError("list: a CSV file or a workbook is required")
    return list_file, ImportInput.model_validate_json(str(form.get("options", "{}")))


def _serialize_people(plans: Sequence[PersonPlan]) -> dict[str, Any]:
    """Count everyone, and omit the records that have neither a change nor a message."""
    records = [
        plan.to_record() | {"name": plan.updated.name if plan.updated else ""}
        for plan in plans
        if plan.action != "keep" or any(report.message for report in plan.reports)
    ]
    return {"counts": Counter(plan.action for plan in plans), "people": records}


ROUTES = [
    Route(IMPORT_COLUMNS_PATH, list_columns, methods=["POST"]),
    Route(IMPORT_PLAN_PATH, create_plan, methods=["POST"]),
    Route("/api/import/apply", apply_plan, methods=["POST"]),
]
