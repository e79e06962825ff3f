"""ROS 1 .bag files. Messages are read sequentially, because a truncated recording has no index."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO

from kiosk.errors import KioskError
from kiosk.sources.ros import messages
from kiosk.sources.ros.container import MAX_TOPICS, Message, TopicFilter, normalize_topic

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"

type Record = tuple[dict[bytes, bytes], bytes]


def list_topics(path: Path) -> Iterator[str]:
    """Read the topics from the index or, if that is incomplete, from the whole file."""
    with _open_bag(path) as file:
        connections = _read_indexed_connections(file)
        file.seek(len(MAGIC))
        scanned_connections = (
            header for header, _ in _read_chunked_records(file) if header[b"op"] == _CONNECTION
        )
        yield from map(_get_topic, islice(connections or scanned_connections, MAX_TOPICS))


def read_messages(path: Path, is_selected: TopicFilter) -> Iterator[Message]:
    selected_topics: dict[bytes, str | None] = {}
    with _open_bag(path) as file:
        for header, data in _read_chunked_records(file):
            if header[b"op"] == _CONNECTION and len(selected_topics) < MAX_TOPICS:
                name = _get_topic(header)
                selected_topics[header[b"conn"][:4]] = name if is_selected(name) else None
            elif header[b"op"] == _MESSAGE and (topic := selected_topics[header[b"conn"]]):
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                yield Message(topic, seconds + nanoseconds / 1e9, data, is_ros1=True)


@contextmanager
def _open_bag(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise KioskError("not a ROS bag")
        yield file


def _get_topic(header: dict[bytes, bytes]) -> str:
    return normalize_topic(header[b"topic"].decode(errors="replace"))


def _read_indexed_connections(file: IO[bytes]) -> list[dict[bytes, bytes]]:
    with suppress(Exception):  # The messages do not depend on the index, however it is damaged.
        bag_header, _ = next(_read_records(file))
        index_offset, count = (
            int.from_bytes(bag_header[key], "little") for key in (b"index_pos", b"conn_count")
        )
        file.seek(index_offset)
        headers = [header for header, _ in islice(_read_records(file), min(count, MAX_TOPICS))]
        if len(headers) == count and all(header[b"op"] == _CONNECTION for header in headers):
            return headers
    return []


def _read_chunked_records(file: IO[bytes]) -> Iterator[Record]:
    for header, data in _read_records(file):
        if header[b"op"] == _CHUNK:
            if not data:  # A chunk's length is written only when it is closed.
                raise EOFError
            yield from _read_records(
                io.BytesIO(messages.decompress_record(data, header[b"compression"].decode()))
            )


def _read_records(stream: IO[bytes]) -> Iterator[Record]:
    blocks = _read_blocks(stream)
    for fields in blocks:
        header = dict(field.split(b"=", 1) for field in _read_blocks(io.BytesIO(fields[:4096])))
        if (data := next(blocks, None)) is None:
            raise EOFError
        yield header, data


def _read_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield length-prefixed byte strings, the encoding of both records and their header fields."""
    while prefix := stream.read(4):
        length = int.from_bytes(prefix, "little")
        messages.check_record_size(length)
        if len(prefix) < 4 or len(block := stream.read(length)) < length:
            raise EOFError
        yield block
