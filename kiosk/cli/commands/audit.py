"""kiosk audit"""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, tzinfo
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kiosk.cli import output
from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config, open_store, require_extra
from kiosk.decisions import Outcome, Reason
from kiosk.errors import KioskError
from kiosk.runtime.times import format_local_time

if TYPE_CHECKING:
    from kiosk.config import Config
    from kiosk.store.audit import AuditEntry, AuditQuery

DEFAULT_TABLE_ROW_COUNT = 50

PersonOption = Annotated[str | None, typer.Option(metavar="ID", help="Only this person's entries.")]
ActionOption = Annotated[str | None, typer.Option(metavar="NAME", help="decision, enrol, revoke, erase, ...")]
OutcomeOption = Annotated[Outcome | None, typer.Option(case_sensitive=False, help="Only this outcome.")]
ReasonFilterOption = Annotated[
    Reason | None, typer.Option(metavar="NAME", case_sensitive=False, help="spoof, unknown, revoked, ...")
]
OriginOption = Annotated[
    Literal["live", "replay"] | None, typer.Option(help="Only decisions from a camera, or from a recording.")
]
SinceOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="08:42, 2027-03-31, yesterday, 2h, ...")
]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="That day or minute is included.")]
AtOption = Annotated[str | None, typer.Option(metavar="TIME", help="Five minutes either side of this time.")]
LastOption = Annotated[
    int | None, typer.Option("--last", "--limit", min=1, max=10**12, metavar="N", help="Only the newest N.")
]

FleetOption = Annotated[
    bool, typer.Option("--fleet", help="Every door's entries, at a fleet's administering site.")
]

audit_app = typer.Typer()


def register_commands(app: typer.Typer) -> None:
    app.add_typer(audit_app, name="audit")


@audit_app.callback(invoke_without_command=True)
def show_entries(
    context: typer.Context,
    person: PersonOption = None,
    action: ActionOption = None,
    outcome: OutcomeOption = None,
    reason: ReasonFilterOption = None,
    origin: OriginOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    at: AtOption = None,
    last: LastOption = None,
    fleet: FleetOption = False,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search, export and verify the log of decisions and changes."""
    from kiosk.policy.time_queries import build_audit_query
    from kiosk.store.export import write_json_lines

    if context.invoked_subcommand:
        if any(context.params.values()):
            raise KioskError(f"give the options after `kiosk audit {context.invoked_subcommand}`")
        return
    settings = load_config(config, overrides)
    timezone = settings.policy.timezone
    has_default_limit = not last and not as_json
    last = DEFAULT_TABLE_ROW_COUNT if has_default_limit else last
    query = build_audit_query(
        timezone,
        person=person,
        action=action,
        outcome=outcome,
        reason=reason,
        origin=origin,
        since=since,
        until=until,
        at=at,
        last=last,
    )
    with _search_entries(settings, query, fleet) as matching_entries:
        if as_json:
            write_json_lines(matching_entries, sys.stdout)
            return
        entries = list(matching_entries)
        _print_entries(entries, timezone)
    if has_default_limit and len(entries) == DEFAULT_TABLE_ROW_COUNT:
        output.print_diagnostic(f"These are the newest {DEFAULT_TABLE_ROW_COUNT}; use --last N for more.")


@audit_app.command("export")
def export_entries(
    output_path: Annotated[
        Path | None, typer.Argument(metavar="[OUT]", help="A .csv or .jsonl file. Default: standard output.")
    ] = None,
    person: PersonOption = None,
    action: ActionOption = None,
    outcome: OutcomeOption = None,
    reason: ReasonFilterOption = None,
    origin: OriginOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    at: AtOption = None,
    last: LastOption = None,
    fleet: FleetOption = False,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write entries as CSV, or as JSON lines."""
    from kiosk.policy.time_queries import build_audit_query
    from kiosk.runtime.outputs import write_output
    from kiosk.store.export import write_csv, write_json_lines

    settings = load_config(config, overrides)
    query = build_audit_query(
        settings.policy.timezone,
        person=person,
        action=action,
        outcome=outcome,
        reason=reason,
        origin=origin,
        since=since,
        until=until,
        at=at,
        last=last,
    )
    as_json = as_json or (output_path is not None and output_path.suffix.lower() in (".json", ".jsonl"))
    write_entries = write_json_lines if as_json else partial(write_csv, zone=settings.policy.timezone)
    with _search_entries(settings, query, fleet) as matching_entries:
        if output_path is None:
            write_entries(matching_entries, sys.stdout)
            return
        # Excel decodes a CSV file as UTF-8 only if it starts with a byte-order mark.
        encoding = "utf-8" if as_json else "utf-8-sig"
        with (
            write_output(output_path) as temporary_path,
            temporary_path.open("w", encoding=encoding, newline="") as stream,
        ):
            write_entries(matching_entries, stream)
        output.print_diagnostic(f"Wrote {output_path}.")


@audit_app.command("verify")
def verify_log(
    anchor: Annotated[
        str | None, typer.Option(metavar="HEAD", help="The head that an earlier verification printed.")
    ] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that no entry was altered or removed."""
    if anchor is not None and not re.fullmatch(r"[0-9]{1,18}:[0-9a-f]{64}", anchor):
        raise KioskError("--anchor: expected a head as `kiosk audit verify` prints it, NUMBER:HASH")
    with open_store(config, overrides) as store:
        result = store.audit.verify_chain(anchor)
    output.print_result(
        {
            "ok": not result.error_message,
            "entries": result.entry_count,
            "head": result.head,
            "problem": result.error_message,
        },
        f"NOT intact: {result.error_message}"
        if result.error_message
        else f"Intact: {result.entry_count} entries, head {result.head}",
        as_json,
    )
    if result.error_message:
        raise typer.Exit(1)


@audit_app.command("prune")
def prune_log(config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Remove entries older than audit.retention_days, and expired visitors. The daemon does so too."""
    from kiosk.policy import Policy
    from kiosk.store import Store

    settings = load_config(config, overrides)
    with Store.open(settings) as store:
        while store.erase_expired_visitors(datetime.now(UTC)):
            continue
        removed_count = sum(iter(Policy(settings, store).prune_audit, 0))
        store.finalize_erasure()
    output.print_result({"removed": removed_count}, f"Removed {removed_count} entries.", as_json)


@contextmanager
def _search_entries(settings: Config, query: AuditQuery, fleet: bool) -> Iterator[Iterator[AuditEntry]]:
    """Yield the entries that match `query`. Then exit with status 1 if fleet rows were forged or missing."""
    from kiosk.store import Store

    with Store.open(settings) as store:
        if query.person:
            store.people.get_required(query.person)
        if not fleet:
            yield store.audit.iter_entries(query)
            return
        with require_extra("fleet"):
            from kiosk.fleet.search import AuditSearch
        search = AuditSearch(store, query)
        yield iter(search)
    for warning in search.warnings:
        output.print_diagnostic(f"warning: {warning}")
    if search.warnings:
        raise typer.Exit(1)


def _format_details(entry: AuditEntry) -> str:
    details_text = " ".join(
        f"{name}={round(value, 2) if isinstance(value, float) else value}"
        for name, value in entry.other_details.items()
        if (value is not None or entry.action != "decision") and name not in ("event", "hash", "visit")
    )
    return "; ".join([details_text, *(change.describe() for change in entry.changes)])


def _print_entries(entries: Iterable[AuditEntry], timezone: tzinfo | None) -> None:
    rows = [
        (
            entry.seq,
            format_local_time(entry.time, timezone),
            (entry.outcome or entry.action)
            + (" (replay)" if entry.details.get("origin") == "replay" else ""),
            "(erased)" if entry.erased else entry.person,
            ": ".join(filter(None, [entry.reason, entry.note])),
            _format_details(entry),
        )
        for entry in entries
    ]
    if rows:
        output.print_table(("seq", "time", "what", "person", "why", "details"), rows)
    else:
        output.print_diagnostic("No entry matches.")
