"""kiosk backup, kiosk restore and kiosk rotate-key"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.cli import output
from kiosk.cli.confirmation import report_fleet_confirmation
from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config, open_store

if TYPE_CHECKING:
    from kiosk.store.backup import RestoreSummary
    from kiosk.store.merge import ChangesByPerson


def register_commands(app: typer.Typer) -> None:
    app.command("backup")(back_up_store)
    app.command("restore")(restore_store)
    app.command("rotate-key")(rotate_store_key)


def back_up_store(
    output_path: Annotated[
        Path, typer.Argument(metavar="OUT", help="A new file, or a directory for a dated one.")
    ],
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write an encrypted, verified copy of the store and the policy. The daemon may be running."""
    from kiosk.store.backup import create_backup

    if output_path.is_dir():
        output_path /= f"kiosk-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup"
    with open_store(config, overrides) as store:
        summary = create_backup(store, output_path, load_config(config, overrides).policy)
    text = (
        f"Wrote {output_path}: {summary.people} people, {summary.audit_entries} audit entries."
        " It needs store.key."
    )
    output.print_result({"file": output_path, **asdict(summary)}, text, as_json)
    if summary.audit_problem:
        output.print_diagnostic(f"warning: the audit log is not intact: {summary.audit_problem}")
        raise typer.Exit(1)


def restore_store(
    backup_path: Annotated[Path, typer.Argument(metavar="BACKUP", help="A file that `kiosk backup` wrote.")],
    key_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The store.key of the site that made it. Default: this site's."),
    ] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Restore a backup's people and policy. Where it and the store differ, the narrower access holds."""
    from kiosk.store.backup import restore_backup
    from kiosk.store.fleet import Role

    settings = load_config(config, overrides)
    summary = restore_backup(settings, backup_path, key_file)
    if as_json:
        output.print_json(_create_restore_record(summary))
    else:
        for line in _describe_restore(summary, settings.file):
            output.print_line(line)
    for warning in summary.warnings:
        output.print_diagnostic(f"warning: {warning}")
    with open_store(config, overrides) as store:
        if lockdown := store.lockdown.get_active():
            output.print_diagnostic(f"In force: a {lockdown.describe(settings.policy.timezone)}")
        if store.fleet.role is Role.ADMIN:
            report_fleet_confirmation(settings, store)


def rotate_store_key(
    config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> None:
    """Encrypt the store under a new key. Stop the daemon first."""
    from kiosk.store.backup import rotate_key

    settings = load_config(config, overrides)
    rotate_key(settings)
    key_file = settings.store.key_file
    output.print_result(
        {"key_file": key_file}, f"The store has a new key. Copy {key_file} somewhere safe again.", as_json
    )
    if settings.bridges.osdp.port:
        output.print_diagnostic(
            "Restart the OSDP bridge too: its unit holds the old key, and would drop every grant."
        )


def _create_restore_record(summary: RestoreSummary) -> dict[str, object]:
    def create_records(changes_by_person: ChangesByPerson) -> list[dict[str, object]]:
        return [
            {"person": person_id, "changes": [change.to_record() for change in changes]}
            for person_id, changes in sorted(changes_by_person.items())
        ]

    report = summary.report
    return {
        **summary.get_counts(),
        "backup_time": summary.backup_time and f"{summary.backup_time:%Y-%m-%dT%H:%M:%SZ}",
        "policy": summary.adopted_policy,
        "changed": create_records(report.changed),
        "kept": create_records(report.kept),
        "added": sorted(report.added_ids),
        "erased": sorted(report.erased_ids),
        "unverified": sorted(report.unverified_ids),
        "warnings": summary.warnings,
    }


def _describe_restore(summary: RestoreSummary, config_file: Path | None) -> Iterator[str]:
    report = summary.report
    for label, changes_by_person in ("changed", report.changed), ("since the backup", report.kept):
        for person_id, changes in sorted(changes_by_person.items()):
            yield f"{person_id}: {label}: {'; '.join(change.describe() for change in changes)}"
    yield from (f"{person_id}: added from the backup" for person_id in sorted(report.added_ids))
    yield from (f"{person_id}: erased, as in the backup" for person_id in sorted(report.erased_ids))
    for name, value in summary.adopted_policy.items():
        yield f"Added to {config_file}: policy.{name}: {json.dumps(value, ensure_ascii=False)}"
    yield (
        f"Restored {report.restored_count} people; left out {report.erased_since_count} erased since;"
        f" kept {report.enrolled_since_count} enrolled since."
    )
