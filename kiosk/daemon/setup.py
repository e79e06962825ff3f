"""The resources that depend on the configuration, which are prepared outside the frame loop."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from operator import attrgetter
from typing import Self

import cv2
from threadpoolctl import threadpool_limits

from kiosk.config import Config
from kiosk.daemon.policy_watcher import PolicyWatcher
from kiosk.daemon.settings_log import record_settings
from kiosk.daemon.store_monitor import DECISION_BUSY_TIMEOUT_S
from kiosk.errors import KioskError
from kiosk.gallery.synchronizer import RebuildCallback, log_rebuild_progress
from kiosk.recognizer import Recognizer

RESTART_REQUIRED_KEYS = ("camera", "daemon.control_socket", "daemon.source", "daemon.stall_s", "store.path")


def limit_thread_pools() -> None:
    """Use one thread: on arrays this small, thread pools only take CPU time from the capture process."""
    cv2.setNumThreads(1)
    threadpool_limits(1)


@dataclass(frozen=True, slots=True)
class DaemonResources:
    config: Config
    recognizer: Recognizer
    close: Callable[[], None]

    @classmethod
    def open(cls, config: Config, on_rebuild_progress: RebuildCallback = log_rebuild_progress) -> Self:
        with ExitStack() as cleanup:
            limit_thread_pools()
            recognizer = cleanup.enter_context(Recognizer.open(config, on_rebuild_progress))
            recognizer.warm_up()
            record_settings(config, recognizer.store)
            recognizer.store.database.set_busy_timeout(DECISION_BUSY_TIMEOUT_S)
            return cls(config, recognizer, cleanup.pop_all().close)


class ConfigReloader:
    """Reloads the configuration in a thread, while the loop continues with the current one."""

    def __init__(
        self,
        load_config: Callable[[], Config],
        apply_config: Callable[[Config], Config] = lambda config: config,
    ) -> None:
        self._load_config, self._apply_config = load_config, apply_config
        self._executor = ThreadPoolExecutor(1, "reload")
        self._pending: Future[DaemonResources] | None = None
        self.policy_watcher = PolicyWatcher(load_config)
        self.is_reopening = False  # whether the last job was `start_reopen`

    @property
    def is_busy(self) -> bool:
        return self._pending is not None

    def start_reload(self, current_config: Config) -> None:
        self.policy_watcher.mark_loaded(current_config)
        self._pending = self._executor.submit(self._prepare_resources, current_config)
        self.is_reopening = False

    def start_policy_reload(self, current_config: Config) -> None:
        """Prepare resources with the saved policy, if it has changed. Other settings wait for a reload."""
        if config := self.policy_watcher.poll_config(current_config):
            self._pending = self._executor.submit(DaemonResources.open, config)
            self.is_reopening = False

    def start_reopen(self, current_config: Config) -> None:
        """Prepare resources with the same configuration, on the store that is now at its path."""
        self._pending = self._executor.submit(DaemonResources.open, current_config)
        self.is_reopening = True

    def poll_resources(self) -> DaemonResources | None:
        """Return the new resources once they are ready, else None. Raise the error of a failed reload."""
        if not (self._pending and self._pending.done()):
            return None
        future, self._pending = self._pending, None
        return future.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()
        if self._pending and not self._pending.exception():
            self._pending.result().close()

    def _prepare_resources(self, current_config: Config) -> DaemonResources:
        config = self._apply_config(self._load_config())
        for key in RESTART_REQUIRED_KEYS:
            if attrgetter(key)(config) != attrgetter(key)(current_config):
                raise KioskError(f"a change of {key} needs a restart")
        return DaemonResources.open(config)
