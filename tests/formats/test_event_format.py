"""Events of every kind from 0.1.0 and 0.2.0, received over a connection that uses 0.1.0 CURVE key files."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import pytest
import zmq
import zmq.auth

from kiosk import Subscriber
from tests.formats.support import FIXTURE_DIRECTORY, TIMEOUT_S, parse_json_lines

SCHEMA_FILE = Path(__file__).parents[2] / "docs" / "events.schema.json"
EXPIRED_GRANT_SEQ = 9
EVENT_TIME = datetime(2026, 3, 2, 8, 0, 0, 250_000, UTC)
EXPIRY_TIME = datetime(2999, 1, 1, tzinfo=UTC)


def receive_events(release, key_directory, event_count):
    """Publish the events of `release`, and return the first `event_count` that a `Subscriber` yields."""
    messages = (FIXTURE_DIRECTORY / release / "events" / "events.jsonl").read_bytes().splitlines()
    with zmq.Context() as context, context.socket(zmq.XPUB) as publisher:
        publisher.linger, publisher.rcvtimeo = 0, TIMEOUT_S * 1000
        publisher.curve_secretkey = zmq.auth.load_certificate(key_directory / "door.key_secret")[1]
        publisher.curve_server = True
        endpoint = f"tcp://127.0.0.1:{publisher.bind_to_random_port('tcp://127.0.0.1')}"
        keys = {"server_key": key_directory / "door.key", "secret_key": key_directory / "lock.key_secret"}
        with Subscriber(endpoint, **keys) as subscriber:
            publisher.recv()  # the subscription
            for message in messages:
                publisher.send_multipart([json.loads(message)["topic"].encode(), message])
            return [subscriber.receive(5) for _ in range(event_count)]


@pytest.fixture
def received_events(release_directory):
    return receive_events("0.1.0", release_directory / "events", 32)


@pytest.fixture
def received_0_2_0_events(release_directory):
    return receive_events("0.2.0", release_directory / "events", 16)


def select_attributes(received_events, topic, *names):
    return [
        tuple(getattr(event, name) for name in names) for event in received_events if event.topic == topic
    ]


@pytest.mark.parametrize(("release", "event_count"), [("0.1.0", 33), ("0.2.0", 16)])
def test_events_validate_against_the_current_json_schema(release_directory, event_count):
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA_FILE.read_text()))
    records = parse_json_lines((release_directory / "events" / "events.jsonl").read_text())
    assert len(records) == event_count
    for record in records:
        validator.validate(record)


def test_subscriber_reads_every_envelope_and_drops_only_the_expired_grant(received_events):
    assert [event.seq for event in received_events] == [
        seq for seq in range(1, 34) if seq != EXPIRED_GRANT_SEQ
    ]
    assert [event.origin for event in received_events] == ["live"] * 29 + ["replay"] * 3
    assert {(event.terminal, event.run, event.time) for event in received_events} == {
        ("front", "00000000-0000-4000-8000-000000000001", EVENT_TIME)
    }
    assert received_events[-1].id == "203f5e7f-b58a-51a3-965f-ba993b65eef6"


def test_subscriber_reads_every_outcome_and_reason(received_events):
    names = "outcome", "reason", "person", "score", "liveness", "visit"
    assert select_attributes(received_events, "decision", *names) == [
        ("granted", "match", "staff-02", 7.25, "live", 2),
        ("denied", "unknown", None, 1.5, "live", 3),
        ("denied", "ambiguous", None, 1.5, "live", 4),
        ("denied", "spoof", "staff-03", 5.5, "spoof", 5),
        ("denied", "no_face", None, None, "unchecked", 6),
        ("denied", "no_depth", None, None, "unchecked", 7),
        ("denied", "too_far", None, None, "unchecked", 8),
        ("denied", "too_close", None, None, "unchecked", 9),
        ("denied", "turn_to_camera", None, None, "unchecked", 10),
        ("denied", "too_dark", None, None, "unchecked", 11),
        ("denied", "too_bright", None, None, "unchecked", 12),
        ("denied", "face_covered", None, None, "unchecked", 13),
        ("denied", "revoked", "staff-03", 5.5, "live", 14),
        ("denied", "not_yet_valid", "staff-03", 5.5, "live", 15),
        ("denied", "expired", "staff-03", 5.5, "live", 16),
        ("denied", "outside_schedule", "staff-03", 5.5, "live", 17),
        ("denied", "clock_untrusted", "staff-03", 5.5, "live", 18),
        ("denied", "locked_out", "staff-03", 5.5, "live", 19),
        ("denied", "wrong_door", "staff-03", 5.5, "live", 20),
        ("denied", "list_stale", "staff-03", 5.5, "live", 21),
        ("denied", "not_recorded", "staff-03", 5.5, "live", 22),
        ("seen", "match", "staff-01", 6.0, "unchecked", 23),
        ("denied", "unknown", None, 0.5, "live", None),
    ]
    expiry_times = select_attributes(received_events, "decision", "expires")
    assert expiry_times == [(EXPIRY_TIME,)] + [(None,)] * 22
    assert received_events[-1].scores == {"staff-01": 0.5, "staff-02": -1.25}


def test_subscriber_reads_status_heartbeat_hint_and_left_events(received_events):
    states = "starting", "ready", "no_camera", "store_failed", "list_stale", "stopped"
    assert select_attributes(received_events, "status", "state", "detail") == [
        (state, f"detail of {state} \N{EN DASH} ä") for state in states
    ]
    assert select_attributes(received_events, "heartbeat", "state", "detail", "mode") == [
        ("ready", "USB 2", "door")
    ]
    counters = "uptime_s", "frames", "dropped", "decisions", "fps", "frame_ms", "decision_ms"
    assert select_attributes(received_events, "heartbeat", *counters) == [(12.5, 370, 4, 2, 29.5, 6.25, 41.5)]
    assert select_attributes(received_events, "hint", "reason", "visit") == [("too_far", 1)]
    assert select_attributes(received_events, "left", "person", "visit") == [("staff-01", 23)]


def test_subscriber_reads_the_fields_and_reasons_of_0_2_0(received_0_2_0_events):
    events = received_0_2_0_events
    assert select_attributes(events, "status", "state", "lockdown") == [("ready", True)]
    assert select_attributes(events, "heartbeat", "lockdown", "bad_frames") == [(True, 3)]
    assert select_attributes(events, "hint", "reason") == [("inconclusive",)]
    names = "outcome", "reason", "person", "liveness", "visit", "expires"
    assert select_attributes(events, "decision", *names) == [
        ("denied", "inconclusive", "staff-01", "inconclusive", 1, None),
        ("denied", "camera_fault", None, "unchecked", 2, None),
        ("denied", "lockdown", "staff-01", "live", 3, None),
        ("granted", "operator", None, "unchecked", None, EXPIRY_TIME),
    ]


def test_subscriber_reads_presence_events(received_0_2_0_events):
    snapshots = select_attributes(received_0_2_0_events, "presence", "visitors", "last_seen")
    (visitors, last_seen), *empty_snapshots = snapshots
    assert empty_snapshots == [((), {}), (None, {})]
    assert last_seen == {"staff-01": EVENT_TIME, "gäst-04": EVENT_TIME - timedelta(days=1)}
    assert [
        (each.visit, each.person, each.outcome, each.reason, each.person_status) for each in visitors
    ] == [
        (4, "staff-01", "granted", "match", "active"),
        (5, "staff-02", "denied", "revoked", "revoked"),
        (6, "staff-03", "denied", "expired", "expired"),
        (7, "gäst-04", "denied", "not_yet_valid", "not_yet_valid"),
        (8, None, "denied", "unknown", None),
    ]
    assert (visitors[0].since, visitors[0].decided, visitors[0].decision_id) == (
        EVENT_TIME - timedelta(seconds=2),
        EVENT_TIME - timedelta(seconds=1),
        "00000000-0000-4000-8000-000000000004",
    )


def test_subscriber_reads_every_alert_kind(received_0_2_0_events):
    names = "kind", "person", "visit", "until", "detail"
    assert select_attributes(received_0_2_0_events, "alert", *names) == [
        ("revoked", "staff-02", 5, None, "detail of revoked"),
        ("expired", "staff-03", 6, None, "detail of expired"),
        ("unknown", None, 8, None, "detail of unknown"),
        ("spoof", "staff-01", 9, None, "detail of spoof"),
        ("repeated_refusals", None, None, EXPIRY_TIME, "detail of repeated_refusals"),
        ("repeated_spoofs", "staff-01", None, EXPIRY_TIME, "detail of repeated_spoofs"),
    ]
