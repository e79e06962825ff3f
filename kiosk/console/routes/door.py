"""An operator's control of the door: unlock, lockdown and release, and lifting a lockout."""

from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kiosk import door
from kiosk.console.context import get_actor, get_context, run_with_store
from kiosk.console.errors import ApiError
from kiosk.console.routes.inputs import ReasonInput
from kiosk.store import Store


class UnlockInput(ReasonInput):
    override_lockdown: bool = False


class LockdownInput(ReasonInput):
    fleet: bool = False


class LockoutInput(ReasonInput):
    person: str | None = None  # None selects the door's lockout


async def unlock_door(request: Request) -> Response:
    parameters, config = await UnlockInput.parse_body(request), get_context(request).config
    try:
        event = await run_in_threadpool(
            door.unlock_door, config, actor=get_actor(request), **parameters.model_dump()
        )
    except door.LockdownError as error:
        raise ApiError(409, f"{error}; override it to unlock once") from None
    except door.DaemonUnavailableError as error:
        raise ApiError(503, str(error)) from None
    return JSONResponse(event.to_dict() | {"site_time": get_context(request).format_time(event.time)})


async def set_lockdown(request: Request, *, is_active: bool) -> Response:
    """Return whether each door concerned is locked down afterwards; null if it has not confirmed."""
    parameters, config = await LockdownInput.parse_body(request), get_context(request).config

    def apply_change(store: Store) -> Response:
        change_lockdown = store.lockdown.start if is_active else store.lockdown.release
        is_changed = change_lockdown(parameters.reason, fleet=parameters.fleet)
        states: dict[str, bool | None] = {config.terminal: store.lockdown.get_active() is not None}
        if parameters.fleet:
            from kiosk.fleet.confirmation import wait_for_doors  # requires the optional fleet extra

            statuses = wait_for_doors(config, store)
            states = {status.door: status.lockdown if status.confirmed else None for status in statuses}
        doors = [{"door": name, "lockdown": state} for name, state in states.items()]
        return JSONResponse({"changed": is_changed, "doors": doors})

    return await run_with_store(request, apply_change)


async def lift_lockout(request: Request) -> Response:
    parameters = await LockoutInput.parse_body(request)

    def apply_change(store: Store) -> None:
        store.lockouts.lift_lockout(parameters.person, parameters.reason)
        store.escalations.lift_escalation(parameters.person, parameters.reason)

    await run_with_store(request, apply_change)
    return JSONResponse({"result": "lifted"})


ROUTES = [
    Route("/api/door/unlock", unlock_door, methods=["POST"]),
    Route("/api/door/lockdown", partial(set_lockdown, is_active=True), methods=["POST"]),
    Route("/api/door/release", partial(set_lockdown, is_active=False), methods=["POST"]),
    Route("/api/lockout", lift_lockout, methods=["DELETE"]),
]
