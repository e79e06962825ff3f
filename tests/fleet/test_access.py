"""Validity times and passes across a fleet, including doors of release 0.1.0."""

import json
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiosk.fleet.compatibility import create_date_only_person
from kiosk.fleet.replica import Record, Replica
from kiosk.store import Person
from kiosk.store.fleet import Role
from tests.support.nats import FleetSite

END = datetime(2030, 6, 30, 9, tzinfo=UTC)

zones = st.integers(-12, 14).map(lambda hours: timezone(timedelta(hours=hours)))
instants = st.builds(
    lambda hours, zone: (END + timedelta(hours=hours)).astimezone(zone), st.integers(0, 120), zones
)
bounds = st.none() | instants | instants.map(datetime.date)


@pytest.fixture
def sites(tmp_path):
    """Return an administering site and a door. The tests pass records between them without a server."""
    sites = FleetSite(tmp_path / "admin"), FleetSite(tmp_path / "door")
    for site, role in zip(sites, (Role.ADMIN, Role.DOOR), strict=True):
        site.live_store.fleet.set_value("role", role)
    yield [site.live_store for site in sites]
    for site in sites:
        site.close()


def issue_record(store, person_id):
    key = store.people.get_subject(person_id).hex()
    return key, Record.model_validate_json(Replica(store).issue_record(key).model_dump_json())


@settings(max_examples=300, derandomize=True, deadline=None)
@given(start=bounds, end=bounds, door_zone=zones)
def test_date_only_record_is_valid_for_0_1_0_and_never_wider(start, end, door_zone):
    person = Person("guest", valid_from=start, valid_until=end)
    date_only = create_date_only_person(person)
    assert {type(date_only.valid_from), type(date_only.valid_until)} <= {date, type(None)}
    assert (date_only.valid_from or date.min) <= (date_only.valid_until or date.max)
    for now in (END + timedelta(hours=hours, minutes=1) for hours in range(-48, 170)):
        assert date_only.get_state(now, door_zone) != "active" or person.get_state(now, door_zone) == "active"


def test_door_refuses_a_single_entry_until_it_is_upgraded(sites):
    admin, door = sites
    person = admin.people.add(Person("guest", valid_until=END, visitor=True, single_entry=True))
    key, record = issue_record(admin, "guest")
    record_json = json.loads(record.model_dump_json())
    del record_json["enrolment"]["exact"]  # 0.1.0 ignores it
    Replica(door).apply_record(key, Record.model_validate_json(json.dumps(record_json)))
    assert door.people.get("guest").revoked
    Replica(door).apply_record(key, record)
    assert door.people.get("guest") == person


def test_rereading_a_record_does_not_undo_a_used_single_entry(sites):
    admin, door = sites
    admin.people.add(Person("guest", single_entry=True))
    key, record = issue_record(admin, "guest")
    Replica(door).apply_record(key, record)
    door.people.update("guest", revoked=True)
    Replica(door).apply_record(key, record)
    assert door.people.get("guest").revoked


def test_door_applies_a_withdrawal_as_a_revocation_and_names_the_read_only_fields(sites):
    admin, door = sites
    admin.people.add(Person("staff-01"))
    Replica(door).apply_record(*issue_record(admin, "staff-01"))
    result = door.people.apply_changes("staff-01", {"consent_withdrawn": True, "name": "New"})
    assert (result.person.revoked, result.errors.keys()) == (True, {"consent_withdrawn", "name"})


def test_newer_record_from_the_servers_does_not_undo_an_unpublished_restriction(sites):
    admin, _ = sites
    admin.people.add(Person("staff-01"))
    key, record = issue_record(admin, "staff-01")
    admin.people.update("staff-01", valid_until=END)
    Replica(admin).apply_record(key, record.model_copy(update={"version": record.version + 1}))
    assert issue_record(admin, "staff-01")[1].enrolment.get_person().valid_until == END
