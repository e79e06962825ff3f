"""`kiosk presence`: who is in view, and when each person was last seen."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import typer

from kiosk.cli import output
from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config
from kiosk.runtime.times import format_local_time

if TYPE_CHECKING:
    from kiosk.config import Config
    from kiosk.events.schema import Visitor


def show_presence(
    config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> None:
    """List who is in view and since when, and then when each other person was last seen."""
    site_config = load_config(config, overrides)
    records, is_view_known = _collect_records(site_config)
    if as_json:
        for record in records:
            output.print_json({key: _format_utc(value) for key, value in record.items()})
    elif records:
        output.print_table(
            ["person", "name", "status", "in view since", "last seen", "origin"],
            (_format_row(record, site_config) for record in records),
        )
    if not is_view_known:
        output.print_diagnostic("Who is in view is unknown: the daemon is not running, or has no frames.")
    elif not any(record["in_view"] for record in records):
        output.print_diagnostic("Nobody is in view.")


def _collect_records(config: Config) -> tuple[list[dict[str, Any]], bool]:
    from kiosk.daemon.control import ControlClient, is_daemon_running
    from kiosk.store import Store

    visitors: tuple[Visitor, ...] | None = None
    daemon_times, daemon_origin = {}, None
    if is_daemon_running(config):
        with ControlClient(config.daemon.control_socket) as client:
            presence, daemon_origin = client.get_presence(), client.health().origin
        visitors, daemon_times = presence.visitors, presence.last_seen
    now, is_view_known = datetime.now(UTC), visitors is not None
    with Store.open(config) as store, store.transaction(write=False):

        def create_record(person_id: str | None, last_seen: datetime, origin: str | None) -> dict[str, Any]:
            person = store.people.get(person_id) if person_id else None
            return {
                "person": person and person.id,
                "name": person and person.name,
                "status": person and person.get_state(now, store.people.timezone),
                "in_view": False if is_view_known else None,
                "since": None,
                "last_seen": last_seen,
                "visit": None,
                "reason": None,
                "origin": origin,
            }

        records = [
            create_record(visitor.person if visitor.is_identified else None, now, daemon_origin)
            | {"in_view": True, "since": visitor.since, "visit": visitor.visit, "reason": visitor.reason}
            for visitor in visitors or ()
        ]
        # A later source takes precedence: a camera over a recording, and the running daemon over both.
        sightings = {
            person_id: (time, origin)
            for times, origin in (
                (store.sightings.get_last_seen(is_replay=True), "replay"),
                (store.sightings.get_last_seen(), "live"),
                (daemon_times, daemon_origin),
            )
            for person_id, time in times.items()
        }
        present_ids = {record["person"] for record in records}
        absent_records = [
            create_record(person_id, *sighting)
            for person_id, sighting in sorted(sightings.items(), key=lambda item: item[1][0], reverse=True)
            if person_id not in present_ids
        ]
    return records + [record for record in absent_records if record["person"]], is_view_known


def _format_row(record: dict[str, Any], config: Config) -> list[object]:
    since, last_seen = (
        time and format_local_time(time, config.policy.timezone)
        for time in (record["since"], record["last_seen"])
    )
    person = record["person"] or f"({record['reason']})"
    return [person, record["name"], record["status"], since, last_seen, record["origin"]]


def _format_utc(value: object) -> object:
    return (
        value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        if isinstance(value, datetime)
        else value
    )


def register_commands(app: typer.Typer) -> None:
    app.command("presence")(show_presence)
