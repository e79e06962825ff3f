"""ROS 2 .db3 files: messages in SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kiosk.errors import KioskError
from kiosk.sources.ros import messages
from kiosk.sources.ros.container import MAX_TOPICS, Message, TopicFilter, normalize_topic


def list_topics(path: Path) -> list[str]:
    with _open_database(path) as database:
        return list(_read_topics(database).values())


def read_messages(path: Path, is_selected: TopicFilter) -> Iterator[Message]:
    with _open_database(path) as database:
        topics = _read_topics(database)
        selected_ids = ", ".join(
            str(int(topic_id)) for topic_id, topic in topics.items() if is_selected(topic)
        )
        # No WHERE: sqlite3 prefetches one row, and that scan would reach any corruption at the end.
        query = (
            f"SELECT topic_id, timestamp, CASE WHEN topic_id IN ({selected_ids}) THEN data END "
            "FROM messages ORDER BY id"
        )
        for topic_id, arrival_ns, data in database.execute(query):
            # SQLite zero-fills a truncated page, so its lost rows read as NULL and raise no error.
            if topic_id not in topics:
                raise messages.make_corruption_error(f"a message has the unknown topic_id={topic_id!r:.20}")
            if data is not None:
                yield Message(
                    topics[topic_id], arrival_ns / 1e9, messages.decompress_message(data), is_ros1=False
                )


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    # Immutable: reading leaves no journal beside the file, and works on read-only media.
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, messages.MAX_RECORD_BYTES)
        # This makes SQLite read the remainder of a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        # Reject views, whose queries may never terminate.
        object_types = database.execute("SELECT type FROM sqlite_master WHERE name IN ('topics', 'messages')")
        if object_types.fetchall() != [("table",)] * 2:
            raise KioskError("not a ROS 2 recording")
        yield database


def _read_topics(database: sqlite3.Connection) -> dict[int, str]:
    rows = database.execute("SELECT id, name FROM topics LIMIT ?", [MAX_TOPICS])
    return {topic_id: normalize_topic(name or "") for topic_id, name in rows}
