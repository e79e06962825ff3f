"""The discovered entities, evaluated as Home Assistant documents them, on the messages of a real broker."""

import json
import signal
from datetime import UTC, datetime, timedelta

import jinja2
import pytest

from kiosk.decisions import AlertKind, Outcome, Reason
from kiosk.door import unlock_door
from kiosk.events.schema import Origin, State
from tests.support.bridges import BridgeProcess, FakeDaemon
from tests.support.daemon import RunningDaemon
from tests.support.mosquitto import Mosquitto, MqttSubscriber
from tests.support.sites import Site
from tests.support.waiting import wait_until

UNLOCK_TOPIC = "kiosk/door/unlock"
BUTTON_TOPIC = "homeassistant/button/kiosk_door/unlock/config"


def render_template(template, payload=""):
    variables = {"value": payload, "utcnow": lambda: datetime.now(UTC)}
    if payload.startswith("{"):
        variables["value_json"] = json.loads(payload)
    return jinja2.Template(template, undefined=jinja2.StrictUndefined).render(variables)


class HomeAssistant(MqttSubscriber):
    def get_entity(self, component, name):
        topic = f"homeassistant/{component}/kiosk_door/{name}/config"
        entity = json.loads(wait_until(lambda: self.get_payloads(topic))[-1])
        assert ("availability" in entity) != ("availability_topic" in entity)
        return entity

    def render_latest(self, topic, template="{{ value }}"):
        return render_template(template, wait_until(lambda: self.get_payloads(topic))[-1])

    def get_state(self, component, name):
        entity = self.get_entity(component, name)
        for source in entity["availability"]:
            if self.render_latest(*source.values()) != "online":
                return "unavailable"
        state = self.render_latest(entity["state_topic"], entity["value_template"])
        assert state in entity.get("options", [state])
        return state

    def wait_for_states(self, *expected_states):
        def get_states():
            names = ("binary_sensor presence", "sensor visitors", "sensor health", "binary_sensor lockdown")
            return tuple(self.get_state(*name.split()) for name in names)

        wait_until(lambda: get_states() == expected_states, get_diagnostics=get_states)

    def get_events(self, name):
        entity = self.get_entity("event", name)
        events = [json.loads(payload) for payload in self.get_payloads(entity["state_topic"])]
        assert {event["event_type"] for event in events} <= set(entity["event_types"])
        return [(event["event_type"], event["person"]) for event in events]


@pytest.fixture
def mqtt_broker(tmp_path):
    with Mosquitto(tmp_path / "broker") as broker:
        yield broker


@pytest.fixture
def mqtt_site(tmp_path, mqtt_broker):
    return Site(tmp_path / "site", bridges={"mqtt": {"host": "127.0.0.1", "port": mqtt_broker.port}})


@pytest.fixture
def home_assistant(mqtt_broker):
    with HomeAssistant(mqtt_broker) as subscriber:
        yield subscriber


def test_events_presence_and_health_follow_the_daemon(mqtt_broker, mqtt_site, home_assistant):
    with FakeDaemon(mqtt_site) as daemon, BridgeProcess(mqtt_site, "mqtt") as bridge:
        home_assistant.wait_for_states("unavailable", "unavailable", "offline", "unavailable")
        daemon.publish_status()
        daemon.publish_presence([daemon.publish_decision("recorded", Outcome.SEEN, Origin.REPLAY, visit=1)])
        staff = daemon.publish_decision("staff-01", visit=2)
        attack = daemon.publish_decision("staff-02", Outcome.DENIED, reason=Reason.SPOOF, visit=3)
        daemon.publish_alert(kind=AlertKind.SPOOF, person="staff-02", detail="a presentation attack")
        daemon.publish_presence([staff, attack])
        home_assistant.wait_for_states("ON", "2", "ready", "OFF")
        entity = home_assistant.get_entity("binary_sensor", "presence")
        attributes = home_assistant.render_latest(
            entity["json_attributes_topic"], entity["json_attributes_template"]
        )
        assert [visitor["person"] for visitor in json.loads(attributes)["people"]] == ["staff-01"]

        daemon.publish_presence([])
        home_assistant.wait_for_states("OFF", "0", "ready", "OFF")
        assert home_assistant.get_events("visit") == [
            (event_type, person) for event_type in ("arrived", "departed") for person in ("staff-01", None)
        ]
        assert home_assistant.get_events("denial") == [("denied", "staff-02")]
        assert home_assistant.get_events("alert") == [("alert", "staff-02")]

        daemon.publish_presence([staff])
        daemon.publish_status(State.STOPPED)
        home_assistant.wait_for_states("unavailable", "unavailable", "stopped", "OFF")
        daemon.publish_status()
        home_assistant.wait_for_states("ON", "1", "ready", "OFF")
        bridge.stop(signal.SIGKILL)
        home_assistant.wait_for_states(*["unavailable"] * 4)
    with HomeAssistant(mqtt_broker) as late_subscriber:
        assert [late_subscriber.get_events(name) for name in ("visit", "denial", "alert")] == [[], [], []]


def test_presence_turns_off_when_the_daemon_is_killed(mqtt_site, home_assistant):
    with BridgeProcess(mqtt_site, "mqtt", "--set=events.heartbeat_s=0.1") as bridge:
        bridge.wait_for_link()
        with FakeDaemon(mqtt_site) as daemon:
            daemon.publish_status()
            daemon.publish_presence([daemon.publish_decision(outcome=Outcome.SEEN, visit=1)])
            wait_until(lambda: "ON" in [state["state"] for state in home_assistant.get_objects("presence")])
        home_assistant.wait_for_states("unavailable", "unavailable", "offline", "unavailable")
        last_state = home_assistant.get_objects("presence")[-1]
    assert (last_state["state"], last_state["people"]) == ("OFF", [])


def test_remote_unlock_is_opt_in_and_executes_only_a_new_recent_command(mqtt_site, home_assistant):
    def format_command(age_s=0):
        return json.dumps({"time": (datetime.now(UTC) - timedelta(seconds=age_s)).isoformat()})

    def assert_ignored(payload, expected_message, retain=False):
        log_length = len(bridge.log_text)
        home_assistant.publish(UNLOCK_TOPIC, payload, retain)
        wait_until(
            lambda: expected_message in bridge.log_text[log_length:], get_diagnostics=lambda: bridge.log_text
        )

    with RunningDaemon(mqtt_site, "sim:empty:300") as daemon:
        home_assistant.publish(UNLOCK_TOPIC, format_command(), retain=True)
        options = ("--set=bridges.mqtt.remote_unlock=true", "--act-on-replays")
        with BridgeProcess(mqtt_site, "mqtt", *options) as bridge:
            bridge.wait_for_health(state="ready")
            button = home_assistant.get_entity("button", "unlock")
            command = render_template(button["command_template"])
            home_assistant.publish(button["command_topic"], command)
            event = daemon.wait_for_event("decision")
            bridge.wait_for_health(delivered=1)
            assert_ignored(command, "not after the previous")
            assert_ignored(format_command(), "retained", retain=True)
            assert_ignored(format_command(age_s=6), "too old")
            assert_ignored(format_command(age_s=-60), "in the future")
            home_assistant.publish(UNLOCK_TOPIC, " " * 100_000)
            assert_ignored(" " * 2000, "exceeds 1024 bytes")
            for payload in ("PRESS", b"\xff", "[" * 1000, '{"time": "2027-01-01T00:00:00"}'):
                assert_ignored(payload, "expected a JSON object")
            with mqtt_site.open_store() as store:
                store.lockdown.start()
                assert_ignored(format_command(), "lockdown")
                store.lockdown.release()

        with BridgeProcess(mqtt_site, "mqtt", "--act-on-replays") as bridge:
            wait_until(lambda: home_assistant.get_payloads(BUTTON_TOPIC)[-1] == "")
            bridge.wait_for_health(state="ready", delivered=0)
            home_assistant.publish(UNLOCK_TOPIC, format_command())
            local_event = unlock_door(mqtt_site.config)
            bridge.wait_for_health(delivered=1)
    assert [grant["id"] for grant in home_assistant.get_grants()] == [event.id, local_event.id]
    assert (event.reason, event.person) == (Reason.OPERATOR, None)
    assert mqtt_site.run_kiosk("audit", "--json").stdout.count('"mqtt"') >= 1
