"""The only table that contains personal data, so that an erasure leaves no copy.

When SQLite rebalances a table, it leaves stale copies of rows in the unused parts of pages, even with
`secure_delete`. Vault rows are only appended, or overwritten with data of the same size, so they never
move. Triggers zero a slot when the row that refers to it is deleted, and the slot is then reused.
"""

from kiosk.store.database import Database


def store_bytes(database: Database, data: bytes) -> int:
    """Store `data` and return its slot. Call it in a transaction."""
    slot = database.fetch_value("SELECT slot FROM free_slots WHERE size = ? LIMIT 1", len(data))
    if slot is None:
        return int(database.fetch_value("INSERT INTO vault (data) VALUES (?) RETURNING slot", data))
    database.execute("DELETE FROM free_slots WHERE slot = ?", slot)
    database.execute("UPDATE vault SET data = ? WHERE slot = ?", data, slot)
    return int(slot)
