"""One connection to an MQTT broker. Its session is never resumed, so no queued message outlives it."""

import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from kiosk.bridges.credentials import read_secret
from kiosk.bridges.network import create_tls_context, set_reset_on_close
from kiosk.config.bridges import MqttConfig
from kiosk.errors import KioskError
from kiosk.runtime.names import is_loopback

KEEPALIVE_S = 10
RESPONSE_TIMEOUT_S = 3.0
MAX_PENDING_MESSAGES = 64
MAX_RECEIVED_PACKET_BYTES = 8192


@dataclass(frozen=True, slots=True)
class BrokerSettings:
    host: str
    port: int
    tls_context: ssl.SSLContext | None
    username: str | None
    password: str | None = field(repr=False)

    @classmethod
    def from_config(cls, config: MqttConfig) -> Self:
        """Validate `config`, and load its certificate and password. This opens no connection."""
        if config.host is None:
            raise KioskError("set bridges.mqtt.host; see docs/bridges.md")
        if config.host.count(":") == 1:
            raise KioskError("bridges.mqtt.host: set the port in bridges.mqtt.port")
        is_local = is_loopback(config.host)
        uses_tls = (not is_local or config.ca_file is not None) if config.tls is None else config.tls
        if not (uses_tls or is_local):
            raise KioskError(f"bridges.mqtt.tls: {config.host} is not a loopback address, so it requires TLS")
        try:
            config.host.encode("idna")
        except UnicodeError:
            raise KioskError(f"bridges.mqtt.host: {config.host} is not a host name") from None
        tls_context = create_tls_context(config.ca_file, "bridges.mqtt.ca_file") if uses_tls else None
        password = config.username and read_secret(config.password_file, "bridges.mqtt.password_file")
        port = config.port or (8883 if uses_tls else 1883)
        return cls(config.host, port, tls_context, config.username, password)


class BrokerConnection:
    """Raises OSError on a disconnection, refusal or timeout. After that, only `close` may be called."""

    def __init__(
        self, settings: BrokerSettings, client_id: str, status_topic: str, rejections: dict[str, str]
    ) -> None:
        """`rejections` receives the reason code of each topic whose latest QoS 1 message was rejected."""
        self.messages: deque[MQTTMessage] = deque(maxlen=MAX_PENDING_MESSAGES)
        self._rejections = rejections
        self._unacknowledged_topics: dict[int, str] = {}  # by message id
        self._status_topic = status_topic
        self._connect_result: ReasonCode | None = None
        self._acknowledged_id: int | None = None
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5)
        client.on_connect = lambda _client, _data, _flags, code, _: setattr(self, "_connect_result", code)
        client.on_unsubscribe = lambda _client, _data, message_id, *_: setattr(
            self, "_acknowledged_id", message_id
        )
        client.on_publish = lambda _client, _data, message_id, code, _: self._record_result(message_id, code)
        client.on_message = lambda _client, _data, message: self.messages.append(message)
        client.connect_timeout = RESPONSE_TIMEOUT_S
        client.will_set(status_topic, "offline", retain=True)
        if settings.tls_context:
            client.tls_set_context(settings.tls_context)
        if settings.username:
            client.username_pw_set(settings.username, settings.password)
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.MaximumPacketSize = MAX_RECEIVED_PACKET_BYTES
        client.connect(settings.host, settings.port, KEEPALIVE_S, clean_start=True, properties=properties)
        if not isinstance(client_socket := client.socket(), socket.socket):
            raise ConnectionError("connection closed by the broker")
        self._socket = client_socket
        try:
            set_reset_on_close(client_socket)
            client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._wait_until(lambda: self._connect_result is not None, RESPONSE_TIMEOUT_S)
        except OSError:
            self.close()
            raise

    def poll_socket(self, timeout_s: float = 0.0) -> None:
        error_code = self._client.loop(timeout_s)
        if self._connect_result is not None and self._connect_result.is_failure:
            raise ConnectionError(str(self._connect_result))
        if error_code:
            raise ConnectionError("connection closed by the broker")

    def wait_for_round_trip(self, timeout_s: float) -> None:
        """Return once the broker has read all sent data. UNSUBSCRIBE serves as a request with no effect."""
        _, message_id = self._client.unsubscribe(f"{self._status_topic}/unused")
        self._wait_until(lambda: message_id is not None and self._acknowledged_id == message_id, timeout_s)

    def wait_for_acknowledgements(self) -> None:
        self._wait_until(lambda: not self._unacknowledged_topics, RESPONSE_TIMEOUT_S)

    def subscribe(self, topic: str, *, include_retained: bool = False) -> None:
        """Append the topic's messages to `messages`, each with the retain flag that its publisher set."""
        retain_handling = (
            SubscribeOptions.RETAIN_SEND_ON_SUBSCRIBE
            if include_retained
            else SubscribeOptions.RETAIN_DO_NOT_SEND
        )
        options = SubscribeOptions(retainAsPublished=True, retainHandling=retain_handling)
        self._client.subscribe(topic, options=options)

    def publish(
        self, topic: str, payload: str, *, qos: int = 1, retain: bool = False, lifetime_s: float | None = None
    ) -> None:
        properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        if lifetime_s is not None:
            properties.MessageExpiryInterval = max(1, int(lifetime_s))
        message_id = self._client.publish(topic, payload, qos, retain, properties).mid
        if qos:
            self._unacknowledged_topics[message_id] = topic

    def disconnect(self) -> None:
        """Tell the broker to discard the last will."""
        self._client.disconnect()

    def close(self) -> None:
        """Reset the connection, which discards unsent data. The broker then publishes the last will."""
        self._socket.close()

    def _record_result(self, message_id: int, reason_code: ReasonCode) -> None:
        if (topic := self._unacknowledged_topics.pop(message_id, None)) is None:
            return
        if reason_code.is_failure:
            self._rejections[topic] = str(reason_code)
        else:
            self._rejections.pop(topic, None)

    def _wait_until(self, condition: Callable[[], bool], timeout_s: float) -> None:
        deadline_s = time.monotonic() + timeout_s
        while not condition():
            if (remaining_s := deadline_s - time.monotonic()) <= 0:
                raise TimeoutError(f"no response within timeout_s={timeout_s:.1f}")
            self.poll_socket(remaining_s)
