"""The policy that a backup carries, and its adoption by the site that restores the backup."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from kiosk.config import Config, load_config
from kiosk.config.editing import add_policy_settings
from kiosk.config.policy import PolicyConfig
from kiosk.errors import KioskError
from kiosk.store.audit import AuditQuery
from kiosk.store.store import Store

BACKUP_SETTING = "backup"
_HOURS_KEYS = ("timezone", "schedules", "holidays")


@dataclass(frozen=True, slots=True)
class BackupMetadata:
    time: datetime | None
    policy: dict[str, Any] | None  # the settings that differ from the defaults; None if unknown


def write_metadata(backup: Store, policy: PolicyConfig) -> None:
    metadata = {"time": datetime.now(UTC).isoformat(), "policy": policy.to_settings()}
    backup.database.execute("REPLACE INTO settings VALUES (?, ?)", BACKUP_SETTING, json.dumps(metadata))


def read_metadata(backup: Store, terminal: str) -> BackupMetadata:
    if metadata_json := backup.get_setting(BACKUP_SETTING):
        metadata = json.loads(metadata_json)
        return BackupMetadata(datetime.fromisoformat(metadata["time"]), metadata["policy"])
    # A backup of release 0.1.0 has only its audit log, and the settings that a daemon last ran with.
    last_entry = next(backup.audit.iter_entries(AuditQuery(last=1)), None)
    return BackupMetadata(last_entry.time if last_entry else None, _read_daemon_hours(backup, terminal))


def adopt_policy(
    config: Config, saved: dict[str, Any] | None, *, is_new_store: bool
) -> tuple[dict[str, Any], list[str]]:
    """Write the `saved` settings that the site lacks to its file. Return them, and warnings."""
    current = (load_config(config.file) if config.file else config).policy.to_settings()
    if saved is None:
        is_open = is_new_store and "schedules" not in current
        message = "the backup holds no policy, and this site has no schedules: everyone may enter at any time"
        return {}, [message] if is_open else []
    # A site in use gets only missing schedules, because the other settings could widen access.
    names = saved if is_new_store else _HOURS_KEYS if "schedules" in saved.keys() - current else ()
    adopted = {name: saved[name] for name in names if name in saved and name not in current}
    if adopted:
        try:
            if config.file is None:
                raise KioskError("the configuration has no file")
            add_policy_settings(config.file, adopted)
        except (KioskError, OSError) as error:
            raise KioskError(
                f"nothing was restored: cannot save the backup's policy ({error});"
                f" add this to the configuration, then repeat: policy: {json.dumps(adopted)}"
            ) from None
    return adopted, [
        f"kept this site's policy.{name}; the backup has {json.dumps(saved[name], ensure_ascii=False)}"
        for name in _HOURS_KEYS
        if name in saved and saved[name] != (current | adopted).get(name)
    ]


def _read_daemon_hours(backup: Store, terminal: str) -> dict[str, Any] | None:
    settings_json = backup.database.fetch_value(
        "SELECT value FROM settings WHERE name LIKE 'configuration/%' ORDER BY name != ?, name",
        f"configuration/{terminal}",
    )
    settings, prefix = json.loads(settings_json or "{}"), "policy.schedules."
    schedules = {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
    if not schedules:
        return None
    hours = {name: settings.get(f"policy.{name}") for name in _HOURS_KEYS} | {"schedules": schedules}
    return PolicyConfig.model_validate(hours).to_settings()
