"""kiosk people"""

import json
from contextlib import nullcontext
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.cli import output, people_changes
from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config, open_site, open_store
from kiosk.runtime.times import format_local_time

if TYPE_CHECKING:
    from kiosk.config import Config
    from kiosk.store import Person, Store

PersonArgument = Annotated[str, typer.Argument(metavar="PERSON", help="The person's id.")]

people_app = typer.Typer(help="List, change, revoke and erase enrolled people.", no_args_is_help=True)


def register_commands(app: typer.Typer) -> None:
    app.add_typer(people_app, name="people")


@people_app.command("list")
def list_people(
    config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> None:
    """List everyone who is enrolled."""
    with open_site(config, overrides) as site, site.store.transaction(write=False):
        face_counts = site.store.faces.count_by_person()
        people, zone = site.list_people(), site.config.policy.timezone
        records = [_create_record(person, face_counts[person.id], zone) for person in people]
    if as_json:
        for record in records:
            output.print_json(record)
    elif records:
        columns = (
            "person",
            "name",
            "groups",
            "card",
            "valid_from",
            "valid_until",
            "revoked",
            "faces",
            "state",
        )
        output.print_table(
            columns, ([_format_cell(record[column]) for column in columns] for record in records)
        )
    else:
        output.print_diagnostic("No person is enrolled yet; see `kiosk enroll --help`.")


@people_app.command("show")
def show_person(
    person: PersonArgument,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show one person's record, and the hours at which they may enter."""
    settings = load_config(config, overrides)
    with open_store(config, overrides) as store:
        stored_person = store.people.get_required(person)
        face_count = len(store.faces.get_origins(stored_person.id))
        record = _create_record(stored_person, face_count, store.people.timezone)
        record |= {"revision": stored_person.revision, **_describe_hours(stored_person, settings, store)}
    if as_json:
        output.print_json(record)
    else:
        record["enrolled"] = format_local_time(stored_person.enrolled, settings.policy.timezone)
        record |= {name: "never" for name in ("hours", "fleet_hours") if record.get(name) == []}
        output.print_table(
            ("field", "value"), ((name, _format_cell(value)) for name, value in record.items())
        )


people_app.command("set")(people_changes.set_details)
people_app.command("pass")(people_changes.issue_pass)
people_app.command("revoke")(people_changes.revoke_people)
people_app.command("restore")(people_changes.reinstate_people)
people_app.command("erase")(people_changes.erase_people)


@people_app.command("export")
def export_person(
    person: PersonArgument,
    output_path: Annotated[
        Path | None, typer.Argument(metavar="[OUT.json]", help="Default: standard output.")
    ] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Export all stored data about a person, unencrypted."""
    from kiosk.runtime.outputs import write_output
    from kiosk.store.audit import Action
    from kiosk.store.export import export_personal_data

    # The file is created first, so that a refused export is not recorded in the audit log.
    with (
        open_store(config, overrides) as store,
        write_output(output_path) if output_path else nullcontext() as temporary_path,
    ):
        data = export_personal_data(store, person)
        store.audit.record_change(Action.EXPORT, store.people.get_subject(person))
        if temporary_path is None:
            output.print_json(data)
            return
        temporary_path.write_text(json.dumps(data, indent=2, ensure_ascii=False), encoding="utf-8")
    output.print_result(
        {"person": data["person"], "file": output_path},
        f"Wrote {output_path}. It contains the person's face.",
        as_json,
    )


def _create_record(person: Person, face_count: int, zone: tzinfo | None) -> dict[str, object]:
    state = person.get_state(datetime.now(UTC), zone)
    is_waiting = state == "active" and not face_count
    return person.to_record() | {"faces": face_count, "state": "waiting" if is_waiting else state}


def _describe_hours(person: Person, config: Config, store: Store) -> dict[str, object]:
    """Return the hours of this site's schedules and, in a fleet, those of the fleet at each door."""
    from kiosk.policy.advice import list_effective_hours
    from kiosk.policy.schedules import restrict_to_door

    zone = config.policy.timezone or datetime.now().astimezone().tzinfo
    record: dict[str, object] = {"hours": list_effective_hours(person, config.policy), "timezone": str(zone)}
    if store.fleet.role:
        rules = store.fleet.rules
        record["fleet_hours"] = [
            f"{door.name}: {window}"
            for door in rules.members.values()
            if (admitted_person := restrict_to_door(person, door))
            for window in list_effective_hours(admitted_person, rules.hours)
        ]
    return record


def _format_cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list) else value
