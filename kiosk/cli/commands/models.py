"""`kiosk models`: install the network's weights."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config
from kiosk.cli.output import print_json, print_line


def register_commands(app: typer.Typer) -> None:
    models = typer.Typer(help="Manage the learned models.", no_args_is_help=True)
    models.command("pull")(pull_models)
    app.add_typer(models, name="models")


def pull_models(
    source_directory: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="A directory with the publishers' two files."),
    ] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Install or repair the models, from their publisher or from a directory."""
    directory = load_config(config, overrides).models
    pull_with_progress(directory, source_directory)
    if as_json:
        print_json({"installed": True, "folder": directory})
    else:
        print_line(f"The models are installed in {directory}. A running daemon uses them after a restart.")


def pull_with_progress(directory: Path, source_directory: Path | None = None) -> None:
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    from kiosk.models import install

    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as progress:
        task = progress.add_task("Models", total=install.TOTAL_BYTES)
        install.pull_models(
            directory, source_directory, lambda byte_count: progress.advance(task, byte_count)
        )
