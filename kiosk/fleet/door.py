"""A door: it reads the bucket in order, and the administering site confirms that its copy is complete."""

import asyncio
import math
import time
from itertools import takewhile
from typing import override

import nats.errors
from nats.aio.client import Client
from nats.js.api import RawStreamMsg

from kiosk.config import Config
from kiosk.errors import KioskError
from kiosk.fleet import connection
from kiosk.fleet.keys import RejectedMessageError
from kiosk.fleet.member import MAX_RECORDS_PER_BATCH, FleetMember
from kiosk.fleet.replica import Record
from kiosk.fleet.reports import REPORT_INTERVAL_S, Receipt
from kiosk.policy.fleet import LAST_SYNC_KEY, Timestamp
from kiosk.store import Store
from kiosk.store.fleet import POSITION_KEY

REPORT_RETRY_INTERVAL_S = 1.0
MAX_UNANSWERED_REPORTS = 10  # then another server is tried, because this one may be partitioned
FULL_REREAD_INTERVAL_S = 3600.0
_INITIAL_REWIND_COUNT = 16
_MAX_BATCH_BYTES = 1_000_000
_BATCH_TIMEOUT_S = 0.2


class DoorMember(FleetMember):
    api_prefix = connection.DOOR_API_PREFIX

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config, store)
        self._cipher = self.credential.list_cipher
        self._position = int(self.fleet.get_value(POSITION_KEY) or 0)
        self._report_interval_s = min(REPORT_INTERVAL_S, config.fleet.max_offline_hours * 3600 / 4)
        self._next_report_s = self._last_report_s = self._last_full_reread_s = self._next_write_s = -math.inf
        self._unanswered_count, self._window_size = 0, 1
        self._rewind_count = _INITIAL_REWIND_COUNT
        self._reported_local_state: object = None

    @override
    async def start_session(self, client: Client) -> None:
        self._next_report_s, self._unanswered_count, self._window_size = -math.inf, 0, 1

    @override
    async def sync_batch(self, client: Client) -> bool:
        messages, is_at_end = await self._read_batch(client)
        if messages:
            await self._apply_messages(messages)
        if messages or self.get_local_state() != self._reported_local_state:
            self._next_report_s = min(self._next_report_s, self._last_report_s + REPORT_RETRY_INTERVAL_S)
        if time.monotonic() >= self._next_report_s:
            await self._send_report(client, is_at_end=is_at_end)
        return not is_at_end

    async def _read_batch(self, client: Client) -> tuple[list[RawStreamMsg], bool]:
        """Return the next messages, and whether they reach the end of the stream."""
        messages: list[RawStreamMsg] = []
        position, deadline_s = self._position, time.monotonic() + _BATCH_TIMEOUT_S
        while len(messages) < MAX_RECORDS_PER_BATCH and _count_bytes(messages) < _MAX_BATCH_BYTES:
            max_count = MAX_RECORDS_PER_BATCH - len(messages)
            new_messages, is_at_end = await self._read_window(client, position, max_count)
            messages += new_messages
            if is_at_end or time.monotonic() > deadline_s:
                return messages, is_at_end
            position = messages[-1].seq or 0
        return messages, False

    async def _read_window(
        self, client: Client, position: int, max_count: int
    ) -> tuple[list[RawStreamMsg], bool]:
        """Request the successors of several positions concurrently, to save round trips at high latency."""
        jetstream = client.jetstream(prefix=self.api_prefix, timeout=connection.TRANSFER_TIMEOUT_S)
        subject = f"{connection.LIST_PREFIX}>"
        requests = (
            connection.read_message(jetstream, connection.LIST_STREAM, subject, position + offset)
            for offset in range(min(self._window_size, max_count))
        )
        responses = await connection.await_transfer(client, asyncio.gather(*requests))
        by_position = {message.seq or 0: message for message in takewhile(bool, responses) if message}
        messages = [by_position[message_position] for message_position in sorted(by_position)]
        # At a gap left by erased records, several requests return the same message: shrink the window.
        window_size = 2 * self._window_size if len(messages) == len(responses) else len(messages)
        max_window_size = len(messages) * _MAX_BATCH_BYTES // (_count_bytes(messages) or 1)
        self._window_size = max(1, min(window_size, max_window_size, MAX_RECORDS_PER_BATCH))
        return messages, not all(responses)

    async def _apply_messages(self, messages: list[RawStreamMsg]) -> None:
        verified_records = []
        for message in messages:
            subject = message.subject or ""
            with self.replica.catch_rejection():
                record = self._cipher.open_message(subject, message.data, Record)
                key = subject.removeprefix(connection.LIST_PREFIX)
                verified_records.append((key, record, message.seq or 0))
        # SQLite does not queue writers: hold the write lock at most half the time, or the daemon starves.
        await asyncio.sleep(self._next_write_s - time.monotonic())
        last_position, start_s = messages[-1].seq or 0, time.monotonic()
        with self.store.transaction():
            for key, record, position in verified_records:
                with self.replica.catch_rejection():
                    self.replica.reject_replay(key, record, position)
                    self.replica.apply_record(key, record)
            self.fleet.set_value(POSITION_KEY, str(last_position))
        self._position, self._next_write_s = last_position, 2 * time.monotonic() - start_s

    async def _send_report(self, client: Client, *, is_at_end: bool) -> None:
        self._reported_local_state, digest = self.get_local_state(), self.fleet.compute_digest()
        request_time, report = Timestamp.now(), self.build_report(digest)
        subject = connection.REPORT_PREFIX + self.credential.member
        try:
            payload = self.credential.member_cipher.seal_message(subject, report)
            response = await client.request(subject, payload, timeout=connection.REQUEST_TIMEOUT_S)
            receipt = self._cipher.open_message(f"receipt {report.nonce}", response.data, Receipt)
        except (nats.errors.NoRespondersError, TimeoutError, RejectedMessageError) as error:
            if isinstance(error, RejectedMessageError):
                self.replica.report_rejection(error)
            self.set_error("admin", "the administering site does not respond")
            self._unanswered_count += 1
            if self._unanswered_count == MAX_UNANSWERED_REPORTS:
                raise KioskError(
                    f"no receipt for {MAX_UNANSWERED_REPORTS} reports; trying another server"
                ) from None
            return
        finally:
            self._last_report_s = time.monotonic()
            self._next_report_s = self._last_report_s + REPORT_RETRY_INTERVAL_S
        self.clear_error("admin")
        self._unanswered_count = 0
        if is_at_end and receipt.digest == digest:
            self._confirm_list(request_time, receipt)
            if report.problem == self.get_error_summary():  # a changed status is reported at the retry time
                self._next_report_s = self._last_report_s + self._report_interval_s
            self.save_local_report(force=True)
        elif is_at_end and receipt.digest and receipt.position <= self._position:
            self._rewind_position(receipt)

    def _confirm_list(self, request_time: Timestamp, receipt: Receipt) -> None:
        self.replica.erase_obsolete_records()
        self._position, self._rewind_count = min(self._position, receipt.position), _INITIAL_REWIND_COUNT
        self._last_full_reread_s = -math.inf
        with self.store.transaction():
            self.fleet.set_value(POSITION_KEY, str(self._position))
            self.fleet.set_value(LAST_SYNC_KEY, request_time.model_dump_json())
        self.clear_error("list")

    def _rewind_position(self, receipt: Receipt) -> None:
        """Reread earlier positions after a digest mismatch, because a restored server reuses positions."""
        self._position = receipt.position
        if time.monotonic() - self._last_full_reread_s < FULL_REREAD_INTERVAL_S:
            self.set_error("list", "this door's list differs from the administering site's")
            return
        self._position = max(0, receipt.position - self._rewind_count)
        self._rewind_count *= 8
        if self._position == 0:
            self._last_full_reread_s, self._rewind_count = time.monotonic(), _INITIAL_REWIND_COUNT


def _count_bytes(messages: list[RawStreamMsg]) -> int:
    return sum(len(message.data or b"") for message in messages)
