"""The status of each door, computed from the reports that this site has stored."""

import time
from dataclasses import dataclass, replace

from kiosk.config import Config
from kiosk.decisions import Mode
from kiosk.events.schema import Origin, State
from kiosk.fleet.keys import Credential
from kiosk.fleet.reports import (
    HAS_DAEMON_KEY,
    MAX_HELD_KEYS,
    NOT_RUNNING,
    PROTOCOL_VERSION,
    REPORT_INTERVAL_S,
    Report,
    StoredReport,
)
from kiosk.policy import Policy
from kiosk.store import Store
from kiosk.store.fleet import Member, Role

REPORT_TIMEOUT_S = 3 * REPORT_INTERVAL_S
_REMOVED_MESSAGE = "was removed from the fleet; `kiosk fleet leave` deletes its copy of the list"
_REPLAY_STATE = "playing a recording"


@dataclass(frozen=True, slots=True)
class DoorStatus:
    """The field names are the columns and JSON keys of `kiosk fleet status`."""

    door: str
    groups: tuple[str, ...]
    problem: str | None
    daemon: str | None = None
    origin: Origin | None = None  # of the daemon's frames
    lockdown: bool | None = None  # None if unknown
    confirmed: bool | None = None  # whether it has every change; known only at the administering site
    heard_s: float | None = None  # the age of the last report
    people: int | None = None
    changes_behind: int | None = None  # known only at the administering site
    rows_waiting: int | None = None
    refused: int | None = None
    barred_here: tuple[str, ...] = ()  # revoked or erased at that door, but not on the list

    @property
    def is_reporting(self) -> bool:
        return self.heard_s is not None and abs(self.heard_s) <= REPORT_TIMEOUT_S


def list_door_statuses(config: Config, store: Store) -> list[DoorStatus]:
    """Return the status of every door at the administering site, and only the local status at a door."""
    fleet = store.fleet
    with store.transaction(write=False):
        local_status = get_local_status(config, store)
        if fleet.role is not Role.ADMIN:
            return [_add_daemon_error(local_status)]
        # An administering site need not be a door itself.
        if local_status.daemon != NOT_RUNNING or (
            config.mode is Mode.DOOR and fleet.get_value(HAS_DAEMON_KEY)
        ):
            local_status = _add_daemon_error(local_status)
        digest, local_id = fleet.compute_digest(), fleet.get_value("member")
        statuses = [
            _add_daemon_error(_build_remote_status(store, member_id, door, digest))
            for member_id, door in fleet.rules.members.items()
            if not door.removed and member_id != local_id
        ]
    return sorted([local_status, *statuses], key=lambda status: status.door)


def get_local_status(config: Config, store: Store) -> DoorStatus:
    """Return this site's status. Its `problem` covers replication only, not the daemon."""
    fleet, credential = store.fleet, Credential.load(store.fleet)
    with store.transaction(write=False):
        door = fleet.rules.members.get(credential.member, Member(name=credential.name, groups=()))
        status = _build_status(door, StoredReport.load(fleet, credential.member), "here")
        status = replace(status, lockdown=store.lockdown.get_active() is not None)
        if fleet.role is Role.ADMIN:
            pending_count = fleet.count_changes_after(fleet.get_latest_version())
            status = replace(status, confirmed=True, changes_behind=pending_count)
        local_error = _REMOVED_MESSAGE if door.removed else Policy(config, store).get_staleness_message()
        status = replace(status, problem=local_error or status.problem)
        return _add_barred_people(status, store, fleet.list_held_keys(MAX_HELD_KEYS))


def _build_status(door: Member, stored_report: StoredReport | None, location: str) -> DoorStatus:
    question = f"is `kiosk fleet run` running {location}?"
    if stored_report is None:
        return DoorStatus(door.name, door.groups, f"has never reported; {question}")
    report = stored_report.report
    is_replaying = report.origin is Origin.REPLAY and report.daemon == State.READY
    status = DoorStatus(
        door=door.name,
        groups=door.groups,
        problem=report.problem,
        daemon=_REPLAY_STATE if is_replaying else report.daemon,
        origin=report.origin,
        lockdown=report.lockdown,
        heard_s=round(time.time() - stored_report.time_s, 1),
        people=report.people,
        rows_waiting=report.rows_waiting,
        refused=report.refused,
    )
    return status if status.is_reporting else replace(status, problem=f"is silent; {question}")


def _build_remote_status(store: Store, member_id: str, door: Member, digest: str) -> DoorStatus:
    fleet, stored_report = store.fleet, StoredReport.load(store.fleet, member_id)
    status = _build_status(door, stored_report, "there")
    if stored_report is None:
        return replace(status, confirmed=False)
    report, latest_version = stored_report.report, fleet.get_latest_version()
    missing_count = fleet.count_changes_after(report.newest)
    is_confirmed = not missing_count and _has_list(report, digest, latest_version)
    status = replace(status, changes_behind=missing_count, confirmed=is_confirmed)
    if report.newest > latest_version:
        status = _add_error(status, "has a later list than this site; see `kiosk fleet reissue --help`")
    elif not is_confirmed:
        status = _add_error(status, "has not confirmed the latest changes")
    if report.protocol < PROTOCOL_VERSION:
        # Such a door enforces the fleet's lockdown too; see `Record.suspended_members`.
        status = replace(status, lockdown=fleet.rules.lockdown is not None if is_confirmed else None)
        status = _add_error(status, "runs an older kiosk, which denies passes and validity times; upgrade it")
    return _add_barred_people(status, store, report.held)


def _has_list(report: Report, digest: str, latest_version: int) -> bool:
    return report.digest == digest if report.digest else report.newest == latest_version


def _add_barred_people(status: DoorStatus, store: Store, held_keys: list[str]) -> DoorStatus:
    person_ids = tuple(sorted(filter(None, (store.people.get_id(bytes.fromhex(key)) for key in held_keys))))
    if not held_keys:
        return status
    error_message = "has a revocation that the list lacks, or an erasure to repeat at the administering site"
    return _add_error(replace(status, barred_here=person_ids), error_message)


def _add_daemon_error(status: DoorStatus) -> DoorStatus:
    if status.daemon in (None, State.READY, State.LIST_STALE):  # a stale list is reported already
        return status
    return _add_error(status, f"daemon: {status.daemon}")


def _add_error(status: DoorStatus, error_message: str) -> DoorStatus:
    return replace(status, problem="; ".join(filter(None, [status.problem, error_message])))
