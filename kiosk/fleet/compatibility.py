"""The form of a person that a door of release 0.1.0 reads. It knows no times and no single entries."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from kiosk.store import Person

# A door reads a date in its own time zone, which may be any from UTC-12 to UTC+14.
_MAX_OFFSET_WEST, _MAX_OFFSET_EAST = timedelta(hours=12), timedelta(hours=14)
_DAY = timedelta(days=1)


def create_date_only_person(person: Person) -> Person:
    """Return a record with whole days only, which never admits when `person` does not."""
    start, end = person.valid_from, person.valid_until
    if isinstance(start, datetime):
        start = (start.astimezone(UTC) + _MAX_OFFSET_EAST + _DAY).date()
    if isinstance(end, datetime):
        end = (end.astimezone(UTC) - _MAX_OFFSET_WEST - _DAY).date()
    if person.single_entry or (start and end and end < start):  # 0.1.0 would reject an empty range
        return replace(person, valid_from=None, valid_until=None, revoked=True)
    return replace(person, valid_from=start, valid_until=end)
