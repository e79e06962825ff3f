"""The terminal as an OSDP peripheral device."""

import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import osdp
import structlog
from osdp import Capability, LibFlag, StatusReportType, commands, events
from osdp.errors import MarshalError

from kiosk.bridges.framing import parse_code
from kiosk.bridges.loop import POLL_INTERVAL_S
from kiosk.bridges.osdp_keys import get_replacement_path, is_default_key
from kiosk.bridges.rs485 import SerialChannel
from kiosk.config import Config
from kiosk.errors import KioskError
from kiosk.runtime.files import write_atomically

PAIRING_TIMEOUT_S = 120
_POLL_CODE = 0x60  # osdp_POLL
# (capability, compliance level, item count). Panels expect an LED and a buzzer; osdp_RSTAT requires Readers.
_CAPABILITIES = [
    (Capability.CardDataFormat, 1, 1),
    (Capability.LEDControl, 1, 1),
    (Capability.AudibleControl, 1, 1),
    (Capability.Readers, 0, 1),
]
# Zero means normal: no tampering and no power failure.
_STATUS_REPORTS = {StatusReportType.Local: bytes(2), StatusReportType.Reader: bytes(1)}
log = structlog.get_logger()


class _Device(osdp.PeripheralDevice):
    def _internal_command_handler(self, command: dict[str, Any]) -> tuple[int, dict[str, Any] | None]:
        """Acknowledge LED and buzzer commands undecoded: the binding's decoder rejects some valid ones."""
        if command["command"] in (commands.LED.ID, commands.Buzzer.ID):
            return 0, None
        try:
            return super()._internal_command_handler(command)
        except MarshalError:
            return -osdp.NakCode.Record, None


class Reader:
    """Replies to the panel. If `key` is None it is in install mode, which only `pair_reader` uses.

    `accept_key` receives each key that the panel sets, and returns whether the reader adopts it.
    """

    def __init__(
        self, config: Config, channel: SerialChannel, key: bytes | None, accept_key: Callable[[bytes], bool]
    ) -> None:
        self._osdp_config = config.bridges.osdp
        self._channel, self._accept_key = channel, accept_key
        osdp.set_log_handler(lambda _address, _level, message, *_: log.debug("libosdp", message=message))
        security_flag = LibFlag.EnforceSecure if key else LibFlag.InstallMode
        device_info = osdp.PDInfo(
            self._osdp_config.address,
            channel,
            scbk=key,
            flags=[security_flag, LibFlag.AllowEmptyEncryptedDataBlock],
            id=osdp.PdId(serial_number=zlib.crc32(config.terminal.encode()) >> 1),
            baud_rate=self._osdp_config.baud,
        )
        self._device = _Device(
            device_info, osdp.PDCapabilities([*_CAPABILITIES]), command_handler=self._handle_command
        )

    @property
    def error_message(self) -> str | None:
        if not self._channel.is_open:
            return "the serial port is disconnected"
        if not self._device.is_online():
            return "the panel does not poll; check the wiring, address and baud rate"
        if not self._device.is_sc_active():
            return "the panel has opened no secure channel; check that it has the same key"
        return None

    def poll_bus(self, card_read: events.CardRead | None = None) -> None:
        """Reply to the pending command, with `card_read` if it is a poll.

        This replaces libosdp's thread, which would race with the expiry checks. libosdp's event queue is left
        empty: a queued read would outlive its grant, and would block the reply to a status request.
        """
        if parse_code(self._channel.receive_command()) == _POLL_CODE and card_read:
            self._device.submit_event(card_read)
        self._device.ctx.refresh()
        self._device.flush_events()
        while self._device.get_command(timeout=-1):  # drain libosdp's unbounded command queue
            pass

    def _handle_command(self, command: osdp.Command) -> None:
        match command:
            case commands.ComsetDone():
                pass
            case commands.Status(type=report_type) if report_type in _STATUS_REPORTS:
                # libosdp would send a returned report in SCS_15, which is the panel's security block type.
                self._device.submit_event(
                    events.Status(type=report_type, report=_STATUS_REPORTS[report_type])
                )
            case commands.Comset(address=self._osdp_config.address, baud_rate=self._osdp_config.baud):
                pass
            case commands.Keyset(data=key) if self._accept_key(key):
                pass
            case _:
                log.debug("rejected the panel's command", command=type(command).__name__)
                raise osdp.NakError(osdp.NakCode.Record)


def pair_reader(config: Config) -> None:
    """Accept a key from the panel under the standard's default key, and save it. No card read is sent."""
    osdp_config = config.bridges.osdp
    received_keys: list[bytes] = []

    def accept_key(key: bytes) -> bool:
        if received_keys or is_default_key(key):
            return key in received_keys
        received_keys.append(key)
        return True

    with ExitStack() as stack:
        with write_atomically(osdp_config.key_file) as temporary_path:
            channel = stack.enter_context(closing(SerialChannel(osdp_config, lambda _: True)))
            reader = Reader(config, channel, None, accept_key)
            log.warning(f"accepting the default key for {PAIRING_TIMEOUT_S} s; start pairing at the panel")
            deadline_s = time.monotonic() + PAIRING_TIMEOUT_S
            while not received_keys and time.monotonic() < deadline_s:
                reader.poll_bus()
                time.sleep(POLL_INTERVAL_S)
            if not received_keys:
                raise KioskError(
                    f"the panel set no key within {PAIRING_TIMEOUT_S} s;"
                    " check bridges.osdp.address and baud, and the wiring"
                )
            temporary_path.write_text(f"{received_keys[0].hex()}\n")
            get_replacement_path(config, received_keys[0]).unlink(missing_ok=True)
        for _ in range(50):  # so that the panel can test the key
            reader.poll_bus()
            time.sleep(POLL_INTERVAL_S)
