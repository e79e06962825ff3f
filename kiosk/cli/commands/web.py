"""`kiosk web`: the console's tokens and its standalone server."""

from typing import Annotated

import typer

from kiosk.cli import output
from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config
from kiosk.console.access.roles import Role
from kiosk.errors import KioskError
from kiosk.runtime.times import format_local_time

web_app = typer.Typer(help="Tokens for the console, the door screen and /metrics.", no_args_is_help=True)


def register_commands(app: typer.Typer) -> None:
    app.add_typer(web_app, name="web")


@web_app.command("token")
def issue_token(
    role: Annotated[Role, typer.Argument(case_sensitive=False, help="The token's role.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The token's name. Default: the role.")
    ] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a token and print it once. It replaces any token with the same name."""
    from kiosk.console.access.credentials import CredentialStore

    settings, name = load_config(config, overrides), role if name is None else name
    secret = CredentialStore(settings).issue_token(name, role)
    output.print_result({"name": name, "role": role, "token": secret}, secret, as_json)
    usage_hint = f"Use it at {settings.web.url}" if settings.web.port else "Set web.port to serve the console"
    output.print_diagnostic(f"This token cannot be shown again. {usage_hint}")


@web_app.command("list")
def list_credentials(
    config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> None:
    """List the tokens' names, roles and creation times."""
    from kiosk.console.access.credentials import CredentialStore

    columns = ("name", "role", "created")
    settings = load_config(config, overrides)
    credentials = CredentialStore(settings).list_credentials()
    rows = [
        (
            credential.name,
            credential.role,
            f"{credential.created:%Y-%m-%dT%H:%M:%SZ}"
            if as_json
            else format_local_time(credential.created, settings.policy.timezone),
        )
        for credential in credentials
    ]
    if as_json:
        for row in rows:
            output.print_json(dict(zip(columns, row, strict=True)))
    elif rows:
        output.print_table(columns, rows)
    else:
        output.print_diagnostic("There is no token yet; see `kiosk web token --help`.")


@web_app.command("revoke")
def revoke_token(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `kiosk web list` shows it.")],
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Revoke a token, and sign out the browsers that used it."""
    from kiosk.console.access.credentials import CredentialStore

    CredentialStore(load_config(config, overrides)).revoke_token(name)
    output.print_result({"name": name, "result": "revoked"}, f"{name}: revoked", as_json)


@web_app.command("serve")
def serve_console(
    is_supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
    config: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Serve the console without a daemon. `kiosk run` starts it automatically when web.port is set."""
    from kiosk.console.listener import check_servable
    from kiosk.console.supervisor import exit_with_supervisor

    if is_supervised:
        exit_with_supervisor()
    settings = load_config(config, overrides)
    if settings.web.port is None:
        raise KioskError("web.port is not set; add it to the configuration, or pass --set web.port=8080")
    check_servable(settings.web)

    from kiosk.console import server

    server.run_server(settings, lambda: load_config(config, overrides))
