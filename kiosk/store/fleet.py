"""A site's persistent fleet state. Its tables are empty at a standalone site."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from enum import StrEnum
from functools import lru_cache

from pydantic import BaseModel, SerializerFunctionWrapHandler, field_serializer, field_validator

from kiosk.config.policy import PolicyConfig
from kiosk.errors import KioskError
from kiosk.store.database import Database
from kiosk.store.lockdown import Lockdown

RULES_KEY = "rules"
POSITION_KEY = "position"  # the bucket position up to which this site has read or written
# A person has two keys, so that a revocation record is small: the subject in hexadecimal, and the same
# with this suffix.
FACES_SUFFIX = ".faces"
# The other policy settings are local, and a door would reject the rules for one that it does not know.
_HOURS_KEYS = {"timezone", "schedules", "holidays"}
_READ_ONLY_MESSAGE = "this door follows a fleet's list; make the change at the administering site"


class Role(StrEnum):
    ADMIN = "admin"  # the only site that modifies the list
    DOOR = "door"


class Member(BaseModel, frozen=True):
    name: str
    groups: tuple[str, ...]  # the groups that may use this door
    removed: bool = False  # a removed member is retained, so that its audit rows remain readable


class FleetRules(BaseModel, frozen=True):
    """The record of the list that does not describe a person. The field names are part of the wire format."""

    members: dict[str, Member] = {}  # by a random id
    hours: PolicyConfig = PolicyConfig()  # only the time zone, schedules and holidays are used
    floor: int = 0  # the version from which the whole list was reissued
    lockdown: Lockdown | None = None
    lockdown_version: int = 0  # of the last lockdown or release; a site keeps the one with the highest

    @field_validator("hours", mode="before")
    @classmethod
    def _select_hours(cls, hours: object) -> object:
        return {key: hours[key] for key in _HOURS_KEYS & hours.keys()} if isinstance(hours, dict) else hours

    @field_serializer("hours", mode="wrap")
    def _serialize_hours(self, hours: PolicyConfig, serialize: SerializerFunctionWrapHandler) -> object:
        return self._select_hours(serialize(hours))


@dataclass(frozen=True, slots=True)
class Listing:
    """This site's replication state for one record of the list: a row of the table `listings`."""

    key: str
    version: int = 0
    revoked: bool = False  # according to the list
    revocation: int = 0  # the version of the last revocation, even if the person was reinstated since
    held: bool = False  # revoked or erased at this site, but not on the list
    pending: bool = False  # changed at the administering site, and not yet signed


_parse_rules = lru_cache(maxsize=1)(FleetRules.model_validate_json)


class FleetState:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.is_replicating = False
        self.has_local_changes = False  # whether this connection has changed the list, or blocked a person

    def get_value(self, name: str) -> str | None:
        value: str | None = self._database.fetch_value("SELECT value FROM fleet WHERE name = ?", name)
        return value

    def set_value(self, name: str, value: str) -> None:
        self._database.execute("REPLACE INTO fleet VALUES (?, ?)", name, value)

    @property
    def role(self) -> Role | None:
        role = self.get_value("role")
        return Role(role) if role else None

    @property
    def rules(self) -> FleetRules:
        return _parse_rules(self.get_value(RULES_KEY) or "{}")

    def update_rules(self, **changes: object) -> None:
        with self._database.transaction():
            self.set_value(RULES_KEY, self.rules.model_copy(update=changes).model_dump_json())
            self.put_listing(replace(self.get_listing(RULES_KEY), pending=True))

    def set_lockdown(self, lockdown: Lockdown | None) -> None:
        if self.role is not Role.ADMIN:
            raise KioskError("only a fleet's administering site can lock down or release every door")
        version = max(self.get_next_version(), self.rules.lockdown_version + 1)
        self.update_rules(lockdown=lockdown, lockdown_version=version)

    def get_listing(self, key: str) -> Listing:
        rows = self._database.execute("SELECT * FROM listings WHERE key = ?", key)
        return Listing(*rows[0]) if rows else Listing(key)

    def put_listing(self, listing: Listing) -> None:
        self.has_local_changes |= not self.is_replicating
        self._database.execute("REPLACE INTO listings VALUES (?, ?, ?, ?, ?, ?)", *astuple(listing))

    def delete_listing(self, key: str) -> None:
        self._database.execute("DELETE FROM listings WHERE key = ?", key)

    def get_latest_version(self) -> int:
        return int(self._database.fetch_value("SELECT max(version) FROM listings") or 0)

    def get_next_version(self) -> int:
        # Derived from the clock when possible, so that a site restored from a backup reuses no version.
        return max(self.get_latest_version() + 1, self.rules.floor, time.time_ns() // 1000)

    def get_listed_versions(self) -> dict[str, int]:
        """Return the version of each record of the current list, by key in ascending order."""
        sql = "SELECT key, version FROM listings WHERE version >= ? ORDER BY key"
        return dict(self._database.execute(sql, max(self.rules.floor, 1)))

    def compute_digest(self) -> str:
        """Return a digest that is equal at two sites only if they have the same version of every record."""
        lines = (f"{key} {version}" for key, version in self.get_listed_versions().items())
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()

    def get_next_pending_key(self) -> str | None:
        """Return the key of a record that awaits publication. Revocations and erasures have priority."""
        sql = "SELECT key FROM listings WHERE pending ORDER BY held DESC LIMIT 1"
        key: str | None = self._database.fetch_value(sql)
        return key

    def list_held_keys(self, limit: int) -> list[str]:
        """Return at most `limit` keys of people who are revoked or erased here, but not on the list."""
        # A person who was erased here stays held after the list revokes them, and must not displace others.
        sql = "SELECT key FROM listings WHERE held AND NOT pending ORDER BY revoked, key LIMIT ?"
        return [key for (key,) in self._database.execute(sql, limit)]

    def list_obsolete_keys(self) -> list[str]:
        """Return the keys of the records that predate the last reissue of the list and are not pending."""
        sql = "SELECT key FROM listings WHERE version > 0 AND version < ? AND NOT pending"
        return [key for (key,) in self._database.execute(sql, self.rules.floor)]

    def count_changes_after(self, version: int) -> int:
        """Return the number of records that are newer than `version` or pending."""
        sql = (
            "SELECT (SELECT count(*) FROM listings WHERE version > ?1)"
            " + (SELECT count(*) FROM listings WHERE pending AND +version <= ?1)"
        )
        return int(self._database.fetch_value(sql, version))

    def require_editable(self) -> None:
        if self.role is Role.DOOR:
            raise KioskError(_READ_ONLY_MESSAGE)

    def mark_all_pending(self) -> None:
        self._database.execute("UPDATE listings SET pending = 1")

    def mark_people_pending(self) -> None:
        for suffix in ("", FACES_SUFFIX):
            self._database.execute(
                "INSERT INTO listings (key, pending) SELECT lower(hex(subject)) || ?, 1 FROM subjects"
                " WHERE true ON CONFLICT DO UPDATE SET pending = 1",
                suffix,
            )

    def reset_versions(self) -> None:
        with self._database.transaction():
            self._database.execute("UPDATE listings SET version = 0")
            self.set_value(POSITION_KEY, "0")

    def mark_changed(self, subject: bytes, *, faces: bool = False) -> None:
        """Mark a person's details, or their `faces`, as pending. Call it in the modifying transaction."""
        if self.is_replicating or self.role is None:
            return
        self.require_editable()
        key = subject.hex() + (FACES_SUFFIX if faces else "")
        self.put_listing(replace(self.get_listing(key), pending=True))

    def mark_blocked(self, subject: bytes, *, is_blocked: bool) -> None:
        """Record a revocation or an erasure, or a reinstatement. Call it in the modifying transaction.

        A door may block a person locally, and may undo only its own block.
        """
        if self.is_replicating or (role := self.role) is None:
            return
        listing = self.get_listing(subject.hex())
        if role is Role.DOOR and not is_blocked and not listing.held:
            raise KioskError(_READ_ONLY_MESSAGE)
        self.put_listing(replace(listing, held=is_blocked, pending=role is Role.ADMIN))

    def mark_erased(self, subject: bytes) -> None:
        self.mark_blocked(subject, is_blocked=True)
        if self.role is Role.ADMIN:
            self.mark_changed(subject, faces=True)

    @contextmanager
    def begin_replication(self) -> Iterator[None]:
        """Open a transaction whose changes replicate the list, and are not treated as an operator's."""
        with self._database.transaction():
            self.is_replicating = True
            try:
                yield
            finally:
                self.is_replicating = False

    def clear_membership(self) -> None:
        """Delete the fleet state, except a door's local blocks, which apply if it rejoins.

        Call it in a transaction.
        """
        held_keys = self._database.execute("SELECT key FROM listings WHERE held AND NOT pending")
        self._database.execute("DELETE FROM listings")
        self._database.execute_many("INSERT INTO listings (key, held) VALUES (?, 1)", held_keys)
        self._database.execute("DELETE FROM fleet")

    def restore_membership(self, backup: FleetState) -> None:
        """Copy the fleet membership of `backup`, without its proof of being up to date."""
        for name in ("role", "member", "credential", RULES_KEY):
            if value := backup.get_value(name):
                self.set_value(name, value)
        # A door replicates its people from the list again, and retains only its local blocks.
        version_column = "0" if backup.role is Role.DOOR else "version"
        rows = backup._database.execute(
            f"SELECT key, {version_column}, revoked, revocation, held, pending FROM listings"
        )
        self._database.execute_many("REPLACE INTO listings VALUES (?, ?, ?, ?, ?, ?)", rows)
