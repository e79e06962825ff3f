"""Bulk generation of audit entries for benchmarks."""

import time

from kiosk.store.store import Store

_INSERT_DECISIONS = """
    WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < ?1)
    INSERT INTO audit (time_us, action, subject, outcome, reason, details, hash)
    SELECT ?2 - (?1 - n) * 30000000, 'decision', subject,
        iif(n % 999, 'granted', 'denied'), iif(n % 999, 'match', 'spoof'),
        json_object('score', 7.5, 'liveness', 'live', 'event', hex(randomblob(16))), randomblob(32)
    FROM numbers CROSS JOIN temp.staff ON staff.rowid = 1 + n % ?3
"""


def insert_synthetic_decisions(store: Store, entry_count: int) -> None:
    """Append `entry_count` decisions about the enrolled people, 30 s apart and ending now.

    Their hashes are random, so the audit log no longer verifies. Use it only on a temporary store.
    """
    with store.transaction():
        store.database.execute("CREATE TEMP TABLE staff AS SELECT subject FROM subjects")
        store.database.execute(_INSERT_DECISIONS, entry_count, time.time_ns() // 1000, len(store.people))
        store.database.execute("DROP TABLE temp.staff")
