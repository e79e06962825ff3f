"""The options of a visitor pass, which `kiosk people pass` and `kiosk enroll` share."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kiosk.cli import options, output
from kiosk.errors import KioskError

if TYPE_CHECKING:
    from kiosk.store import Store

MAX_PASS_HOURS = 366 * 24
PASS_PANEL = "Visitor pass"

HoursOption = Annotated[
    float | None,
    typer.Option("--hours", metavar="N", help="The duration from the start.", rich_help_panel=PASS_PANEL),
]
SingleEntryOption = Annotated[
    bool, typer.Option("--single-entry", help="Admit only once.", rich_help_panel=PASS_PANEL)
]


def prepare_pass(
    store: Store,
    person_id: str,
    texts: Mapping[str, str | None],
    *,
    hours: float | None,
    single_entry: bool,
    is_confirmed: bool,
) -> dict[str, Any]:
    """Return the fields of `Person` for a pass with the details in `texts`.

    If `person_id` is enrolled and is not a visitor, prompt unless `is_confirmed`.
    """
    from kiosk.enrolment.details import parse_details

    details = {"valid_from": None} | parse_details(texts, store.people.timezone)
    details |= {"visitor": True, "single_entry": single_entry}
    details["valid_until"] = _compute_pass_end(store, person_id, details, hours)
    if (stored := store.people.get(person_id)) and not stored.visitor:
        label = output.escape_unprintable(stored.id)
        options.require_confirmation(
            f"{label} is enrolled, and will be erased when the pass ends", is_confirmed
        )
    return details


def _compute_pass_end(store: Store, person_id: str, details: Mapping[str, Any], hours: float | None) -> date:
    from kiosk.store import Person

    visitor, zone = Person(person_id, **details), store.people.timezone
    now = datetime.now(UTC).replace(microsecond=0)
    start, end = visitor.get_validity(zone)
    if visitor.valid_until and end and hours is None:
        pass_end = visitor.valid_until
    elif end or hours is None:
        raise KioskError("a pass needs either --hours or --valid-until")
    elif 0 < hours <= MAX_PASS_HOURS:
        pass_end = end = ((start or now) + timedelta(seconds=round(hours * 3600))).astimezone(zone)
    else:
        raise KioskError(f"--hours {hours:g}: expected more than 0, and at most {MAX_PASS_HOURS}")
    if end <= now:
        raise KioskError(f"the pass would end at {end:%Y-%m-%d %H:%M}, which is in the past")
    return pass_end
