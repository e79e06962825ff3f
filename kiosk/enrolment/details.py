"""Parsers for a person's details, from command-line options, forms or a list's cells."""

import re
from collections.abc import Mapping
from datetime import tzinfo
from typing import Any

from kiosk.enrolment.dates import parse_date
from kiosk.enrolment.wording import Consent, classify_consent
from kiosk.errors import KioskError
from kiosk.runtime.cells import quote_cell

_EMPTY_VALUES = {"name": "", "groups": (), "consent": ""}
_MAX_CARD_LENGTH = 40


def parse_card(text: str) -> int:
    digits = text if len(text) <= _MAX_CARD_LENGTH else ""
    # A facility code and a number, such as 12,3456 or 123,45678, do not have this form.
    if grouped := re.fullmatch(r"([1-9]\d{0,2}([,.'\u2019\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]00?)?", digits):
        digits = re.sub(r"\D", "", grouped[1])
    if integer := re.fullmatch(r"'?(\d{1,19})([.,]00?)?", digits):
        return int(integer[1])
    is_scientific = re.search(r"\de\+?\d", digits.lower())
    raise KioskError(
        f"{quote_cell(text)} is not a decimal integer"
        + ("; the spreadsheet has rounded it, so format the column as text" if is_scientific else "")
    )


def parse_groups(text: str) -> tuple[str, ...]:
    return tuple(re.split("[,;|\n]", text))


def parse_consent(text: str) -> dict[str, Any]:
    """Return the fields of `Person` that `text` sets: a consent, or its withdrawal."""
    consent = classify_consent(text)
    if consent is Consent.UNCLEAR:
        raise KioskError(
            f"{quote_cell(text)} is not plainly consent;"
            " write it like 'yes', 'signed 2027-01-04' or 'withdrawn'"
        )
    return {"consent": text} if consent is Consent.GIVEN else {"consent_withdrawn": True}


def parse_details_leniently(
    texts: Mapping[str, str | None], zone: tzinfo | None = None
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the fields of `Person` that `texts` sets, and an error message for each invalid text.

    None omits a field, and an empty string clears it. `zone` defines `today`.
    """
    details: dict[str, Any] = {}
    errors = {}
    for name, text in texts.items():
        if text is not None:
            try:
                details |= _parse_detail(name, text.strip(), zone)
            except KioskError as error:
                errors[name] = f"{name}: {error}"
    return details, errors


def parse_details(texts: Mapping[str, str | None], zone: tzinfo | None = None) -> dict[str, Any]:
    """Return the details of `parse_details_leniently`, or raise KioskError if any text is invalid."""
    details, errors = parse_details_leniently(texts, zone)
    if errors:
        raise KioskError("; ".join(errors.values()))
    return details


def _parse_detail(name: str, text: str, zone: tzinfo | None) -> dict[str, Any]:
    if not text:
        return {name: _EMPTY_VALUES.get(name)}
    match name:
        case "consent":
            return parse_consent(text)
        case "valid_from" | "valid_until":
            return {name: parse_date(text, zone=zone)}
        case "card":
            return {name: parse_card(text)}
        case "groups":
            return {name: parse_groups(text)}
    return {name: text}
