"""libosdp's control panel, on a pseudo-terminal."""

import fcntl
import os
import pty
import select
import struct
import termios
import tty
from contextlib import contextmanager

import osdp

from tests.support.waiting import wait_until

OSDP_KEY = bytes.fromhex("7f3c9a51e2d84b06a1c5f0937be4d268")


class PtyChannel(osdp.Channel):
    """The panel's end of a pseudo-terminal. `port_path` links to the reader's end."""

    def __init__(self, port_path):
        self.port_path = port_path
        self.last_packet = b""
        self._is_awaiting_reply = False
        self.connect_port()

    def connect_port(self):
        self._panel_descriptor, self._reader_descriptor = pty.openpty()
        tty.setraw(self._reader_descriptor)
        os.set_blocking(self._panel_descriptor, False)
        self.port_path.symlink_to(os.ttyname(self._reader_descriptor))

    def disconnect_port(self):
        self.port_path.unlink()
        os.close(self._panel_descriptor)
        os.close(self._reader_descriptor)

    def read(self, max_bytes):
        try:
            data = os.read(self._panel_descriptor, max_bytes)
        except BlockingIOError:
            return b""
        self._is_awaiting_reply = False
        return data

    def has_reply(self):
        return not self._is_awaiting_reply or select.select([self._panel_descriptor], [], [], 0)[0]

    def write(self, buf):
        self.last_packet, self._is_awaiting_reply = bytes(buf), True
        return os.write(self._panel_descriptor, buf)

    def wait_for_delivery(self, byte_count):
        """Return once the reader's end has `byte_count` unread bytes."""

        def get_unread_count():
            return struct.unpack("i", fcntl.ioctl(self._reader_descriptor, termios.FIONREAD, bytes(4)))[0]

        wait_until(lambda: get_unread_count() >= byte_count)

    def flush(self):
        pass


class Panel:
    """Polls from its construction on, and may fall back to the default key. `card_reads` are bit strings."""

    def __init__(self, channel, key=OSDP_KEY):
        self._channel = channel
        self.card_reads = []
        self.address = 0
        self.command_results = []
        self.control_panel = osdp.ControlPanel(
            [osdp.PDInfo(self.address, channel, scbk=key)],
            osdp.LogLevel.Emergency,
            event_handler=self._handle_event,
            command_completion_handler=lambda _address, _command, status: self.command_results.append(status),
        )
        self.control_panel.start()

    @property
    def is_secure(self):
        return self.control_panel.is_sc_active(self.address)

    @contextmanager
    def pause_polling(self):
        """Stop the panel's polls and reads during the block, once its last poll has a reply."""
        with self.control_panel.lock:
            wait_until(self._channel.has_reply)
            yield

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.control_panel.teardown()

    def _handle_event(self, _address, event):
        if isinstance(event, osdp.events.CardRead):
            self.card_reads.append("".join(f"{byte:08b}" for byte in event.data)[: event.bits])
        return 0
