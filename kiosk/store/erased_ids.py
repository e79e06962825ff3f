"""Keyed hashes of erased ids, by which a list is kept from enrolling an erased person again."""

import hmac
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache

from kiosk.errors import KioskError
from kiosk.store.database import Database
from kiosk.store.person import fold_id, normalize_id


class ErasedIdError(KioskError):
    def __init__(self, person_id: str) -> None:
        super().__init__(
            f"{person_id} was erased, and a list does not enrol them again;"
            " remove them from the list, or enrol them with `kiosk enroll PERSON`"
        )


class ErasedIds:
    """The hashes are tombstones, so they are in every backup, and outlast the loss of the database."""

    def __init__(
        self, database: Database, store_keys: Sequence[str], load_tombstones: Callable[[], Set[bytes]]
    ) -> None:
        self._database = database
        self._file_keys = [_derive_key(store_key) for store_key in store_keys]
        # Read once: the tombstone file adds only what an earlier, lost database had.
        self._load_tombstones = cache(load_tombstones)

    def __contains__(self, person_id: str) -> bool:
        return self._has_tombstone(self.compute_digests(person_id))

    def contains_any_spelling(self, person_id: str) -> bool:
        """Return whether an erased id has the same `fold_id` as `person_id`, as 007 and 7 do."""
        return self._has_tombstone(self._compute_folded_digests(person_id))

    def add(self, person_id: str) -> None:
        self.retain_keys()
        digests = self.compute_digests(person_id)[0], self._compute_folded_digests(person_id)[0]
        self._database.execute("INSERT OR IGNORE INTO erased VALUES (?), (?)", *digests)

    def compute_digests(self, person_id: str) -> list[bytes]:
        """Return the hash of `person_id` under each key, the current key first."""
        return self._hash_text(normalize_id(person_id))

    def list_keys(self) -> list[bytes]:
        """Return the keys that were derived from the store's current and earlier keys, the current first."""
        retained_keys = (key for (key,) in self._database.execute("SELECT key FROM derived_keys"))
        return list(dict.fromkeys((_derive_key(self._database.key), *self._file_keys, *retained_keys)))

    def retain_keys(self, other_keys: Iterable[bytes] = ()) -> None:
        """Store every known key, so that its hashes still match after a rotation or on another machine."""
        rows = [(key,) for key in (*self.list_keys(), *other_keys)]
        self._database.execute_many("INSERT OR IGNORE INTO derived_keys VALUES (?)", rows)

    def _compute_folded_digests(self, person_id: str) -> list[bytes]:
        # No id contains NUL, so these never equal the result of `compute_digests`.
        return self._hash_text(f"\0{fold_id(normalize_id(person_id))}")

    def _hash_text(self, text: str) -> list[bytes]:
        return [hmac.digest(key, text.encode(), "sha256") for key in self.list_keys()]

    def _has_tombstone(self, digests: Iterable[bytes]) -> bool:
        return any(
            digest in self._load_tombstones()
            or self._database.fetch_value("SELECT 1 FROM erased WHERE subject = ?", digest)
            for digest in digests
        )


def _derive_key(store_key: str) -> bytes:
    return hmac.digest(bytes.fromhex(store_key), b"kiosk derived key", "sha256")
