"""The connection to the NATS servers, and the names of their streams and subjects."""

import asyncio
import logging
import random
import ssl
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress

import nats.errors
from nats.aio.client import Client
from nats.js import JetStreamContext
from nats.js.api import RawStreamMsg
from nats.js.errors import NotFoundError

from kiosk.errors import KioskError
from kiosk.fleet.keys import Credential, derive_nkey_seed

BUCKET_NAME = "list"
LIST_STREAM = f"KV_{BUCKET_NAME}"
LIST_PREFIX = f"$KV.{BUCKET_NAME}."
AUDIT_STREAM = "audit"
AUDIT_PREFIX = "audit."
REPORT_PREFIX = "report."
DOOR_API_PREFIX = "fleet"  # under which a door's account imports its subset of the JetStream API
TLS_HOSTNAME = "kiosk-fleet"
REQUEST_TIMEOUT_S = 2.0
TRANSFER_TIMEOUT_S = 30  # for a request or response that contains faces
_PING_INTERVAL_S = 10

RETRYABLE_ERRORS = (nats.errors.Error, OSError, TimeoutError, KioskError)


def describe_error(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"{error.reason}: the server belongs to another fleet,"
            " or the keys have changed and this site must join again"
        )
    return str(error) or "request timed out"


@asynccontextmanager
async def open_connection(credential: Credential) -> AsyncIterator[Client]:
    """Connect to any one server. Never reconnect automatically: the next server may have been restored."""
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns whenever a TLS connection closes
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls_context.load_verify_locations(cadata=credential.certificate)
    errors_by_server: dict[str, str] = {}

    async def record_error(error: Exception) -> None:
        errors_by_server.setdefault(server, f"{server}: {describe_error(error)}")

    for server in random.sample(credential.servers, len(credential.servers)):
        client = Client()
        try:
            await client.connect(
                f"tls://{server}",
                tls=tls_context,
                tls_hostname=TLS_HOSTNAME,
                nkeys_seed_str=derive_nkey_seed(credential.secret).decode(),
                allow_reconnect=False,
                # By default nats-py retries an unreachable server for two minutes; 0 means no limit.
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=_PING_INTERVAL_S,
                # A pong is queued behind the data in transit.
                max_outstanding_pings=TRANSFER_TIMEOUT_S // _PING_INTERVAL_S,
                error_cb=record_error,
            )
        except RETRYABLE_ERRORS as error:
            await record_error(error)
        else:
            yield client
            return
        finally:
            with suppress(*RETRYABLE_ERRORS):
                await asyncio.wait_for(client.close(), REQUEST_TIMEOUT_S)
    raise KioskError(f"cannot connect to the fleet ({'; '.join(sorted(errors_by_server.values()))})")


async def read_message(
    jetstream: JetStreamContext, stream_name: str, subject: str, after_position: int | None
) -> RawStreamMsg | None:
    """Return the first message of `subject` after `after_position`, or its last one if that is None."""
    try:
        if after_position is None:
            return await jetstream.get_msg(stream_name, subject=subject, direct=True)
        return await jetstream.get_msg(
            stream_name, seq=after_position + 1, subject=subject, direct=True, next=True
        )
    except NotFoundError:
        return None


async def await_transfer[T](client: Client, request: Awaitable[T]) -> T:
    """Await a `request` that transfers faces: tolerate low bandwidth, but time out on a lost response."""
    task = asyncio.ensure_future(request)
    try:
        await asyncio.wait([task], timeout=REQUEST_TIMEOUT_S / 2)
        if not task.done():
            await client.flush(TRANSFER_TIMEOUT_S)  # a ping, which is queued behind the data in transit
        return await asyncio.wait_for(task, REQUEST_TIMEOUT_S / 2)
    finally:
        task.cancel()
        # asyncio logs a traceback for a cancelled `gather` whose exception nobody retrieves.
        task.add_done_callback(lambda future: future.cancelled() or future.exception())
