"""Publishes events without blocking on subscribers."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

import zmq
from zmq.auth.thread import ThreadAuthenticator

from kiosk.events.channel import Channel
from kiosk.events.schema import Event, encode_event

MAX_QUEUED_EVENTS = 1000  # per subscriber; later events are dropped, and it sees a gap in `seq`
LINGER_MS = 2000  # timeout for sending the queued events on close
MAX_INCOMING_BYTES = 4096  # subscribers send only handshakes and topics


@dataclass(frozen=True, slots=True)
class _AllowList:
    keys: frozenset[bytes]

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self.keys


class Publisher:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._has_subscriber = self._has_new_subscription = False
        with ExitStack() as cleanup:
            # Released last, so that the address stays locked until the queue has drained.
            endpoint_cleanup = cleanup.enter_context(ExitStack())
            context = zmq.Context()
            cleanup.callback(context.term)
            # Unlike PUB, XPUB reports subscriptions.
            self._socket = cleanup.enter_context(context.socket(zmq.XPUB))
            self._socket.sndhwm, self._socket.linger = MAX_QUEUED_EVENTS, LINGER_MS
            self._socket.xpub_verbose = True  # report each subscriber, not only a topic's first
            self._socket.maxmsgsize = MAX_INCOMING_BYTES
            if key_pair := channel.key_pair:
                authenticator = ThreadAuthenticator(context)
                authenticator.start()
                cleanup.callback(authenticator.stop)
                # The terminal's own key is allowed, for `kiosk watch` and bridges on this host.
                allow_list = _AllowList(channel.client_keys | {key_pair.public_key})
                authenticator.configure_curve_callback("kiosk", allow_list)
                self._socket.curve_secretkey, self._socket.curve_server = key_pair.secret_key, True
                # Otherwise any client with the public key is accepted while no authenticator is running.
                self._socket.zap_domain = b"kiosk"
                self._socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)
            self.restore_binding = channel.endpoint.bind(self._socket, endpoint_cleanup)
            self._cleanup = cleanup.pop_all()

    def publish(self, event: Event) -> None:
        self._drain_subscriptions()
        self._socket.send_multipart(encode_event(event))

    def wait_for_subscriber(self, timeout_s: float) -> bool:
        """Wait up to `timeout_s` for the first subscription, and return whether there has been one."""
        if not self._has_subscriber and self._socket.poll(round(timeout_s * 1000)):
            self._drain_subscriptions()
        return self._has_subscriber

    def poll_new_subscription(self) -> bool:
        """Return whether a subscription has arrived since the previous call."""
        self._drain_subscriptions()
        has_new_subscription, self._has_new_subscription = self._has_new_subscription, False
        return has_new_subscription

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _drain_subscriptions(self) -> None:
        """Read the pending subscription messages, which would otherwise accumulate without bound."""
        with suppress(zmq.Again):
            for _ in range(MAX_QUEUED_EVENTS):
                if self._socket.recv(zmq.NOBLOCK).startswith(b"\x01"):
                    self._has_subscriber = self._has_new_subscription = True
