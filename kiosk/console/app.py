"""The ASGI application: the routes, wrapped in the access middleware."""

from pathlib import Path

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from kiosk.console.access.middleware import AccessMiddleware, create_error_response
from kiosk.console.context import ConsoleContext
from kiosk.console.errors import ApiError
from kiosk.console.routes import audit, door, enrolment, health, imports, live, pages, people
from kiosk.errors import KioskError
from kiosk.store import StoreError

ROUTES = [
    route
    for module in (live, pages, door, people, enrolment, imports, audit, health)
    for route in module.ROUTES
]


def build_app(context: ConsoleContext) -> ASGIApp:
    static_mount = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app = Starlette(
        routes=[*ROUTES, static_mount],
        exception_handlers=dict.fromkeys((HTTPException, KioskError, ValidationError), _handle_error),
    )
    app.state.context = context
    return AccessMiddleware(app, context.config, context.credentials, context.sessions)


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        fields = error.fields if isinstance(error, ApiError) else {}
        return create_error_response(error.status_code, error.detail, **fields)
    if isinstance(error, ValidationError):
        first_error = error.errors()[0]
        return create_error_response(400, ": ".join([*map(str, first_error["loc"]), first_error["msg"]]))
    return create_error_response(503 if isinstance(error, StoreError) else 400, str(error))
