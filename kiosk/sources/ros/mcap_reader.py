"""The reader of kiosk's own MCAP recordings."""

import json
import math
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from mcap.opcode import Opcode
from mcap.records import Message
from mcap.writer import MCAP0_MAGIC

from kiosk.errors import KioskError
from kiosk.frames import Frame, Intrinsics
from kiosk.sources.recording import UnreadableFrame
from kiosk.sources.rig import check_intrinsics
from kiosk.sources.ros import images, messages
from kiosk.sources.ros.mcap_file import (
    PREFIX,
    list_topics,
    open_mcap,
    parse_channel,
    parse_message,
    read_chunk_records,
    read_records,
)
from kiosk.sources.ros.mcap_writer import (
    CHANNELS,
    COLOR_TOPIC,
    DEPTH_TOPIC,
    FORMAT_VERSION,
    MESSAGE_TYPES,
    METADATA_TOPIC,
)
from kiosk.sources.ros.messages import make_corruption_error

_SIGNATURE, _SIGNATURE_SEARCH_BYTES = b"\x05\x00\x00\x00kiosk", 128  # The name of its first metadata record.
# A chunk names its compression after its prefix, two timestamps, a size and a checksum.
_CHUNK_MARKER, _CHUNK_MARKER_OFFSET = b"\x04\x00\x00\x00zstd", PREFIX.size + 28
_SCAN_BYTES = 2**16


class NewerFormatError(KioskError):
    """The file has a newer format version. This is not corruption, so `recover_mcap` does not skip it."""


def is_kiosk_mcap(path: Path) -> bool:
    """Return False only for a file that declares topics, none of which is kiosk's."""
    with suppress(Exception), open_mcap(path) as file:  # `read_mcap` reports a file that cannot be read.
        if _SIGNATURE not in file.read(_SIGNATURE_SEARCH_BYTES):
            topics: set[str] = set()
            with suppress(EOFError):
                topics.update(list_topics(path))
            return not topics or METADATA_TOPIC in topics
    return True


def read_mcap(path: Path) -> Iterator[Frame | UnreadableFrame]:
    """Yield every frame of a finished or unfinished recording. Raise KioskError if its framing is corrupt."""
    with messages.translate_read_errors(path), open_mcap(path) as file:
        assembler, frame_count = _FrameAssembler(), 0
        try:
            for opcode, body in read_records(file):
                try:
                    frames = list(assembler.add_record(opcode, body))
                except NewerFormatError:
                    raise
                except Exception as error:
                    if opcode != Opcode.CHUNK:
                        raise
                    yield UnreadableFrame(
                        f"{path}: frame {frame_count}: {messages.convert_read_error(error)}"
                    )
                    frames, frame_count = [], frame_count + 1  # Each frame has its own chunk.
                for frame_index, frame in frames:
                    if frame_index != frame_count:
                        raise make_corruption_error(f"frame {frame_count} is missing")
                    yield frame
                    frame_count += 1
        except EOFError:
            file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
            if file.tell() and file.read() == MCAP0_MAGIC:
                raise make_corruption_error(f"frame {frame_count} runs past the end") from None
            if frame_count:
                messages.warn_unfinished(path)
        if not frame_count:
            raise KioskError("contains no complete frame")


def recover_mcap(path: Path) -> Iterator[Frame]:
    """Yield every frame whose own chunk is intact, regardless of the rest of the file."""
    with messages.translate_read_errors(path), path.open("rb") as file:
        assembler, position = _FrameAssembler(), 0
        while (start := _find_chunk(file, position)) is not None:
            file.seek(start + 1)
            try:
                (length,) = struct.unpack("<Q", file.read(8))
                # The body repeats its length: check that first, as reading it may be costly.
                if file.read(44)[-8:] != struct.pack("<Q", length - 44):
                    raise make_corruption_error("a chunk's two lengths differ")
                messages.check_record_size(length)
                file.seek(start + PREFIX.size)
                frames = list(assembler.add_record(Opcode.CHUNK, file.read(length)))
            except NewerFormatError:
                raise
            except Exception:  # After any kind of corruption, the next chunk may be intact.
                position = start + 1
            else:
                position = file.tell()
                yield from (frame for _, frame in frames)


def _find_chunk(file: IO[bytes], position: int) -> int | None:
    while True:
        file.seek(position + _CHUNK_MARKER_OFFSET)
        block = file.read(_SCAN_BYTES + len(_CHUNK_MARKER))
        if (offset := block.find(_CHUNK_MARKER)) >= 0:
            return position + offset
        if not block:
            return None
        position += _SCAN_BYTES


class _FrameAssembler:
    """Assembles records into indexed frames. A frame's metadata message comes last and completes it."""

    def __init__(self) -> None:
        self._topics = dict(CHANNELS)
        self._images: dict[str, Message] = {}

    def add_record(self, opcode: int, body: bytes) -> Iterator[tuple[int, Frame]]:
        if opcode != Opcode.CHUNK:
            if body.startswith(_CHUNK_MARKER, _CHUNK_MARKER_OFFSET - PREFIX.size):
                raise make_corruption_error("a chunk is marked as another kind of record")
            yield from self._add_unchunked_record(opcode, body)
            return
        for record in read_chunk_records(body):
            yield from self._add_unchunked_record(*record)

    def _add_unchunked_record(self, opcode: int, body: bytes) -> Iterator[tuple[int, Frame]]:
        if opcode == Opcode.CHANNEL:
            channel = parse_channel(body)
            self._topics[channel.id] = channel.topic[:200]
        elif opcode == Opcode.MESSAGE:
            message = parse_message(body)
            topic = self._topics.get(message.channel_id)
            if topic in (COLOR_TOPIC, DEPTH_TOPIC):
                self._images[topic] = message
            elif topic == METADATA_TOPIC:
                yield message.sequence, self._build_frame(message)

    def _build_frame(self, message: Message) -> Frame:
        parts = self._images | {METADATA_TOPIC: message}
        self._images = {}
        decoded: dict[str, Any] = {
            topic: messages.get_ros2_typestore().deserialize_cdr(part.data, MESSAGE_TYPES[topic])
            for topic, part in parts.items()
            if part.sequence == message.sequence
        }
        metadata = json.loads(decoded[METADATA_TOPIC].data)
        if metadata["version"] > FORMAT_VERSION:
            raise NewerFormatError(f"format {metadata['version']} is newer than this kiosk reads; upgrade it")
        if not math.isfinite(time_s := float(metadata["time_s"])):
            raise make_corruption_error(f"time_s is {time_s}")
        intrinsics = metadata["intrinsics"] and check_intrinsics(
            Intrinsics(**metadata["intrinsics"], min_range_m=metadata.get("min_range_m"))
        )
        return Frame(
            images.decode_color(decoded[COLOR_TOPIC]),
            images.decode_depth(decoded[DEPTH_TOPIC]) if metadata["has_depth"] else None,
            intrinsics or None,
            time_s,
        )
