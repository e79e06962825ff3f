import pytest

from kiosk.fleet import connection, door, member
from tests.support.nats import LocalFleet


@pytest.fixture
def create_fleet(tmp_path, monkeypatch):
    """Return a factory of fleets with short intervals. test_commands.py covers the default intervals."""
    monkeypatch.setattr(member, "POLL_INTERVAL_S", 0.03)
    monkeypatch.setattr(member, "RETRY_INTERVAL_S", 0.1)
    monkeypatch.setattr(member, "DAEMON_POLL_INTERVAL_S", 0.2)
    monkeypatch.setattr(door, "REPORT_RETRY_INTERVAL_S", 0.05)
    monkeypatch.setattr(door, "REPORT_INTERVAL_S", 0.3)
    monkeypatch.setattr(connection, "REQUEST_TIMEOUT_S", 1.0)
    fleets = []

    def add_fleet(*door_specs, server_count=1):
        fleets.append(LocalFleet(tmp_path / f"fleet-{len(fleets)}", door_specs or ("front",), server_count))
        return fleets[-1]

    yield add_fleet
    for fleet in fleets:
        fleet.close()


@pytest.fixture
def running_fleet(create_fleet):
    """Return a synchronised fleet with one door and two people."""
    fleet = create_fleet()
    fleet.admin.enrol_person("staff-01")
    fleet.admin.enrol_person("staff-02")
    fleet.start()
    return fleet
