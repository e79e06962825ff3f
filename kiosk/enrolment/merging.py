"""Combines the rows of one person, and finds the cards that change hands between people."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import tzinfo
from functools import partial, reduce
from typing import Any

from kiosk.enrolment.plan import PersonRequest, RefusalError, RequestItem
from kiosk.errors import KioskError
from kiosk.store import Person, merge_changes
from kiosk.store.access import select_narrowing_changes
from kiosk.store.person import normalize_field

_IDENTITY_FIELDS = ("name", "card")  # one id with two names or cards is two people


def check_items(person_id: str, items: Sequence[RequestItem]) -> list[RequestItem]:
    """Return `items` with normalised details, and with a refusal on each whose details cannot be accepted.

    An unreadable cell that might have narrowed access refuses all of the person's items.
    """
    checked_items, first_values = [], dict[str, object]()
    for item in items:
        details, errors = {}, dict(item.errors)
        for name, value in item.details.items():
            try:
                details[name] = normalize_field(name, value)
            except KioskError as error:
                errors[name] = str(error)
        for name in _IDENTITY_FIELDS:
            if name in details and first_values.setdefault(name, details[name]) != details[name]:
                errors[name] = f"{name}: conflicts with an earlier row of {person_id}"
        refusal = RefusalError("bad_details", "; ".join(errors.values())) if errors else item.refusal
        checked_items.append(replace(item, details=details, errors=errors, refusal=refusal))
    if blocker := next((item for item in checked_items if item.errors.keys() - _IDENTITY_FIELDS), None):
        refusal = RefusalError("bad_details", f"line {blocker.line} of {person_id} is refused")
        return [replace(item, refusal=item.refusal or refusal) for item in checked_items]
    return checked_items


def merge_item_details(
    items: Sequence[RequestItem], zone: tzinfo | None, stored: Person | None = None
) -> dict[str, Any]:
    """Return the details of all `items`; where they disagree, the narrower value holds.

    With `stored`, a field that only refused items set is kept only as far as it narrows that record.
    """
    accepted = [item.details for item in items if not item.refusal]
    refused = [item.details for item in items if item.refusal]
    details: dict[str, Any] = reduce(partial(merge_changes, zone=zone), accepted + refused, {})
    if not (stored and accepted and refused):
        return details
    accepted_names = {name for item_details in accepted for name in item_details}
    refused_details = {name: details.pop(name) for name in list(details) if name not in accepted_names}
    return details | select_narrowing_changes(stored, refused_details, zone)


def find_released_cards(requests: Sequence[PersonRequest], people: Mapping[str, Person]) -> frozenset[int]:
    """Return the cards that `requests` give to someone new, and whose holders leave or get another card."""
    spare_cards, requested_cards = set(), set()
    for request in requests:
        stored_card = people[request.person].card if request.person in people else None
        cards = {item.details["card"] for item in request.items if item.details.get("card") is not None}
        is_leaving = any(item.details.get("revoked") for item in request.items)
        if stored_card is not None and (is_leaving or cards - {stored_card}):
            spare_cards.add(stored_card)
        if not is_leaving:
            requested_cards |= cards - {stored_card}
    return frozenset(spare_cards & requested_cards)
