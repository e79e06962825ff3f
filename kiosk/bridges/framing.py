"""OSDP packet framing: selects one reader's commands from the traffic of a shared bus."""

import re
from binascii import crc_hqx

BROADCAST_ADDRESS = 0x7F
MIN_PACKET_BYTES = 7
MAX_PACKET_BYTES = 255  # libosdp's receive buffer, less the mark byte
_MARK = b"\xff"
_CRC_FLAG = 0x04
_SECURITY_BLOCK_FLAG = 0x08
_CRC_INITIAL_VALUE = 0x1D0F


class CommandFilter:
    """Passes only intact commands for `address`.

    libosdp consumes one packet a refresh, whatever its address, and ends the secure session on any reader's
    corrupted packet. Unfiltered, a shared bus would therefore delay replies and interrupt the session.
    """

    def __init__(self, address: int) -> None:
        addresses = re.escape(bytes([address, BROADCAST_ADDRESS]))
        # The control byte's upper bits are reserved. Checking them makes a header in a payload less likely.
        self._header_pattern = re.compile(b"\x53(?=[" + addresses + b"](..)[\x00-\x0f])", re.DOTALL)
        self._buffer = b""

    def extract_command(self, data: bytes) -> bytes:
        """Append `data` to the stream, and return the newest command that it completes, or b"".

        The panel has timed out on any earlier command, so a reply to that one would be misattributed.
        """
        buffer, command, consumed_count = self._buffer + data, b"", 0
        for header in self._header_pattern.finditer(buffer):
            start, length = header.start(), int.from_bytes(header[1], "little")
            if start < consumed_count or not MIN_PACKET_BYTES <= length <= MAX_PACKET_BYTES:
                continue
            if len(packet := buffer[start : start + length]) == length and _is_intact(packet):
                has_mark = buffer.endswith(_MARK, consumed_count, start)
                command, consumed_count = _MARK * has_mark + packet, start + length
        self._buffer = buffer[consumed_count:][-MAX_PACKET_BYTES:]
        return command


def parse_code(packet: bytes) -> int | None:
    """Return the command or reply code, which is never encrypted, or None if `packet` has none."""
    packet = packet.removeprefix(_MARK)
    if len(packet) < MIN_PACKET_BYTES:
        return None
    index = 5 + (packet[5] if packet[4] & _SECURITY_BLOCK_FLAG else 0)
    return packet[index] if index < len(packet) else None


def _is_intact(packet: bytes) -> bool:
    if packet[4] & _CRC_FLAG:
        return crc_hqx(packet[:-2], _CRC_INITIAL_VALUE) == int.from_bytes(packet[-2:], "little")
    return sum(packet) % 256 == 0
