"""`kiosk identify`: one decision for each still."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config
from kiosk.cli.output import print_diagnostic, print_json, print_line, track_progress
from kiosk.errors import KioskError

if TYPE_CHECKING:
    from kiosk.events.schema import DecisionEvent
    from kiosk.frames import Frame

MAX_PRINTED_SCORES = 5


@dataclass(frozen=True, slots=True)
class _Still:
    file: str
    load_frame: Callable[[], Frame]


def identify_stills(
    photos: Annotated[list[Path] | None, typer.Argument(metavar="[PHOTO]...")] = None,
    manifest: Annotated[Path | None, typer.Option(metavar="CSV", help="Stills, with depth if any.")] = None,
    include_scores: Annotated[bool, typer.Option("--scores", help="Add each person's score.")] = False,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide on stills as the daemon would. Nothing is published or audited. A grant needs depth."""
    if not photos and not manifest:
        raise KioskError("nothing to identify; give PHOTO arguments or --manifest CSV")
    config = load_config(config_file, overrides)
    from kiosk.api import Site
    from kiosk.daemon.setup import limit_thread_pools
    from kiosk.events.factory import EventFactory
    from kiosk.events.schema import Origin

    stills, unreadable_count = _list_stills(photos or [], manifest), 0
    event_factory = EventFactory(config.terminal, Origin.REPLAY, config.events.grant_life_s)
    limit_thread_pools()
    with Site.open(config) as site:
        for still in track_progress(stills, "Identifying", len(stills)):
            try:
                frame = still.load_frame()
            except KioskError as error:
                unreadable_count += 1
                print_diagnostic(f"error: {error}")
                if as_json:  # The output must have one line for each input row.
                    denial = {"outcome": "denied", "reason": None, "person": None, "score": None}
                    print_json(denial | {"file": still.file, "error": str(error)})
                continue
            decision = site.identify_person(frame, scores=include_scores)
            _print_decision(still, event_factory.create_decision(decision, datetime.now(UTC)), as_json)
    if unreadable_count:
        raise typer.Exit(2 if unreadable_count == len(stills) else 1)


def _list_stills(photos: list[Path], manifest: Path | None) -> list[_Still]:
    from kiosk.sources.manifest import read_manifest
    from kiosk.sources.stills import read_photo

    rows = read_manifest(manifest) if manifest else []
    return [
        *(_Still(str(path), partial(read_photo, path)) for path in photos),
        *(_Still(row.fields["color"], row.load_frame) for row in rows),
    ]


def _print_decision(still: _Still, event: DecisionEvent, as_json: bool) -> None:
    from kiosk.events.formatting import format_event

    if as_json:
        print_json(event.to_dict() | {"file": still.file})
        return
    print_line(f"{still.file}  {format_event(event)}")
    for person, score in sorted((event.scores or {}).items(), key=lambda item: -item[1])[:MAX_PRINTED_SCORES]:
        print_line(f"  {score:7.2f}  {person}")


def register_commands(app: typer.Typer) -> None:
    app.command("identify")(identify_stills)
