"""`kiosk replay`: a recording as a regression test."""

from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config
from kiosk.cli.output import print_diagnostic, print_json, print_line
from kiosk.errors import KioskError

if TYPE_CHECKING:
    from kiosk.config import Config
    from kiosk.events.schema import DecisionEvent
    from kiosk.replay.expectations import Comparison


def replay_recording(
    recording: Annotated[str, typer.Argument(help="A recording, a video file or sim:SCENE.")],
    expect: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Exit 1 unless these decisions result.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Write the --expect file instead.")] = False,
    tolerance: Annotated[float, typer.Option(min=0, help="The maximum difference in a score.")] = 0.05,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the comparison as JUnit XML.")
    ] = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(help="Inject a fault: drop:10-20, freeze:30-, no-depth:5%. May be repeated."),
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When the recording began, for schedules.")
    ] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the decisions on a recording, the same on every run. Nothing is published or audited."""
    if (update or junit) and not expect:
        raise KioskError("--update and --junit need --expect FILE")
    if not tolerance >= 0:
        raise KioskError("--tolerance must be a number")
    site_config = load_config(config, overrides)
    from kiosk.replay.expectations import EXPECTED_DECISIONS, compare_decisions, read_expected, write_expected
    from kiosk.replay.junit import JUNIT_REPORT, write_junit
    from kiosk.runtime.outputs import write_output

    # Read even when updating: a file with other content must not be overwritten.
    expected = read_expected(expect) if expect and (expect.exists() or not update) else []
    start = _parse_start_time(at, site_config)
    with ExitStack() as outputs:
        # Created first, so that an invalid path fails before the replay runs.
        expected_draft, junit_draft = (
            path and outputs.enter_context(write_output(path, replaces=kind, mode=0o644))
            for path, kind in ((expect if update else None, EXPECTED_DECISIONS), (junit, JUNIT_REPORT))
        )
        decisions = _run_replay(site_config, recording, fault or [], start, as_json)
        if not expect:
            return
        if expected_draft:
            write_expected(expected_draft, decisions)
            expected = read_expected(expected_draft)
        comparisons = compare_decisions(expected, decisions, tolerance)
        if junit_draft:
            write_junit(junit_draft, recording, comparisons)
    if update:
        print_diagnostic(f"wrote {expect}")
    _report_comparisons(comparisons, expect)


def _parse_start_time(text: str | None, config: Config) -> datetime | None:
    if text is None:
        return None
    try:
        start = datetime.fromisoformat(text)
    except ValueError:
        raise KioskError(f"--at {text}: expected a time like 2027-03-01T08:42") from None
    return start if start.tzinfo else start.replace(tzinfo=config.policy.timezone)


def _run_replay(
    config: Config, recording: str, faults: list[str], start: datetime | None, as_json: bool
) -> list[DecisionEvent]:
    from kiosk.daemon.setup import limit_thread_pools
    from kiosk.events.formatting import format_event
    from kiosk.replay import player
    from kiosk.sources import is_live_source, open_source

    if is_live_source(recording):
        raise KioskError("a camera or a stream cannot be replayed; `kiosk record` makes a recording of it")
    limit_thread_pools()
    decisions = []
    with open_source(recording, config.camera) as source:
        for event in player.replay(config, player.with_faults(source, faults), start):
            decisions.append(event)
            if as_json:
                print_json(event.to_dict())
            else:
                print_line(f"{event.time.time().isoformat('milliseconds')}  {format_event(event)}")
    return decisions


def _report_comparisons(comparisons: list[Comparison], expected_file: Path) -> None:
    difference_count = sum(bool(comparison.differences) for comparison in comparisons)
    if not difference_count:
        print_diagnostic(f"as expected: {len(comparisons)} of {len(comparisons)} decisions")
        return
    for line in (
        f"--- {expected_file}",
        "+++ this replay",
        *(line for comparison in comparisons for line in comparison.format_diff()),
    ):
        print_diagnostic(line)
    print_diagnostic(
        f"{difference_count} of {len(comparisons)} decisions differ; if that is intended, add --update"
    )
    raise typer.Exit(1)


def register_commands(app: typer.Typer) -> None:
    app.command("replay")(replay_recording)
