"""A synchronous OSDP control panel with its own framing and secure channel, independent of libosdp."""

import os
import struct

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tests.support.waiting import wait_until

POLL, LSTAT, RSTAT, LED, BUZ, COMSET = 0x60, 0x64, 0x67, 0x69, 0x6A, 0x6E
KEYSET, CHLNG, SCRYPT = 0x75, 0x76, 0x77
ACK, NAK, LSTATR, RSTATR, RAW, COM = 0x40, 0x41, 0x48, 0x4B, 0x50, 0x54
SCS_11, SCS_12, SCS_13, SCS_14, SCS_15, SCS_16, SCS_17, SCS_18 = range(0x11, 0x19)


def compute_crc(data):
    register = 0x1D0F
    for byte in data:
        register ^= byte << 8
        for _ in range(8):
            register = (register << 1 ^ (0x1021 if register & 0x8000 else 0)) & 0xFFFF
    return struct.pack("<H", register)


def build_packet(address, sequence, body, security_block=b"", compute_mac=None):
    length = 5 + len(security_block) + len(body) + (4 if compute_mac else 0) + 2
    control = sequence | 0x04 | (0x08 if security_block else 0)
    packet = struct.pack("<BBHB", 0x53, address, length, control) + security_block + body
    packet += compute_mac(packet)[:4] if compute_mac else b""
    return packet + compute_crc(packet)


def _encrypt(key, data, iv=bytes(16)):
    return Cipher(algorithms.AES(key), modes.CBC(iv)).encryptor().update(data)


def _pad(data):
    return data + b"\x80" + bytes(-(len(data) + 1) % 16)


def _invert(data):
    return bytes(byte ^ 0xFF for byte in data)


class IndependentPanel:
    """Asserts the CRC, address, sequence number, security block type and MAC of every reply."""

    def __init__(self, channel, address=0):
        self._channel, self._address = channel, address

    def open_session(self, key):
        """Perform the handshake, and return whether the reader has `key`."""
        self._sequence = 0
        panel_random = os.urandom(8)
        reply = self._exchange(bytes([CHLNG]) + panel_random, bytes([3, SCS_11, 1]))
        assert reply[5:8] == bytes([3, SCS_12, 1])
        reader_random, reader_cryptogram = reply[17:25], reply[25:41]
        self._encryption_key, *self._mac_keys = (
            _encrypt(key, bytes([1, key_type]) + panel_random[:6] + bytes(8)) for key_type in (0x82, 1, 2)
        )
        if reader_cryptogram != _encrypt(self._encryption_key, panel_random + reader_random):
            return False
        cryptogram = _encrypt(self._encryption_key, reader_random + panel_random)
        reply = self._exchange(bytes([SCRYPT]) + cryptogram, bytes([3, SCS_13, 1]))
        self._last_mac = _encrypt(self._mac_keys[1], _encrypt(self._mac_keys[0], cryptogram))
        assert (reply[5:8], reply[9:]) == (bytes([3, SCS_14, 1]), self._last_mac)
        return True

    def send_command(self, code, data=None, *, block_type=None, preceding_bytes=b""):
        """Return the reply's code and decrypted data, or None if the reader has left the secure session."""
        body = bytes([code])
        if data is not None:
            body += _encrypt(self._encryption_key, _pad(data), _invert(self._last_mac))
        security_block = bytes([2, block_type or (SCS_15 if data is None else SCS_17)])
        reply = self._exchange(body, security_block, self._compute_mac, preceding_bytes)
        if not reply[4] & 0x08:
            return None
        iv, reply_data = _invert(self._last_mac), reply[8:-4]
        assert reply[5:7] == bytes([2, SCS_18 if reply_data else SCS_16])
        assert reply[-4:] == self._compute_mac(reply[:-4])[:4]
        plaintext = Cipher(algorithms.AES(self._encryption_key), modes.CBC(iv)).decryptor().update(reply_data)
        return reply[7], plaintext.rstrip(b"\0").removesuffix(b"\x80")

    def wait_for_card_read(self):
        """Poll until the reader reports a card, and return its bits as a string."""
        code, data = wait_until(lambda: (reply := self.send_command(POLL))[0] != ACK and reply)
        assert code == RAW
        return "".join(f"{byte:08b}" for byte in data[4:])[: int.from_bytes(data[2:4], "little")]

    def _compute_mac(self, message):
        blocks = _pad(message) if len(message) % 16 else message
        iv = (self._last_mac + _encrypt(self._mac_keys[0], blocks[:-16], self._last_mac))[-16:]
        self._last_mac = _encrypt(self._mac_keys[1], blocks[-16:], iv)
        return self._last_mac

    def _exchange(self, body, security_block, compute_mac=None, preceding_bytes=b""):
        """Send one command, and return the reply without its CRC."""
        packet = build_packet(self._address, self._sequence, body, security_block, compute_mac)
        self._channel.write(preceding_bytes + packet)
        reply = wait_until(lambda: self._channel.read(1000)).removeprefix(b"\xff")
        assert struct.unpack("<BBH", reply[:4]) == (0x53, self._address | 0x80, len(reply))
        assert (reply[4] & 3, reply[-2:]) == (self._sequence, compute_crc(reply[:-2]))
        self._sequence = self._sequence % 3 + 1
        return reply[:-2]
