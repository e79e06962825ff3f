"""The interface between the bridge loop and a device or server."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import structlog

from kiosk.bridges.grants import Grant
from kiosk.events.schema import Event

log = structlog.get_logger()


@dataclass(slots=True)
class DeliveryStats:
    """Counts and logs each delivery's result. The log has the event id; `kiosk audit` maps it to a person."""

    delivered_count: int = 0
    dropped_count: int = 0
    last_warning: str = ""  # cleared by the next delivery

    def record_delivery(self, event_id: str, subject: str = "a grant") -> None:
        self.delivered_count += 1
        self.last_warning = ""
        log.info(f"delivered {subject}", event_id=event_id)

    def record_drop(self, event_id: str, reason: str, subject: str = "a grant") -> None:
        self.dropped_count += 1
        self.record_warning(f"dropped {subject}: {reason}", event_id=event_id)

    def record_warning(self, message: str, **context: str) -> None:
        self.last_warning = message
        log.warning(message, **context)


class Link(ABC):
    @property
    def error_message(self) -> str | None:
        """The reason that grants are not being delivered, or None if the link is up."""
        return None

    @property
    def warning_message(self) -> str | None:
        """A current fault that does not affect grants."""
        return None

    @abstractmethod
    def poll_connection(self) -> None:
        """Do pending I/O, and reconnect if necessary. The loop calls it about 50 times a second."""

    @abstractmethod
    def send_grant(self, grant: Grant) -> None:
        """Raise GrantDroppedError, or record the result in DeliveryStats, now or during a later poll."""

    def forward_event(self, event: Event) -> None:  # noqa: B027
        """Receive an event for information only. It is not validated, so it must never open a door."""

    def set_daemon_alive(self, is_alive: bool) -> None:  # noqa: B027
        """Receive, before each poll, whether the daemon has sent an event within its heartbeat timeout."""

    @abstractmethod
    def close(self) -> None: ...
