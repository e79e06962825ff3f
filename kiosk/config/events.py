"""The `events` section: the endpoint, and the keys of authorised subscribers."""

from pydantic import Field

from kiosk.config.base import Section, SitePath
from kiosk.decisions import AlertKind


class EventsConfig(Section):
    endpoint: str = Field(
        "ipc://events.sock", description="A ZeroMQ address; a relative ipc path is in the site directory"
    )
    secret_key: SitePath | None = Field(
        None, description="The terminal's CURVE key; required beyond loopback"
    )
    client_keys: tuple[SitePath, ...] = Field(
        (), description="The public key files of authorised subscribers"
    )
    grant_life_s: float = Field(3.0, ge=0.1, le=60, description="How long a grant stays valid")
    heartbeat_s: float = Field(1.0, ge=0.05, le=60, description="The interval between heartbeats")
    alerts: tuple[AlertKind, ...] = Field(
        (AlertKind.REVOKED, AlertKind.EXPIRED, AlertKind.REPEATED_REFUSALS, AlertKind.REPEATED_SPOOFS),
        description="The kinds of alert to publish",
    )
