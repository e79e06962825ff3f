"""`kiosk service`: the daemon under systemd."""

from pathlib import Path
from typing import Annotated

import typer

from kiosk.cli.options import JsonOption
from kiosk.cli.output import print_json, print_line


def install_service(
    name: Annotated[str | None, typer.Option(help="Add one of several cameras, as kiosk@NAME.")] = None,
    serial: Annotated[str | None, typer.Option(help="The camera's serial number.")] = None,
    root: Annotated[Path, typer.Option(help="Install into a mounted image or staging directory.")] = Path(
        "/"
    ),
    as_json: JsonOption = False,
) -> None:
    """Install the units, the udev rule and the service's user, and create a site if there is none."""
    from kiosk.service import install as installer

    installation = installer.install_service(root, name, serial)
    if as_json:
        print_json({"unit": installation.unit, "config": installation.config_file})
        return
    option = f" --config {installer.CONFIG_DIRECTORY / installation.config_file.name}" if name else ""
    print_line(
        f"Installed {installation.unit}.service, configured by {installation.config_file}. Next, as root:"
    )
    print_line(f"  kiosk models pull{option}")
    print_line(f"  kiosk doctor{option}")
    print_line(f"  systemctl enable --now {installation.unit}")
    print_line(
        f"Keep a copy of {installer.CONFIG_DIRECTORY}/store.key somewhere safe: no backup opens without it."
    )


def register_commands(app: typer.Typer) -> None:
    service = typer.Typer(help="Run the daemon under systemd.", no_args_is_help=True)
    service.command("install")(install_service)
    app.add_typer(service, name="service")
