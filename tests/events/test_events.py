import json
import stat
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_args

import jsonschema
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from kiosk import Decision, KioskError, Outcome, Reason, Subscriber
from kiosk.config.events import EventsConfig
from kiosk.decisions import Departure, Hint
from kiosk.events.channel import Channel
from kiosk.events.endpoint import parse_endpoint
from kiosk.events.factory import EventFactory
from kiosk.events.keys import create_key_pair, read_key_pair, read_public_key
from kiosk.events.publisher import Publisher
from kiosk.events.schema import (
    TOPICS,
    Alert,
    Event,
    Health,
    Origin,
    Presence,
    State,
    Visitor,
    decode_event,
    encode_event,
    generate_json_schema,
)
from kiosk.events.subscriber import Gap, Restart
from tests.support.console import find_free_port

GRANT = Decision(Outcome.GRANTED, Reason.MATCH, "staff-01", 7.5, visit=1)
SCHEMA_FILE = Path(__file__).parents[2] / "docs" / "events.schema.json"


def get_now():
    return datetime.now(UTC)


def create_factory():
    return EventFactory("door", Origin.LIVE, grant_life_s=30)


def open_publisher(directory, **settings):
    return Publisher(Channel.from_config(EventsConfig(**settings), directory))


@pytest.fixture
def connected_pair(tmp_path):
    with open_publisher(tmp_path) as publisher, Subscriber(str(publisher.channel.endpoint)) as subscriber:
        assert publisher.wait_for_subscriber(10)
        yield publisher, subscriber


def test_every_event_type_matches_the_published_schema_and_round_trips():
    assert SCHEMA_FILE.read_text() == generate_json_schema()
    factory = create_factory()
    health = Health(
        state="ready",
        detail="",
        mode="door",
        uptime_s=1,
        frames=3,
        dropped=0,
        decisions=0,
        fps=30,
        frame_ms=9,
    )
    visitor = Visitor(
        visit=1,
        person="staff-01",
        since=get_now(),
        decided=get_now(),
        decision_id="a",
        outcome="seen",
        reason="match",
        person_status="active",
    )
    events = [
        factory.create_decision(GRANT, get_now()),
        factory.create_decision(Decision(scores={"staff-01": 0.5}), get_now()),
        factory.create_hint(Hint(Reason.TOO_FAR, 0, 1), get_now()),
        factory.create_left(Departure(person="staff-01", time_s=0, visit=1), get_now()),
        factory.create_presence(Presence(visitors=(visitor,), last_seen={"staff-02": get_now()}), get_now()),
        factory.create_alert(Alert(kind="repeated_refusals", until=get_now(), detail=""), get_now()),
        factory.create_status(State.READY, "", get_now()),
        factory.create_heartbeat(health, get_now()),
    ]
    assert {type(event) for event in events} == set(get_args(Event))
    assert {event.topic for event in events} == set(TOPICS)
    for event in events:
        topic, body = encode_event(event)
        fields = json.loads(body)
        jsonschema.validate(fields, json.loads(generate_json_schema()))
        assert (topic.decode(), fields["time"][-1], decode_event(body)) == (fields["topic"], "Z", event)
    assert [event.seq for event in events] == list(range(1, 9))
    assert len({event.id for event in events}) == 8
    assert "scores" not in events[0].to_dict()
    assert events[1].expires is None


def test_the_socket_denies_other_users_and_is_removed_on_close(tmp_path):
    with open_publisher(tmp_path):
        assert stat.S_IMODE((tmp_path / "events.sock").stat().st_mode) == 0o660
    assert not (tmp_path / "events.sock").exists()


def test_a_socket_path_longer_than_the_address_limit_works(tmp_path):
    site_directory = tmp_path / ("건물" * 30) / ("x" * 100)
    site_directory.mkdir(parents=True)
    with (
        Subscriber(f"ipc://{site_directory}/events.sock") as subscriber,
        open_publisher(site_directory) as publisher,
    ):
        assert publisher.wait_for_subscriber(10)
        publisher.publish(create_factory().create_decision(GRANT, get_now()))
        assert subscriber.receive(10).person == "staff-01"


def test_a_second_publisher_cannot_bind_the_socket(connected_pair, tmp_path):
    with pytest.raises(KioskError, match="in use"):
        open_publisher(tmp_path)
    assert (tmp_path / "events.sock").is_socket()


def test_an_endpoint_never_replaces_a_file(tmp_path):
    (tmp_path / "store.db").write_text("people")
    with pytest.raises(KioskError, match="not a socket"):
        open_publisher(tmp_path, endpoint="ipc://store.db")
    assert (tmp_path / "store.db").read_text() == "people"


def test_all_queued_events_are_delivered_on_close(tmp_path):
    factory = create_factory()
    with Subscriber(f"ipc://{tmp_path}/events.sock") as subscriber:
        with open_publisher(tmp_path) as publisher:
            assert publisher.wait_for_subscriber(10)
            for _ in range(500):
                publisher.publish(factory.create_status(State.READY, "", get_now()))
        assert [subscriber.receive(10).seq for _ in range(500)] == list(range(1, 501))


def test_a_stalled_subscriber_receives_gaps_that_count_the_dropped_events(connected_pair):
    publisher, subscriber = connected_pair
    factory = create_factory()
    for _ in range(6000):  # would block indefinitely if the publisher waited
        publisher.publish(factory.create_status(State.READY, "x" * 500, get_now()))
    items = list(iter(lambda: subscriber.receive(0.3), None))
    publisher.publish(factory.create_status(State.STOPPED, "", get_now()))
    while getattr(items[-1], "state", None) is not State.STOPPED:
        items.append(subscriber.receive(10))
    gaps = [item.missed for item in items if isinstance(item, Gap)]
    assert gaps
    assert sum(gaps) + len(items) - len(gaps) == 6001


def test_a_restart_is_not_a_gap(connected_pair):
    publisher, subscriber = connected_pair
    publisher.publish(create_factory().create_status(State.READY, "", get_now()))
    second_factory = create_factory()
    second_factory.create_status(State.STARTING, "never sent", get_now())
    publisher.publish(event := second_factory.create_status(State.READY, "", get_now()))
    assert [subscriber.receive(10) for _ in range(3)][1:] == [Restart(event.run, missed=1), event]


def test_expired_future_and_duplicate_grants_are_dropped(connected_pair):
    publisher, subscriber = connected_pair
    factory, clock_offset = create_factory(), timedelta(hours=3)
    invalid_grants = [
        factory.create_decision(GRANT, get_now() - clock_offset),
        factory.create_decision(GRANT, get_now() + clock_offset),
    ]
    valid_grant, denial = (
        factory.create_decision(GRANT, get_now()),
        factory.create_decision(Decision(), get_now() - clock_offset),
    )
    for event in [*invalid_grants, valid_grant, valid_grant, denial]:
        publisher.publish(event)
    assert [subscriber.receive(10), subscriber.receive(10)] == [valid_grant, denial]
    assert subscriber.expired_grant_count == 2


def test_a_grant_that_expires_while_the_caller_handles_a_gap_is_dropped(connected_pair):
    publisher, subscriber = connected_pair
    factory = EventFactory("door", Origin.LIVE, grant_life_s=0.2)
    publisher.publish(factory.create_status(State.READY, "", get_now()))
    factory.create_status(State.READY, "never sent", get_now())
    publisher.publish(factory.create_decision(GRANT, get_now()))
    assert [subscriber.receive(10), subscriber.receive(10)][1] == Gap(1)
    time.sleep(0.25)
    assert subscriber.receive(0) is None


def test_malformed_messages_and_unknown_topics_are_skipped_but_a_newer_schema_is_rejected(tmp_path):
    factory, address = create_factory(), f"ipc://{tmp_path}/e"
    first, unknown_topic, last, newer_schema = (
        factory.create_status(State.READY, "", get_now()).to_dict() for _ in range(4)
    )
    with zmq.Context() as context, context.socket(zmq.XPUB) as raw_socket, Subscriber(address) as subscriber:
        raw_socket.bind(address)
        raw_socket.recv()
        for fields in (
            first,
            [],
            unknown_topic | {"topic": "unknown"},
            last | {"extra": 1},
            newer_schema | {"schema": 2},
        ):
            raw_socket.send_multipart([b"status", json.dumps(fields).encode()])
        assert [subscriber.receive(10).seq, subscriber.receive(10).seq] == [1, 3]
        with pytest.raises(KioskError, match="schema 2"):
            subscriber.receive(10)


@given(st.sampled_from(["", "tcp://", "ipc://", "tcp://[::1]:"]), st.text(max_size=12))
def test_an_endpoint_round_trips_or_is_rejected_with_its_value(prefix, suffix):
    text = prefix + suffix
    try:
        endpoint = parse_endpoint(text, Path("/site"))
    except KioskError as error:
        error_message = str(error)
    else:
        assert str(endpoint).startswith("ipc:///" if text.startswith("ipc://") else "tcp://")
        assert parse_endpoint(str(endpoint), Path("/other")) == endpoint
        return
    assert error_message.startswith(f"events.endpoint is {text!r}")


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.7", "eth0", "127.0.0.1.example"])
def test_a_non_loopback_endpoint_requires_a_secret_key_and_client_keys(tmp_path, host):
    public_path, secret_path = create_key_pair(tmp_path, "door")
    for settings in ({}, {"secret_key": secret_path}, {"client_keys": [public_path]}):
        with pytest.raises(KioskError, match=r"events\.client_keys"):
            Channel.from_config(EventsConfig(endpoint=f"tcp://{host}:5555", **settings), tmp_path)


def test_only_listed_client_keys_receive_events(tmp_path):
    (door_public, door_secret), (lock_public, lock_secret), (_, other_secret) = (
        create_key_pair(tmp_path, name) for name in ("door", "lock", "other")
    )
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with (
        open_publisher(
            tmp_path, endpoint=address, secret_key=door_secret, client_keys=[lock_public]
        ) as publisher,
        Subscriber(address, server_key=door_public, secret_key=other_secret) as unlisted,
        Subscriber(address) as keyless,
    ):
        assert not publisher.wait_for_subscriber(0.5)
        with Subscriber(address, server_key=door_public, secret_key=lock_secret) as listed:
            assert publisher.wait_for_subscriber(10)
            publisher.publish(create_factory().create_decision(GRANT, get_now()))
            assert listed.receive(10).person == "staff-01"
        assert (unlisted.receive(0.1), keyless.receive(0.1)) == (None, None)


def test_key_files_are_private_never_overwritten_and_validated(tmp_path):
    public_path, secret_path = create_key_pair(tmp_path, "door")
    assert stat.S_IMODE(secret_path.stat().st_mode) == 0o600
    assert read_key_pair(secret_path).public_key == read_public_key(public_path)
    (invalid_path := tmp_path / "invalid").write_text("public-key\n")
    for operation, expected_message in [
        (lambda: create_key_pair(tmp_path, "door"), "already exists"),
        (lambda: create_key_pair(tmp_path, "../door"), "invalid key name"),
        (lambda: read_key_pair(public_path), "only a public key"),
        (lambda: read_public_key(invalid_path), "not a CURVE key"),
        (lambda: read_public_key(tmp_path / "absent"), "no such file"),
    ]:
        with pytest.raises(KioskError, match=expected_message):
            operation()


def test_watch_prints_events_and_imports_no_vision_library(tmp_path):
    (tmp_path / "kiosk.yaml").write_text("version: 1\n")
    script = "import sys; sys.modules['numpy'] = None; from kiosk.cli import main; main()"
    command = [sys.executable, "-c", script, "watch", "--config", tmp_path, "--json", "--count", "1"]
    with open_publisher(tmp_path) as publisher, subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert publisher.wait_for_subscriber(60)
        publisher.publish(event := create_factory().create_decision(GRANT, get_now()))
        assert json.loads(process.communicate(timeout=30)[0]) == event.to_dict()
    assert process.returncode == 0
