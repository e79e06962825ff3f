"""Selects the reader for a .bag, a .db3, an .mcap or a ROS 2 bag directory."""

import re
import shutil
from compression import zstd
from contextlib import ExitStack
from pathlib import Path

import yaml

from kiosk.errors import KioskError
from kiosk.runtime.scratch import create_scratch_directory
from kiosk.sources.files import get_natural_sort_key, read_text
from kiosk.sources.recording import Recording, repair_frame_timestamps
from kiosk.sources.ros import bag, db3, mcap_file
from kiosk.sources.ros.container import Container
from kiosk.sources.ros.mcap_reader import is_kiosk_mcap, read_mcap
from kiosk.sources.ros.messages import translate_read_errors

MAX_METADATA_BYTES = 2**21
MAX_TEMPORARY_DISK_FRACTION = 0.5  # Of the free space, for each decompressed file.

_FORMATS = {
    ".bag": (bag.list_topics, bag.read_messages),
    ".db3": (db3.list_topics, db3.read_messages),
    ".mcap": (mcap_file.list_topics, mcap_file.read_messages),
}
_SPLIT_FILE_NAME = re.compile(r".*_\d+\.(db3|mcap)(\.zstd)?")


def open_ros_recording(path: Path, namespace: str | None) -> Recording:
    if path.suffix.lower() == ".mcap" and path.is_file() and is_kiosk_mcap(path):
        return Recording(str(path), lambda: repair_frame_timestamps(path, read_mcap(path)))
    # These import numba and scipy, which kiosk's own recordings do not need.
    from kiosk.sources.ros import realsense_ros, sdk

    with ExitStack() as cleanup:
        with translate_read_errors(path):
            files = _list_bag_files(path) if path.is_dir() else [path]
            container = open_container(
                [_decompress_file(file, cleanup) if file.suffix == ".zstd" else file for file in files]
            )
            topics = container.list_topics()
            if any(topic.startswith(sdk.TOPIC_PREFIX) for topic in topics):
                reader = sdk.create_sdk_reader(path, container)
            else:
                reader = realsense_ros.create_bag_reader(path, container, topics, namespace)
        recording = Recording(str(path), reader.read_frames, has_depth=True)
        recording.cleanup.push(cleanup.pop_all())
        return recording


def open_container(files: list[Path]) -> Container:
    if (suffix := files[0].suffix.lower()) not in _FORMATS:
        raise KioskError(f"the storage format of {files[0].name} is not supported; record sqlite3 or mcap")
    return Container(files, *_FORMATS[suffix])


def _list_bag_files(directory: Path) -> list[Path]:
    """List a bag's files in order. A recorder that was killed has not written `metadata.yaml`."""
    if (directory / "metadata.yaml").exists():
        try:
            metadata = yaml.safe_load(read_text(directory / "metadata.yaml", MAX_METADATA_BYTES))
            names = [
                Path(name).name for name in metadata["rosbag2_bagfile_information"]["relative_file_paths"]
            ]
        except yaml.YAMLError, KeyError, TypeError:
            raise KioskError(
                "metadata.yaml has no valid relative_file_paths; name the .db3 or .mcap file"
            ) from None
    else:
        names = sorted(
            filter(_SPLIT_FILE_NAME.fullmatch, (path.name for path in directory.iterdir())),
            key=get_natural_sort_key,
        )
    if not names:
        raise KioskError("lists no .db3 or .mcap file")
    for name in names:
        if not (directory / name).is_file():
            raise KioskError(f"metadata.yaml lists {name}, which is missing")
    return [directory / name for name in dict.fromkeys(names)]


def _decompress_file(path: Path, cleanup: ExitStack) -> Path:
    """Return a temporary copy that `cleanup` deletes: SQLite needs random access."""
    output_directory = cleanup.enter_context(create_scratch_directory())
    max_bytes = MAX_TEMPORARY_DISK_FRACTION * shutil.disk_usage(output_directory).free
    with zstd.open(path) as compressed_file, (output_directory / path.stem).open("wb") as output_file:
        while block := compressed_file.read(2**20):
            if output_file.tell() + len(block) > max_bytes:
                raise KioskError(
                    f"{path.name} needs over half the free space of {output_directory.parent}; set TMPDIR"
                )
            output_file.write(block)
    return output_directory / path.stem
