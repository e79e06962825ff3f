"""The bounds of a person's validity.

A date is a whole day in the site's time zone, and is inclusive at both ends. A datetime is an instant.
"""

from datetime import date, datetime, time, timedelta, timezone, tzinfo

type Bound = datetime | date | None

# HR systems write "no limit" as year 1 or 9999, where time zone arithmetic overflows.
_MIN_DATE, _MAX_DATE = date(1900, 1, 1), date(9998, 12, 31)


def normalize_bound(bound: date) -> date:
    if isinstance(bound, datetime) and not _MIN_DATE <= bound.date() <= _MAX_DATE:
        return bound.date()
    return bound


def parse_bound(text: str | None) -> Bound:
    """Invert `isoformat()`."""
    if not text:
        return None
    return datetime.fromisoformat(text) if "T" in text else date.fromisoformat(text)


def get_start_instant(bound: date, zone: tzinfo | None) -> datetime:
    """Return the first valid instant. Of a local time that occurs twice, this is the later occurrence."""
    if isinstance(bound, datetime):
        return max(_list_instants(bound, zone))
    return _get_midnight(_clamp_date(bound), zone)


def get_end_instant(bound: date, zone: tzinfo | None) -> datetime:
    """Return the first expired instant. Of a local time that occurs twice, this is the earlier occurrence."""
    if isinstance(bound, datetime):
        return min(_list_instants(bound, zone))
    return _get_midnight(_clamp_date(bound) + timedelta(days=1), zone)


def _clamp_date(day: date) -> date:
    return min(max(day, _MIN_DATE), _MAX_DATE)


def _get_midnight(day: date, zone: tzinfo | None) -> datetime:
    return _fix_offset(datetime.combine(day, time()), zone)


def _list_instants(value: datetime, zone: tzinfo | None) -> list[datetime]:
    candidates = [value] if value.tzinfo else [value.replace(fold=0), value.replace(fold=1)]
    return [_fix_offset(candidate, zone) for candidate in candidates]


def _fix_offset(value: datetime, zone: tzinfo | None) -> datetime:
    """Return `value` with a fixed UTC offset. A naive `value` is in `zone`, or else in the system's zone."""
    if value.tzinfo is None:
        value = value.replace(tzinfo=zone) if zone else value.astimezone()
    return value.replace(tzinfo=timezone(value.utcoffset() or timedelta()))
