"""MQTT topics, and the discovery payloads of Home Assistant's entities."""

import json
from importlib.metadata import version
from typing import Any

from kiosk.bridges.terminal_state import OFFLINE_STATE
from kiosk.config import Config
from kiosk.config.bridges import EventType
from kiosk.events.schema import State

STATE_LIFETIME_S = 30
TOPIC_NAME_BY_EVENT_TYPE = {
    EventType.GRANTED: "grant",
    EventType.DENIED: "denial",
    EventType.ARRIVED: "visit",
    EventType.DEPARTED: "visit",
    EventType.ALERT: "alert",
}
# Home Assistant ignores an empty payload, so this template drops a grant that expired at the broker.
_GRANT_TEMPLATE = "{{ value if as_timestamp(value_json.expires) > as_timestamp(now()) else '' }}"
_UNLOCK_TEMPLATE = '{"time": "{{ utcnow().isoformat() }}", "reason": "Home Assistant"}'


class Topics:
    """Topics contain only settings that are restricted to letters, digits, dashes and underscores."""

    def __init__(self, config: Config) -> None:
        mqtt_config = config.bridges.mqtt
        self.node_id = f"{mqtt_config.topic.replace('/', '_')}_{config.terminal}"
        self._prefix = f"{mqtt_config.topic}/{config.terminal}"
        self._discovery_prefix = mqtt_config.discovery_topic
        self.grant, self.status, self.presence, self.health, self.unlock, self.claim = map(
            self.get_topic, ("grant", "status", "presence", "health", "unlock", "claim")
        )
        self.unlock_discovery = self.get_discovery_topic("button", "unlock")

    def get_topic(self, name: str) -> str:
        return f"{self._prefix}/{name}"

    def get_discovery_topic(self, component: str, object_id: str) -> str:
        return f"{self._discovery_prefix}/{component}/{self.node_id}/{object_id}/config"


def build_discovery_payloads(config: Config) -> dict[str, str]:
    """Return each entity's payload by its discovery topic."""
    topics = Topics(config)
    entities = _describe_events(topics) | _describe_sensors(topics)
    if config.bridges.mqtt.remote_unlock:
        entities["button", "unlock"] = {"command_topic": topics.unlock, "command_template": _UNLOCK_TEMPLATE}
    payloads = {}
    for (component, object_id), fields in entities.items():
        common_fields = {
            "name": object_id.capitalize(),
            "unique_id": f"{topics.node_id}_{object_id}",
            "device": {"identifiers": [topics.node_id], "name": f"kiosk {config.terminal}", "model": "kiosk"},
            "origin": {"name": "kiosk", "sw_version": version("kiosk")},
        }
        availability = {} if "availability" in fields else {"availability_topic": topics.status}
        topic = topics.get_discovery_topic(component, object_id)
        payloads[topic] = json.dumps(common_fields | availability | fields)
    return payloads


def _describe_events(topics: Topics) -> dict[tuple[str, str], dict[str, Any]]:
    entities: dict[tuple[str, str], dict[str, Any]] = {}
    for event_type, name in TOPIC_NAME_BY_EVENT_TYPE.items():
        fields = entities.setdefault(("event", name), {"state_topic": topics.get_topic(name)})
        fields.setdefault("event_types", []).append(event_type)
    entities["event", "grant"]["value_template"] = _GRANT_TEMPLATE
    return entities


def _describe_sensors(topics: Topics) -> dict[tuple[str, str], dict[str, Any]]:
    def describe_sensor(topic: str, expression: str, is_available: str = "true") -> dict[str, Any]:
        availability_template = "{{ 'online' if " + is_available + " else 'offline' }}"
        return {
            "state_topic": topic,
            "value_template": "{{ " + expression + " }}",
            "expire_after": STATE_LIFETIME_S,
            "availability_mode": "all",
            "availability": [
                {"topic": topics.status},
                {"topic": topic, "value_template": availability_template},
            ],
        }

    return {
        ("binary_sensor", "presence"): {
            **describe_sensor(topics.presence, "value_json.state", "value_json.is_known"),
            "device_class": "occupancy",
            "json_attributes_topic": topics.presence,
            "json_attributes_template": "{{ {'people': value_json.people} | tojson }}",
        },
        ("sensor", "visitors"): {
            **describe_sensor(topics.presence, "value_json['count']", "value_json.is_known"),
            "state_class": "measurement",
        },
        ("sensor", "health"): {
            **describe_sensor(topics.health, "value_json.state"),
            "device_class": "enum",
            "options": [*State, OFFLINE_STATE],
            "entity_category": "diagnostic",
            "json_attributes_topic": topics.health,
            "json_attributes_template": "{{ {'detail': value_json.detail} | tojson }}",
        },
        ("binary_sensor", "lockdown"): describe_sensor(
            topics.health, "'ON' if value_json.lockdown else 'OFF'", "value_json.lockdown is not none"
        ),
    }
