"""Publication of audit rows to the fleet's audit stream.

A row identifies a person only by their subject, a pseudonym that cannot be resolved after an erasure.
"""

import json
from typing import Annotated

from nats.js import JetStreamContext
from nats.js.api import Header, RawStreamMsg
from pydantic import Field

from kiosk.fleet import connection
from kiosk.fleet.keys import Credential, RejectedMessageError, WireModel
from kiosk.fleet.replica import REPLICATION_ACTOR
from kiosk.store import Store
from kiosk.store.audit import Action

MAX_MESSAGE_BYTES = 256_000
_MAX_ROWS_PER_MESSAGE = 200
_MAX_DETAIL_CHARACTERS_PER_MESSAGE = 50_000

type _TimeUs = Annotated[int, Field(gt=-(2**55), lt=2**57)]
# The columns of AuditLog.get_chain_rows.
type _AuditRow = tuple[int, _TimeUs, str, bytes | None, str | None, str | None, str, bytes]


class AuditBatch(WireModel, frozen=True):
    after: int  # the stream position of this site's previous message
    rows: list[_AuditRow] = Field(min_length=1)


class AuditPublisher:
    """Publishes each audit row exactly once.

    The offset is read from the stream, which accepts a message only if it names its predecessor's position.
    Therefore neither a long outage nor a restored server or store duplicates or loses a row.
    """

    def __init__(self, store: Store, credential: Credential) -> None:
        self._store, self._cipher = store, credential.member_cipher
        self._subject = connection.AUDIT_PREFIX + credential.member
        self._position = self._published_seq = 0

    def count_pending_rows(self) -> int:
        return max(0, self._store.audit.get_last_seq() - self._published_seq)

    async def load_offset(self, jetstream: JetStreamContext) -> None:
        """Read from the stream which local rows it already contains."""
        last_message = await self._read_message(jetstream, None)
        published_seq = self._find_last_common_seq(last_message) if last_message else 0
        if last_message and not published_seq:
            # The local log is not the one that was last published: find where the two diverge.
            position = 0
            while message := await self._read_message(jetstream, position):
                position = message.seq or 0
                published_seq = max(published_seq, self._find_last_common_seq(message))
        self._position, self._published_seq = (last_message and last_message.seq) or 0, published_seq

    async def publish_batch(self, jetstream: JetStreamContext) -> bool:
        """Publish the next rows, and return whether the offset advanced."""
        rows, character_count, seq = [], 0, self._published_seq
        for row in self._store.audit.get_chain_rows(seq, _MAX_ROWS_PER_MESSAGE):
            seq, _, action, _, _, _, details, _ = row
            # A replicated change is published by the site that made it.
            if action == Action.REFUSED or json.loads(details).get("by") != REPLICATION_ACTOR:
                rows.append(row)
                character_count += len(details)
                if character_count > _MAX_DETAIL_CHARACTERS_PER_MESSAGE:
                    break
        if rows:
            payload = self._cipher.seal_message(self._subject, AuditBatch(after=self._position, rows=rows))
            headers = {Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(self._position)}
            self._position = (await jetstream.publish(self._subject, payload, headers=headers)).seq
        has_advanced, self._published_seq = seq != self._published_seq, seq
        return has_advanced

    async def _read_message(
        self, jetstream: JetStreamContext, after_position: int | None
    ) -> RawStreamMsg | None:
        return await connection.read_message(
            jetstream, connection.AUDIT_STREAM, self._subject, after_position
        )

    def _find_last_common_seq(self, message: RawStreamMsg) -> int:
        """Return the highest seq in `message` whose hash equals that of the local row, or 0."""
        try:
            rows = self._cipher.open_message(self._subject, message.data, AuditBatch).rows
        except RejectedMessageError:
            return 0
        for seq, *_, row_hash in reversed(rows):
            if [local_row[-1] for local_row in self._store.audit.get_chain_rows(seq - 1, 1)] == [row_hash]:
                return seq
        return 0
