"""Detects a saved change of `policy`, which takes effect without a signal."""

from collections.abc import Callable
from contextlib import suppress

from kiosk.config import CONFIG_FILE_NAME, Config
from kiosk.errors import KioskError

type Signature = tuple[tuple[int, int, int], ...]


class PolicyWatcher:
    def __init__(self, load_config: Callable[[], Config]) -> None:
        self._load_config = load_config
        self._polled_signature: Signature | None = None
        self._loaded_signature: Signature | None = None
        self.error_message: str | None = None

    def poll_config(self, current: Config) -> Config | None:
        """Return `current` with the saved policy if that differs, else None."""
        previous_signature, self._polled_signature = self._polled_signature, _compute_signature(current)
        # A file must be unchanged between two polls: a partly written one may lack its schedules.
        if self._polled_signature != previous_signature or previous_signature == self._loaded_signature:
            return None
        self.mark_loaded(current)
        try:
            policy = self._load_config().policy
        except KioskError as error:
            self.error_message = f"kept the old policy: {error}"
            return None
        return current.model_copy(update={"policy": policy}) if policy != current.policy else None

    def mark_loaded(self, current: Config) -> None:
        """Ignore the files until they change again."""
        self._loaded_signature, self.error_message = _compute_signature(current), None


def _compute_signature(config: Config) -> Signature:
    """Return a value that changes with the configuration file, and with the file that it may inherit from."""
    statuses = []
    for file in (config.file, config.file.with_name(CONFIG_FILE_NAME)) if config.file else ():
        with suppress(OSError):
            statuses.append(file.stat())
    return tuple((status.st_ino, status.st_ctime_ns, status.st_size) for status in statuses)
