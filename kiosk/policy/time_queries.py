"""Parses times as an operator types them, in the site's time zone, and builds audit queries from them."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from kiosk.decisions import Outcome, Reason
from kiosk.errors import KioskError
from kiosk.store.audit import Action, AuditQuery

AT_MARGIN = timedelta(minutes=5)

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"": 0, "today": 0, "yesterday": 1}


def parse_time(text: str, now: datetime, zone: tzinfo | None, *, is_end: bool = False) -> datetime:
    """Parse `08:42` (today), `yesterday 08:42`, `2027-03-31`, `2027-03-31 08:42`, RFC 3339 or `2h` (ago).

    With `is_end`, a day or a minute denotes its end, so that a range includes it.
    """
    normalized_text = text.strip().lower()
    try:
        if relative_match := re.fullmatch(r"(\d+) ?([smhdw])", normalized_text):
            return now - timedelta(**{_UNITS[relative_match[2]]: int(relative_match[1])})
        absolute_match = re.fullmatch(
            r"(\d{4}-\d\d-\d\d|today|yesterday|)[ t]?(\d\d?:\d\d.*)?", normalized_text
        )
        if not absolute_match or not normalized_text:
            raise ValueError
        day_text, time_text = absolute_match[1], re.sub(r"^(\d:)", r"0\1", absolute_match[2] or "").upper()
        if day_text in _DAYS_AGO:
            day = now.astimezone(zone).date() - timedelta(days=_DAYS_AGO[day_text])
        else:
            day = date.fromisoformat(day_text)
        parsed_time = datetime.combine(day, time.fromisoformat(time_text or "00:00"))
        if is_end and len(time_text) <= len("08:42"):
            parsed_time += timedelta(minutes=1) if time_text else timedelta(days=1)
        # If daylight saving time repeats the hour, a range includes both occurrences.
        return parsed_time.replace(tzinfo=parsed_time.tzinfo or zone, fold=int(is_end)).astimezone(UTC)
    except ValueError, OverflowError:
        raise KioskError(f"{text!r} is not a time like 08:42, 2027-03-31, '2027-03-31 08:42' or 2h") from None


def build_audit_query(
    zone: tzinfo | None,
    *,
    person: str | None = None,
    action: str | None = None,
    outcome: Outcome | None = None,
    reason: Reason | None = None,
    origin: str | None = None,
    since: str | None = None,
    until: str | None = None,
    at: str | None = None,
    last: int | None = None,
) -> AuditQuery:
    if action and action not in tuple(Action):
        raise KioskError(f"--action: {action!r} is not one of {', '.join(Action)}")
    if at and (since or until):
        raise KioskError("give --at, or --since and --until, but not both")
    now = datetime.now(UTC)
    margin = AT_MARGIN if at else timedelta()
    since, until = since or at, until or at
    return AuditQuery(
        person=person,
        action=Action(action) if action else None,
        outcome=outcome,
        reason=reason,
        origin=origin,
        since=parse_time(since, now, zone) - margin if since else None,
        until=parse_time(until, now, zone, is_end=True) + margin if until else None,
        last=last,
    )
