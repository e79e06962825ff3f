import base64
import hmac
import json
import ssl
import threading
import time
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kiosk.bridges import webhook
from kiosk.bridges.grants import Grant
from kiosk.bridges.link import DeliveryStats
from kiosk.bridges.notifications import EventTranslator, create_grant_notification
from kiosk.bridges.webhook_client import WebhookClient, WebhookError, compute_signature
from kiosk.config import load_config
from kiosk.config.bridges import WebhookConfig
from kiosk.decisions import Departure, Outcome, Reason
from kiosk.errors import KioskError
from kiosk.events.factory import EventFactory
from kiosk.events.schema import Origin, Presence
from tests.support.bridges import BridgeProcess, FakeDaemon, create_decision_event, write_secret
from tests.support.mosquitto import create_certificate
from tests.support.sites import Site
from tests.support.waiting import wait_until

SECRET = bytes(range(100, 132))
SLOW_RESPONSE = "slow"


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.statuses.pop(0) if self.server.statuses else 204
        self.server.requests.append((self.path, self.headers, body))
        if status == SLOW_RESPONSE:
            with suppress(OSError):
                while not self.server.is_released.wait(0.02):
                    self.wfile.write(b"H")
            return
        self.send_response(status)
        self.send_header("Location", "/redirected")
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Responds with each of `statuses` in turn, and then with 204."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.requests, self.statuses, self.is_released = [], [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/private-path?a=b"

    def handle_error(self, *_):
        """The bridge resets a connection that it abandons."""

    @property
    def payloads(self):
        return [json.loads(body) for _, _, body in self.requests]


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_released.set()
        server.shutdown()


@pytest.fixture
def webhook_site(tmp_path, receiver):
    site = Site(tmp_path / "site", bridges={"webhook": {"url": receiver.url}})
    write_secret(site.directory / "webhook.secret", base64.b64encode(SECRET).decode())
    return site


class LinkHarness:
    def __init__(self, config):
        self.stats = DeliveryStats()
        self.link = webhook.WebhookLink(config, self.stats)

    def send_grant(self, lifetime_s=30):
        self.link.send_grant(Grant(create_decision_event("staff-01"), time.monotonic() + lifetime_s))

    def send_denial(self):
        self.link.forward_event(create_decision_event(None, Outcome.DENIED, reason=Reason.UNKNOWN))

    def wait_for_counts(self, delivered_count, dropped_count):
        def get_counts():
            self.link.poll_connection()
            return self.stats.delivered_count, self.stats.dropped_count

        wait_until(lambda: get_counts() == (delivered_count, dropped_count), get_diagnostics=get_counts)


@pytest.fixture
def open_harness(webhook_site, monkeypatch):
    monkeypatch.setattr(webhook, "FIRST_RETRY_DELAY_S", 0.01)
    with ExitStack() as stack:

        def open_with_settings(**settings):
            overrides = [f"bridges.webhook.{name}={value}" for name, value in settings.items()]
            harness = LinkHarness(load_config(webhook_site.config_file, overrides))
            stack.enter_context(closing(harness.link))
            return harness

        yield open_with_settings


def test_command_posts_only_the_selected_live_events_with_a_signature(webhook_site, receiver):
    selection = "--set=bridges.webhook.events=[granted, arrived]"
    with FakeDaemon(webhook_site) as daemon, BridgeProcess(webhook_site, "webhook", selection) as bridge:
        daemon.publish_decision("recorded", origin=Origin.REPLAY, visit=1)
        daemon.publish_decision('"ü"\r\n', Outcome.DENIED, reason=Reason.REVOKED, visit=2)
        daemon.publish_decision(None)
        bridge.wait_for_health(state="ready", delivered=2, dropped=1)
        assert bridge.stop() == 0
    assert {(body["event_type"], body["reason"], body["person"]) for body in receiver.payloads} == {
        ("arrived", "revoked", '"ü"\r\n'),
        ("granted", "operator", None),
    }
    for path, headers, body in receiver.requests:
        message = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(SECRET, message, "sha256")).decode()
        assert (path, headers["webhook-signature"]) == ("/private-path?a=b", f"v1,{signature}")
    assert "private-path" not in bridge.log_text


def test_signature_matches_the_standard_webhooks_test_vector():
    secret = base64.b64decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    signature = compute_signature(
        secret, "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", b'{"test": 2432232314}'
    )
    assert signature == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


@pytest.mark.parametrize(
    ("statuses", "request_count", "expected_error"),
    [
        ([503, 429], 3, None),
        ([500] * 4, 3, "HTTP status 500"),
        ([404], 1, "HTTP status 404"),
        ([307], 1, "redirects are not followed"),
        ([SLOW_RESPONSE] * 3, 3, "no response within timeout_s=0.3"),
    ],
)
def test_retries_are_bounded_and_keep_the_id(receiver, open_harness, statuses, request_count, expected_error):
    receiver.statuses = list(statuses)
    harness = open_harness(max_attempts=3, timeout_s=0.3 if SLOW_RESPONSE in statuses else 30)
    harness.send_denial()
    harness.wait_for_counts(*((0, 1) if expected_error else (1, 0)))
    wait_until(lambda: len(receiver.requests) == request_count)
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests}) == 1
    assert expected_error in harness.link.error_message if expected_error else not harness.link.error_message


def test_full_queue_drops_events_and_does_not_delay_a_grant(receiver, open_harness):
    receiver.statuses = [SLOW_RESPONSE]
    harness = open_harness(queue_size=2, timeout_s=60)
    harness.send_denial()
    wait_until(lambda: receiver.requests)
    for _ in range(5):
        harness.send_denial()
    assert "queue is full" in harness.stats.last_warning
    harness.send_grant()
    harness.wait_for_counts(1, 3)
    receiver.is_released.set()
    harness.wait_for_counts(4, 3)


def test_grant_is_not_sent_after_its_expiry_nor_repeated_without_a_response(
    receiver, open_harness, monkeypatch
):
    receiver.statuses = [SLOW_RESPONSE, 503]
    harness = open_harness(timeout_s=0.5)
    harness.send_grant()
    harness.send_grant(lifetime_s=0.2)  # expires in the queue
    harness.wait_for_counts(0, 2)
    assert len(receiver.requests) == 1
    monkeypatch.setattr(webhook, "FIRST_RETRY_DELAY_S", 60)
    harness.send_grant(lifetime_s=0.5)  # expires before its retry
    harness.wait_for_counts(0, 3)
    assert len(receiver.requests) == 2


def test_nothing_is_sent_if_the_grant_expires_while_connecting(webhook_site, receiver):
    notification = create_grant_notification(create_decision_event("staff-01"))
    with pytest.raises(WebhookError, match="expired"):
        WebhookClient(webhook_site.config.bridges.webhook).post_notification(notification, lambda: 0.0)
    assert receiver.requests == []


def test_https_certificate_is_verified(tmp_path, open_harness):
    create_certificate(
        certificate_file := tmp_path / "receiver.pem", "-addext", "subjectAltName=IP:127.0.0.1"
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate_file, certificate_file.with_suffix(".key"))
    with Receiver() as server, ExitStack() as stack:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        url = server.url.replace("http:", "https:")
        untrusting, trusting = open_harness(url=url), open_harness(url=url, ca_file=certificate_file)
        for harness in (untrusting, trusting):
            harness.send_grant()
        untrusting.wait_for_counts(0, 1)
        trusting.wait_for_counts(1, 0)
    assert "certificate verify failed" in untrusting.link.error_message


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        (None, "set bridges.webhook.url"),
        ("http://receiver.invalid/", "requires https"),
        ("https://user:password@receiver.invalid/", "remove the user name"),
        *((url, "expected a") for url in ("ftp://a.invalid", "https://", "https://[", "https://a.invalid:x")),
        *((f"https://a.invalid/{path}", "percent-encoded") for path in ("a b", "ü", "a\r\nb")),
    ],
)
def test_invalid_url_is_rejected(url, expected_message):
    # The constructor only validates: it opens no connection.
    with pytest.raises(KioskError, match=expected_message):
        WebhookClient(WebhookConfig(url=url))


@pytest.mark.parametrize("secret", ["not base64!", "c2hvcnQ=", "ü" * 40])
def test_invalid_secret_is_rejected(webhook_site, secret):
    write_secret(webhook_site.directory / "webhook.secret", secret)
    assert "openssl rand -base64 32" in webhook_site.run_kiosk("bridge", "webhook").error_message


def test_each_arrival_has_one_departure_even_across_a_daemon_restart():
    first_run, second_run = (EventFactory("door", Origin.LIVE, 30) for _ in range(2))
    now, translator = datetime.now(UTC), EventTranslator()
    events = [
        create_decision_event("staff-01", Outcome.SEEN, first_run, visit=1),
        create_decision_event("staff-02", Outcome.SEEN, first_run, visit=2),
        first_run.create_left(Departure(person="staff-01", time_s=0, visit=1), now),
        second_run.create_presence(Presence(visitors=None, last_seen={}), now),
        *(second_run.create_presence(Presence(visitors=(), last_seen={}), now) for _ in range(2)),
    ]
    payloads = [
        notification.payload for event in events for notification in translator.translate_event(event)
    ]
    assert [(payload["event_type"], payload["person"]) for payload in payloads] == [
        (event_type, person) for event_type in ("arrived", "departed") for person in ("staff-01", "staff-02")
    ]
