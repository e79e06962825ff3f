"""The records of an MCAP file, read sequentially, so that a file whose writer was killed is readable.

The library's own readers trust every length in the file, so its records are framed here.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from kiosk.errors import KioskError
from kiosk.sources.ros import messages
from kiosk.sources.ros.container import MAX_TOPICS, Message, TopicFilter, normalize_topic
from kiosk.sources.ros.messages import make_corruption_error

PREFIX = struct.Struct("<BQ")  # Every record starts with its opcode and length.
_FOOTER = struct.Struct("<QQI8s")  # The offsets of the summary and its index, a checksum, and the magic.

type Record = tuple[int, bytes]


@contextmanager
def open_mcap(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
            raise KioskError("not an MCAP file")
        yield file


def list_topics(path: Path) -> Iterator[str]:
    """Read the topics from the summary or, if there is none, from the whole file."""
    with open_mcap(path) as file:
        channels = _read_summary_channels(file)
        file.seek(len(MCAP0_MAGIC))
        scanned_channels = (
            body for opcode, body in _read_unchunked_records(file) if opcode == Opcode.CHANNEL
        )
        for body in islice(channels or scanned_channels, MAX_TOPICS):
            yield normalize_topic(parse_channel(body).topic)


def read_messages(path: Path, is_selected: TopicFilter) -> Iterator[Message]:
    selected_topics: dict[int, str] = {}
    with open_mcap(path) as file:
        for opcode, body in _read_unchunked_records(file):
            if opcode == Opcode.CHANNEL:
                channel = parse_channel(body)
                if is_selected(name := normalize_topic(channel.topic)):
                    selected_topics[channel.id] = name
            elif opcode == Opcode.MESSAGE and (
                topic := selected_topics.get(int.from_bytes(body[:2], "little"))
            ):
                message = parse_message(body)
                yield Message(
                    topic, message.log_time / 1e9, messages.decompress_message(message.data), is_ros1=False
                )


def parse_channel(body: bytes) -> records.Channel:
    channel: records.Channel = records.Channel.read(ReadDataStream(io.BytesIO(body)))
    return channel


def parse_message(body: bytes) -> records.Message:
    message: records.Message = records.Message.read(ReadDataStream(io.BytesIO(body)), len(body))
    return message


def read_records(stream: IO[bytes]) -> Iterator[Record]:
    """Yield the records of the data section. Raise EOFError if the stream ends first."""
    while len(prefix := stream.read(PREFIX.size)) == PREFIX.size:
        opcode, length = PREFIX.unpack(prefix)
        if opcode == Opcode.DATA_END and length == 4:
            return
        if not Opcode.HEADER <= opcode < Opcode.DATA_END:
            raise make_corruption_error(f"unknown record {opcode}")
        messages.check_record_size(length)
        if len(body := stream.read(length)) < length:
            break
        yield opcode, body
    raise EOFError


def read_chunk_records(body: bytes) -> Iterator[Record]:
    chunk = records.Chunk.read(ReadDataStream(io.BytesIO(body)))
    data = messages.decompress_record(chunk.data, chunk.compression)
    if len(data) != chunk.uncompressed_size or chunk.uncompressed_crc not in (0, zlib.crc32(data)):
        raise make_corruption_error("a checksum is wrong")
    stream = io.BytesIO(data)
    chunk_records = read_records(stream)
    while stream.tell() < len(data):
        yield next(chunk_records)


def _read_unchunked_records(file: IO[bytes]) -> Iterator[Record]:
    for opcode, body in read_records(file):
        yield from read_chunk_records(body) if opcode == Opcode.CHUNK else [(opcode, body)]


def _read_summary_channels(file: IO[bytes]) -> list[bytes]:
    with suppress(Exception):  # The messages do not depend on the summary, however it is damaged.
        footer_offset = file.seek(-_FOOTER.size, os.SEEK_END) - PREFIX.size
        summary_offset, index_offset, _, magic = _FOOTER.unpack(file.read())
        if magic == MCAP0_MAGIC and summary_offset:
            file.seek(summary_offset)
            summary_records, channels = read_records(file), list[bytes]()
            while file.tell() < (index_offset or footer_offset) and len(channels) < MAX_TOPICS:
                opcode, body = next(summary_records)
                if opcode == Opcode.CHANNEL:
                    channels.append(body)
            return channels
    return []
