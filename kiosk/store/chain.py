"""The hash chain that makes the audit log tamper-evident, and its verification.

Each entry's hash covers the previous hash. The data that an erasure must remove is stored outside the
chain and bound to it by a salted digest: the person's id (as the subject) and the operator's note.
"""

import hashlib
import json
from dataclasses import dataclass

from kiosk.store.database import Database, Row

CHAINED_COLUMNS = "seq, time_us, action, subject, outcome, reason, details, note_digest"
GENESIS_HASH = bytes(32)
# It exists from the first write of a restore to its last, and says whether the store was "new" or "used".
RESTORE_SETTING = "unfinished_restore"
UNFINISHED_RESTORE_MESSAGE = "a restore is unfinished; if it was interrupted, run it again"

_encode_json = json.JSONEncoder(default=bytes.hex, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Verification:
    entry_count: int
    head: str  # "seq:hash" of the last valid entry; stored elsewhere, it authenticates the log up to `seq`
    error_message: str | None


def compute_subject(salt: str, person_id: str) -> bytes:
    return hashlib.sha256((salt + person_id).encode()).digest()[:16]


def compute_note_digest(salted_note: str) -> bytes:
    return hashlib.sha256(salted_note.encode()).digest()


def compute_entry_hash(previous_hash: bytes, chained_values: Row) -> bytes:
    return hashlib.sha256(previous_hash + _encode_json(chained_values).encode()).digest()


def get_last_seq(database: Database) -> int:
    """Return the last sequence number assigned. Deleting entries does not lower it."""
    return int(database.fetch_value("SELECT seq FROM sqlite_sequence WHERE name = 'audit'") or 0)


def verify_chain(database: Database, anchor: str | None = None) -> Verification:
    """Verify every entry, and that the chain contains `anchor`, an earlier head."""
    with database.transaction(write=False):
        start_seq, previous_hash = get_chain_start(database)
        seq = start_seq
        anchor_seq = int(anchor.partition(":")[0]) if anchor else None
        is_anchored = anchor is None or anchor == _format_head(seq, previous_hash)
        error_message = None
        for row in database.iter_rows(f"SELECT {CHAINED_COLUMNS}, note, hash FROM entries ORDER BY seq"):
            entry_seq, (note_digest, note, entry_hash) = row[0], row[-3:]
            if entry_seq != seq + 1:
                error_message = f"entry {seq + 1} is missing"
            elif compute_entry_hash(previous_hash, row[:-2]) != entry_hash or (
                note and compute_note_digest(str(note)) != note_digest
            ):
                error_message = f"entry {entry_seq} was altered"
            if error_message:
                break
            seq, previous_hash = entry_seq, entry_hash
            if seq == anchor_seq:
                is_anchored = anchor == _format_head(seq, previous_hash)
        if not error_message and seq != get_last_seq(database):
            error_message = f"entries after {seq} are missing"
        if not error_message and not is_anchored:
            is_pruned = anchor_seq is not None and anchor_seq < start_seq
            error_message = (
                f"the log {'was pruned past' if is_pruned else 'does not contain'} anchor {anchor}"
            )
        error_message = error_message or _find_binding_error(database)
        if error_message and database.fetch_value("SELECT 1 FROM settings WHERE name = ?", RESTORE_SETTING):
            error_message += f" ({UNFINISHED_RESTORE_MESSAGE})"
        return Verification(seq - start_seq, _format_head(seq, previous_hash), error_message)


def _format_head(seq: int, entry_hash: bytes) -> str:
    return f"{seq}:{entry_hash.hex()}"


def get_chain_start(database: Database) -> tuple[int, bytes]:
    """Return the sequence number and hash of the last pruned entry, which each prune entry records."""
    sql = "SELECT details FROM audit WHERE action = 'prune' ORDER BY seq DESC LIMIT 1"
    details_json = database.fetch_value(sql)
    try:
        details = json.loads(details_json)
        return int(details["through"]), bytes.fromhex(details["hash"])
    except TypeError, ValueError, KeyError:  # never pruned, or altered, which verification then reports
        return 0, GENESIS_HASH


def _find_binding_error(database: Database) -> str | None:
    """Return an error message if an id does not match its subject, or an id or note is missing.

    An id or a note may be missing only if the log records the erasure of its subject.
    """
    for subject, salt, person_id in database.execute("SELECT subject, record ->> 'salt', id FROM people"):
        if compute_subject(salt, person_id) != subject:
            return f"the entries of {person_id} belong to another id"
    not_erased = "subject NOT IN (SELECT subject FROM audit WHERE action = 'erase')"
    if seq := database.fetch_value(
        "SELECT seq FROM audit WHERE subject IS NOT NULL AND subject NOT IN (SELECT subject FROM subjects)"
        f" AND {not_erased} LIMIT 1"
    ):
        return f"the person of entry {seq} was removed without an erasure"
    if seq := database.fetch_value(
        "SELECT seq FROM entries WHERE (action < 'decision' OR action > 'decision')"
        " AND note_digest IS NOT NULL"
        f" AND ifnull(note, '') = '' AND (subject IS NULL OR action = 'erase' OR {not_erased}) LIMIT 1"
    ):
        return f"the note of entry {seq} was removed"
    return None
