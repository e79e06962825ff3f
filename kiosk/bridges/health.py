"""Each bridge's health file, which is rewritten on a change and otherwise touched as a heartbeat."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from kiosk.config import Config
from kiosk.errors import KioskError
from kiosk.runtime.files import copy_owner, write_atomically
from kiosk.runtime.locks import acquire_lock

BRIDGE_NAMES = ("relay", "osdp", "mqtt", "webhook")
HEARTBEAT_INTERVAL_S = 2.0
HEARTBEAT_TIMEOUT_S = 20.0


class BridgeState(StrEnum):
    READY = "ready"
    NO_DAEMON = "no_daemon"
    NO_LINK = "no_link"
    STOPPED = "stopped"
    SILENT = "silent"


class BridgeHealth(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    bridge: str
    state: BridgeState
    detail: str = ""
    delivered: int = 0
    dropped: int = 0
    time: AwareDatetime | None = None  # the last heartbeat, which is the file's modification time


def read_health(config: Config) -> list[BridgeHealth]:
    """Return one record for each bridge that has run for this terminal."""
    return [
        health
        for bridge_name in BRIDGE_NAMES
        if (health := _read_health_file(_get_health_path(config, bridge_name), bridge_name))
    ]


class HealthFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._written_health: BridgeHealth | None = None
        self._requested_health: BridgeHealth | None = None
        self._next_heartbeat_s = 0.0

    def update(self, health: BridgeHealth) -> None:
        if health == self._requested_health and time.monotonic() < self._next_heartbeat_s:
            return
        self._requested_health, self._next_heartbeat_s = health, time.monotonic() + HEARTBEAT_INTERVAL_S
        previous_health, self._written_health = self._written_health, None
        # A full disk or a deleted directory must not stop the bridge; readers see a heartbeat timeout.
        with suppress(OSError, KioskError):
            if health == previous_health:
                os.utime(self._path)
            else:
                # No fsync, which would block the loop that delivers grants.
                with write_atomically(self._path, replace=True, mode=0o644, sync=False) as temporary_path:
                    temporary_path.write_text(health.model_dump_json(exclude={"time"}))
            self._written_health = health


@contextmanager
def acquire_health_file(config: Config, bridge_name: str) -> Iterator[HealthFile]:
    """Lock and yield a bridge's health file. The lock keeps a second process from repeating every grant."""
    path = _get_health_path(config, bridge_name)
    path.parent.mkdir(exist_ok=True)
    copy_owner(path.parents[1], path.parent)
    conflict_error = KioskError(f"the {bridge_name} bridge of {config.terminal} is already running")
    with acquire_lock(path.with_suffix(".lock"), conflict_error):
        yield HealthFile(path)


def get_state_directory(config: Config) -> Path:
    return config.store.path.parent / "bridges"


def _get_health_path(config: Config, bridge_name: str) -> Path:
    return get_state_directory(config) / f"{config.terminal}-{bridge_name}.json"


def _read_health_file(path: Path, bridge_name: str) -> BridgeHealth | None:
    try:
        modified_s, health = path.stat().st_mtime, BridgeHealth.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError, ValueError:
        detail = f"{path} is unreadable, or was written by a newer kiosk"
        return BridgeHealth(bridge=bridge_name, state=BridgeState.SILENT, detail=detail)
    changes: dict[str, object] = {"time": datetime.fromtimestamp(modified_s, UTC)}
    if health.state is not BridgeState.STOPPED and abs(time.time() - modified_s) > HEARTBEAT_TIMEOUT_S:
        detail = f"no heartbeat within {HEARTBEAT_TIMEOUT_S:g} s: the process was killed or is unresponsive"
        changes |= {"state": BridgeState.SILENT, "detail": detail}
    return health.model_copy(update=changes)
