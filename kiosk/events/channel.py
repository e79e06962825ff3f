"""A site's validated event settings, with the key files loaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kiosk.config.events import EventsConfig
from kiosk.errors import KioskError
from kiosk.events.endpoint import IpcEndpoint, TcpEndpoint, parse_endpoint
from kiosk.events.keys import KeyPair, read_key_pair, read_public_key


@dataclass(frozen=True, slots=True)
class Channel:
    endpoint: IpcEndpoint | TcpEndpoint
    key_pair: KeyPair | None = None
    client_keys: frozenset[bytes] = frozenset()

    def __post_init__(self) -> None:
        if not self.endpoint.is_local and not (self.key_pair and self.client_keys):
            raise KioskError(
                f"events.endpoint {self.endpoint} is not a loopback address, so it requires "
                "events.secret_key and events.client_keys; create them with `kiosk keys new`"
            )
        if self.client_keys and not self.key_pair:
            raise KioskError("events.client_keys requires events.secret_key")

    @classmethod
    def from_config(cls, events_config: EventsConfig, site_directory: Path) -> Self:
        return cls(
            parse_endpoint(events_config.endpoint, site_directory),
            read_key_pair(events_config.secret_key) if events_config.secret_key else None,
            frozenset(read_public_key(path) for path in events_config.client_keys),
        )
