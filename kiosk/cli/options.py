"""Options that commands share. Usage:

def run_command(config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False):
    settings = load_config(config, overrides)
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.errors import KioskError
from kiosk.runtime.logs import configure_logging

if TYPE_CHECKING:
    from kiosk.api import Site
    from kiosk.config import Config
    from kiosk.store import Store

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        help="The site's configuration. Default: $KIOSK_CONFIG, ./kiosk.yaml, /etc/kiosk/kiosk.yaml.",
    ),
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting; may be repeated.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not prompt for confirmation.")]
ReasonOption = Annotated[str, typer.Option("--reason", metavar="TEXT", help="The reason, for the audit log.")]

# A person's details. Empty text clears one.
NameOption = Annotated[str | None, typer.Option("--name", metavar="TEXT", help="The name to show.")]
GroupsOption = Annotated[
    list[str] | None, typer.Option("--groups", "--group", metavar="A,B", help="All of the person's groups.")
]
CardOption = Annotated[str | None, typer.Option("--card", metavar="NUMBER", help="The card number.")]
ValidFromOption = Annotated[
    str | None, typer.Option("--valid-from", metavar="DATE", help="The first day, or a time.")
]
ValidUntilOption = Annotated[
    str | None, typer.Option("--valid-until", metavar="DATE", help="The last day, or a time.")
]
ConsentOption = Annotated[
    str | None, typer.Option("--consent", metavar="TEXT", help="When and how consent was given.")
]


def load_config(path: Path | None, overrides: list[str] | None) -> Config:
    """Load the site's configuration, and configure logging from it."""
    from kiosk.config import load_config as load_config_file

    config = load_config_file(path, overrides or ())
    configure_logging(config.log.level, config.log.format)
    return config


def open_site(path: Path | None, overrides: list[str] | None) -> Site:
    from kiosk.api import Site

    return Site.open(load_config(path, overrides))


def open_store(path: Path | None, overrides: list[str] | None) -> Store:
    from kiosk.store import Store

    return Store.open(load_config(path, overrides))


def require_confirmation(consequence: str, is_confirmed: bool) -> None:
    """Prompt unless `is_confirmed`. Raise KioskError if standard input is not a terminal."""
    if not is_confirmed:
        if not sys.stdin.isatty():
            raise KioskError(f"{consequence}; confirm it with --yes")
        typer.confirm(f"{consequence[0].upper()}{consequence[1:]}. Continue?", abort=True, err=True)


@contextmanager
def require_extra(name: str) -> Iterator[None]:
    """Convert a failed import in the block to a KioskError that says to install the extra `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        instruction = f"install kiosk again with its {name} extra, as in: pip install '.[{name}]'"
        raise KioskError(f"{error.name} is missing; {instruction}") from None
