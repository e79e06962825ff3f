"""An operator's unlock: a request to the running daemon, which audits and publishes one grant."""

import time

from kiosk.config import Config
from kiosk.daemon.control import ControlClient, is_daemon_running
from kiosk.daemon.unlock import UnlockRequest
from kiosk.errors import KioskError
from kiosk.events.schema import DecisionEvent
from kiosk.store.audit import get_login_name
from kiosk.store.person import MAX_ID_LENGTH, normalize_text

REQUEST_LIFETIME_S = 2.0  # the daemon discards a request that it receives later
REPLY_TIMEOUT_S = 3.0


class DaemonUnavailableError(KioskError):
    """The daemon is not running, or did not reply."""


class LockdownError(KioskError):
    """A lockdown is in force, and the unlock did not override it."""


def unlock_door(
    config: Config, *, reason: str = "", actor: str | None = None, override_lockdown: bool = False
) -> DecisionEvent:
    """Return the grant that the daemon published. `actor` (default: the login name) and `reason` are audited.

    The request is never queued: if the daemon cannot act on it at once, this raises KioskError.
    """
    request = UnlockRequest(
        actor=normalize_text(actor or get_login_name(), "the actor", MAX_ID_LENGTH),
        reason=normalize_text(reason, "the reason"),
        override_lockdown=override_lockdown,
        deadline_s=time.clock_gettime(time.CLOCK_BOOTTIME) + REQUEST_LIFETIME_S,
    )
    if not is_daemon_running(config):
        raise DaemonUnavailableError("the daemon is not running, so the door was not unlocked")
    with ControlClient(config.daemon.control_socket, REPLY_TIMEOUT_S) as client:
        try:
            reply = client.request_unlock(request)
        except KioskError as error:
            raise DaemonUnavailableError(f"{error}; the request has expired, and is not queued") from None
    if reply.event is None:
        raise (LockdownError if reply.is_lockdown else KioskError)(reply.error_message)
    return reply.event
