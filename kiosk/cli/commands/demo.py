"""`kiosk demo`: the whole product, with no camera."""

import signal
from contextlib import closing, suppress
from itertools import cycle
from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.cli.options import JsonOption
from kiosk.cli.output import print_diagnostic, print_json, print_line

if TYPE_CHECKING:
    from kiosk.events.schema import DecisionEvent

# Rows are printed as decisions arrive, so the widths are fixed.
ROW_FORMAT = "{:21}{:9}{:9}{:10}{:>6}  {}"


def show_demo(
    web: Annotated[bool, typer.Option("--web", help="Serve the console, and go on until Ctrl-C.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The console's port.")] = 8080,
    as_json: JsonOption = False,
) -> None:
    """Run the real daemon on simulated visitors, in a temporary site. Needs no camera or download."""
    from kiosk.cli.demo import VISITORS, run_demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemon and site are cleaned up
    descriptions = cycle(visitor.description for visitor in VISITORS)
    reasons: list[str] = []
    with suppress(KeyboardInterrupt), closing(run_demo(print_diagnostic, port if web else None)) as events:
        for event in events:
            if as_json:
                print_json(event.to_dict())
            else:
                _print_row(next(descriptions), event, is_first=not reasons)
            reasons.append(event.reason)
    if not web and reasons != [visitor.expected_reason for visitor in VISITORS]:
        print_diagnostic("The decisions differ from the expected ones.")
        raise typer.Exit(1)


def _print_row(visitor: str, event: DecisionEvent, is_first: bool) -> None:
    if is_first:
        print_line("")
        print_line(ROW_FORMAT.format("simulated visitor", "outcome", "reason", "person", "score", "liveness"))
    score = "-" if event.score is None else f"{event.score:.1f}"
    print_line(
        ROW_FORMAT.format(visitor, event.outcome, event.reason, event.person or "-", score, event.liveness)
    )


def register_commands(app: typer.Typer) -> None:
    app.command("demo")(show_demo)
