"""`kiosk fleet`: one list of people for many doors."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kiosk.cli import output
from kiosk.cli.confirmation import edit_store
from kiosk.cli.options import (
    ConfigOption,
    JsonOption,
    SetOption,
    YesOption,
    load_config,
    open_store,
    require_confirmation,
    require_extra,
)

OutputDirectoryArgument = Annotated[
    Path, typer.Argument(metavar="DIR", help="Output directory for the servers' files and credentials.")
]
DoorNameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The door's name.")]
_DOOR_HELP = "A door, and the groups that may use it. Default: everyone."
_START_INSTRUCTIONS = (
    "Run `nats-server -c nats.conf` in each server's directory, `kiosk fleet join FILE` at each door,"
    " and `kiosk fleet run` at every site. Then `kiosk backup` here: this store holds the fleet's key."
)
_RESTART_INSTRUCTIONS = "Copy the new nats.conf to each server, and restart them one at a time."

fleet_app = typer.Typer(help="Share one list of people between many doors.", no_args_is_help=True)


def register_commands(app: typer.Typer) -> None:
    app.add_typer(fleet_app, name="fleet")


@fleet_app.callback()
def _require_fleet_extra() -> None:
    with require_extra("fleet"):
        import kiosk.fleet.connection  # noqa: F401


@fleet_app.command("init")
def create_fleet(
    output_directory: OutputDirectoryArgument,
    servers: Annotated[
        list[str], typer.Option("--server", metavar="HOST[:PORT]", help="Once, or three times for a cluster.")
    ],
    door_specs: Annotated[
        list[str] | None, typer.Option("--door", metavar="NAME[=A,B]", help=_DOOR_HELP)
    ] = None,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make this site administer a new fleet; write the servers' files and the doors' credentials."""
    from kiosk.fleet import setup

    with open_store(config_file, overrides) as store:
        paths = setup.create_fleet(store, output_directory, servers, door_specs or ())
    _print_written_files(paths, _START_INSTRUCTIONS, as_json)


@fleet_app.command("join")
def join_fleet(
    credential_file: Annotated[Path, typer.Argument(metavar="FILE", help="The door's credential.")],
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make this site a door of a fleet. It grants nothing until it has loaded the list."""
    from kiosk.fleet import setup

    with open_store(config_file, overrides) as store:
        name = setup.join_fleet(store, credential_file).name
    message = f"Joined as {name}. Delete {credential_file}, and start `kiosk fleet run`."
    output.print_result({"door": name}, message, as_json)


@fleet_app.command("leave")
def leave_fleet(
    is_confirmed: YesOption = False,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove this site from its fleet. A door deletes its copy of the list, and keeps its audit log.

    The administering site leaves last, and keeps its people.
    """
    from kiosk.fleet import setup
    from kiosk.fleet.keys import Credential
    from kiosk.store.fleet import Role

    with open_store(config_file, overrides) as store:
        name = Credential.load(store.fleet).name
        deleted_data = "every person at this door" if store.fleet.role is Role.DOOR else "the fleet's keys"
        require_confirmation(f"leaving deletes {deleted_data}", is_confirmed)
        setup.leave_fleet(store)
    output.print_result({"door": name, "result": "left"}, f"{name}: left the fleet", as_json)


@fleet_app.command("run")
def run_member(config_file: ConfigOption = None, overrides: SetOption = None) -> None:
    """Synchronise this site with its fleet, until stopped."""
    import kiosk.config
    from kiosk.fleet import serve

    load_config(config_file, overrides)  # also configures logging, which a reload must not repeat
    serve.run_member(lambda: kiosk.config.load_config(config_file, overrides or ()))


@fleet_app.command("status")
def show_status(
    config_file: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> None:
    """Show each door's health and replication lag. Exits 1 if any door's `problem` is set."""
    from kiosk.fleet.status import list_door_statuses
    from kiosk.store import Store

    config = load_config(config_file, overrides)
    with Store.open(config) as store:
        statuses = [asdict(status) for status in list_door_statuses(config, store)]
    if as_json:
        for status in statuses:
            output.print_json(status)
    else:
        columns = sorted(statuses[0], key=lambda column: column == "problem")
        rows = ([status[column] for column in columns] for status in statuses)
        output.print_table(
            columns, ([",".join(cell) if isinstance(cell, tuple) else cell for cell in row] for row in rows)
        )
    if any(status["problem"] for status in statuses):
        raise typer.Exit(1)


@fleet_app.command("add-door")
def add_doors(
    output_directory: OutputDirectoryArgument,
    door_specs: Annotated[list[str], typer.Argument(metavar="NAME[=A,B]...", help=_DOOR_HELP)],
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write credentials for more doors, and regenerate the servers' files."""
    from kiosk.fleet import setup

    with open_store(config_file, overrides) as store:
        paths = setup.add_doors(store, output_directory, door_specs)
    _print_written_files(paths, _RESTART_INSTRUCTIONS, as_json)


@fleet_app.command("set-door")
def set_door_groups(
    name: DoorNameArgument,
    groups: Annotated[list[str], typer.Option("--groups", "--group", metavar="A,B", help="Or `everyone`.")],
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set the groups that may use a door."""
    from kiosk.fleet import setup

    with edit_store(load_config(config_file, overrides)) as store:
        setup.set_door_groups(store, name, ",".join(groups))
        output.print_result({"door": name, "result": "updated"}, f"{name}: updated", as_json)


@fleet_app.command("remove-door")
def remove_door(
    output_directory: OutputDirectoryArgument,
    name: DoorNameArgument,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a door from the fleet, and regenerate the servers' files."""
    from kiosk.fleet import setup

    with open_store(config_file, overrides) as store:
        paths = setup.remove_door(store, output_directory, name)
    _print_written_files(paths, _RESTART_INSTRUCTIONS, as_json)
    output.print_diagnostic(
        f"warning: {name} cannot confirm its removal; if cut off, it grants for fleet.max_offline_hours"
    )


@fleet_app.command("files")
def write_files(
    output_directory: OutputDirectoryArgument,
    door_names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="The doors whose credentials to write.")
    ] = None,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the servers' files again, as after an upgrade, and credentials that were lost unused."""
    from kiosk.fleet import setup

    with open_store(config_file, overrides) as store:
        paths = setup.write_files(store, output_directory, door_names or ())
    _print_written_files(paths, _RESTART_INSTRUCTIONS, as_json)


@fleet_app.command("rekey")
def rotate_keys(
    output_directory: OutputDirectoryArgument,
    servers: Annotated[
        list[str] | None, typer.Option("--server", metavar="HOST[:PORT]", help="Default: the current ones.")
    ] = None,
    is_confirmed: YesOption = False,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace the fleet's keys, and optionally its servers; regenerate every server's and door's files."""
    from kiosk.fleet import setup

    with open_store(config_file, overrides) as store:
        setup.require_admin(store)
        require_confirmation("new keys disconnect every door until it joins again", is_confirmed)
        paths = setup.rotate_keys(store, output_directory, servers or ())
    instructions = f"Stop the old servers and delete their directories, data included. {_START_INSTRUCTIONS}"
    _print_written_files(paths, instructions, as_json)


@fleet_app.command("reissue")
def reissue_list(
    config_file: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> None:
    """Make this site's list authoritative, after both it and the servers were restored from backups.

    Doors erase the people enrolled since the backup, and keep the revocations and erasures that they have.
    """
    from kiosk.fleet import setup

    with open_store(config_file, overrides) as store:
        setup.reissue_list(store)
    message = "Reissued. Erase the people that `kiosk fleet status` then lists in barred_here."
    output.print_result({"result": "reissued"}, message, as_json)


def _print_written_files(paths: list[Path], instructions: str, as_json: bool) -> None:
    for path in paths:
        output.print_result({"file": path}, f"Wrote {path}", as_json)
    output.print_diagnostic(instructions)
