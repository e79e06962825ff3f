"""The HTML pages, sign-in and sign-out. A page contains no data: its script requests it from the API."""

import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import structlog
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.templating import Jinja2Templates

from kiosk.console import uploads
from kiosk.console.access.credentials import compute_digest
from kiosk.console.access.middleware import MAX_IMPORT_BYTES, MAX_UPLOAD_BYTES, get_cookie_name
from kiosk.console.access.roles import Role
from kiosk.console.context import get_context
from kiosk.console.routes.enrolment import MAX_PHOTO_COUNT
from kiosk.decisions import Outcome, Reason
from kiosk.store.audit import Action

PAGES = {
    "/": "live",
    "/people": "people",
    "/person": "person",
    "/enrol": "enrol",
    "/import": "import",
    "/audit": "audit",
    "/health": "health",
    "/door": "door",
}
_MAX_COOKIE_AGE_S = 400 * 86_400  # the maximum that browsers accept
_templates = Jinja2Templates(Path(__file__).parents[1] / "templates")
_templates.env.globals.update(
    actions=Action,
    outcomes=Outcome,
    reasons=Reason,
    max_photo_count=MAX_PHOTO_COUNT,
    upload_limits=uploads,
    max_import_mb=MAX_IMPORT_BYTES // 10**6,
    max_upload_mb=MAX_UPLOAD_BYTES // 10**6,
)
log = structlog.get_logger()


def _render_page(request: Request, name: str, status_code: int = 200, **values: object) -> Response:
    template_values = {"page": name, "config": get_context(request).config, **values}
    return _templates.TemplateResponse(request, f"{name}.html", template_values, status_code)


def _create_page_handler(name: str) -> Callable[[Request], Response]:
    def get_page(request: Request) -> Response:
        context = get_context(request)
        zone = context.config.policy.timezone
        zone_name = zone.key if zone else datetime.now().astimezone().tzname()
        return _render_page(request, name, fleet_role=context.fleet_role, zone_name=zone_name)

    return get_page


async def sign_in(request: Request) -> Response:
    context, address = get_context(request), request.client.host if request.client else ""
    async with request.form(max_files=0) as form:
        digest = compute_digest(str(form.get("token", "")))
    if delay_s := context.rate_limiter.get_retry_delay_s(address, time.monotonic()):
        response = _render_page(
            request, "sign-in", 429, error_message=f"Too many attempts. Wait {delay_s} seconds."
        )
        response.headers["Retry-After"] = str(delay_s)
        return response
    credential = context.credentials.find_by_digest(digest)
    if credential is None or credential.role is Role.METRICS:
        context.rate_limiter.record_failure(address, time.monotonic())
        log.warning("a sign-in to the console failed", address=address)
        return _render_page(
            request, "sign-in", 401, error_message="That is not an operator's or a door's token."
        )
    log.info("signed in to the console", credential=credential.name, address=address)
    context.sessions.delete_session(request.cookies.get(get_cookie_name(context.config), ""))
    target = request.query_params.get("next", "")
    target = target if target.partition("?")[0] in PAGES else "/"  # never another site
    response = RedirectResponse("/door" if credential.role is Role.DOOR else target, 303)
    secret = context.sessions.create_session(digest, credential.role)
    set_session_cookie(request, response, secret, credential.role)
    return response


async def sign_out(request: Request) -> Response:
    context, response = get_context(request), RedirectResponse("/sign-in", 303)
    context.sessions.delete_session(request.cookies.get(get_cookie_name(context.config), ""))
    response.delete_cookie(get_cookie_name(context.config))
    return response


def set_session_cookie(request: Request, response: Response, secret: str, role: Role) -> None:
    response.set_cookie(
        get_cookie_name(get_context(request).config),
        secret,
        max_age=_MAX_COOKIE_AGE_S if role is Role.DOOR else None,
        secure=request.headers.get("origin", request.url.scheme).startswith("https"),
        httponly=True,
        samesite="strict",
    )


ROUTES = [
    *(Route(path, _create_page_handler(name)) for path, name in PAGES.items()),
    Route("/sign-in", _create_page_handler("sign-in")),
    Route("/sign-in", sign_in, methods=["POST"]),
    Route("/sign-out", sign_out, methods=["POST"]),
]
