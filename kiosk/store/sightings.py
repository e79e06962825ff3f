"""When each person was last in view. It is erased with the person, and expires with the audit log."""

from collections.abc import Mapping
from datetime import UTC, datetime

from kiosk.store.database import Database
from kiosk.store.people import PersonRepository


class SightingRepository:
    """A replay's sightings are kept apart from live ones."""

    def __init__(self, database: Database, people: PersonRepository) -> None:
        self._database, self._people = database, people

    def get_last_seen(self, limit: int | None = None, *, is_replay: bool = False) -> dict[str, datetime]:
        """Return the times by person id, newest first. With `is_replay`, replays count too."""
        rows = self._database.execute(
            "SELECT id, latest_s FROM (SELECT subject, max(time_s) AS latest_s FROM sightings"
            " WHERE replay <= ? GROUP BY subject ORDER BY 2 DESC LIMIT ?)"
            " CROSS JOIN people USING (subject) ORDER BY 2 DESC",
            is_replay,
            -1 if limit is None else limit,
        )
        return {person_id: datetime.fromtimestamp(time_s, UTC) for person_id, time_s in rows}

    def count_sightings(self) -> int:
        return int(self._database.fetch_value("SELECT count(*) FROM sightings"))

    def record_sightings(self, times: Mapping[str, datetime], *, is_replay: bool) -> None:
        """Store `times`, by person id. An id that is no longer enrolled is ignored."""
        with self._database.transaction():
            for person_id, time in times.items():
                if self._people.get(person_id):
                    row = self._people.get_subject(person_id), is_replay, time.timestamp()
                    self._database.execute("REPLACE INTO sightings VALUES (?, ?, ?)", *row)

    def prune_sightings(self, cutoff: datetime) -> None:
        self._database.execute("DELETE FROM sightings WHERE time_s < ?", cutoff.timestamp())
