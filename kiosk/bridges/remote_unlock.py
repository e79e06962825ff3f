"""Unlock commands from MQTT. Each one is executed at most once, and only while it is recent."""

from datetime import UTC, datetime, timedelta

import structlog
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from kiosk.config import Config
from kiosk.door import unlock_door
from kiosk.errors import KioskError
from kiosk.events.schema import MAX_CLOCK_SKEW

MAX_COMMAND_AGE = timedelta(seconds=5)
MAX_COMMAND_BYTES = 1024
log = structlog.get_logger()


class UnlockCommand(BaseModel):
    time: AwareDatetime
    reason: str = Field(default="", max_length=200)


class RemoteUnlock:
    def __init__(self, config: Config) -> None:
        self._config = config
        # Starting from the current time also rejects a command that the previous process executed.
        self._last_command_time = datetime.now(UTC)

    def execute_command(self, payload: bytes, *, is_retained: bool) -> None:
        """Ask the daemon for a grant, or raise KioskError. A lockdown is never overridden."""
        if is_retained:
            raise KioskError("it is retained")
        if len(payload) > MAX_COMMAND_BYTES:
            raise KioskError(f"it exceeds {MAX_COMMAND_BYTES} bytes")
        try:
            command = UnlockCommand.model_validate_json(payload)
        except ValidationError:
            raise KioskError(
                "expected a JSON object with `time` (RFC 3339) and optionally `reason` (up to 200 characters)"
            ) from None
        now = datetime.now(UTC)
        if not now - MAX_COMMAND_AGE <= command.time <= now + MAX_CLOCK_SKEW:
            raise KioskError("its `time` is too old or in the future; check both clocks")
        if command.time <= self._last_command_time:
            raise KioskError("its `time` is not after the previous command's, or the bridge's start")
        self._last_command_time = command.time
        event = unlock_door(self._config, reason=command.reason, actor="mqtt")
        log.info("executed an unlock command", event_id=event.id)
