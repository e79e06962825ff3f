"""Receives a terminal's events. It imports no vision library."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import zmq

from kiosk.config import Config, load_config
from kiosk.decisions import Outcome
from kiosk.errors import KioskError
from kiosk.events.endpoint import parse_endpoint
from kiosk.events.keys import read_key_pair, read_public_key
from kiosk.events.schema import DecisionEvent, Envelope, Event, PresenceEvent, decode_event

MAX_EVENT_BYTES = 1 << 20
log = logging.getLogger(__name__)  # not structlog: the host application configures logging


@dataclass(frozen=True, slots=True)
class Gap:
    """Events were lost: this subscriber fell behind, or the connection was down."""

    missed: int
    topic: Literal["gap"] = "gap"


@dataclass(frozen=True, slots=True)
class Restart:
    """The daemon restarted; `missed` counts the new run's events from before the reconnection."""

    run: str
    missed: int
    topic: Literal["restart"] = "restart"


class Subscriber:
    """Yields typed events, with a `Gap` or a `Restart` wherever `seq` is not consecutive.

    It reconnects automatically. A grant is yielded at most once, and never after it has expired.
    """

    def __init__(
        self, endpoint: str, *, server_key: str | Path | None = None, secret_key: str | Path | None = None
    ) -> None:
        """Connect to `endpoint`.

        A non-loopback endpoint requires `server_key`, the terminal's public key file, and `secret_key`,
        this subscriber's secret key file.
        """
        address = parse_endpoint(endpoint, Path.cwd())
        if (server_key is None) != (secret_key is None) or not (address.is_local or server_key):
            raise KioskError(
                f"{address} requires both the terminal's public key and the subscriber's secret key"
            )
        self.expired_grant_count = 0
        self.presence: PresenceEvent | None = None  # the latest snapshot received
        self._last_event: Envelope | None = None
        self._pending_items: deque[Event | Gap | Restart] = deque()
        with ExitStack() as cleanup:
            context = cleanup.enter_context(zmq.Context())
            self._socket = cleanup.enter_context(context.socket(zmq.SUB))
            self._socket.linger, self._socket.maxmsgsize = 0, MAX_EVENT_BYTES
            if server_key and secret_key:
                key_pair = read_key_pair(Path(secret_key))
                self._socket.curve_serverkey = read_public_key(Path(server_key))
                self._socket.curve_publickey = key_pair.public_key
                self._socket.curve_secretkey = key_pair.secret_key
            self._socket.subscribe(b"")  # all topics, because `seq` counts across them
            address.connect(self._socket, cleanup)
            self._cleanup = cleanup.pop_all()

    @classmethod
    def open(cls, site: Config | str | Path) -> Self:
        """Subscribe to the daemon of a site on this host, given its configuration or that file's path."""
        config = site if isinstance(site, Config) else load_config(site)
        key_path = config.events.secret_key
        endpoint = parse_endpoint(config.events.endpoint, config.site_directory)
        return cls(str(endpoint), server_key=key_path, secret_key=key_path)

    def receive(self, timeout_s: float | None = None) -> Event | Gap | Restart | None:
        """Return the next item, or None if none arrives within `timeout_s`."""
        deadline_s = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while True:
            while self._pending_items:
                # Check expiry on dequeue: a grant may expire while the caller handles the previous item.
                if not _is_expired_grant(item := self._pending_items.popleft()):
                    return item
                self.expired_grant_count += 1
                log.warning("dropped a grant outside its validity period; if this repeats, check the clocks")
            if not self._read_message(deadline_s):
                return None

    def get_presence(self, timeout_s: float = 5.0) -> PresenceEvent:
        """Ask the daemon who is in view. Events that arrive meanwhile remain available to `receive`.

        Raise KioskError if there is no reply within `timeout_s`.
        """
        deadline_s = time.monotonic() + timeout_s
        while time.monotonic() < deadline_s and self._read_message(0):
            pass  # a queued snapshot may be outdated
        self.presence = None
        self._request_snapshot()
        while self.presence is None:
            if time.monotonic() > deadline_s or not self._read_message(deadline_s):
                raise KioskError(f"no presence event within timeout_s={timeout_s:g}; is `kiosk run` running?")
        return self.presence

    def __iter__(self) -> Iterator[Event | Gap | Restart]:
        while item := self.receive():
            yield item

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request_snapshot(self) -> None:
        """Repeat the subscription, to which the daemon replies with its current state."""
        self._socket.subscribe(b"")
        self._socket.unsubscribe(b"")  # subscriptions are reference-counted

    def _read_message(self, deadline_s: float) -> bool:
        """Enqueue one message. Return False if none arrives before `deadline_s`."""
        while True:
            remaining_s = max(0.0, deadline_s - time.monotonic())
            if self._socket.poll(math.ceil(min(remaining_s, 60) * 1000)):
                self._enqueue_message(self._socket.recv_multipart())
                return True
            if remaining_s <= 60:
                return False

    def _enqueue_message(self, message: Sequence[bytes]) -> None:
        try:
            event = decode_event(message[-1])
        except ValueError:
            log.warning("ignored a message that is not a kiosk event")
            return
        if (previous := self._last_event) and previous.run != event.run:
            self._pending_items.append(Restart(event.run, missed=event.seq - 1))
            self.presence = None
        elif previous and event.seq <= previous.seq:
            return
        elif previous and event.seq > previous.seq + 1:
            self._pending_items.append(Gap(missed=event.seq - previous.seq - 1))
            self.presence = None
            self._request_snapshot()
        self._last_event = event
        if isinstance(event, PresenceEvent):
            self.presence = event
        if isinstance(event, Event):
            self._pending_items.append(event)


def _is_expired_grant(item: Event | Gap | Restart) -> bool:
    return (
        isinstance(item, DecisionEvent)
        and item.outcome is Outcome.GRANTED
        and not item.is_valid_at(datetime.now(UTC))
    )
