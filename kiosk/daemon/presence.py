"""Who is in view, and when each person was last seen."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from heapq import nlargest
from operator import itemgetter
from typing import TYPE_CHECKING

from kiosk.decisions import Reason
from kiosk.events.schema import MAX_LAST_SEEN_COUNT, DecisionEvent, PersonStatus, Presence, Visitor
from kiosk.store import Store

if TYPE_CHECKING:
    from kiosk.visits.tracker import OpenVisit

SIGHTING_INTERVAL = timedelta(seconds=60)  # for a person who stays in view: the most that a kill loses


class PresenceTable:
    def __init__(self, *, is_replay: bool) -> None:
        self.visitors: dict[int, Visitor] = {}  # by visit number
        self.has_changed = True  # the publisher of the snapshot clears it
        self._is_replay = is_replay
        self._last_in_view: dict[int, datetime] = {}  # by visit number
        self._last_seen: dict[str, datetime] = {}
        self._unsaved: dict[str, datetime] = {}
        self._stored_count: int | None = None

    def get_snapshot(self, *, has_frames: bool) -> Presence:
        visitors = tuple(sorted(self.visitors.values(), key=lambda visitor: visitor.since))
        last_seen = nlargest(MAX_LAST_SEEN_COUNT, (self._last_seen | self._unsaved).items(), itemgetter(1))
        return Presence(visitors=visitors if has_frames else None, last_seen=dict(last_seen))

    def add_decision(
        self, event: DecisionEvent, visit_number: int, since: datetime, status: PersonStatus | None
    ) -> Visitor:
        self.visitors[visit_number] = visitor = Visitor(
            visit=visit_number,
            person=event.person,
            since=since,
            decided=event.time,
            decision_id=event.id,
            outcome=event.outcome,
            reason=event.reason,
            person_status=status,
        )
        self._last_in_view[visit_number] = event.time
        self._record_sighting(visitor)
        return visitor

    def update_visits(self, open_visits: Mapping[int, OpenVisit], time_s: float, now: datetime) -> None:
        """Remove the visits that have ended. `time_s` is `now` on the source's clock."""
        for number, visitor in list(self.visitors.items()):
            if visit := open_visits.get(number):
                self._last_in_view[number] = now - timedelta(seconds=time_s - visit.last_seen_s)
            else:
                self._record_sighting(visitor)
                del self.visitors[number], self._last_in_view[number]

    def refresh_visitors(self, store: Store, now: datetime) -> list[Visitor]:
        """Apply changes to the records of the people in view. Return the visitors whose status changed."""
        changed_visitors = []
        for number, visitor in self.visitors.items():
            if (status := get_person_status(store, visitor.person, now)) is not visitor.person_status:
                erasure = {} if status else {"person": None, "reason": Reason.UNKNOWN}
                self.visitors[number] = visitor.model_copy(update={"person_status": status, **erasure})
                changed_visitors.append(self.visitors[number])
                self.has_changed = True
            elif (
                now - self._last_seen.get(visitor.person or "", now) > SIGHTING_INTERVAL
                and visitor.is_identified
            ):
                self._record_sighting(visitor)
        return changed_visitors

    def synchronize_sightings(self, store: Store) -> None:
        """Save the new sightings, and drop those that were erased from `store`."""
        sightings = store.sightings
        if sightings.count_sightings() != self._stored_count:
            self._last_seen = sightings.get_last_seen(MAX_LAST_SEEN_COUNT, is_replay=self._is_replay)
            self._stored_count, self.has_changed = sightings.count_sightings(), True
        if self._unsaved:
            enrolled = {person: time for person, time in self._unsaved.items() if store.people.get(person)}
            self.has_changed |= len(enrolled) < len(self._unsaved)
            self._unsaved = enrolled
            with store.transaction():
                is_current = sightings.count_sightings() == self._stored_count
                sightings.record_sightings(enrolled, is_replay=self._is_replay)
                stored_count = sightings.count_sightings() if is_current else None
            self._last_seen, self._unsaved, self._stored_count = self._last_seen | enrolled, {}, stored_count

    def invalidate_sightings(self) -> None:
        """Load them again at the next synchronisation, because the store may be another."""
        self._stored_count = None

    def _record_sighting(self, visitor: Visitor) -> None:
        if visitor.person and visitor.is_identified:
            self._unsaved[visitor.person] = self._last_in_view[visitor.visit]
        self.has_changed = True


def get_person_status(store: Store, person_id: str | None, now: datetime) -> PersonStatus | None:
    person = store.people.get(person_id) if person_id else None
    return PersonStatus(person.get_state(now, store.people.timezone)) if person else None
