"""Copies a backup's audit log into a new store, newest first, so that no transaction is long."""

from kiosk.store import chain
from kiosk.store.audit import Action, AuditLog
from kiosk.store.database import Database

BATCH_SIZE = 2000

_SELECT_ENTRIES = f"SELECT {chain.CHAINED_COLUMNS}, note, hash FROM entries"


def import_head(database: Database, audit: AuditLog, backup: Database) -> None:
    """Make the log continue from the last entry of `backup`. Its own entries get new sequence numbers."""
    with database.transaction():
        own_rows = database.execute(f"{_SELECT_ENTRIES} WHERE action != 'prune' ORDER BY seq")
        database.execute("DELETE FROM audit")
        database.execute("DELETE FROM sqlite_sequence WHERE name = 'audit'")
        for row in backup.execute(f"{_SELECT_ENTRIES} ORDER BY seq DESC LIMIT 1"):
            audit.insert_entry(row[:-2], *row[-2:])
        for row in own_rows:
            audit.extend_chain(row[1:-2], row[-2])


def import_older_entries(database: Database, audit: AuditLog, backup: Database) -> None:
    """Prepend the entries of `backup` that precede this log's first, except those that were pruned here."""
    while True:
        with database.transaction():
            first_seq = database.fetch_value("SELECT min(seq) FROM audit")
            select_hash = "SELECT hash FROM audit WHERE seq = ?"
            if backup.fetch_value(select_hash, first_seq) != database.fetch_value(select_hash, first_seq):
                return  # the backup is of another log
            rows = backup.execute(
                f"{_SELECT_ENTRIES} WHERE seq > ? AND seq < ? ORDER BY seq DESC LIMIT ?",
                chain.get_chain_start(database)[0],
                first_seq,
                BATCH_SIZE,
            )
            if not rows:
                return
            for row in reversed(rows):
                action, subject, note = row[2], row[3], row[-2]
                if note and action != Action.ERASE:
                    is_erased = database.fetch_value("SELECT 1 FROM erased WHERE subject = ?", subject)
                    note = None if is_erased else note
                audit.insert_entry(row[:-2], note, row[-1])
