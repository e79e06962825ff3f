"""An operator's lockdown of this door or of its fleet, which lasts until it is released."""

from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from kiosk.errors import KioskError
from kiosk.runtime.files import write_atomically
from kiosk.store.audit import Action, AuditLog
from kiosk.store.database import Database, StoreError
from kiosk.store.person import normalize_text

if TYPE_CHECKING:
    from kiosk.store.fleet import FleetState

_SETTING_NAME = "lockdown"


class Lockdown(BaseModel, frozen=True):
    scope: Literal["door", "fleet"]
    since: datetime
    by: str = ""
    reason: str = ""

    def describe(self, zone: tzinfo | None) -> str:
        text = f"lockdown of the {self.scope} since {self.since.astimezone(zone):%Y-%m-%d %H:%M %Z}"
        return text + (f", by {self.by}" if self.by else "") + (f": {self.reason}" if self.reason else "")


class LockdownRepository:
    """A door's lockdown is stored twice, and either copy enforces it.

    The row in the store is included in backups. The empty marker file survives the loss of the store.
    """

    def __init__(self, database: Database, audit: AuditLog, fleet: FleetState) -> None:
        self._database, self._audit, self._fleet = database, audit, fleet
        self._marker_file = database.path.with_suffix(".lockdown")

    def get_active(self) -> Lockdown | None:
        """Return the fleet's lockdown, else this door's, else None."""
        return self._fleet.rules.lockdown or self._read_row() or self._read_marker()

    def start(self, reason: str = "", *, fleet: bool = False) -> bool:
        """Lock down this door, or every door if `fleet` is set. Return False if it already was."""
        lockdown = Lockdown(
            scope="fleet" if fleet else "door",
            since=datetime.now(UTC).replace(microsecond=0),
            by=self._audit.actor,
            reason=normalize_text(reason, "the reason"),
        )
        if fleet:
            return self._start_fleet_lockdown(lockdown)
        # The marker is written first, because it needs neither the write lock nor a free disk block.
        with write_atomically(self._marker_file, replace=True, owner_of=self._database.path):
            pass
        try:
            with self._database.transaction():
                if self._read_row():
                    return False
                sql = "INSERT INTO settings VALUES (?, ?)"
                self._database.execute(sql, _SETTING_NAME, lockdown.model_dump_json())
                self._audit.record_change(Action.LOCKDOWN, details={"scope": "door"}, note=reason)
        except StoreError as error:
            raise StoreError(f"the lockdown is in force, but was not audited: {error}") from None
        return True

    def release(self, reason: str = "", *, fleet: bool = False) -> bool:
        """End this door's lockdown, or the fleet's if `fleet` is set. Return False if there was none."""
        with self._database.transaction():
            if fleet:
                # Always published: after a restore, the doors may hold a lockdown that this site lacks.
                was_active = self._fleet.rules.lockdown is not None
                self._fleet.set_lockdown(None)
                self._audit.record_change(Action.RELEASE, details={"scope": "fleet"}, note=reason)
                return was_active
            if not (self._read_row() or self._read_marker()):
                if self._fleet.rules.lockdown:
                    raise KioskError(
                        "the lockdown covers the fleet; run `kiosk door release --fleet`"
                        " at the administering site"
                    )
                return False
            self._database.execute("DELETE FROM settings WHERE name = ?", _SETTING_NAME)
            self._audit.record_change(Action.RELEASE, details={"scope": "door"}, note=reason)
        self._marker_file.unlink(missing_ok=True)
        return True

    def _start_fleet_lockdown(self, lockdown: Lockdown) -> bool:
        with self._database.transaction():
            if self._fleet.rules.lockdown:
                return False
            self._fleet.set_lockdown(lockdown)
            self._audit.record_change(Action.LOCKDOWN, details={"scope": "fleet"}, note=lockdown.reason)
            return True

    def _read_row(self) -> Lockdown | None:
        value = self._database.fetch_value("SELECT value FROM settings WHERE name = ?", _SETTING_NAME)
        return Lockdown.model_validate_json(value) if value else None

    def _read_marker(self) -> Lockdown | None:
        try:
            modified_s = int(self._marker_file.stat().st_mtime)
        except FileNotFoundError:
            return None
        return Lockdown(scope="door", since=datetime.fromtimestamp(modified_s, UTC))
