"""Periodic maintenance, and warnings about conditions that can lead to denials."""

import shutil
import time
from datetime import datetime
from typing import TYPE_CHECKING

from kiosk.config import Config
from kiosk.decisions import Mode
from kiosk.store.chain import RESTORE_SETTING, UNFINISHED_RESTORE_MESSAGE

if TYPE_CHECKING:
    from kiosk.recognizer import Recognizer

MEGABYTE = 1_000_000


class IntervalTimer:
    """Due at the first poll, and then once per period."""

    def __init__(self) -> None:
        self._last_s = float("-inf")

    def poll_due(self, period_s: float) -> bool:
        """Return whether `period_s` has elapsed, and restart the period if so."""
        now_s = time.monotonic()
        if now_s - self._last_s < period_s:
            return False
        self._last_s = now_s
        return True


def get_free_disk_mb(config: Config) -> int:
    """Return the free space of the store's disk, even if the store's directory has been moved away."""
    directory = next(parent for parent in config.store.path.absolute().parents if parent.exists())
    return shutil.disk_usage(directory).free // MEGABYTE


def collect_warnings(recognizer: Recognizer, now: datetime) -> list[str]:
    """Return the current warnings. They contain no value that varies, since every change is published."""
    config, store, policy = recognizer.config, recognizer.store, recognizer.policy
    warnings = [recognizer.pipeline.warning] if recognizer.pipeline.warning else []
    if get_free_disk_mb(config) < config.daemon.min_free_mb:
        warnings.append(f"the disk has under {config.daemon.min_free_mb} MB free")
    if not policy.clock.is_trusted(now) and config.policy.schedules:
        warnings.append("the clock is not synchronised, so schedules refuse everyone")
    if store.get_setting(RESTORE_SETTING):
        warnings.append(UNFINISHED_RESTORE_MESSAGE)
    return warnings


def describe_missing_depth(config: Config) -> str | None:
    """Return the consequence of a source without depth, or None in monitor mode, which needs none."""
    if config.mode is not Mode.DOOR:
        return None
    if not config.recognition.liveness:
        return "the source has no depth and recognition.liveness is off, so a photo opens the door"
    return "the source has no depth, so the door never grants; set `mode: monitor` to name people"
