"""Denials that were published while the store could not be written, kept until they can be audited."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from kiosk.decisions import Decision
from kiosk.store import Store

MAX_BACKLOG_SIZE = 10_000  # beyond it, the oldest entry is dropped
_BATCH_SIZE = 200


@dataclass(frozen=True, slots=True)
class _Entry:
    decision: Decision
    time: datetime
    details: Mapping[str, object]


class AuditBacklog:
    """It is in memory, because the disk may be full, and because it names people."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque(maxlen=MAX_BACKLOG_SIZE)

    def __len__(self) -> int:
        return len(self._entries)

    def add_decision(self, decision: Decision, time: datetime, details: Mapping[str, object]) -> None:
        self._entries.append(_Entry(decision, time, {**details, "late": True}))

    def record_batch(self, store: Store) -> int:
        """Audit the oldest entries at their original times, and return their count."""
        batch = list(islice(self._entries, _BATCH_SIZE))
        if batch:
            with store.transaction():
                for entry in batch:
                    person = entry.decision.person and store.people.get(entry.decision.person)
                    subject = store.people.get_subject(person.id) if person else None
                    store.audit.record_decision(entry.decision, subject, entry.time, entry.details)
        for _ in batch:
            self._entries.popleft()
        return len(batch)
