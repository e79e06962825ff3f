"""Parses dates, with an optional time and UTC offset, as people and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from kiosk.errors import KioskError
from kiosk.runtime.cells import quote_cell

MAX_DATE_LENGTH = 64
MIN_YEAR = 1950  # an earlier year is a typing error, or an export's placeholder for no date
_MONTH_NAMES = (  # English, German, French and Spanish; a prefix of three letters suffices
    "january januar janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_RELATIVE_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_TIME_PATTERN = re.compile(
    r"(?:[ t,]+| at )(?P<hour>\d\d?)(?=:| ?[ap]\.?m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<utc>z|utc|gmt)? ?(?P<offset>[+-]\d\d(?::?[0-5]\d)?)?$",
    re.ASCII,
)
_FILLER_PATTERN = re.compile(
    r"(?<=\d)(st|nd|rd|th)\b|\b(of|de)\b|^(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b|[年月日년월일]"
)
_YEAR_LAST_PATTERN = re.compile(r"(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)", re.ASCII)
_SERIAL_PATTERN = re.compile(r"([2-7]\d[,.' ]?\d{3}|2958465)(?:[.,](\d{1,20}))?", re.ASCII)
_SERIAL_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001  # of Excel and LibreOffice, in local time


class AmbiguousDateError(KioskError):
    def __init__(self, text: str, readings: list[date]) -> None:
        super().__init__(
            f"{text!r} may be {' or '.join(map(str, readings))}; write it in that way,"
            " or enrol a list with --day-first or --month-first"
        )
        self.readings = readings


def parse_date(text: str, day_first: bool | None = None, zone: tzinfo | None = None) -> date:
    """Return a date or, if `text` has a time, a datetime, which is naive unless `text` has an offset.

    `day_first` disambiguates 01/02/2027. `zone` defines `today`; the default is the system's.
    """
    date_text = " ".join(text.lower().split()) if len(text) <= MAX_DATE_LENGTH else ""
    time_match = _TIME_PATTERN.search(date_text)
    date_text = date_text[: time_match.start()] if time_match else date_text
    days = set()
    if date_text in _RELATIVE_DAYS:
        days.add(datetime.now(zone).date() + timedelta(_RELATIVE_DAYS[date_text]))
    for year, month, day in _list_interpretations(date_text, day_first):
        with suppress(ValueError):
            days.add(date(_parse_year(year), _parse_month(month), int(day)))
    try:
        readings = [_add_time(day, time_match) if time_match else day for day in sorted(days)]
    except ValueError, OverflowError:
        readings = []
    if len(readings) > 1:
        raise AmbiguousDateError(text, readings)
    if not readings:
        raise KioskError(f"{quote_cell(text)} is not a date like 2027-03-31 or 2027-03-31 17:00")
    if readings[0].year < MIN_YEAR:
        raise KioskError(f"{text!r} is before the year {MIN_YEAR}; write the year in full, as in 2027-03-31")
    return readings[0]


def parse_date_cell(text: str, day_first: bool | None = None) -> date:
    """Parse a cell, which may be a spreadsheet's serial number. Exports write a day as its midnight."""
    if serial := _SERIAL_PATTERN.fullmatch(text):
        day_count, fraction = int(re.sub(r"\D", "", serial[1])), float(f"0.{serial[2] or 0}")
        value: date = _SERIAL_EPOCH + timedelta(day_count, min(round(fraction * 86_400), 86_399))
    elif text.lower().startswith(tuple(_RELATIVE_DAYS)):
        raise KioskError(f"{quote_cell(text)} would be another day at each import; write the date")
    else:
        value = parse_date(text, day_first)
    is_midnight = isinstance(value, datetime) and value.timetz() == time() and "24:00" not in text
    return date(value.year, value.month, value.day) if is_midnight else value


def detect_day_order(text: str) -> tuple[str, bool | None]:
    """Return the separator of a date like 30/06/2027, and whether it proves that the day comes first."""
    if not (match := _YEAR_LAST_PATTERN.match(text)):
        return "", None
    first, separator, second, year = int(match[1]), match[2], int(match[3]), match[4]
    is_proof = min(first, second) <= 12 < max(first, second) <= 31 and (len(year) == 4 or separator != "-")
    return separator, first > 12 if is_proof else None


def _list_interpretations(date_text: str, day_first: bool | None) -> list[tuple[str, str, str]]:
    """Return the possible (year, month, day) assignments of the parts of `date_text`."""
    if re.fullmatch(r"[0-9]{8}", date_text):
        return [(date_text[:4], date_text[4:6], date_text[6:])]
    parts = re.findall(r"[0-9]+|[^-0-9/.,\s]+", _FILLER_PATTERN.sub(" ", date_text))
    if len(parts) != 3:
        return []
    first, second, third = parts
    ymd, dmy, mdy = (first, second, third), (third, second, first), (third, first, second)
    if first.isdigit() and len(first) > 2:
        return [ymd]
    if not (first.isdigit() and second.isdigit()):
        return [dmy, mdy]
    if day_first is not None:
        return [dmy if day_first else mdy]
    if "." in date_text:  # Locales that separate with dots put the day first.
        return [dmy]
    return [ymd, dmy, mdy] if "-" in date_text and len(third) == 2 else [dmy, mdy]


def _parse_year(text: str) -> int:
    if len(text) == 2:  # POSIX's rule for %y
        return int(text) + (1900 if int(text) >= 69 else 2000)
    if len(text) != 4:
        raise ValueError(text)
    return int(text)


def _parse_month(text: str) -> int:
    numbers = [
        number for number, names in enumerate(_MONTH_NAMES, 1) if len(text) >= 3 and f" {text}" in f" {names}"
    ]
    return numbers[0] if len(numbers) == 1 else int(text)


def _add_time(day: date, match: re.Match[str]) -> datetime:
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + (12 if match["half"] == "p" else 0)
    if (hour, minute, second) == (24, 0, 0):
        day, hour = day + timedelta(1), 0
    zone = UTC if match["utc"] else None
    if offset := match["offset"]:
        sign = -1 if offset[0] == "-" else 1
        zone = timezone(sign * timedelta(hours=int(offset[1:3]), minutes=int(offset[3:].lstrip(":") or 0)))
    return datetime.combine(day, time(hour, minute, second), zone)
