"""ASGI middleware for every request: Host and Origin checks, authentication, limits and security headers."""

import asyncio
import re
from contextlib import suppress
from urllib.parse import urlencode

import structlog
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kiosk.config import Config
from kiosk.console.access.credentials import Credential, CredentialStore, compute_digest
from kiosk.console.access.roles import PUBLIC_PATHS
from kiosk.console.access.sessions import SessionStore
from kiosk.errors import KioskError

UPLOAD_PATH = "/api/enrol/photos"
MAX_UPLOAD_BYTES = 64_000_000
IMPORT_COLUMNS_PATH, IMPORT_PLAN_PATH = "/api/import/columns", "/api/import/plan"
MAX_IMPORT_BYTES = 500_000_000
MAX_BODY_BYTES = 64_000
_MAX_BYTES_BY_PATH = {
    UPLOAD_PATH: MAX_UPLOAD_BYTES,
    IMPORT_COLUMNS_PATH: MAX_UPLOAD_BYTES,
    IMPORT_PLAN_PATH: MAX_IMPORT_BYTES,
}
TRANSFER_TIMEOUT_S = 30.0
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# An exact allow list of Host names, stricter than `is_loopback`, which accepts all of 127.0.0.0/8.
_LOOPBACK_HOSTS = {"localhost", "127.0.0.1", "::1"}
_HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+))(?::[0-9]{1,5})?")
log = structlog.get_logger()


def get_cookie_name(config: Config) -> str:
    """Return a name unique to the terminal and port: browsers share a host's cookies between ports."""
    return f"kiosk-{config.terminal}-{config.web.port}"


def create_error_response(status_code: int, message: str, **fields: object) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status_code == 401 else None
    return JSONResponse({"error": message, **fields}, status_code, headers)


class AccessMiddleware:
    def __init__(
        self, app: ASGIApp, config: Config, credentials: CredentialStore, sessions: SessionStore
    ) -> None:
        self._app, self._credentials, self._sessions = app, credentials, sessions
        self._allowed_hosts = _LOOPBACK_HOSTS | set(config.web.names)
        self._cookie_name = get_cookie_name(config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            async with asyncio.timeout(TRANSFER_TIMEOUT_S):
                await send(message)

        request = Request(scope)
        try:
            handler = self._check_host_and_origin(request) or self._check_credential(request) or self._app
        except (KioskError, OSError) as error:
            log.error("cannot read the console's credentials", detail=str(error))
            handler = create_error_response(503, "the credentials cannot be read; see the log")
        with suppress(ClientDisconnect, TimeoutError):
            await handler(scope, _limit_request_body(request, receive), send_with_headers)

    def _check_host_and_origin(self, request: Request) -> Response | None:
        """Validate Host against DNS rebinding, and Origin against cross-site requests."""
        host = request.headers.get("host", "").lower()
        match = _HOST_PATTERN.fullmatch(host)
        if not match or (match[1] or match[2]) not in {*self._allowed_hosts, request.scope["server"][0]}:
            return create_error_response(
                400, "the Host header is not an allowed host name; list it in web.names"
            )
        # Always allow https, because a reverse proxy may terminate TLS.
        if request.headers.get("origin") not in (None, f"https://{host}", f"{request.url.scheme}://{host}"):
            return create_error_response(403, "the Origin header does not match this console")
        return None

    def _check_credential(self, request: Request) -> Response | None:
        path, is_read_only = request.scope["path"], request.method in ("GET", "HEAD")
        if path in PUBLIC_PATHS:
            return None
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        if is_bearer:
            credential = self._credentials.find_by_digest(compute_digest(token))
        else:
            credential = self._find_session_credential(request)
        accepts_html = is_read_only and not is_bearer and "text/html" in request.headers.get("accept", "")
        if credential is None:
            if accepts_html:
                target = f"{path}?{request.url.query}".removesuffix("?")
                query = "" if target == "/" else f"?{urlencode({'next': target})}"
                return RedirectResponse(f"/sign-in{query}", 303)
            return create_error_response(401, "sign in, or send a token")
        if not credential.role.can_access(path):
            if accepts_html:
                return RedirectResponse("/door" if path == "/" else "/sign-in", 303)
            return create_error_response(403, f"a {credential.role} credential cannot access this path")
        if not (is_read_only or is_bearer or "origin" in request.headers):
            return create_error_response(403, "a change made with a session requires an Origin header")
        request.state.credential = credential
        return None

    def _find_session_credential(self, request: Request) -> Credential | None:
        digest = self._sessions.get_credential_digest(request.cookies.get(self._cookie_name, ""))
        return self._credentials.find_by_digest(digest) if digest else None


def _limit_request_body(request: Request, receive: Receive) -> Receive:
    """Wrap `receive` with a size limit and a timeout. It counts bytes: a chunked body declares no length."""
    max_bytes = _MAX_BYTES_BY_PATH.get(request.scope["path"], MAX_BODY_BYTES)
    limit_text = f"{max_bytes // 10**6} MB" if max_bytes > MAX_BODY_BYTES else f"{max_bytes // 1000} kB"
    size_error = HTTPException(413, f"the request is larger than the limit of {limit_text}")
    received_bytes, is_complete = 0, False

    async def receive_with_limits() -> Message:
        nonlocal received_bytes, is_complete
        if int(request.headers.get("content-length", 0)) > max_bytes:
            raise size_error
        try:
            async with asyncio.timeout(None if is_complete else TRANSFER_TIMEOUT_S):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"no request data arrived for {TRANSFER_TIMEOUT_S:.0f} s") from None
        received_bytes += len(message.get("body", b""))
        is_complete = not message.get("more_body")
        if received_bytes > max_bytes:
            raise size_error
        return message

    return receive_with_limits
