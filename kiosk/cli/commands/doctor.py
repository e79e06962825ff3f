"""`kiosk doctor`: diagnostic checks of an installation."""

from dataclasses import asdict
from typing import Annotated

import typer

from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config
from kiosk.cli.output import print_json, print_line


def check_installation(
    source: Annotated[
        str | None, typer.Option(help="Check this source instead of the site's camera.")
    ] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the site, the machine and the camera, with a remedy for each fault. Exits 1 if a check fails."""
    site_config = load_config(config, overrides)
    from kiosk.doctor import run_checks
    from kiosk.doctor.findings import CheckStatus

    has_failed = False
    for finding in run_checks(site_config, source):
        has_failed |= finding.status is CheckStatus.FAILED
        if as_json:
            print_json(asdict(finding))
            continue
        print_line(f"{finding.status:8} {finding.check:13} {finding.detail}")
        if finding.remedy:
            print_line(f"{'':22} -> {finding.remedy}")
    if has_failed:
        raise typer.Exit(1)


def register_commands(app: typer.Typer) -> None:
    app.command("doctor")(check_installation)
