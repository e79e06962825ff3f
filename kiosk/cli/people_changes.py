"""kiosk people set, pass, revoke, restore and erase"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from kiosk.cli import options, output, passes
from kiosk.cli.confirmation import report_fleet_confirmation
from kiosk.cli.options import (
    ConfigOption,
    JsonOption,
    ReasonOption,
    SetOption,
    load_config,
    open_site,
    open_store,
)
from kiosk.cli.people_batch import (
    exit_on_errors,
    find_empty_groups,
    parse_detail_options,
    parse_group_options,
    report_results,
    select_people,
)
from kiosk.errors import KioskError

if TYPE_CHECKING:
    from kiosk.store import Person

PeopleArgument = Annotated[list[str] | None, typer.Argument(metavar="[PERSON]...", help="The people's ids.")]
InGroupOption = Annotated[
    list[str] | None, typer.Option("--in-group", metavar="GROUP", help="Also everyone in this group.")
]


def set_details(
    people: PeopleArgument = None,
    in_groups: InGroupOption = None,
    name: options.NameOption = None,
    groups: options.GroupsOption = None,
    add_groups: Annotated[
        list[str] | None, typer.Option("--add-group", metavar="GROUP", help="Add to this group.")
    ] = None,
    remove_groups: Annotated[
        list[str] | None, typer.Option("--remove-group", metavar="GROUP", help="Remove from this group.")
    ] = None,
    card: options.CardOption = None,
    valid_from: options.ValidFromOption = None,
    valid_until: options.ValidUntilOption = None,
    consent: options.ConsentOption = None,
    visitor: Annotated[bool | None, typer.Option(help="Erase automatically after --valid-until.")] = None,
    single_entry: Annotated[bool | None, typer.Option(help="Revoke at the first entry.")] = None,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change people's details. An empty value clears one."""
    settings = load_config(config, overrides)
    details, errors = parse_detail_options(
        settings,
        groups,
        name=name,
        card=card,
        valid_from=valid_from,
        valid_until=valid_until,
        consent=consent,
    )
    flags = {"visitor": visitor, "single_entry": single_entry}
    details |= {flag: value for flag, value in flags.items() if value is not None}
    added_groups, removed_groups = parse_group_options(add_groups), parse_group_options(remove_groups)
    if not (details or errors or added_groups or removed_groups):
        raise KioskError("nothing to set; see `kiosk people set --help`")

    def get_changes(person: Person) -> dict[str, Any]:
        if not (added_groups or removed_groups):
            return details
        new_groups = (
            parse_group_options(details.get("groups", person.groups)) | added_groups
        ) - removed_groups
        return details | {"groups": tuple(sorted(new_groups))}

    with open_site(config, overrides) as site:
        person_ids, selection_errors = select_people(site.store, people, in_groups)
        selection_errors += find_empty_groups(site.store, removed_groups)
        if len(person_ids) > 1 and (name or card):
            raise KioskError("--name and --card apply to one person at a time")
        results = site.change_people(person_ids, get_changes, errors=errors, reason=reason)
        report_results(settings, site.store, results, selection_errors, "updated", as_json)


def revoke_people(
    people: PeopleArgument = None,
    in_groups: InGroupOption = None,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Revoke people's access, and keep their records."""
    with open_site(config, overrides) as site:
        person_ids, errors = select_people(site.store, people, in_groups)
        results = site.change_people(person_ids, lambda _: {"revoked": True}, reason=reason)
        report_results(site.config, site.store, results, errors, "revoked", as_json)


def reinstate_people(
    people: PeopleArgument = None,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Restore revoked people's access."""
    with open_site(config, overrides) as site:
        person_ids, errors = select_people(site.store, people, None)
        results = site.change_people(person_ids, lambda _: {"revoked": False}, reason=reason)
        report_results(site.config, site.store, results, errors, "restored", as_json)


def issue_pass(
    person: Annotated[str, typer.Argument(metavar="PERSON", help="The visitor's id.")],
    hours: passes.HoursOption = None,
    until: Annotated[
        str | None,
        typer.Option("--until", "--valid-until", metavar="TIME", help="The end, such as 'today 17:00'."),
    ] = None,
    valid_from: Annotated[str | None, typer.Option(metavar="TIME", help="The start. Default: now.")] = None,
    single_entry: passes.SingleEntryOption = False,
    name: options.NameOption = None,
    groups: options.GroupsOption = None,
    card: options.CardOption = None,
    consent: options.ConsentOption = None,
    yes: options.YesOption = False,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Issue or renew a visitor pass. The visitor is erased automatically when it ends."""
    from kiosk.store import ChangeResult, Person, diff_people

    settings = load_config(config, overrides)
    texts = {"name": name, "groups": ",".join(groups) if groups else None, "card": card, "consent": consent}
    texts |= {"valid_from": valid_from, "valid_until": until}
    with open_store(config, overrides) as store:
        details = passes.prepare_pass(
            store, person, texts, hours=hours, single_entry=single_entry, is_confirmed=yes
        )
        if store.people.get(person):
            result = store.people.apply_changes(person, details, note=reason)
        else:
            added = store.people.add(Person(person, **details), note=reason)
            result = ChangeResult(added, diff_people(Person(person), added, store.people.timezone))
        report_results(settings, store, [result], [], "issued", as_json)
        if not store.faces.get_origins(person):
            output.print_diagnostic(f"{result.person.id} has no face yet; add one with `kiosk enroll`")


def erase_people(
    people: Annotated[list[str], typer.Argument(metavar="PERSON...", help="The people's ids.")],
    yes: options.YesOption = False,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="The reason. It is kept, so include no name.")
    ] = "",
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove people's faces, details and names permanently."""
    with open_site(config, overrides) as site:
        person_ids, errors = select_people(site.store, people, None)
        if person_ids:
            label = output.escape_unprintable(", ".join(person_ids))
            options.require_confirmation(f"erasing {label} cannot be undone", yes)
            site.erase_people(person_ids, reason=reason)
            for person_id in person_ids:
                output.print_result(
                    {"person": person_id, "result": "erased"}, f"{person_id}: erased", as_json
                )
            report_fleet_confirmation(site.config, site.store)
        exit_on_errors(errors, has_results=bool(person_ids))
