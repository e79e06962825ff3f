"""Checks the files of a list import. They have no name on disk, so none remains after a crash."""

import mmap
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from starlette.datastructures import UploadFile

from kiosk.errors import KioskError

MAX_LOOSE_PHOTOS = 500
MAX_ZIP_ENTRIES = 20_000
MAX_EXPANDED_MB = 1000
_DIRECTORY_ENTRY_PATTERN = re.compile(b"PK\x01\x02")


@contextmanager
def open_upload(file: IO[bytes], label: str) -> Iterator[Path]:
    """Yield a path to `file`. In an error message, `label` replaces that path."""
    path = Path(f"/proc/self/fd/{file.fileno()}")
    file.flush()
    try:
        yield path
    except KioskError as error:
        raise KioskError(re.sub(rf"{path}\b", lambda _: label, str(error))) from None


@contextmanager
def open_photo_archive(photos: Sequence[UploadFile]) -> Iterator[Path | None]:
    """Yield the path of one zip file that holds `photos`, which are either photos or one zip file."""
    if not photos:
        yield None
    elif archive := next((file for file in photos if (file.filename or "").lower().endswith(".zip")), None):
        if len(photos) > 1:
            raise KioskError("photos: upload either one zip file, or photos")
        with open_upload(archive.file, archive.filename or "") as path:
            _check_archive(path)
            yield path
    else:
        if len({photo.filename for photo in photos}) < len(photos):
            raise KioskError("photos: two files have the same name")
        with tempfile.TemporaryFile() as file:
            with zipfile.ZipFile(file, "w") as writer:
                for photo in photos:
                    with writer.open((photo.filename or "photo")[-255:], "w") as member:
                        shutil.copyfileobj(photo.file, member)
            with open_upload(file, "photos") as path:
                yield path


def _check_archive(path: Path) -> None:
    try:
        # Entries are counted by their signatures first, because ZipFile loads all of them into memory.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            is_too_long = any(islice(_DIRECTORY_ENTRY_PATTERN.finditer(data), MAX_ZIP_ENTRIES, None))
        if is_too_long:
            raise KioskError(f"{path}: has more than the limit of {MAX_ZIP_ENTRIES:,} entries")
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        raise KioskError(f"{path}: is not a readable zip file") from None
    if sum(member.file_size for member in members) > MAX_EXPANDED_MB * 10**6:
        raise KioskError(f"{path}: expands to more than the limit of {MAX_EXPANDED_MB:,} MB")
    # For the other methods, zipfile does not bound the output of one read.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise KioskError(f"{path}: uses a compression method other than Deflate; create an ordinary zip file")
