import json
import re
import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import combinations, product

import jinja2
import pytest

from kiosk.bridges.broker import BrokerSettings
from kiosk.bridges.link import DeliveryStats
from kiosk.bridges.mqtt import MqttLink
from kiosk.bridges.name_claim import Claim
from kiosk.config import load_config
from kiosk.config.bridges import MqttConfig
from kiosk.errors import KioskError
from tests.support.bridges import BridgeProcess, FakeDaemon, write_secret
from tests.support.mosquitto import Mosquitto, MqttSubscriber, create_certificate
from tests.support.sites import Site
from tests.support.waiting import wait_until

PASSWORD = "pässword with spaces"
GRANT_TOPIC = "kiosk/door/grant"
STATUS_TOPIC = "kiosk/door/status"
DISCOVERY_TOPIC = "homeassistant/event/kiosk_door/grant/config"


@pytest.fixture
def mqtt_broker(tmp_path):
    with Mosquitto(tmp_path / "broker", PASSWORD) as broker:
        yield broker


@pytest.fixture
def mqtt_site(tmp_path, mqtt_broker):
    """Return a site that connects to the broker with TLS and a password."""
    mqtt_settings = {
        "host": "127.0.0.1",
        "port": mqtt_broker.tls_port,
        "ca_file": str(mqtt_broker.certificate_file),
        "username": "door",
    }
    site = Site(tmp_path / "site", bridges={"mqtt": mqtt_settings})
    write_secret(site.directory / "mqtt.password", PASSWORD)
    return site


@pytest.fixture
def fake_daemon(mqtt_site):
    with FakeDaemon(mqtt_site) as daemon:
        yield daemon


@pytest.fixture
def mqtt_bridge(mqtt_site):
    with BridgeProcess(mqtt_site, "mqtt") as bridge:
        bridge.wait_for_link()
        yield bridge


def test_grant_is_one_message_that_is_never_retained(mqtt_broker, fake_daemon, mqtt_bridge):
    with MqttSubscriber(mqtt_broker) as subscriber:
        event = fake_daemon.publish_decision('a/+/#/"ü"')
        mqtt_bridge.wait_for_health(delivered=1)
        (grant,) = subscriber.get_grants()
    assert (grant["id"], grant["person"], grant["event_type"]) == (event.id, event.person, "granted")
    (message,) = (message for message in subscriber.messages if message.topic == GRANT_TOPIC)
    assert message.qos == 0
    assert message.properties.MessageExpiryInterval <= 30
    assert all(re.fullmatch("[A-Za-z_/]+", message.topic) for message in subscriber.messages)
    with MqttSubscriber(mqtt_broker) as late_subscriber:
        assert (late_subscriber.get_grants(), late_subscriber.get_payloads(STATUS_TOPIC)) == ([], ["online"])
        entity = json.loads(late_subscriber.get_payloads(DISCOVERY_TOPIC)[0])
    assert (entity["state_topic"], entity["availability_topic"]) == (GRANT_TOPIC, STATUS_TOPIC)
    assert grant["event_type"] in entity["event_types"]

    def render_value(now):
        def as_timestamp(time):
            return (time if isinstance(time, datetime) else datetime.fromisoformat(time)).timestamp()

        template = jinja2.Template(entity["value_template"])
        return template.render(value="payload", value_json=grant, now=lambda: now, as_timestamp=as_timestamp)

    assert render_value(event.time) == "payload"
    assert render_value(datetime.now(UTC) + timedelta(minutes=1)) == ""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_broker_publishes_offline_when_the_bridge_exits(mqtt_broker, mqtt_bridge, signal_number):
    with MqttSubscriber(mqtt_broker) as subscriber:
        mqtt_bridge.stop(signal_number)
        wait_until(lambda: subscriber.get_payloads(STATUS_TOPIC) == ["online", "offline"])


def test_no_grant_is_queued_while_the_broker_is_down(mqtt_broker, fake_daemon, mqtt_bridge):
    mqtt_broker.stop()
    mqtt_bridge.wait_for_health(state="no_link")
    fake_daemon.publish_decision("during")
    mqtt_bridge.wait_for_health(dropped=1)
    mqtt_bridge.process.send_signal(signal.SIGSTOP)  # so that the subscriber connects first
    mqtt_broker.start()
    with MqttSubscriber(mqtt_broker) as subscriber:
        mqtt_bridge.process.send_signal(signal.SIGCONT)
        mqtt_bridge.wait_for_link()
        fake_daemon.publish_decision("after")
        mqtt_bridge.wait_for_health(delivered=1)
        assert [grant["person"] for grant in subscriber.get_grants()] == ["after"]
        assert subscriber.get_payloads(DISCOVERY_TOPIC)


def test_no_grant_is_buffered_in_the_socket_of_a_suspended_broker(mqtt_broker, fake_daemon, mqtt_bridge):
    with MqttSubscriber(mqtt_broker) as subscriber:
        mqtt_broker.process.send_signal(signal.SIGSTOP)
        fake_daemon.publish_decision("during", grant_life_s=0.3)
        mqtt_bridge.wait_for_health(dropped=1)
        mqtt_broker.process.send_signal(signal.SIGCONT)
        mqtt_bridge.wait_for_link()
        fake_daemon.publish_decision("after")
        mqtt_bridge.wait_for_health(delivered=1)
        assert [grant["person"] for grant in subscriber.get_grants()] == ["after"]


def test_no_grant_is_queued_for_a_persistent_session(mqtt_broker, fake_daemon, mqtt_bridge):
    with MqttSubscriber(mqtt_broker, "lock"):
        pass
    fake_daemon.publish_decision(visit=1)
    mqtt_bridge.wait_for_health(delivered=1)
    with MqttSubscriber(mqtt_broker, "lock") as subscriber:
        wait_until(lambda: subscriber.get_objects("visit"))
        assert subscriber.get_grants() == []


def test_acl_rejections_are_reported_until_the_acl_allows_the_topic(mqtt_broker, mqtt_site, fake_daemon):
    def restart_broker(*acl_lines):
        mqtt_broker.stop()
        bridge.wait_for_health(lambda health: "broker 127.0.0.1" in health.detail)
        mqtt_broker.write_acl(acl_lines)
        mqtt_broker.start()

    with BridgeProcess(mqtt_site, "mqtt") as bridge:
        bridge.wait_for_link()
        restart_broker("topic readwrite #", f"topic deny {GRANT_TOPIC}")
        bridge.wait_for_link()
        fake_daemon.publish_decision()
        health = bridge.wait_for_health(state="no_link", delivered=0, dropped=1)
        assert f"{GRANT_TOPIC}: Not authorized" in health.detail

        restart_broker(f"topic write {GRANT_TOPIC}", f"topic write {STATUS_TOPIC}")
        bridge.wait_for_health(lambda health: "Not authorized" in health.detail)
        with MqttSubscriber(mqtt_broker) as subscriber:
            fake_daemon.publish_decision(None)
            assert "Not authorized" in bridge.wait_for_health(state="ready", delivered=1, dropped=1).detail
            grant, probe = subscriber.get_grants()
    assert (grant["reason"], grant["person"]) == ("operator", None)
    assert datetime.fromisoformat(probe["expires"]).year == 1970


def test_second_terminal_with_the_same_name_is_refused(tmp_path, mqtt_broker, fake_daemon, mqtt_bridge):
    other_site = Site(tmp_path / "other", bridges={"mqtt": {"host": "127.0.0.1", "port": mqtt_broker.port}})
    with (
        MqttSubscriber(mqtt_broker) as subscriber,
        FakeDaemon(other_site) as other_daemon,
        BridgeProcess(other_site, "mqtt") as other_bridge,
    ):
        fake_daemon.publish_status()
        other_bridge.wait_for_health(lambda health: "also named door" in health.detail, state="no_link")
        wait_until(lambda: "also named door" in mqtt_bridge.log_text)
        other_daemon.publish_decision("other")
        fake_daemon.publish_decision("first")
        other_bridge.wait_for_health(delivered=0, dropped=1)
        mqtt_bridge.wait_for_health(delivered=1, dropped=0)
        assert [grant["person"] for grant in subscriber.get_grants()] == ["first"]
        assert set(subscriber.get_payloads(STATUS_TOPIC)) == {"online"}

        subscriber.publish(STATUS_TOPIC, "offline", retain=True)  # as the last will of another process does
        wait_until(lambda: subscriber.get_payloads(STATUS_TOPIC)[-2:] == ["offline", "online"])


def test_exactly_one_of_two_claims_has_priority():
    claims = [
        Claim(is_active=is_active, started_s=started_s, instance=instance)
        for is_active, started_s, instance in product([True, False], [1, 2], "ab")
    ]
    for first, second in combinations(claims, 2):
        assert (first.has_priority_over(second), second.has_priority_over(first)) == (True, False)


@pytest.mark.parametrize("has_key_usage", [False, True])
def test_error_names_a_missing_key_usage_extension(mqtt_broker, mqtt_site, tmp_path, has_key_usage):
    ca_file = tmp_path / "ca.pem"
    create_certificate(ca_file, *["-addext", "keyUsage=critical,keyCertSign,cRLSign"] * has_key_usage)
    create_certificate(
        mqtt_broker.certificate_file,
        *("-CA", ca_file, "-CAkey", ca_file.with_suffix(".key")),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
    )
    mqtt_broker.stop()
    mqtt_broker.start()
    config = load_config(mqtt_site.config_file, [f"bridges.mqtt.ca_file={ca_file}"])
    with closing(MqttLink(config, DeliveryStats())) as link:
        expected_message = "checking that no other" if has_key_usage else "-addext keyUsage="
        assert expected_message in link.error_message


def test_wrong_password_is_reported_and_not_logged(mqtt_site):
    write_secret(mqtt_site.directory / "mqtt.password", "mistyped")
    with BridgeProcess(mqtt_site, "mqtt") as bridge:
        assert "Not authorized" in bridge.wait_for_health(state="no_link").detail
    assert "Not authorized" in bridge.log_text
    assert "mistyped" not in bridge.log_text


@pytest.mark.parametrize(
    "overrides", [["ca_file=null", "tls=true"], ["host=localhost"]], ids=["issuer", "hostname"]
)
def test_broker_certificate_is_verified(mqtt_site, overrides):
    options = [f"--set=bridges.mqtt.{override}" for override in overrides]
    with BridgeProcess(mqtt_site, "mqtt", *options) as bridge:
        assert "certificate verify failed" in bridge.wait_for_health(state="no_link").detail


def test_tls_is_required_except_on_loopback():
    # BrokerSettings.from_config only validates: it opens no connection.
    remote, local = (BrokerSettings.from_config(MqttConfig(host=host)) for host in ("broker.invalid", "::1"))
    assert (remote.port, remote.tls_context.check_hostname) == (8883, True)
    assert (local.port, local.tls_context) == (1883, None)
    with pytest.raises(KioskError, match="requires TLS"):
        BrokerSettings.from_config(MqttConfig(host="broker.invalid", tls=False))


@pytest.mark.parametrize(
    "override",
    ["host=null", "host=127.0.0.1:1883", "topic=a/+", "topic=$SYS", "ca_file=kiosk.yaml", "password_file=x"],
)
def test_error_names_the_invalid_setting(mqtt_site, override):
    result = mqtt_site.run_kiosk("bridge", "mqtt", "--set", f"bridges.mqtt.{override}")
    assert f"bridges.mqtt.{override.split('=')[0]}" in result.error_message
