"""`kiosk lockout`: list and lift lockouts."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from kiosk.cli import output
from kiosk.cli.options import ConfigOption, JsonOption, ReasonOption, SetOption, open_store
from kiosk.runtime.times import format_local_time

lockout_app = typer.Typer(
    help="See and lift lockouts after repeated spoofs or failures.", no_args_is_help=True
)


def register_commands(app: typer.Typer) -> None:
    app.add_typer(lockout_app, name="lockout")


@lockout_app.command("list")
def list_lockouts(
    config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> None:
    """List the lockouts in force."""
    with open_store(config, overrides) as store:
        now = datetime.now(UTC)
        live_lockouts = store.lockouts.get_active(now)
        lockouts = store.lockouts.get_active(now, is_replay=True) | live_lockouts
        escalations, zone = store.escalations.get_active(now, is_replay=True), store.people.timezone
    for person, expiry in lockouts.items():
        expiry_text = f"{expiry:%Y-%m-%dT%H:%M:%SZ}"
        origin, scope = ("live", "") if person in live_lockouts else ("replay", ", for recordings only")
        text = f"{person or 'The door'}: locked until {format_local_time(expiry, zone)}{scope}"
        output.print_result({"person": person, "until": expiry_text, "origin": origin}, text, as_json)
    if not lockouts:
        output.print_diagnostic("No lockout is in force.")
    for person, expiry in escalations.items():
        output.print_diagnostic(f"{person or 'The door'}: escalated until {format_local_time(expiry, zone)}")


@lockout_app.command("lift")
def lift_lockouts(
    person: Annotated[str | None, typer.Argument(metavar="[PERSON]", help="Default: every lockout.")] = None,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Lift one person's lockout or escalation, or all of them with the door's."""
    with open_store(config, overrides) as store:
        lockouts = store.lockouts.get_active(datetime.now(UTC), is_replay=True)
        escalations = store.escalations.get_active(datetime.now(UTC), is_replay=True)
        active_ids = (lockouts | escalations).keys()
        lifted_ids = active_ids & {store.people.get_required(person).id} if person else active_ids
        for person_id in lifted_ids:
            if person_id in lockouts:
                store.lockouts.lift_lockout(person_id, reason)
            if person_id in escalations:
                store.escalations.lift_escalation(person_id, reason)
            output.print_result(
                {"person": person_id, "result": "lifted"}, f"{person_id or 'The door'}: lifted", as_json
            )
    if not lifted_ids:
        output.print_diagnostic("There was no such lockout.")
    if person and None in lockouts:
        output.print_diagnostic("The whole door is still locked; lift that with `kiosk lockout lift`.")
