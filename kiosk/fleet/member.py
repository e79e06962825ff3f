"""The behaviour common to all sites of a fleet: reconnect, publish audit rows, and track health."""

import asyncio
import math
import random
import secrets
import time
from abc import ABC, abstractmethod
from contextlib import suppress

import structlog
from nats.aio.client import Client

from kiosk.config import Config
from kiosk.daemon.control import ControlClient, is_daemon_running
from kiosk.errors import KioskError
from kiosk.events.schema import Origin
from kiosk.fleet import connection
from kiosk.fleet.audit import AuditPublisher
from kiosk.fleet.keys import Credential
from kiosk.fleet.replica import Replica
from kiosk.fleet.reports import (
    HAS_DAEMON_KEY,
    MAX_HELD_KEYS,
    NOT_ANSWERING,
    NOT_RUNNING,
    PROTOCOL_VERSION,
    REPORT_INTERVAL_S,
    Report,
    StoredReport,
)
from kiosk.policy import Policy
from kiosk.store import Store, StoreError

POLL_INTERVAL_S = 0.25
RETRY_INTERVAL_S = 1.0
DAEMON_POLL_INTERVAL_S = 1.0
DAEMON_TIMEOUT_S = 2.0
MAX_RECORDS_PER_BATCH = 16  # a batch is one transaction, which may block the daemon

log = structlog.get_logger()


class FleetMember(ABC):
    api_prefix: str

    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.store, self.fleet = config, store, store.fleet
        self.credential = Credential.load(store.fleet)
        self.replica = Replica(store)
        self._policy = Policy(config, store)
        self._audit_publisher = AuditPublisher(store, self.credential)
        self._errors_by_component: dict[str, str] = {}
        self._last_save_s = -math.inf
        self._daemon_status = self._query_daemon()
        self._saved_local_state: object = None

    async def run_forever(self) -> None:
        """Connect and synchronise, reconnecting after each failure, until the task is cancelled."""
        daemon_task = asyncio.create_task(self._poll_daemon())
        try:
            await self._run_sessions()
        finally:
            await cancel_task(daemon_task)

    async def _run_sessions(self) -> None:
        while True:
            try:
                async with connection.open_connection(self.credential) as client:
                    await self.start_session(client)
                    await self._run_session(client)
            except connection.RETRYABLE_ERRORS as error:
                self.set_error("connection", connection.describe_error(error))
            self.save_local_report()
            await asyncio.sleep(RETRY_INTERVAL_S * random.uniform(0.5, 1))

    @abstractmethod
    async def start_session(self, client: Client) -> None:
        """Initialise the state of a new connection."""

    @abstractmethod
    async def sync_batch(self, client: Client) -> bool:
        """Synchronise one batch of records, and return whether more work is pending."""

    def set_error(self, component: str, error_message: str) -> None:
        """Include `error_message` in the reports, and log it if it is new."""
        if error_message != self._errors_by_component.get(component):
            self._errors_by_component[component] = error_message
            self._last_save_s = -math.inf
            log.warning(error_message, component=component)

    def clear_error(self, component: str) -> None:
        if self._errors_by_component.pop(component, None):
            self._last_save_s = -math.inf
            log.info("recovered", component=component)

    def get_error_summary(self) -> str | None:
        error_messages = [self._policy.get_staleness_message(), *self._errors_by_component.values()]
        return "; ".join(filter(None, error_messages))[:500] or None

    def get_local_state(self) -> object:
        """Return the part of a report whose change is reported without waiting for REPORT_INTERVAL_S."""
        return self._daemon_status, self.store.lockdown.get_active(), self.fleet.list_held_keys(MAX_HELD_KEYS)

    def build_report(self, digest: str | None = None) -> Report:
        daemon_state, origin = self._daemon_status
        return Report(
            nonce=secrets.token_hex(16),
            daemon=daemon_state,
            problem=self.get_error_summary(),
            newest=self.fleet.get_latest_version(),
            people=len(self.store.people),
            rows_waiting=self._audit_publisher.count_pending_rows(),
            refused=self.replica.rejection_count,
            held=self.fleet.list_held_keys(MAX_HELD_KEYS),
            protocol=PROTOCOL_VERSION,
            origin=origin,
            lockdown=self.store.lockdown.get_active() is not None,
            digest=digest,
        )

    def save_report(self, member_id: str, report: Report) -> None:
        StoredReport(time_s=time.time(), report=report).save(self.fleet, member_id)

    def save_local_report(self, *, force: bool = False) -> None:
        """Save this site's report if one is due, or if `force` is set."""
        with suppress(StoreError):
            local_state = self.get_local_state()
            is_due = time.monotonic() - self._last_save_s > REPORT_INTERVAL_S
            if force or is_due or local_state != self._saved_local_state:
                self._last_save_s, self._saved_local_state = time.monotonic(), local_state
                report = self.build_report()
                with self.store.transaction():
                    self.save_report(self.credential.member, report)
                    if report.daemon != NOT_RUNNING:
                        self.fleet.set_value(HAS_DAEMON_KEY, "1")

    async def _run_session(self, client: Client) -> None:
        audit_task = asyncio.create_task(self._publish_audit_rows(client))
        try:
            while not audit_task.done():
                has_more_work = await self.sync_batch(client)
                self.clear_error("connection")
                self.replica.finalize_erasures()
                self.save_local_report()
                await asyncio.sleep(0 if has_more_work else POLL_INTERVAL_S)
        finally:
            await cancel_task(audit_task)

    async def _publish_audit_rows(self, client: Client) -> None:
        # This is a separate task, because the list must still replicate when the audit stream is full.
        jetstream = client.jetstream(prefix=self.api_prefix, timeout=connection.REQUEST_TIMEOUT_S)
        while True:
            try:
                await self._audit_publisher.load_offset(jetstream)
                while True:
                    has_advanced = await self._audit_publisher.publish_batch(jetstream)
                    self.clear_error("audit")
                    await asyncio.sleep(0 if has_advanced else POLL_INTERVAL_S)
            except connection.RETRYABLE_ERRORS as error:
                self.set_error("audit", f"cannot publish audit rows: {connection.describe_error(error)}")
                await asyncio.sleep(RETRY_INTERVAL_S)

    async def _poll_daemon(self) -> None:
        while True:
            await asyncio.sleep(DAEMON_POLL_INTERVAL_S)
            self._daemon_status = await asyncio.to_thread(self._query_daemon)

    def _query_daemon(self) -> tuple[str, Origin | None]:
        try:
            if not is_daemon_running(self.config):
                return NOT_RUNNING, None
            with ControlClient(self.config.daemon.control_socket, DAEMON_TIMEOUT_S) as control_client:
                health = control_client.health()
        except KioskError:
            return NOT_ANSWERING, None
        return health.state, health.origin


async def cancel_task(task: asyncio.Task[None]) -> None:
    """Cancel `task`, wait for it to finish, and re-raise any other exception that ended it."""
    # Repeat the cancellation, because nats-py suppresses a CancelledError that arrives during a flush.
    while task.cancel():
        await asyncio.wait([task], timeout=POLL_INTERVAL_S)
    if not task.cancelled():
        task.result()
