"""kiosk init"""

from pathlib import Path
from typing import Annotated

import typer

from kiosk.cli import output
from kiosk.cli.options import JsonOption
from kiosk.errors import KioskError


def register_commands(app: typer.Typer) -> None:
    app.command("init")(init_site)


def init_site(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The site directory; created if missing.")],
    offline: Annotated[bool, typer.Option("--offline", help="Do not download the models.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Create a site: a configuration, a key and an empty store."""
    from kiosk.api import Site
    from kiosk.cli.commands.models import pull_with_progress

    with Site.create(directory, offline=True) as site:  # the models are pulled below, with a progress bar
        config, config_file = site.config, site.config.file
    if as_json:
        output.print_json(
            {"config": config_file, "store": config.store.path, "key_file": config.store.key_file}
        )
    else:
        output.print_line(f"Created {config_file}, a key and an empty store.")
        output.print_line(
            f"Keep a copy of {config.store.key_file} somewhere safe: no backup opens without it."
        )
    if not offline:
        try:
            pull_with_progress(config.models)
        except (KioskError, OSError) as error:
            output.print_diagnostic(f"warning: the models were not installed: {error}")
            output.print_diagnostic("The site works without them; `kiosk models pull` adds them later.")
