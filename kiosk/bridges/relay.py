"""The relay link: a pulse on a GPIO line.

A line may keep its level when its owner dies, which would leave the door unlocked. Two processes therefore
share it: the bridge, and a child that only times pulses. Each locks the door when the other dies.
"""

import os
import select
import signal
import struct
import time
from contextlib import suppress

import gpiod
from gpiod.line import Direction, Value

from kiosk.bridges.grants import Grant, GrantDroppedError
from kiosk.bridges.link import DeliveryStats, Link
from kiosk.config import Config
from kiosk.config.bridges import RelayConfig
from kiosk.errors import KioskError

_PULSE_REQUEST = struct.Struct("d")  # the grant's deadline on the monotonic clock


class RelayLine:
    """A GPIO output that is requested in its locked state."""

    def __init__(self, config: RelayConfig) -> None:
        if config.line is None or config.active_low is None:
            raise KioskError("set bridges.relay.line and bridges.relay.active_low; see docs/door.md")
        self._offset = config.line
        settings = gpiod.LineSettings(
            direction=Direction.OUTPUT, active_low=config.active_low, output_value=Value.INACTIVE
        )
        try:
            self._request = gpiod.request_lines(str(config.chip), {self._offset: settings}, consumer="kiosk")
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise KioskError(
                f"bridges.relay: cannot request line {self._offset} of {config.chip}: {cause}"
            ) from None

    def set_state(self, *, is_unlocked: bool) -> None:
        self._request.set_value(self._offset, Value.ACTIVE if is_unlocked else Value.INACTIVE)

    def close(self) -> None:
        self.set_state(is_unlocked=False)
        self._request.release()


class RelayLink(Link):
    def __init__(self, config: Config, stats: DeliveryStats) -> None:
        self._stats = stats
        self._line = RelayLine(config.bridges.relay)
        read_descriptor, self._write_descriptor = os.pipe()
        self._timer_pid = os.fork()
        if not self._timer_pid:
            try:
                os.close(self._write_descriptor)
                os.setsid()  # so that neither Ctrl-Z nor a signal to the bridge's process group affects it
                _run_pulse_timer(self._line, read_descriptor, config.bridges.relay.pulse_s)
            finally:
                os._exit(0)
        os.close(read_descriptor)
        os.set_blocking(self._write_descriptor, False)

    def poll_connection(self) -> None:
        if os.waitid(os.P_PID, self._timer_pid, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
            raise KioskError(
                f"pulse timer process {self._timer_pid} exited or was stopped, so the door stays locked"
            )

    def send_grant(self, grant: Grant) -> None:
        if not grant.remaining_s:
            raise GrantDroppedError("the grant expired")
        try:
            os.write(self._write_descriptor, _PULSE_REQUEST.pack(grant.deadline_s))
        except OSError:
            raise GrantDroppedError(f"cannot write to pulse timer process {self._timer_pid}") from None
        self._stats.record_delivery(grant.event.id)

    def close(self) -> None:
        with suppress(OSError):
            self._line.set_state(is_unlocked=False)
        os.kill(self._timer_pid, signal.SIGKILL)
        os.waitpid(self._timer_pid, 0)
        os.close(self._write_descriptor)
        self._line.close()


def _run_pulse_timer(line: RelayLine, read_descriptor: int, pulse_s: float) -> None:
    """Pulse `line` for each unexpired request, until the bridge closes the pipe.

    It uses no disk, log or wall clock, so none of them can delay the end of a pulse.
    """
    timeout_s, pulse_end_s = None, 0.0
    try:
        while True:
            if select.select([read_descriptor], [], [], timeout_s)[0]:
                if not (request := os.read(read_descriptor, _PULSE_REQUEST.size)):
                    return
                if time.monotonic() < _PULSE_REQUEST.unpack(request)[0]:
                    pulse_end_s = time.monotonic() + pulse_s
            remaining_s = pulse_end_s - time.monotonic()
            line.set_state(is_unlocked=remaining_s > 0)
            timeout_s = remaining_s if remaining_s > 0 else None
    finally:
        line.set_state(is_unlocked=False)
