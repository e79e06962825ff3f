"""Runs one enrolment or import at a time, and streams its progress."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from kiosk.console.context import get_context
from kiosk.errors import KioskError

_LOCK_TIMEOUT_S = 2  # long enough for a cancelled job to release the lock

type Job = Callable[[Callable[[str], None], threading.Event], dict[str, Any]]


@asynccontextmanager
async def acquire_enrolment_lock(request: Request) -> AsyncIterator[None]:
    lock = get_context(request).enrolment_lock
    try:
        await asyncio.wait_for(lock.acquire(), _LOCK_TIMEOUT_S)
    except TimeoutError:
        raise HTTPException(409, "another enrolment is in progress; retry when it has ended") from None
    try:
        yield
    finally:
        lock.release()


def stream_job(request: Request, job: Job) -> Response:
    """Call `job(show_hint, cancel_event)` in a thread. Stream JSON lines: hints, then its result or error.

    A disconnect sets `cancel_event`. The request's uploaded files are closed when `job` ends.
    """
    loop, cancel_event = asyncio.get_running_loop(), threading.Event()
    messages: asyncio.Queue[dict[str, Any]] = asyncio.Queue()

    def show_hint(hint: str) -> None:
        loop.call_soon_threadsafe(messages.put_nowait, {"hint": hint})

    async def run_job() -> None:
        result: dict[str, Any] = {"error": "the enrolment failed; see the log"}
        try:
            async with acquire_enrolment_lock(request):
                result = await run_in_threadpool(job, show_hint, cancel_event)
        except HTTPException as error:
            result = {"error": error.detail}
        except KioskError as error:
            result = {"error": str(error)}
        finally:
            messages.put_nowait(result)
            await request.close()

    async def generate_lines() -> AsyncIterator[str]:
        task = asyncio.create_task(run_job())
        try:
            while "hint" in (message := await messages.get()):
                yield json.dumps(message) + "\n"
            yield json.dumps(message) + "\n"
            await task
        finally:
            cancel_event.set()

    return StreamingResponse(generate_lines(), media_type="application/x-ndjson")
