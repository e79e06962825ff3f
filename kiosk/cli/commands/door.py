"""`kiosk door`: unlock the door once, lock it down, and release a lockdown."""

from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.cli import output
from kiosk.cli.options import ConfigOption, JsonOption, ReasonOption, SetOption, load_config, require_extra

if TYPE_CHECKING:
    from kiosk.api import Site

_STATE_TEXTS = {
    True: "locked down",
    False: "not locked down",
    None: "NOT CONFIRMED; see `kiosk fleet status`",
}

FleetOption = Annotated[
    bool, typer.Option("--fleet", help="At a fleet's administering site: apply to every door.")
]

door_app = typer.Typer(help="Unlock the door once, or lock it down.", no_args_is_help=True)


def register_commands(app: typer.Typer) -> None:
    app.add_typer(door_app, name="door")


@door_app.command("unlock")
def unlock_door(
    reason: ReasonOption = "",
    override_lockdown: Annotated[
        bool, typer.Option("--override-lockdown", help="Unlock during a lockdown, which stays in force.")
    ] = False,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make the running daemon publish one grant, with the reason `operator`."""
    from kiosk import door
    from kiosk.events.schema import Origin

    config = load_config(config_file, overrides)
    try:
        event = door.unlock_door(config, reason=reason, override_lockdown=override_lockdown)
    except door.LockdownError as error:
        raise door.LockdownError(f"{error}; pass --override-lockdown to unlock once") from None
    output.print_result(event.to_dict(), f"{event.terminal}: {event.outcome} ({event.reason})", as_json)
    if event.origin is not Origin.LIVE:
        output.print_diagnostic(
            "The daemon is playing a recording, so only a bridge with --act-on-replays acts on this grant."
        )


@door_app.command("lockdown")
def start_lockdown(
    reason: ReasonOption = "",
    is_fleet_wide: FleetOption = False,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Deny everyone until `kiosk door release`. It needs no daemon, and survives restarts and restores."""
    from kiosk.api import Site

    with Site.open(load_config(config_file, overrides)) as site:
        if not site.start_lockdown(reason=reason, fleet=is_fleet_wide):
            output.print_diagnostic("The lockdown was already in force.")
        _report_doors(site, expected_lockdown=True, is_fleet_wide=is_fleet_wide, as_json=as_json)


@door_app.command("release")
def release_lockdown(
    reason: ReasonOption = "",
    is_fleet_wide: FleetOption = False,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a lockdown. Exits 1 if a door is still locked down."""
    from kiosk.api import Site

    with Site.open(load_config(config_file, overrides)) as site:
        if not site.release_lockdown(reason=reason, fleet=is_fleet_wide):
            output.print_diagnostic("No such lockdown was in force.")
        _report_doors(site, expected_lockdown=False, is_fleet_wide=is_fleet_wide, as_json=as_json)


def _report_doors(site: Site, *, expected_lockdown: bool, is_fleet_wide: bool, as_json: bool) -> None:
    """Print whether each door is locked down, and exit 1 unless each is known to have `expected_lockdown`."""
    from kiosk.store.fleet import Role

    config, store = site.config, site.store
    states: dict[str, bool | None] = {config.terminal: store.lockdown.get_active() is not None}
    if is_fleet_wide:
        with require_extra("fleet"):
            from kiosk.fleet.confirmation import wait_for_doors
        states = {
            door.door: door.lockdown if door.confirmed else None for door in wait_for_doors(config, store)
        }
    elif expected_lockdown and store.fleet.role is Role.ADMIN:
        output.print_diagnostic("This covers this door only; --fleet covers every door.")
    for door_name, state in states.items():
        output.print_result(
            {"door": door_name, "lockdown": state}, f"{door_name}: {_STATE_TEXTS[state]}", as_json
        )
    if set(states.values()) != {expected_lockdown}:
        raise typer.Exit(1)
