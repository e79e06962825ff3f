"""The administering site's access to the servers: it creates the streams, and is the list's only writer."""

import re
from dataclasses import dataclass

from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, DiscardPolicy, StreamConfig
from nats.js.errors import NotFoundError

from kiosk.config import Config
from kiosk.errors import KioskError
from kiosk.fleet import connection
from kiosk.fleet.audit import MAX_MESSAGE_BYTES
from kiosk.fleet.keys import MessageCipher
from kiosk.fleet.replica import Record
from kiosk.fleet.scan import scan_stream

# VERSION@POSITION. It is unsigned, so only a hint: a scan need not download every face to learn the versions.
_VERSION_HEADER = "Kiosk-Version"
# The rest of the list stream is reserved for the small records: revocations, erasures and lockdowns.
_FACES_SHARE = 0.9


class ListFullError(KioskError):
    def __init__(self, byte_count: int) -> None:
        super().__init__(f"the list stream has no space for {byte_count} bytes of faces")
        self.byte_count = byte_count


@dataclass(frozen=True, slots=True)
class BucketEntry:
    position: int
    version: int  # 0 if unknown


async def create_streams(jetstream: JetStreamContext, config: Config, replica_count: int) -> None:
    """Create the list and audit streams if they are missing, and update their limits."""
    # A key-value bucket, except that it permits deleting a message, which overwrites it on disk.
    list_stream = StreamConfig(
        name=connection.LIST_STREAM,
        subjects=[f"{connection.LIST_PREFIX}>"],
        max_msgs_per_subject=64,
        max_bytes=config.fleet.list_mb * 1_000_000,
        allow_rollup_hdrs=True,
    )
    audit_stream = StreamConfig(
        name=connection.AUDIT_STREAM,
        subjects=[f"{connection.AUDIT_PREFIX}*"],
        max_age=config.audit.retention_days * 86_400,
        max_bytes=config.fleet.audit_mb * 1_000_000,
        max_msg_size=MAX_MESSAGE_BYTES,
        deny_delete=True,
        deny_purge=True,
    )
    for stream in (list_stream, audit_stream):
        # A full stream rejects new rows, which stay queued at their doors: no door evicts another's rows.
        expected = stream.evolve(num_replicas=replica_count, allow_direct=True, discard=DiscardPolicy.NEW)
        try:
            info = await jetstream.stream_info(expected.name or "")
        except NotFoundError:
            await jetstream.add_stream(expected)
        else:
            if stream is list_stream:  # the server deletes the oldest records to meet a lower limit
                expected.max_bytes = max(stream.max_bytes or 0, int(info.state.bytes / _FACES_SHARE))
            if (info.config.max_age or 0, info.config.max_bytes) != (
                expected.max_age or 0,
                expected.max_bytes,
            ):
                await jetstream.update_stream(expected)


class Bucket:
    """This site's index of the list stream on the servers."""

    def __init__(self) -> None:
        self.entries: dict[str, BucketEntry] = {}
        self.position = -1  # of the last message; -1 while the index is invalid
        self.free_face_bytes = 0

    async def is_unchanged(self, jetstream: JetStreamContext) -> bool:
        """Return whether the index is current, and update `free_face_bytes`."""
        info = await jetstream.stream_info(connection.LIST_STREAM)
        self.free_face_bytes = int((info.config.max_bytes or 0) * _FACES_SHARE) - info.state.bytes
        return (info.state.last_seq, info.state.messages) == (self.position, len(self.entries))

    async def scan_entries(self, jetstream: JetStreamContext) -> tuple[list[tuple[str, BucketEntry]], int]:
        """Reset the index, and return every (key, entry) of the stream and its last position.

        The caller passes each entry to `retain_newest` or `erase_message`.
        """
        self.position, self.entries = -1, {}
        last_position = (await jetstream.stream_info(connection.LIST_STREAM)).state.last_seq
        entries = []
        consumer_config = ConsumerConfig(headers_only=True)
        async for message in scan_stream(jetstream, connection.LIST_STREAM, consumer_config):
            position = message.metadata.sequence.stream
            header = (message.headers or {}).get(_VERSION_HEADER, "")
            version_match = re.fullmatch(rf"([0-9]{{1,19}})@{position}", header)
            entry = BucketEntry(position, int(version_match[1]) if version_match else 0)
            entries.append((message.subject.removeprefix(connection.LIST_PREFIX), entry))
        return entries, last_position

    async def put_record(
        self, jetstream: JetStreamContext, cipher: MessageCipher, key: str, record: Record
    ) -> bool:
        """Publish `record`. Return False if there was a concurrent write, which requires a new scan.

        Raise ListFullError if it has faces that exceed `free_face_bytes`.
        """
        subject, position = connection.LIST_PREFIX + key, self.position + 1
        payload = cipher.seal_message(subject, record.model_copy(update={"position": position}))
        if record.enrolment and record.enrolment.faces and len(payload) > self.free_face_bytes:
            raise ListFullError(len(payload))
        self.free_face_bytes -= len(payload)
        self.position = -1
        headers = {_VERSION_HEADER: f"{record.version}@{position}"}
        ack = await jetstream.publish(subject, payload, connection.TRANSFER_TIMEOUT_S, headers=headers)
        if ack.seq != position:
            await erase_message(jetstream, ack.seq)  # otherwise readers would report it as a replay
            return False
        await self.retain_newest(jetstream, key, BucketEntry(position, record.version))
        self.position = position
        return True

    async def retain_newest(self, jetstream: JetStreamContext, key: str, entry: BucketEntry) -> None:
        """Index `entry`. If `key` has an entry already, erase the one with the lower version."""
        if existing_entry := self.entries.get(key):
            older_entry, entry = sorted((existing_entry, entry), key=lambda candidate: candidate.version)
            await erase_message(jetstream, older_entry.position)
        self.entries[key] = entry


async def erase_message(jetstream: JetStreamContext, position: int) -> None:
    """Delete a message of the list stream. The server overwrites it with random bytes."""
    await jetstream.delete_msg(connection.LIST_STREAM, position)
