"""The MQTT link: grants, other events, presence and health, and optionally unlock commands."""

import json
import math
import time
from contextlib import suppress

from paho.mqtt.client import MQTTMessage
from pydantic import ValidationError

from kiosk.bridges.broker import RESPONSE_TIMEOUT_S, BrokerConnection, BrokerSettings
from kiosk.bridges.grants import Grant, GrantDroppedError
from kiosk.bridges.homeassistant import (
    STATE_LIFETIME_S,
    TOPIC_NAME_BY_EVENT_TYPE,
    Topics,
    build_discovery_payloads,
)
from kiosk.bridges.link import DeliveryStats, Link
from kiosk.bridges.name_claim import RESPONSE_WINDOW_S, Claim
from kiosk.bridges.network import describe_connection_error
from kiosk.bridges.notifications import EventTranslator, create_grant_notification
from kiosk.bridges.remote_unlock import RemoteUnlock
from kiosk.bridges.terminal_state import TerminalState
from kiosk.config import Config
from kiosk.errors import KioskError
from kiosk.events.schema import Event

RECONNECT_INTERVAL_S = 1.0
REFRESH_INTERVAL_S = STATE_LIFETIME_S / 3
EVENT_LIFETIME_S = 60
# It has expired, so every subscriber that checks `expires` ignores it.
_ACL_PROBE = json.dumps({"event_type": "acl_probe", "expires": "1970-01-01T00:00:00Z"})


class MqttLink(Link):
    def __init__(self, config: Config, stats: DeliveryStats) -> None:
        self._config, self._stats = config, stats
        self._settings = BrokerSettings.from_config(config.bridges.mqtt)
        self._topics = Topics(config)
        self._translator, self._state = EventTranslator(), TerminalState()
        self._remote_unlock = RemoteUnlock(config)
        self._claim = Claim()
        self._has_lost_name = False
        self._connection: BrokerConnection | None = None
        self._connection_error = "not connected yet"
        self._rejections: dict[str, str] = {}  # the broker's reason code by topic; outlives a connection
        self._published_states: dict[str, str] = {}
        self._next_connect_s = self._next_refresh_s = 0.0
        self._activation_s = math.inf
        self.poll_connection()

    @property
    def error_message(self) -> str | None:
        return self._unavailable_reason or self._describe_rejection(self._topics.grant, self._topics.status)

    @property
    def warning_message(self) -> str | None:
        return self._describe_rejection(*self._rejections)

    @property
    def _unavailable_reason(self) -> str | None:
        if not self._connection:
            return self._connection_error
        return None if self._claim.is_active else "checking that no other terminal has this name"

    def poll_connection(self) -> None:
        try:
            if not self._connection and not self._has_lost_name and time.monotonic() >= self._next_connect_s:
                self._open_connection()
            if self._connection:
                self._connection.poll_socket()
            while self._connection and self._connection.messages:
                self._handle_message(self._connection, self._connection.messages.popleft())
            if self._connection and time.monotonic() >= self._activation_s:
                self._publish_changes(self._connection)
        except OSError as error:
            self._handle_error(error)

    def send_grant(self, grant: Grant) -> None:
        if self._unavailable_reason:
            raise GrantDroppedError(self._unavailable_reason)
        assert self._connection
        try:
            self._publish_grant(self._connection, grant)
        except OSError as error:
            self._handle_error(error)
            raise GrantDroppedError(self._connection_error) from None
        self._stats.record_delivery(grant.event.id)

    def forward_event(self, event: Event) -> None:
        self._state.apply_event(event)
        for notification in self._translator.translate_event(event):
            topic_name = TOPIC_NAME_BY_EVENT_TYPE.get(notification.event_type)
            if topic_name and self._connection and self._claim.is_active:
                topic = self._topics.get_topic(topic_name)
                self._connection.publish(topic, json.dumps(notification.payload), lifetime_s=EVENT_LIFETIME_S)

    def set_daemon_alive(self, is_alive: bool) -> None:
        self._state.is_daemon_alive = is_alive

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _publish_grant(self, connection: BrokerConnection, grant: Grant) -> None:
        """Publish at QoS 0, because a broker stores and retransmits a message at any higher level.

        QoS 0 has no acknowledgement, so the broker's echo confirms that its ACL allowed the grant. Without an
        echo the account lacks read or write access, and the acknowledgement of a QoS 1 probe tells which.
        """
        topic, payload = self._topics.grant, json.dumps(create_grant_notification(grant.event).payload)
        # A stalled broker's socket buffers a message for late delivery: check that the broker responds.
        connection.wait_for_round_trip(min(grant.remaining_s, RESPONSE_TIMEOUT_S))
        if not (remaining_s := grant.remaining_s):
            raise GrantDroppedError("the grant expired")
        connection.publish(topic, payload, qos=0, lifetime_s=remaining_s)
        connection.wait_for_round_trip(min(remaining_s, RESPONSE_TIMEOUT_S))
        if any(message.payload == payload.encode() for message in connection.messages):
            self._rejections.pop(topic, None)
            return
        connection.publish(topic, _ACL_PROBE, lifetime_s=1)
        connection.wait_for_acknowledgements()
        if rejection := self._describe_rejection(topic):
            raise GrantDroppedError(rejection)

    def _open_connection(self) -> None:
        topics, mqtt_config = self._topics, self._config.bridges.mqtt
        client_id = f"{topics.node_id}_{self._claim.instance}"
        self._connection = connection = BrokerConnection(
            self._settings, client_id, topics.status, self._rejections
        )
        for topic in (topics.grant, topics.status, topics.claim):
            connection.subscribe(topic)
        if mqtt_config.remote_unlock:
            connection.subscribe(topics.unlock)
        elif mqtt_config.discovery:
            connection.subscribe(topics.unlock_discovery, include_retained=True)
        self._publish_claim(connection)
        connection.wait_for_acknowledgements()
        self._published_states, self._next_refresh_s = {}, 0.0
        self._activation_s = time.monotonic() + (0 if self._claim.is_active else RESPONSE_WINDOW_S)

    def _publish_changes(self, connection: BrokerConnection) -> None:
        topics, is_new_connection = self._topics, not self._published_states
        self._claim.is_active = True
        if is_new_connection and self._config.bridges.mqtt.discovery:
            for topic, payload in build_discovery_payloads(self._config).items():
                connection.publish(topic, payload, retain=True)
        is_refresh_due = time.monotonic() >= self._next_refresh_s
        states = {topics.presence: self._state.get_presence(), topics.health: self._state.get_health()}
        for topic, state in states.items():
            if (payload := json.dumps(state)) != self._published_states.get(topic) or is_refresh_due:
                self._published_states[topic] = payload
                connection.publish(topic, payload, retain=True, lifetime_s=STATE_LIFETIME_S)
        if is_refresh_due:
            self._next_refresh_s = time.monotonic() + REFRESH_INTERVAL_S
            # After the states, so that a previous process's retained presence never becomes available.
            connection.publish(topics.status, "online", retain=True)
            self._publish_claim(connection)
        if is_new_connection:
            connection.wait_for_acknowledgements()

    def _publish_claim(self, connection: BrokerConnection) -> None:
        connection.publish(self._topics.claim, self._claim.model_dump_json(), lifetime_s=1)

    def _handle_message(self, connection: BrokerConnection, message: MQTTMessage) -> None:
        topics = self._topics
        if message.topic == topics.claim and not message.retain:
            with suppress(ValidationError):
                self._handle_claim(connection, Claim.model_validate_json(message.payload))
        elif not self._claim.is_active and message.topic != topics.unlock_discovery:
            return
        elif message.topic == topics.status and message.payload == b"offline":
            self._next_refresh_s = 0.0  # the last will of another process
        elif message.topic == topics.unlock_discovery and message.retain and message.payload:
            connection.publish(message.topic, "", retain=True)  # `remote_unlock` was turned off
        elif message.topic == topics.unlock and self._config.bridges.mqtt.remote_unlock:
            try:
                self._remote_unlock.execute_command(bytes(message.payload), is_retained=message.retain)
            except KioskError as error:
                self._stats.record_warning(f"ignored an unlock command: {error}")

    def _handle_claim(self, connection: BrokerConnection, other_claim: Claim) -> None:
        if other_claim.instance == self._claim.instance:
            return
        conflict = f"another terminal on this broker is also named {self._config.terminal}"
        if self._claim.has_priority_over(other_claim):
            self._stats.record_warning(f"{conflict}; its bridge is refused until it is renamed")
            self._publish_claim(connection)
        else:
            # Never retry: this door's grants would open the other door whenever that one's bridge is down.
            self._has_lost_name = True
            self._connection_error = f"{conflict}; change `terminal`, and restart the daemon and this bridge"
            connection.disconnect()
            self.close()

    def _describe_rejection(self, *topics: str) -> str | None:
        for topic in topics:
            if reason_code := self._rejections.get(topic):
                return f"the broker rejects publishing to {topic}: {reason_code}; check its ACL"
        return None

    def _handle_error(self, error: OSError) -> None:
        self.close()
        address = f"{self._settings.host}:{self._settings.port}"
        self._connection_error = f"broker {address}: {describe_connection_error(error)}"
        self._next_connect_s = time.monotonic() + RECONNECT_INTERVAL_S
