"""The one format in which times are shown to people."""

from datetime import datetime, tzinfo


def format_local_time(time: datetime, zone: tzinfo | None) -> str:
    """Return `time` in `zone` (None: the system's), labelled with the zone's abbreviation."""
    return f"{time.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
