"""kiosk enroll"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kiosk.cli import options, output, passes
from kiosk.cli.confirmation import edit_store
from kiosk.cli.enrolment_output import ReportPrinter
from kiosk.cli.options import ConfigOption, JsonOption, ReasonOption, SetOption, YesOption, load_config
from kiosk.errors import KioskError

if TYPE_CHECKING:
    from kiosk.api import Site
    from kiosk.enrolment.lists import ImportPlan

_LIST_PANEL = "With --manifest"


def register_commands(app: typer.Typer) -> None:
    app.command("enroll")(enrol_people)


def enrol_people(
    person: Annotated[str | None, typer.Argument(metavar="[PERSON]", help="The person's id.")] = None,
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="Photos or recordings. Default: the camera."),
    ] = None,
    manifest: Annotated[
        Path | None,
        typer.Option(
            metavar="LIST", help="A CSV file or workbook, or a directory with one subdirectory per person."
        ),
    ] = None,
    sync: Annotated[
        bool,
        typer.Option(
            "--sync",
            help="The list is the whole staff: revoke whoever it lacks.",
            rich_help_panel=_LIST_PANEL,
        ),
    ] = False,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="HEADER=FIELD",
            help="What a column holds; may be repeated.",
            rich_help_panel=_LIST_PANEL,
        ),
    ] = None,
    photos: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="A directory or zip file of photos named by id.", rich_help_panel=_LIST_PANEL
        ),
    ] = None,
    sheets: Annotated[
        list[str] | None,
        typer.Option(
            "--sheet", metavar="NAME", help="A sheet to read; may be repeated.", rich_help_panel=_LIST_PANEL
        ),
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option(
            "--day-first/--month-first", help="How to read 01/02/2027.", rich_help_panel=_LIST_PANEL
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and store nothing.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Delete the person's existing faces.")] = False,
    allow_similar: Annotated[
        bool, typer.Option("--allow-similar", help="Accept a face that matches another id, as a twin's does.")
    ] = False,
    allow_different: Annotated[
        bool, typer.Option("--allow-different", help="Accept a face that is unlike the person's others.")
    ] = False,
    name: options.NameOption = None,
    groups: options.GroupsOption = None,
    card: options.CardOption = None,
    valid_from: options.ValidFromOption = None,
    valid_until: options.ValidUntilOption = None,
    consent: options.ConsentOption = None,
    visitor: Annotated[
        bool,
        typer.Option(
            "--visitor",
            help="Erase automatically after --valid-until. The other pass options imply it.",
            rich_help_panel=passes.PASS_PANEL,
        ),
    ] = False,
    hours: passes.HoursOption = None,
    single_entry: passes.SingleEntryOption = False,
    reason: ReasonOption = "",
    is_confirmed: YesOption = False,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Enrol one person from the camera, photos or recordings, or import a staff list."""
    from kiosk.api import Site

    texts = {"name": name, "groups": ",".join(groups) if groups else None, "card": card, "consent": consent}
    texts |= {"valid_from": valid_from, "valid_until": valid_until}
    if (person is None) == (manifest is None):
        raise KioskError("give PERSON [SOURCE...], or --manifest LIST")
    if manifest and any(text is not None for text in texts.values()):
        raise KioskError("with --manifest, details come from its columns")
    is_pass = visitor or single_entry or hours is not None
    if manifest and is_pass:
        raise KioskError("--visitor, --hours and --single-entry need PERSON, not --manifest")
    if not manifest and (sync or columns or photos or sheets):
        raise KioskError("--sync, --column, --photos and --sheet need --manifest")
    settings = load_config(config, overrides)
    face_options = {"replace": replace, "allow_similar": allow_similar, "allow_different": allow_different}
    printer = ReportPrinter(is_dry_run=dry_run, as_json=as_json)
    with edit_store(settings) as store:
        site = Site(settings, store)
        if manifest:
            with output.show_progress("Finding faces") as update_progress:
                plan = site.plan_import(
                    manifest,
                    sync=sync,
                    columns=_parse_column_options(columns or ()),
                    photos=photos,
                    sheets=sheets or (),
                    day_first=day_first,
                    on_progress=update_progress,
                    **face_options,
                )
            _import_list(site, plan, printer, reason, is_confirmed)
        elif person is not None:
            details: dict[str, Any] = {field: text for field, text in texts.items() if text is not None}
            if is_pass:
                details = passes.prepare_pass(
                    store,
                    person,
                    texts,
                    hours=hours,
                    single_entry=single_entry,
                    is_confirmed=is_confirmed or dry_run,
                )
            _enrol_person(site, person, sources or (), {**details, **face_options, "reason": reason}, printer)
    if manifest or dry_run:
        printer.print_summary()
    if printer.has_refusals:
        raise typer.Exit(1)


def _parse_column_options(texts: Sequence[str]) -> dict[str, str]:
    if invalid_texts := [text for text in texts if "=" not in text]:
        raise KioskError(f"--column {invalid_texts[0]!r} is not like HEADER=FIELD")
    return {header: field for header, _, field in (text.rpartition("=") for text in texts)}


def _import_list(site: Site, plan: ImportPlan, printer: ReportPrinter, note: str, is_confirmed: bool) -> None:
    from kiosk.enrolment.lists import PersonPlan

    for notice in plan.notices:
        output.print_diagnostic(notice)
    if plan.confirmation and printer.is_dry_run:
        output.print_diagnostic(f"warning: {plan.confirmation}; it will ask first")
    elif plan.confirmation:
        _confirm_sync(site, plan, printer, note, is_confirmed)
    outcomes: list[PersonPlan] = list(plan.people) if printer.is_dry_run else []
    try:
        if not printer.is_dry_run:
            with output.show_progress("Storing") as update_progress:

                def add_outcome(outcome: PersonPlan) -> None:
                    outcomes.append(outcome)
                    update_progress(len(outcomes), len(plan.people))

                site.apply_import(plan, is_confirmed=True, reason=note, on_commit=add_outcome)
    finally:  # An interrupted run still shows what it has committed.
        printer.print_reports(report for outcome in outcomes for report in outcome.reports)
    printer.warn_of_access_blockers(site.config, (outcome.updated for outcome in outcomes))


def _confirm_sync(
    site: Site, plan: ImportPlan, printer: ReportPrinter, note: str, is_confirmed: bool
) -> None:
    """Prompt unless `is_confirmed`. Without confirmation, store what the rows restrict, and re-raise."""
    from kiosk.enrolment.lists import apply_row_restrictions

    leaver_ids = sorted(plan.unconfirmed_ids)
    examples = f"{', '.join(leaver_ids[:5])}{', ...' * (len(leaver_ids) > 5)}"
    try:
        options.require_confirmation(f"{plan.confirmation} ({examples}; --dry-run lists them)", is_confirmed)
    except KioskError, typer.Abort:
        if reports := apply_row_restrictions(site.store, plan, note=note):
            printer.print_reports(reports)
            output.print_diagnostic("The sync is not confirmed; only these restrictions were stored.")
        raise


def _enrol_person(
    site: Site, person_id: str, sources: Sequence[str], keywords: Mapping[str, Any], printer: ReportPrinter
) -> None:
    from kiosk.api import EnrolmentError
    from kiosk.policy.advice import describe_unknown_groups

    try:
        plan = site.enroll_person(
            person_id, *sources, dry_run=printer.is_dry_run, on_hint=output.print_diagnostic, **keywords
        )
    except EnrolmentError as error:
        plan = error.plan
    printer.print_reports(plan.reports)
    if plan.updated and not all(report.reason for report in plan.reports):
        printer.warn_of_access_blockers(site.config, [plan.updated])
        for warning in describe_unknown_groups(plan.updated.groups, site.config.policy, site.store.fleet):
            output.print_diagnostic(f"warning: {warning}")
