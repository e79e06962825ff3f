"""Parses the cells of one row of a staff list into a person's details."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo
from typing import Any

from kiosk.enrolment.dates import AmbiguousDateError, detect_day_order, parse_date_cell
from kiosk.enrolment.details import parse_card, parse_consent, parse_groups
from kiosk.enrolment.lists.headers import SINGLE_FIELDS, Field
from kiosk.enrolment.lists.layout import Section, format_location
from kiosk.enrolment.wording import Status, classify_status, is_date, parse_boolean, split_phrases
from kiosk.errors import KioskError
from kiosk.runtime.cells import normalize_header, quote_cell
from kiosk.sources.tables import Row
from kiosk.store import merge_changes

_DATE_FIELDS = (Field.VALID_FROM, Field.VALID_UNTIL, Field.REVOKED)
_NO_VALUE_PATTERN = re.compile(
    r"#?n/a|n\.a\.|[-\u2013\u2014]{1,3}|\(?(null|blank|empty)\)?|\\n", re.IGNORECASE
)
# These could be an id, a name or a group, but no date, card or photo.
_NO_VALUE_WORDS = split_phrases("na, nan, nat, none, nil, not applicable, not set, no photo, no card")
_NO_DATE_PATTERN = re.compile(r"[-0/.: ]+|1899-12-3[01]|1900-01-0[01]|0001-01-01")
_OPEN_END_WORDS = split_phrases(
    "never, indefinite, indefinitely, permanent, open, open ended, unlimited, ongoing, no end date,"
    "no expiry, present, current, unbefristet"
)
_SPREADSHEET_ERROR_PATTERN = re.compile(r"#{3,}|#[A-Z/0_]+[!?]|Err:\d+")
_SUMMARY_PATTERN = re.compile(
    r"(([^\W_]+_){0,3}(sub)?totals?|sum|count|head_?count|summe|gesamt(ergebnis)?|anzahl)"
    r"(_(of|number|count|headcount|staff|employees|people|persons|records|rows|\d+))*"
)
_FOOTER_PATTERN = re.compile(
    r"\d+_(staff|employees|people|persons|records|rows)(_\w+)?|page_\d+(_of_\d+)?|end_of_(report|list|file)"
    r"|(report_)?(generated|exported|printed|created|updated|run|source|notes?|totals?|confidential)_\w+"
    r"|confidential"
)


@dataclass(slots=True)
class ParsedRow:
    person: str = ""
    color: str = ""
    depth: str = ""
    details: dict[str, Any] = field(default_factory=dict)  # what could be read, even if there are errors
    errors: dict[str, str] = field(default_factory=dict)  # messages by field


def infer_day_order(sections: Iterable[Section], day_first: bool | None) -> dict[str, bool]:
    """Return, by separator, the order of day and month that the list's own dates prove.

    Raise KioskError if one of them contradicts `day_first`.
    """
    orders: dict[str, set[bool]] = defaultdict(set)
    for section in sections:
        indexes = [index for index, column in enumerate(section.columns) if column.field in _DATE_FIELDS]
        for row in section.rows:
            for cell in (row.cells[index] for index in indexes if index < len(row.cells)):
                separator, is_day_first = detect_day_order(cell)
                if is_day_first is None:
                    continue
                if day_first not in (None, is_day_first):
                    raise KioskError(
                        f"{format_location(section.sheet, row.line_number)}: {quote_cell(cell)} contradicts"
                        f" {'--day-first' if day_first else '--month-first'}; correct the option or the dates"
                    )
                orders[separator].add(is_day_first)
    return {separator: order.pop() for separator, order in orders.items() if len(order) == 1}


def find_summary_lines(section: Section) -> set[int]:
    """Return the line numbers of the totals, footers, rules and headings, which are not people."""
    person_index = [column.field for column in section.columns].index(Field.PERSON)
    ids = [row.cells[person_index] for row in section.rows if len(row.cells) > max(2, person_index)]
    # Where every id has a digit, a word alone on its line is a heading, such as a department.
    has_headings = person_index == 0 and len(ids) > 2 and all(map(_has_digit, ids))
    return {
        row.line_number
        for row in section.rows
        if _is_summary_row(row, person_index)
        or (has_headings and len(row.cells) == 1 and not _has_digit(row.cells[0]))
    }


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _is_summary_row(row: Row, person_index: int) -> bool:
    """A row with a date, a status or a file name is a person's, whatever its label."""
    label, *others = (cell for cell in row.cells if cell)
    if not any(cell.strip("-=_*`~+ ") for cell in row.cells):
        return True
    if (
        not others
        and (" " in label or label.isalpha())
        and _FOOTER_PATTERN.fullmatch(normalize_header(label))
    ):
        return True
    if not _SUMMARY_PATTERN.fullmatch(normalize_header(label)):
        return False
    person = row.cells[person_index] if person_index < len(row.cells) else ""
    has_id = person not in ("", label) and not person.isdecimal()
    return not has_id and all(re.fullmatch(r"-|[\d,.' ]+( \w+)?|=.*", cell) for cell in others)


@dataclass(frozen=True, slots=True)
class RowParser:
    day_first: bool | None
    day_first_by_separator: Mapping[str, bool]
    statuses: Mapping[str, Status]  # the site's own wording, by `normalize_header`
    zone: tzinfo | None
    _parsed_cells: dict[tuple[Field, str], dict[str, Any]] = field(default_factory=dict)  # values repeat

    def parse_row(self, row: Row, section: Section, tick_indexes: Collection[int]) -> ParsedRow:
        """`tick_indexes` are the columns whose only values are ticks, where an empty cell may mean no."""
        parsed, texts = ParsedRow(), dict[Field, str]()
        for column, cell in zip(section.columns, row.cells, strict=False):
            if not cell or column.field in (None, Field.IGNORE) or _NO_VALUE_PATTERN.fullmatch(cell):
                continue
            assert column.field is not None
            texts[column.field] = cell
            try:
                if (key := (column.field, cell)) not in self._parsed_cells:
                    self._parsed_cells[key] = self._parse_cell(*key)
                self._merge_details(parsed, self._parsed_cells[key])
            except KioskError as error:
                parsed.errors[column.field] = f"{column.field}: {error}"
                if isinstance(error, AmbiguousDateError) and column.field is not Field.VALID_FROM:
                    # Access has ended by the later date under either reading.
                    self._merge_details(parsed, {"valid_until": error.readings[-1]})
        for index in tick_indexes:
            if not any(row.cells[index : index + 1]):
                header = section.columns[index].header
                parsed.errors[header] = f"{header}: is empty where other rows have a tick; write yes or no"
        parsed.person, parsed.depth = texts.get(Field.PERSON, ""), texts.get(Field.DEPTH, "")
        if (color := texts.get(Field.COLOR)) and normalize_header(color) not in _NO_VALUE_WORDS:
            parsed.color = color
        if (
            name := texts.get(Field.NAME)
            or " ".join(texts.get(f, "") for f in (Field.FIRST_NAME, Field.LAST_NAME)).strip()
        ):
            parsed.details["name"] = name
        self._check_row(parsed, row, section, texts)
        return parsed

    def _check_row(self, parsed: ParsedRow, row: Row, section: Section, texts: Mapping[Field, str]) -> None:
        if len(row.cells) > len(section.columns):
            if parsed.errors:  # An unquoted separator has shifted the cells, so none can be trusted.
                parsed.details.clear()
            parsed.details.pop("groups", None)  # Any shifted text is a valid group.
            parsed.errors["row"] = (
                "more cells than the header; quote text that contains the separator,"
                f" or use --column 'column {len(row.cells)}=FIELD'"
            )
        if parsed.details.get("revoked") or parsed.details.get("valid_until") or parsed.errors:
            return
        if section.lists_leavers or self._classify_status(texts.get(Field.STATUS, "")) is Status.LEAVING:
            parsed.errors["valid_until"] = "valid_until: is listed as a leaver, but has no end date"

    def _merge_details(self, parsed: ParsedRow, details: dict[str, Any]) -> None:
        if parsed.details.keys().isdisjoint(details):
            parsed.details |= details
        elif "card" in details and details["card"] != parsed.details["card"]:
            del parsed.details["card"]
            raise KioskError("two columns disagree")
        else:
            parsed.details = merge_changes(parsed.details, details, self.zone)

    def _parse_cell(self, name: Field, text: str) -> dict[str, Any]:
        if _SPREADSHEET_ERROR_PATTERN.fullmatch(text):
            raise KioskError(f"{quote_cell(text)} is a spreadsheet's error, not a value")
        if name in SINGLE_FIELDS:
            return {}
        if name is Field.GROUPS:
            return {"groups": () if text.lower() == "none" else parse_groups(text)}
        if name is Field.CONSENT:
            return parse_consent("no" if text.lower() == "none" else text)
        words = normalize_header(text)
        if words in _NO_VALUE_WORDS:
            return {}
        match name:
            case Field.CARD:
                return {"card": parse_card(text)}
            case Field.VALID_UNTIL if words in _OPEN_END_WORDS:
                return {"valid_until": None}
            case Field.VALID_FROM | Field.VALID_UNTIL:
                return {} if _NO_DATE_PATTERN.fullmatch(text) else {name.value: self._parse_date(text)}
            case Field.STATUS | Field.ACTIVE | Field.REVOKED:
                return self._parse_status(name, text)
            case Field.CONSENT_WITHDRAWN:
                if (answer := parse_boolean(text)) is None and not is_date(text):
                    raise KioskError(f"{quote_cell(text)} is not yes, no or a date")
                return {} if answer is False else {"consent_withdrawn": True}
        return {}

    def _parse_date(self, text: str) -> date:
        inferred_order = self.day_first_by_separator.get(detect_day_order(text)[0])
        return parse_date_cell(text, inferred_order if self.day_first is None else self.day_first)

    def _parse_status(self, name: Field, text: str) -> dict[str, Any]:
        """Return a revocation or nothing. "Active" reinstates nobody, since the list may be an old one."""
        # As a status, T may mean terminated, F full time and 1 anything.
        answer = parse_boolean(text) if name is not Field.STATUS or len(text) > 1 else None
        if answer is not None:
            return {"revoked": True} if answer == (name is Field.REVOKED) else {}
        if status := self._classify_status(text):
            return {"revoked": True} if status is Status.INACTIVE else {}
        if name is Field.REVOKED and is_date(text):
            end = self._parse_date(text)
            is_past = date(end.year, end.month, end.day) <= datetime.now(self.zone).date()
            return {"revoked": True} if is_past else {"valid_until": end}
        raise KioskError(
            f"{quote_cell(text)} is not plainly active or inactive;"
            " correct it, or define it in lists.statuses"
        )

    def _classify_status(self, text: str) -> Status | None:
        return self.statuses.get(normalize_header(text)) or classify_status(text)


def find_tick_columns(section: Section) -> Sequence[int]:
    indexes_by_field = {
        column.field: index
        for index, column in enumerate(section.columns)
        if column.field in (Field.ACTIVE, Field.CONSENT)
        and len(column.samples) == 1
        and parse_boolean(column.samples[0])
        and normalize_header(column.samples[0]) in ("", "x")
    }
    return list(indexes_by_field.values())
