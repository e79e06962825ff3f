"""The administering site: it keeps the bucket equal to its store, and attests the list to the doors."""

from collections.abc import Callable
from datetime import UTC, datetime
from itertools import islice
from typing import override

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import DEFAULT_PREFIX

from kiosk.config import Config
from kiosk.config.policy import PolicyConfig
from kiosk.daemon.maintenance import IntervalTimer
from kiosk.errors import KioskError
from kiosk.fleet import connection
from kiosk.fleet.bucket import Bucket, BucketEntry, ListFullError, create_streams, erase_message
from kiosk.fleet.keys import RejectedMessageError
from kiosk.fleet.member import MAX_RECORDS_PER_BATCH, FleetMember
from kiosk.fleet.replica import Record
from kiosk.fleet.reports import Receipt, Report
from kiosk.policy.fleet import LAST_SYNC_KEY, Timestamp
from kiosk.store import Store
from kiosk.store.fleet import POSITION_KEY

VISITOR_CHECK_INTERVAL_S = 1.0


class AdminMember(FleetMember):
    api_prefix = DEFAULT_PREFIX

    def __init__(self, config: Config, store: Store, reload_config: Callable[[], Config]) -> None:
        """`reload_config` returns the current configuration, whose schedules apply to the whole fleet."""
        super().__init__(config, store)
        self._reload_config = reload_config
        self._cipher = self.credential.list_signing_cipher
        self._bucket = Bucket()
        self._visitor_timer = IntervalTimer()
        self._unpublished_keys: set[str] = set()  # missing or outdated on the servers
        self._deferred_sizes: dict[str, int] = {}  # in bytes, of the faces that do not fit in the stream
        self._cached_digest: str | None = None
        self._unsaved_reports: dict[str, Report] = {}

    @override
    async def start_session(self, client: Client) -> None:
        await create_streams(self._get_jetstream(client), self.config, len(self.credential.servers))
        await client.subscribe(f"{connection.REPORT_PREFIX}*", cb=self._handle_report)

    @override
    async def sync_batch(self, client: Client) -> bool:
        jetstream = self._get_jetstream(client)
        if not await self._bucket.is_unchanged(jetstream):
            await self._reconcile_bucket(jetstream)
        self._update_schedules()
        self._flush_reports()
        if self._visitor_timer.poll_due(VISITOR_CHECK_INTERVAL_S):  # this site may run no daemon
            self.store.erase_expired_visitors(datetime.now(UTC))
        self._retry_deferred_faces()
        if not (self._unpublished_keys or self.fleet.get_next_pending_key()):
            return False
        self._cached_digest = None
        records: dict[str, Record] = {}
        with self.store.transaction():
            while len(records) < MAX_RECORDS_PER_BATCH and (key := self.fleet.get_next_pending_key()):
                records[key] = self.replica.issue_record(key)
            for key in islice(self._unpublished_keys, MAX_RECORDS_PER_BATCH - len(records)):
                records[key] = self.replica.issue_record(key)
        self._unpublished_keys.update(records)
        for key, record in records.items():
            request = self._bucket.put_record(jetstream, self._cipher, key, record)
            self._deferred_sizes.pop(key, None)
            try:
                if not await connection.await_transfer(client, request):
                    return True
            except ListFullError as error:
                self._deferred_sizes[key] = error.byte_count
            self._unpublished_keys.discard(key)
        if self._is_fully_published():  # not after every batch, because the write waits for the disk
            self.fleet.set_value(POSITION_KEY, str(self._bucket.position))
        return True

    async def _reconcile_bucket(self, jetstream: JetStreamContext) -> None:
        """Keep the newer record of each key: the store or the bucket may have been restored from a backup."""
        self._cached_digest, self._deferred_sizes = None, {}
        entries, last_position = await self._bucket.scan_entries(jetstream)
        if last_position < int(self.fleet.get_value(POSITION_KEY) or 0):
            self.replica.report_rejection(
                RejectedMessageError("the servers' list was rolled back or emptied")
            )
        self.fleet.set_value(POSITION_KEY, str(last_position))
        for key, entry in entries:
            try:
                if entry.version != self.fleet.get_listing(key).version or not entry.version:
                    entry = await self._import_record(jetstream, key, entry.position)
                await self._bucket.retain_newest(jetstream, key, entry)
            except RejectedMessageError as error:
                self.replica.report_rejection(error)
                await erase_message(jetstream, entry.position)
        published_versions = {key: entry.version for key, entry in self._bucket.entries.items()}
        self._unpublished_keys = {
            key
            for key, version in self.fleet.get_listed_versions().items()
            if published_versions.get(key) != version
        }
        self.replica.erase_obsolete_records()
        self.fleet.set_value(LAST_SYNC_KEY, Timestamp.now().model_dump_json())
        self._bucket.position = last_position

    async def _import_record(self, jetstream: JetStreamContext, key: str, position: int) -> BucketEntry:
        message = await jetstream.get_msg(connection.LIST_STREAM, position)
        record = self._cipher.open_message(connection.LIST_PREFIX + key, message.data, Record)
        self.replica.reject_replay(key, record, position)
        if record.version >= self.fleet.get_listing(key).version:
            self.replica.apply_record(key, record)
        return BucketEntry(position, record.version)

    def _is_fully_published(self) -> bool:
        return not (self._unpublished_keys or self._deferred_sizes or self.fleet.get_next_pending_key())

    def _retry_deferred_faces(self) -> None:
        if not self._deferred_sizes:
            self.clear_error("size")
            return
        self.set_error("size", "the list is full, so new faces wait; raise fleet.list_mb and restart")
        free_bytes = self._bucket.free_face_bytes
        self._unpublished_keys.update(key for key, size in self._deferred_sizes.items() if size <= free_bytes)

    def _update_schedules(self) -> None:
        try:
            policy = self._reload_config().policy
        except KioskError as error:
            self.set_error("schedules", f"kept the previous schedules: {error}")
            return
        configured_hours = PolicyConfig(
            timezone=policy.timezone, schedules=policy.schedules, holidays=policy.holidays
        )
        published_hours = self.fleet.rules.hours
        if published_hours.schedules and not configured_hours.schedules:
            # A site rebuilt from a backup has the default configuration, which must not clear the schedules.
            self.set_error(
                "schedules",
                "policy.schedules is empty; kept the fleet's schedules. To clear, set `everyone: always`",
            )
            return
        self.clear_error("schedules")
        if configured_hours != published_hours:
            self.fleet.update_rules(hours=configured_hours)

    def _flush_reports(self) -> None:
        reports, self._unsaved_reports = self._unsaved_reports, {}
        self.store.database.run_in_batches(list(reports.items()), lambda item: self._apply_report(*item))

    def _apply_report(self, member_id: str, report: Report) -> None:
        door = self.fleet.rules.members[member_id]
        if not door.removed:
            self.replica.revoke_held_people(report.held, door.name)
        self.save_report(member_id, report)

    async def _handle_report(self, message: Msg) -> None:
        member_id = message.subject.removeprefix(connection.REPORT_PREFIX)
        with self.replica.catch_rejection():
            door = self.fleet.rules.members.get(member_id)
            if door is None or door.removed:
                return
            member_cipher = self.credential.derive_member_credential(member_id).member_cipher
            report = member_cipher.open_message(message.subject, message.data, Report)
            self._unsaved_reports[member_id] = report
            # No door may have its list confirmed while a revocation is still unpublished.
            is_published = self._bucket.position >= 0 and self._is_fully_published()
            if is_published and self._cached_digest is None:
                self._cached_digest = self.fleet.compute_digest()
            receipt = Receipt(
                digest=self._cached_digest if is_published else None, position=self._bucket.position
            )
            await message.respond(self._cipher.seal_message(f"receipt {report.nonce}", receipt))

    def _get_jetstream(self, client: Client) -> JetStreamContext:
        return client.jetstream(timeout=connection.REQUEST_TIMEOUT_S)
