import time

import osdp
import pytest

from kiosk.bridges.osdp_keys import KeyStore
from kiosk.store.person import Person
from tests.support.bridges import TIMEOUT_S, BridgeProcess, FakeDaemon, write_secret
from tests.support.panel import OSDP_KEY, Panel, PtyChannel
from tests.support.sites import Site
from tests.support.waiting import wait_until

FIRST_CARD_BITS = f"{0x1029A0F4D2:037b}"  # facility 666, card 31337
SECOND_CARD_BITS = "1" + f"{666:016b}{1:019b}" + "0"


@pytest.fixture
def osdp_site(tmp_path):
    site = Site(tmp_path / "site", bridges={"osdp": {"port": "tty", "bits": 37, "facility": 666}})
    write_secret(site.directory / "osdp.key", OSDP_KEY.hex())
    card_numbers = {"staff-01": 31337, "staff-02": 1, "no-card": None, "long-card": 987654}
    with site.open_store() as store:
        for person_id, card_number in card_numbers.items():
            store.people.add(Person(person_id, card=card_number))
    return site


@pytest.fixture
def pty_channel(osdp_site):
    channel = PtyChannel(osdp_site.directory / "tty")
    yield channel
    channel.disconnect_port()


@pytest.fixture
def fake_daemon(osdp_site):
    with FakeDaemon(osdp_site) as daemon:
        yield daemon


@pytest.fixture
def osdp_bridge(osdp_site, pty_channel):
    with BridgeProcess(osdp_site, "osdp") as bridge:
        bridge.wait_for_health(state="no_link")
        yield bridge


@pytest.fixture
def secure_panel(pty_channel, osdp_bridge):
    with Panel(pty_channel) as panel:
        osdp_bridge.wait_for_link()
        wait_until(lambda: panel.is_secure)
        yield panel


def assert_only_a_new_grant_is_read(daemon, panel):
    daemon.publish_decision("staff-02")
    wait_until(lambda: SECOND_CARD_BITS in panel.card_reads, get_diagnostics=lambda: panel.card_reads)
    assert panel.card_reads == [SECOND_CARD_BITS]


def test_each_grant_is_one_exact_read_unless_the_card_is_unusable(
    osdp_site, fake_daemon, osdp_bridge, secure_panel
):
    for person_id in ("staff-01", "no-card", "long-card", "erased", "staff-02", "staff-01"):
        fake_daemon.publish_decision(person_id)
    osdp_bridge.wait_for_health(delivered=3, dropped=3)
    wait_until(lambda: len(secure_panel.card_reads) == 3)
    assert secure_panel.card_reads == [FIRST_CARD_BITS, SECOND_CARD_BITS, FIRST_CARD_BITS]
    for drop_reason in ("has no card", "does not fit 37 bits", "revoked or erased"):
        assert drop_reason in osdp_bridge.log_text
    for sensitive_text in ("staff-01", "long-card", OSDP_KEY.hex()):
        assert sensitive_text not in osdp_bridge.log_text

    assert osdp_site.run_kiosk("people", "revoke", "staff-01").exit_code == 0
    fake_daemon.publish_decision("staff-01")
    osdp_bridge.wait_for_health(delivered=3, dropped=4)


def test_read_expires_while_the_panel_does_not_poll(fake_daemon, osdp_bridge, secure_panel):
    with secure_panel.pause_polling():
        fake_daemon.publish_decision(grant_life_s=0.3)
        osdp_bridge.wait_for_health(dropped=1)
    assert_only_a_new_grant_is_read(fake_daemon, secure_panel)


def test_lost_read_is_retransmitted_only_until_the_grant_expires(
    fake_daemon, pty_channel, osdp_bridge, secure_panel
):
    with secure_panel.pause_polling():
        event = fake_daemon.publish_decision(grant_life_s=1.5)
        while not osdp_bridge.health.delivered:  # one poll at a time, so that the card reply stays unread
            assert not osdp_bridge.health.dropped
            secure_panel.control_panel.ctx.refresh()
            wait_until(pty_channel.has_reply)
            time.sleep(0.1)
        lost_reply = wait_until(lambda: pty_channel.read(1000))
        pty_channel.write(pty_channel.last_packet)
        assert wait_until(lambda: pty_channel.read(1000)) == lost_reply
        time.sleep(max(0, event.expires.timestamp() - time.time()))
        pty_channel.write(pty_channel.last_packet)
        time.sleep(0.3)
        assert pty_channel.read(1000) == b""


def test_bridge_reopens_a_disconnected_port_with_no_grant_queued(fake_daemon, pty_channel, osdp_bridge):
    pty_channel.disconnect_port()
    osdp_bridge.wait_for_health(detail="the serial port is disconnected")
    fake_daemon.publish_decision()
    osdp_bridge.wait_for_health(dropped=1)
    pty_channel.connect_port()
    osdp_bridge.wait_for_health(lambda health: "does not poll" in health.detail)
    with Panel(pty_channel) as panel:
        osdp_bridge.wait_for_link()
        assert_only_a_new_grant_is_read(fake_daemon, panel)


@pytest.mark.parametrize("key", [None, OSDP_KEY[::-1]], ids=["plaintext", "wrong key, then the default"])
def test_panel_without_the_key_receives_no_card(fake_daemon, pty_channel, osdp_bridge, key):
    with Panel(pty_channel, key) as panel:
        osdp_bridge.wait_for_health(lambda health: "no secure channel" in health.detail)
        time.sleep(0.3)
        fake_daemon.publish_decision()
        osdp_bridge.wait_for_health(delivered=0, dropped=1)
        assert (panel.is_secure, panel.card_reads) == (False, [])


def test_reader_accepts_led_buzzer_and_status_commands(fake_daemon, secure_panel):
    for command in (
        osdp.commands.LED(permanent=osdp.commands.PermanentLEDParams(on_count=1)),
        osdp.commands.Buzzer(on_count=1, off_count=1, rep_count=1),
        osdp.commands.Status(type=osdp.StatusReportType.Local),
    ):
        assert secure_panel.control_panel.submit_command(secure_panel.address, command)
    wait_until(lambda: len(secure_panel.command_results) == 3)
    assert [result.name for result in secure_panel.command_results] == ["Ok", "Ok", "Ok"]
    assert_only_a_new_grant_is_read(fake_daemon, secure_panel)


def test_pairing_saves_the_panel_key_and_never_overwrites_one(osdp_site, pty_channel):
    assert "never overwritten" in osdp_site.run_kiosk("bridge", "osdp", "--pair").error_message
    (key_file := osdp_site.directory / "osdp.key").unlink()
    with BridgeProcess(osdp_site, "osdp", "--pair") as pairing:
        wait_until(lambda: "default key" in pairing.log_text, TIMEOUT_S)
        with Panel(pty_channel) as panel:
            wait_until(lambda: panel.is_secure, TIMEOUT_S, get_diagnostics=lambda: pairing.log_text)
            assert pairing.process.wait(TIMEOUT_S) == 0
    assert (key_file.read_text(), key_file.stat().st_mode & 0o777) == (f"{OSDP_KEY.hex()}\n", 0o600)


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("bits=35", "26, 34 or 37"),
        ("facility=65536", "below 65536"),
        ("operator_card=524288", "operator_card: the card does not fit 37 bits"),
        ("baud=1200", "9600"),
        ("port=null", "set bridges.osdp.port"),
        ("port=absent", "No such file"),
        ("port=kiosk.yaml", "not a serial port"),
        ("key_file=absent", "bridges.osdp.key_file"),
    ],
)
def test_error_describes_the_invalid_setting(osdp_site, override, expected_message):
    result = osdp_site.run_kiosk("bridge", "osdp", "--set", f"bridges.osdp.{override}")
    assert expected_message in result.error_message


@pytest.mark.parametrize(
    ("key_text", "expected_message"),
    [
        (bytes(range(0x30, 0x40)).hex(), "default key"),
        ("00" * 16, "default key"),
        ("abc", "32 hex"),
        ("", "one line"),
    ],
)
def test_invalid_key_is_rejected(osdp_site, key_text, expected_message):
    write_secret(osdp_site.directory / "osdp.key", key_text)
    assert expected_message in osdp_site.run_kiosk("bridge", "osdp").error_message


def test_key_is_read_from_a_systemd_credential_with_bom_spaces_and_crlf(osdp_site, tmp_path, monkeypatch):
    (osdp_site.directory / "osdp.key").chmod(0o644)
    assert "chmod 600" in osdp_site.run_kiosk("bridge", "osdp").error_message
    credential_key = OSDP_KEY[::-1]
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    write_secret(tmp_path / "osdp.key", f"\ufeff{credential_key.hex(' ').upper()} \r\n")
    assert KeyStore(osdp_site.config).key == credential_key
    # The port is opened after the key is read.
    assert "bridges.osdp.port" in osdp_site.run_kiosk("bridge", "osdp").error_message
