"""Key rotation. After an interruption at any point, the key file opens the store."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kiosk.errors import KioskError
from kiosk.store import keys
from kiosk.store.audit import Action
from kiosk.store.database import StoreError

if TYPE_CHECKING:
    from kiosk.store.store import Store

_PENDING_SETTING = "pending_rotation"


def begin_rotation(store: Store, key_file: Path) -> str:
    """Encrypt `store` with a new key, and return it. The next open calls `finish_rotation`."""
    store.check_integrity()
    with store.database.lock_exclusively():
        new_key = keys.generate_key()
        pending_json = json.dumps({"digest": _compute_digest(new_key), "by": store.audit.actor})
        store.database.execute("REPLACE INTO settings VALUES (?, ?)", _PENDING_SETTING, pending_json)
        # The new key is the last line until the store needs it.
        keys.write_keys(key_file, [*keys.read_keys(key_file), new_key], replace=True)
        store.database.change_key(new_key)
    return new_key


def finish_rotation(store: Store, key_file: Path) -> None:
    """Put the live key first, and audit a rotation that took effect. If that fails, the next open retries."""
    with suppress(KioskError, OSError):  # systemd's credential is read-only; `doctor` reports the order
        keys.promote_key(key_file, store.database.key)
    if store.get_setting(_PENDING_SETTING) is None:
        return
    with suppress(StoreError), store.transaction():
        pending = json.loads(store.get_setting(_PENDING_SETTING) or "{}")
        if pending.get("digest") == _compute_digest(store.database.key):
            store.audit.record_change(Action.ROTATE_KEY, details={"by": pending["by"]})
        store.database.execute("DELETE FROM settings WHERE name = ?", _PENDING_SETTING)


def _compute_digest(key: str) -> str:
    return hashlib.sha256(key.lower().encode()).hexdigest()
