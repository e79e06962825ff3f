"""The control socket's messages for an operator's unlock."""

import time

from pydantic import BaseModel

from kiosk.events.schema import DecisionEvent


class UnlockRequest(BaseModel, frozen=True):
    actor: str
    reason: str
    override_lockdown: bool
    deadline_s: float  # on CLOCK_BOOTTIME, which all processes share, and which also advances in suspend

    @property
    def has_expired(self) -> bool:
        return time.clock_gettime(time.CLOCK_BOOTTIME) > self.deadline_s


class UnlockReply(BaseModel, frozen=True):
    """The published grant, or else the cause of the refusal. The defaults are those of an empty reply."""

    event: DecisionEvent | None = None
    error_message: str = "the daemon does not accept an unlock: it is still starting, or needs a restart"
    is_lockdown: bool = False
