"""The OSDP bridge's serial port, which may be disconnected at any time."""

import os
import termios
import time
from collections.abc import Callable
from contextlib import suppress

import osdp
import serial

from kiosk.bridges.framing import CommandFilter
from kiosk.config.bridges import OsdpConfig
from kiosk.errors import KioskError

BAUD_RATES = (9600, 19200, 38400, 57600, 115200, 230400)
REOPEN_INTERVAL_S = 1.0
MAX_READ_BYTES = 4096  # the size of a tty's input buffer
_SERIAL_ERRORS = (OSError, termios.error)


class SerialChannel(osdp.Channel):
    """Calls `approve_packet` immediately before each write, and discards the packet if it returns False."""

    def __init__(self, config: OsdpConfig, approve_packet: Callable[[bytes], bool]) -> None:
        path, baud_rate = config.port, config.baud
        if path is None:
            raise KioskError("set bridges.osdp.port; see docs/door.md")
        if baud_rate not in BAUD_RATES:
            raise KioskError(
                f"bridges.osdp.baud is {baud_rate}; use one of {', '.join(map(str, BAUD_RATES))}"
            )
        self._approve_packet = approve_packet
        self._filter = CommandFilter(config.address)
        self._unread_bytes = b""
        self._next_reopen_s = 0.0
        try:
            self._serial = serial.Serial(str(path), baud_rate, timeout=0, write_timeout=0.2, exclusive=True)
        except _SERIAL_ERRORS as error:
            cause = os.strerror(error.args[0]) if isinstance(error.args[0], int) else "not a serial port"
            raise KioskError(f"bridges.osdp.port: cannot open {path}: {cause}") from None

    @property
    def is_open(self) -> bool:
        return bool(self._serial.is_open)

    def reopen_if_closed(self) -> None:
        if not self.is_open and time.monotonic() >= self._next_reopen_s:
            self._next_reopen_s = time.monotonic() + REOPEN_INTERVAL_S
            with suppress(*_SERIAL_ERRORS):
                self._serial.open()

    def receive_command(self) -> bytes:
        """Return the pending command for this reader, or b"". `read` then passes it to libosdp."""
        try:
            self._unread_bytes = self._filter.extract_command(self._serial.read(MAX_READ_BYTES))
        except _SERIAL_ERRORS:
            self.close()
        return self._unread_bytes

    def read(self, max_bytes: int) -> bytes:
        data, self._unread_bytes = self._unread_bytes[:max_bytes], self._unread_bytes[max_bytes:]
        return data

    def write(self, buf: bytes) -> int:
        try:
            if self._approve_packet(buf):
                self._serial.write(buf)
        except _SERIAL_ERRORS:
            self.close()
        return len(buf)  # after a short write, libosdp would retry the packet later

    def flush(self) -> None:
        with suppress(*_SERIAL_ERRORS):
            self._serial.reset_input_buffer()

    def close(self) -> None:
        with suppress(*_SERIAL_ERRORS):
            self._serial.reset_output_buffer()
        self._serial.close()
