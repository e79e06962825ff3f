"""A door's status report, and the administering site's receipt, which carries the list's digest."""

from typing import Annotated, Self

from pydantic import Field

from kiosk.events.schema import Origin
from kiosk.fleet.keys import WireModel
from kiosk.store.fleet import FleetState

REPORT_INTERVAL_S = 15.0
MAX_HELD_KEYS = 100
PROTOCOL_VERSION = 2  # 2 added lockdowns, validity times, visitor passes and the report's digest
HAS_DAEMON_KEY = "has daemon"  # set once a daemon has run at this site
NOT_RUNNING = "not running"
NOT_ANSWERING = "not answering"


class Report(WireModel, frozen=True):
    nonce: str = Field(max_length=32)
    daemon: str = Field(max_length=100)  # the daemon's state, NOT_RUNNING or NOT_ANSWERING
    problem: str | None = Field(max_length=500)
    newest: int = Field(ge=0, lt=2**63)  # the highest record version
    people: int
    rows_waiting: int
    refused: int  # the count of rejected records since the process started
    # The keys of the people who are revoked or erased only at this door.
    held: list[Annotated[str, Field(pattern="^[0-9a-f]{32}$")]] = Field(max_length=MAX_HELD_KEYS)
    # A door with protocol version 1 sends none of these.
    protocol: int = 1
    origin: Origin | None = None  # of the daemon's frames
    lockdown: bool | None = None
    digest: str | None = Field(default=None, max_length=64)  # of the door's copy of the list


class Receipt(WireModel, frozen=True):
    """Signed with the report's nonce as context, so it attests the list's state after the door's request."""

    digest: str | None  # None while changes are unpublished
    position: int  # of the bucket's last record


class StoredReport(WireModel, frozen=True):
    """A report with the time at which it was saved, for `kiosk fleet status`."""

    time_s: float
    report: Report

    @classmethod
    def load(cls, fleet: FleetState, member_id: str) -> Self | None:
        report_json = fleet.get_value(f"report {member_id}")
        return cls.model_validate_json(report_json) if report_json else None

    def save(self, fleet: FleetState, member_id: str) -> None:
        fleet.set_value(f"report {member_id}", self.model_dump_json())
