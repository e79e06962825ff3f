"""The OSDP link against a panel that shares no code with libosdp.

The link runs in this process, and is polled once for each command, as one iteration of the bridge loop does.
"""

import shutil
import struct
import time
from contextlib import ExitStack, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiosk.bridges.framing import CommandFilter, parse_code
from kiosk.bridges.grants import Grant, GrantDroppedError
from kiosk.bridges.link import DeliveryStats
from kiosk.bridges.osdp import OsdpLink
from kiosk.store.person import Person
from tests.support import osdp_panel as codes
from tests.support.bridges import create_decision_event, write_secret
from tests.support.osdp_panel import ACK, NAK, POLL, IndependentPanel, build_packet
from tests.support.panel import OSDP_KEY, PtyChannel
from tests.support.sites import Site

CARD_BITS = "1" + "11010100" + "0001101110000001" + "0"  # facility 212, card 7041
NEW_KEY = OSDP_KEY[::-1]
ACK_REPLY = (ACK, b"")
OTHER_TRAFFIC = b"".join(
    b"\xff" + build_packet(address, 1, bytes([POLL])) + build_packet(address | 0x80, 1, bytes([ACK]))
    for address in range(1, 32)
)


class Bus(PtyChannel):
    def __init__(self, site):
        super().__init__(site.directory / "tty")
        self.site, self.link, self.panel = site, None, IndependentPanel(self)

    def restart_link(self):
        self.close()
        self.link = OsdpLink(self.site.config, DeliveryStats())

    def write(self, buf):
        super().write(buf)
        self.wait_for_delivery(len(buf))
        self.link.poll_connection()

    def send_grant(self, person_id):
        self.link.send_grant(Grant(create_decision_event(person_id), time.monotonic() + 30))

    def close(self):
        if self.link:
            self.link.close()


@pytest.fixture
def bus(tmp_path):
    site = Site(tmp_path / "site", bridges={"osdp": {"port": "tty", "facility": 212}})
    write_secret(site.directory / "osdp.key", OSDP_KEY.hex())
    (site.directory / "bridges").mkdir()
    with site.open_store() as store:
        store.people.add(Person("staff-01", card=7041))
    with ExitStack() as stack:
        bus = Bus(site)
        stack.callback(bus.disconnect_port)
        stack.enter_context(closing(bus)).restart_link()
        assert bus.panel.open_session(OSDP_KEY)
        yield bus


def set_key(bus, key):
    assert bus.panel.send_command(codes.KEYSET, bytes([1, 16]) + key) == ACK_REPLY
    assert bus.panel.open_session(key)
    return bus.panel.send_command(POLL)


def test_session_survives_each_command_while_a_card_read_is_pending(bus):
    present_settings = struct.pack("<BI", 0, 9600)
    bus.send_grant("staff-01")
    for code, data, expected_reply in [
        (codes.LSTAT, None, (codes.LSTATR, bytes(2))),
        (codes.RSTAT, None, (codes.RSTATR, bytes(1))),
        (codes.LSTAT, b"", (codes.LSTATR, bytes(2))),
        (codes.LED, bytes(14), ACK_REPLY),
        (codes.BUZ, bytes([0, 2, 1, 1, 1]), ACK_REPLY),
        (codes.COMSET, present_settings, (codes.COM, present_settings)),
        (codes.COMSET, struct.pack("<BI", 1, 9600), (NAK, b"\x09")),
        (codes.COMSET, struct.pack("<BI", 0, 19200), (NAK, b"\x09")),
        (0x5F, None, (NAK, b"\x03")),
    ]:
        assert bus.panel.send_command(code, data) == expected_reply
    assert bus.panel.wait_for_card_read() == CARD_BITS
    assert bus.panel.send_command(POLL, block_type=codes.SCS_17) == ACK_REPLY


@pytest.mark.parametrize(
    "traffic",
    [
        OTHER_TRAFFIC,
        build_packet(1, 1, bytes([POLL]))[:-1] + b"?",
        build_packet(0, 1, bytes([POLL]))[:-1] + b"?",
        build_packet(0, 1, bytes(200))[:20],
        build_packet(0x81, 1, b"\x53\x00" * 500),
    ],
    ids=["31 readers", "corrupted for another reader", "corrupted for this reader", "truncated", "long"],
)
def test_reply_takes_one_iteration_on_a_shared_bus(bus, traffic):
    for _ in range(4):
        assert bus.panel.send_command(POLL, preceding_bytes=traffic) == ACK_REPLY


def test_new_key_survives_a_restart_until_the_key_file_changes(bus):
    for key in (b"\x42" * 16, NEW_KEY):
        assert set_key(bus, key) == ACK_REPLY
        bus.restart_link()
        assert not bus.panel.open_session(OSDP_KEY)
        assert bus.panel.open_session(key)
    bus.send_grant("staff-01")
    assert bus.panel.wait_for_card_read() == CARD_BITS
    assert [path.stat().st_mode & 0o777 for path in bus.site.directory.glob("bridges/*.key")] == [0o600]

    write_secret(bus.site.directory / "osdp.key", (typed_key := NEW_KEY[1:] + b"!").hex())
    bus.restart_link()
    assert bus.panel.open_session(typed_key)


def test_standard_default_key_is_refused_inside_the_session(bus):
    assert bus.panel.send_command(codes.KEYSET, bytes([1, 16, *range(0x30, 0x40)]))[0] == NAK
    assert bus.panel.send_command(POLL) == ACK_REPLY


def test_key_that_cannot_be_saved_is_reported_and_not_adopted(bus):
    shutil.rmtree(bus.site.directory / "bridges")
    assert set_key(bus, NEW_KEY) is None
    assert "cannot save the panel's new key" in bus.link.error_message
    assert bus.panel.open_session(OSDP_KEY)
    assert bus.link.error_message is None


def test_operator_unlock_reads_the_operator_card_or_is_dropped(bus):
    with pytest.raises(GrantDroppedError, match=r"set bridges\.osdp\.operator_card"):
        bus.send_grant(None)
    assert bus.panel.send_command(POLL) == ACK_REPLY
    bus.site.update_config(bridges={"osdp": {"port": "tty", "facility": 212, "operator_card": 7041}})
    bus.restart_link()
    assert bus.panel.open_session(OSDP_KEY)
    bus.send_grant(None)
    assert bus.panel.wait_for_card_read() == CARD_BITS


@given(st.integers(0, 126), st.binary(max_size=300), st.binary(max_size=200), st.integers(1, 40))
def test_filter_extracts_a_command_once_after_any_noise_in_any_chunks(address, noise, data, chunk_size):
    command = b"\xff" + build_packet(address, 1, bytes([POLL]) + data)
    stream, command_filter = noise + command, CommandFilter(address)
    results = [
        command_filter.extract_command(stream[index : index + chunk_size])
        for index in range(0, len(stream), chunk_size)
    ]
    assert (results[-1], parse_code(command)) == (command, POLL)
    assert command_filter.extract_command(b"") == b""


def test_filter_accepts_a_checksum_and_the_broadcast_address():
    command = bytes.fromhex("537f07000060c7")
    assert CommandFilter(5).extract_command(command) == command


def test_filter_ignores_a_payload_that_has_a_valid_checksum_but_reserved_control_bits():
    payload = bytes.fromhex("530007005360")
    assert CommandFilter(0).extract_command(payload + bytes([-sum(payload) % 256])) == b""
