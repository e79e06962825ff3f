"""Selects people for a command, changes them, and reports the results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

from kiosk.cli import output
from kiosk.cli.confirmation import report_fleet_confirmation
from kiosk.errors import KioskError

if TYPE_CHECKING:
    from kiosk.config import Config
    from kiosk.store import ChangeResult, Store


def parse_detail_options(
    config: Config, groups: list[str] | None, **texts: str | None
) -> tuple[dict[str, Any], dict[str, str]]:
    from kiosk.enrolment.details import parse_details_leniently

    return parse_details_leniently(
        {"groups": ",".join(groups) if groups else None, **texts}, config.policy.timezone
    )


def parse_group_options(texts: Sequence[str] | None) -> set[str]:
    from kiosk.enrolment.details import parse_groups
    from kiosk.store.person import normalize_group

    return {normalize_group(group) for text in texts or () for group in parse_groups(text)} - {""}


def select_people(
    store: Store, person_ids: list[str] | None, groups: list[str] | None
) -> tuple[list[str], list[str]]:
    """Return the selected ids, and an error message for each id or group that selects nobody."""
    from kiosk.store import StoreError

    if not (person_ids or groups):
        raise KioskError("name at least one PERSON")
    selected_ids, errors = [], []
    for person_id in person_ids or ():
        try:
            selected_ids.append(store.people.get_required(person_id).id)
        except StoreError:
            raise
        except KioskError as error:
            errors.append(str(error))
    if selected_groups := parse_group_options(groups):
        selected_ids += [
            person.id for person in store.people.list_all() if selected_groups & {*person.groups}
        ]
    return list(dict.fromkeys(selected_ids)), errors + find_empty_groups(store, selected_groups)


def find_empty_groups(store: Store, groups: set[str]) -> list[str]:
    """Return an error message for each of `groups` that has no member, and so is probably misspelt."""
    from kiosk.policy.advice import suggest_group

    known_groups = (
        {group for person in store.people.list_all() for group in person.groups} if groups else set()
    )
    return [
        f"nobody is in the group {group!r}{suggest_group(group, known_groups)}"
        for group in sorted(groups - known_groups)
    ]


def report_results(
    config: Config, store: Store, results: list[ChangeResult], errors: list[str], verb: str, as_json: bool
) -> None:
    """Print each result, with `verb` if it has changes, and then the warnings and errors."""
    from kiosk.policy.advice import describe_access_blocker, describe_unknown_groups

    printed_results = [result for result in results if result.changes or not result.errors]
    for result in printed_results:
        person, label = result.person, verb if result.changes else "unchanged"
        changes = [change.to_record() for change in result.changes]
        text = "; ".join([f"{person.id}: {label}", *(change.describe() for change in result.changes)])
        output.print_result(person.to_record() | {"result": label, "changes": changes}, text, as_json)
        is_expected = person.revoked and verb != "issued" and not person.consent_withdrawn
        if not is_expected and (blocker := describe_access_blocker(person, config.policy)):
            output.print_diagnostic(f"warning: {person.id} {blocker}")
    regrouped = (
        result.person for result in results if any(change.field == "groups" for change in result.changes)
    )
    for warning in describe_unknown_groups(
        (group for person in regrouped for group in person.groups), config.policy, store.fleet
    ):
        output.print_diagnostic(f"warning: {warning}")
    if any(result.changes or result.person.revoked for result in printed_results):
        report_fleet_confirmation(config, store)
    errors = [*errors, *(result.describe_errors() for result in results if result.errors)]
    exit_on_errors(errors, has_results=bool(printed_results))


def exit_on_errors(errors: list[str], *, has_results: bool) -> None:
    """Exit with status 1 if the command took effect in part, and with status 2 if not at all."""
    if errors and not has_results:
        raise KioskError("; ".join(errors))
    for error_message in errors:
        output.print_diagnostic(f"error: {error_message}")
    if errors:
        raise typer.Exit(1)
