"""Search of the fleet's audit stream, at the administering site."""

import asyncio
import heapq
from collections.abc import AsyncGenerator, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cache

import nats.errors
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig, DeliverPolicy

from kiosk.errors import KioskError
from kiosk.fleet import connection
from kiosk.fleet.audit import AuditBatch
from kiosk.fleet.keys import RejectedMessageError
from kiosk.fleet.scan import scan_stream
from kiosk.fleet.setup import require_admin
from kiosk.store import Store
from kiosk.store.audit import MIN_VALID_TIME, AuditEntry, AuditQuery, parse_entry

_MAX_CLOCK_SKEW = timedelta(days=1)  # by which a door's clock may be ahead of the server's
_PAGE_SIZE = 1000


class AuditSearch:
    """Iterates over matching entries in arrival order; with `query.last`, over the newest by entry time."""

    def __init__(self, store: Store, query: AuditQuery) -> None:
        self._credential, self._query = require_admin(store), query
        self._members = store.fleet.rules.members
        self._get_person = cache(store.people.get_by_subject)
        self._get_cipher = cache(
            lambda member_id: self._credential.derive_member_credential(member_id).member_cipher
        )
        self._last_positions: dict[str, int] = {}  # of each member's last message
        self._last_predecessors: dict[str, int] = {}  # `after` of each member's last valid batch
        self.warnings: dict[str, None] = {}  # an ordered set

    def __iter__(self) -> Iterator[AuditEntry]:
        entries = self._iter_matches()
        if self._query.last is None:
            return entries
        return reversed(heapq.nlargest(self._query.last, entries, lambda entry: (entry.time, entry.seq)))

    def _iter_matches(self) -> Iterator[AuditEntry]:
        with asyncio.Runner() as runner:
            pages = self._fetch_pages()
            try:
                while page := runner.get_loop().run_until_complete(anext(pages, None)):
                    yield from page
            except (nats.errors.Error, TimeoutError) as error:
                raise KioskError(
                    f"cannot read the fleet's audit stream: {connection.describe_error(error)}"
                ) from None

    async def _fetch_pages(self) -> AsyncGenerator[list[AuditEntry]]:
        start_time, consumer_config = self._query.since, ConsumerConfig()
        page: list[AuditEntry] = []
        if start_time and start_time > MIN_VALID_TIME:
            consumer_config = ConsumerConfig(
                deliver_policy=DeliverPolicy.BY_START_TIME, opt_start_time=start_time - _MAX_CLOCK_SKEW
            )
        async with connection.open_connection(self._credential) as client:
            jetstream = client.jetstream(timeout=connection.REQUEST_TIMEOUT_S)
            async for message in scan_stream(jetstream, connection.AUDIT_STREAM, consumer_config):
                page += filter(self._query.matches, self._decode_entries(message))
                if len(page) >= _PAGE_SIZE:
                    yield page
                    page = []
        yield page

    def _decode_entries(self, message: Msg) -> list[AuditEntry]:
        """Return the entries of `message`, and add a warning if it is invalid or follows a gap."""
        member_id = message.subject.removeprefix(connection.AUDIT_PREFIX)
        door_name = self._members[member_id].name if member_id in self._members else member_id
        previous_position = self._last_positions.get(member_id)
        self._last_positions[member_id] = message.metadata.sequence.stream
        entries = []
        try:
            batch = self._get_cipher(member_id).open_message(message.subject, message.data, AuditBatch)
            if batch.after <= self._last_predecessors.get(member_id, -1):
                raise RejectedMessageError("the message is a replay")
            for seq, time_us, action, subject, outcome, reason, details, _ in batch.rows:
                person = self._get_person(subject) if subject else None
                identity = (person.id, person.name) if person else (None, None)
                row = (seq, time_us, action, *identity, subject, outcome, reason, None, details)
                entry = parse_entry(row)
                entries.append(replace(entry, details={**entry.details, "door": door_name}))
        except (RejectedMessageError, ValueError, TypeError, RecursionError) as error:
            cause = error if isinstance(error, RejectedMessageError) else "its rows cannot be parsed"
            self.warnings[f"{door_name}: rejected a message of the audit stream: {cause}"] = None
            return []
        self._last_predecessors[member_id] = batch.after
        if previous_position is not None and batch.after > previous_position:
            self.warnings[f"{door_name}: rows before seq {entries[0].seq} are missing from the stream"] = None
        return entries
