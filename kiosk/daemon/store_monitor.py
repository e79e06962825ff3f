"""Keeps the daemon on the store that commands write to, and catches up after a failure."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from kiosk.daemon.backlog import AuditBacklog
from kiosk.daemon.maintenance import IntervalTimer
from kiosk.store import Store, StoreError
from kiosk.store.database import StoreBusyError

DECISION_BUSY_TIMEOUT_S = 0.75  # the longest that a visitor waits for another process's transaction
MAINTENANCE_BUSY_TIMEOUT_S = 0.02
REOPEN_INTERVAL_S = 0.5


class StoreMonitor:
    def __init__(self) -> None:
        self.backlog = AuditBacklog()
        self.error_message: str | None = None  # of the last failed operation, until a write succeeds
        self.closure_message: str | None = None  # why the store is closed, until it is open again
        self._late_count = 0
        self._reopen_timer = IntervalTimer()

    def get_failure(self) -> str | None:
        """Return why nothing can be granted, or None."""
        message = self.closure_message or self.error_message
        if message and self.backlog:
            return f"{message}; {len(self.backlog)} denied decision(s) will be audited later"
        return message

    def pop_recovery_notice(self) -> str:
        """Return, once, how many decisions were audited late."""
        if self.backlog or not self._late_count:
            return ""
        late_count, self._late_count = self._late_count, 0
        return f"{late_count} denied decision(s) were audited late"

    @contextmanager
    def capture_error(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.error_message = str(error)

    @contextmanager
    def run_maintenance(self, store: Store) -> Iterator[None]:
        """Run the block without waiting for other writers: it is repeated soon. Then checkpoint."""
        with self.capture_error(), suppress(StoreBusyError), ExitStack() as cleanup:
            if not self.closure_message:
                cleanup.enter_context(store.database.limit_busy_timeout(MAINTENANCE_BUSY_TIMEOUT_S))
            yield
            store.database.checkpoint_wal()

    def recover_store(self, store: Store) -> None:
        """Audit a batch of the backlog, and clear the error if `store` can be written."""
        self._late_count += self.backlog.record_batch(store)
        if self.error_message:
            store.check_writable()
            self.error_message = None

    def poll_reopen_due(self, store: Store) -> bool:
        """Close `store` if it was replaced or is unreadable. Return whether to try to open it again now."""
        if not self.closure_message:
            try:
                store.database.check_not_replaced()
                if self.error_message:
                    store.get_setting("write_check")
            except StoreBusyError:
                pass
            except StoreError as error:
                self.closure_message = str(error)
                store.close()  # first, because connections in one process share the index of the old log
        return bool(self.closure_message) and self._reopen_timer.poll_due(REOPEN_INTERVAL_S)
