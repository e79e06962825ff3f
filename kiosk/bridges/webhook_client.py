"""One signed HTTP request, in the format of the Standard Webhooks specification."""

import base64
import hmac
import json
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from kiosk.bridges.credentials import read_secret
from kiosk.bridges.network import create_tls_context, describe_connection_error, set_reset_on_close
from kiosk.bridges.notifications import Notification
from kiosk.config.bridges import WebhookConfig
from kiosk.errors import KioskError
from kiosk.runtime.names import is_loopback

MIN_SECRET_BYTES = 24
MAX_RESPONSE_BYTES = 4096
_RETRYABLE_STATUSES = frozenset([408, 429, *range(500, 600)])


class WebhookError(Exception):
    """`may_have_arrived` means that the request was sent, and that no response says what became of it."""

    def __init__(self, message: str, *, is_retryable: bool, may_have_arrived: bool = False) -> None:
        super().__init__(message)
        self.is_retryable, self.may_have_arrived = is_retryable, may_have_arrived


class WebhookClient:
    """Uses `http.client`, which follows no redirect and uses no proxy. No message shows the URL's path."""

    def __init__(self, config: WebhookConfig) -> None:
        """Validate `config`, and load its certificate and secret. This opens no connection."""
        if config.url is None:
            raise KioskError("set bridges.webhook.url; see docs/bridges.md")
        try:
            url = urlsplit(config.url)
            self._host, self._port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
            is_valid = url.scheme in ("http", "https") and bool(self._host.encode("idna"))
        except ValueError:
            is_valid = False
        if not (is_valid and config.url.isascii() and config.url.isprintable()) or " " in config.url:
            raise KioskError("bridges.webhook.url: expected a percent-encoded http:// or https:// URL")
        if url.username is not None:
            raise KioskError("bridges.webhook.url: remove the user name and password; requests are signed")
        if url.scheme == "http" and not is_loopback(self._host):
            raise KioskError(f"bridges.webhook.url: {self._host} is not loopback, so it requires https://")
        self._target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        self._tls_context = (
            create_tls_context(config.ca_file, "bridges.webhook.ca_file") if url.scheme == "https" else None
        )
        self._secret, self._timeout_s = _read_signing_secret(config), config.timeout_s

    def post_notification(self, notification: Notification, get_remaining_s: Callable[[], float]) -> None:
        """Return after a 2xx response, or raise WebhookError. Send nothing if `get_remaining_s()` is 0."""
        with closing(self._create_connection()) as connection:
            try:
                connection.connect()
                set_reset_on_close(connection.sock)
            except OSError as error:
                raise WebhookError(self._describe_error(error), is_retryable=True) from None
            if not (remaining_s := get_remaining_s()):
                raise WebhookError("it expired while connecting", is_retryable=False)
            status = self._send_request(connection, notification, min(remaining_s, self._timeout_s))
        if not 200 <= status < 300:
            hint = "; redirects are not followed" if 300 <= status < 400 else ""
            message = f"{self._host}:{self._port}: HTTP status {status}{hint}"
            raise WebhookError(message, is_retryable=status in _RETRYABLE_STATUSES)

    def _create_connection(self) -> HTTPConnection:
        if self._tls_context:
            return HTTPSConnection(self._host, self._port, timeout=self._timeout_s, context=self._tls_context)
        return HTTPConnection(self._host, self._port, timeout=self._timeout_s)

    def _send_request(self, connection: HTTPConnection, notification: Notification, timeout_s: float) -> int:
        body, timestamp = json.dumps(notification.payload).encode(), str(int(time.time()))
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "kiosk",
            "webhook-id": notification.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": compute_signature(self._secret, notification.id, timestamp, body),
        }
        # A socket timeout limits each read; this timer limits a response that arrives a byte at a time.
        deadline_s = time.monotonic() + timeout_s
        client_socket = connection.sock
        timer = threading.Timer(timeout_s, _interrupt_read, [client_socket])
        timer.start()
        try:
            connection.request("POST", self._target, body, headers)
            with connection.getresponse() as response:
                with suppress(OSError, HTTPException):  # so that the receiver logs no connection reset
                    set_reset_on_close(client_socket, is_enabled=False)
                    response.read(MAX_RESPONSE_BYTES)
                return response.status
        except (OSError, HTTPException) as error:
            is_timeout = time.monotonic() >= deadline_s
            cause = TimeoutError(f"no response within timeout_s={timeout_s:.1f}") if is_timeout else error
            raise WebhookError(
                self._describe_error(cause), is_retryable=True, may_have_arrived=True
            ) from None
        finally:
            timer.cancel()

    def _describe_error(self, error: Exception) -> str:
        cause = describe_connection_error(error) if isinstance(error, OSError) else "invalid HTTP response"
        return f"{self._host}:{self._port}: {cause}"


def compute_signature(secret: bytes, message_id: str, timestamp: str, body: bytes) -> str:
    digest = hmac.digest(secret, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def _interrupt_read(client_socket: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(client_socket, socket.SHUT_RDWR)  # SSLSocket's override would disable TLS


def _read_signing_secret(config: WebhookConfig) -> bytes:
    text = read_secret(config.secret_file, "bridges.webhook.secret_file")
    with suppress(ValueError):
        if len(secret := base64.b64decode(text.removeprefix("whsec_"), validate=True)) >= MIN_SECRET_BYTES:
            return secret
    raise KioskError(
        f"bridges.webhook.secret_file: expected at least {MIN_SECRET_BYTES} bytes in base64;"
        " generate them with `openssl rand -base64 32`"
    )
