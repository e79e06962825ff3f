"""The `bridges` section: each bridge's connection. A bridge is inactive until its own process is started."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from kiosk.config.base import Section, SitePath

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*$", max_length=128)]


class EventType(StrEnum):
    """The `event_type` of an MQTT or webhook payload."""

    GRANTED = "granted"
    DENIED = "denied"
    ARRIVED = "arrived"
    DEPARTED = "departed"
    ALERT = "alert"
    STATUS = "status"


class RelayConfig(Section):
    chip: SitePath = Path("/dev/gpiochip0")
    # Neither has a default: a wrong value would hold the door open.
    line: int | None = Field(default=None, ge=0, le=65_535)
    active_low: bool | None = None
    pulse_s: float = Field(default=3.0, ge=0.05, le=60)


class OsdpConfig(Section):
    port: SitePath | None = None
    baud: int = 9600
    address: int = Field(default=0, ge=0, le=126)
    key_file: SitePath = Path("osdp.key")
    bits: int = 26
    facility: Annotated[int, Field(ge=0)] | Literal["in_card"] = 0
    operator_card: int | None = Field(default=None, ge=0)


class MqttConfig(Section):
    host: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_.:-]+$", max_length=253)
    port: int | None = Field(default=None, ge=1, le=65_535)
    tls: bool | None = None
    ca_file: SitePath | None = None
    username: str | None = Field(default=None, min_length=1, max_length=256)
    password_file: SitePath = Path("mqtt.password")
    topic: Topic = "kiosk"
    discovery: bool = True
    discovery_topic: Topic = "homeassistant"
    remote_unlock: bool = False


class WebhookConfig(Section):
    url: str | None = Field(default=None, max_length=2048, repr=False)
    events: tuple[EventType, ...] = Field(default=tuple(EventType), min_length=1)
    secret_file: SitePath = Path("webhook.secret")
    ca_file: SitePath | None = None
    timeout_s: float = Field(default=5.0, ge=0.1, le=60)
    max_attempts: int = Field(default=5, ge=1, le=10)
    queue_size: int = Field(default=1000, ge=1, le=10_000)


class BridgesConfig(Section):
    relay: RelayConfig = Field(default_factory=RelayConfig)
    osdp: OsdpConfig = Field(default_factory=OsdpConfig)
    mqtt: MqttConfig = Field(default_factory=MqttConfig)
    webhook: WebhookConfig = Field(default_factory=WebhookConfig)
