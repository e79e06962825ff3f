"""What the readers of .bag, .db3 and .mcap files have in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kiosk.sources.ros import messages

MAX_TOPICS = 10_000
MAX_TOPIC_LENGTH = 300


@dataclass(frozen=True, slots=True)
class Message:
    topic: str
    arrival_s: float  # When the recorder received it.
    data: bytes
    is_ros1: bool

    def parse_as(self, type_name: str) -> Any:
        if not self.is_ros1:
            return messages.get_ros2_typestore().deserialize_cdr(self.data, type_name)
        # Unlike `Typestore.deserialize_ros1`, allow trailing bytes: the SDK appends the depth unit.
        typestore = messages.get_ros1_typestore()
        definition = typestore.get_msgdef(type_name)
        return definition.deserialize_ros1(self.data, 0, definition.cls, typestore)[0]

    @property
    def stamp_s(self) -> float:
        """The timestamp of a message that starts with a header, which is at byte 4 in both encodings."""
        is_big_endian = not self.is_ros1 and self.data.startswith(b"\0\0")
        seconds, nanoseconds = (
            int.from_bytes(field, "big" if is_big_endian else "little")
            for field in (self.data[4:8], self.data[8:12])
        )
        return seconds + nanoseconds / 1e9


type TopicFilter = Callable[[str], bool]


@dataclass(frozen=True, slots=True)
class Container:
    """One recording, which may be split into several files of one format."""

    files: Sequence[Path]
    list_file_topics: Callable[[Path], Iterable[str]]
    read_file_messages: Callable[[Path, TopicFilter], Iterator[Message]]

    def list_topics(self) -> set[str]:
        topics: set[str] = set()
        for file in self.files:
            with suppress(EOFError):
                topics.update(self.list_file_topics(file))
        return topics

    def read_messages(
        self, is_selected: TopicFilter, *, warn_if_unfinished: bool = False
    ) -> Iterator[Message]:
        """Yield the selected messages in the order in which they were written."""
        for file in self.files:
            try:
                yield from self.read_file_messages(file, is_selected)
            except EOFError:
                if warn_if_unfinished:
                    messages.warn_unfinished(file)

    def read_first_message(self, topic: str) -> Message | None:
        return next(self.read_messages(topic.__eq__), None)


def normalize_topic(name: str) -> str:
    return "/" + name[:MAX_TOPIC_LENGTH].lstrip("/")
