"""Finds photos by id or by path in a directory or a zip file."""

import hashlib
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from kiosk.enrolment.plan import Photo
from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.runtime.cells import MAX_CELL_LENGTH, fold_case, quote_cell
from kiosk.sources.files import add_error_context, require_file
from kiosk.sources.photo_files import is_non_person_name, is_photo_name
from kiosk.sources.stills import read_photo
from kiosk.store.person import fold_id

MAX_PHOTO_FILES = 200_000
MAX_ZIPPED_PHOTO_BYTES = 100 * 2**20
_MAX_COMPARED_PARTS = 6
# `ID`, a file manager's copy `ID (2)`, or a number followed by a name. `ann_lee` is no photo of `ann`.
_FILE_STEM_PATTERN = re.compile(r"(?P<number>\d+)[ _-]+[^\W\d_]\D*|(?P<id>.+?)( ?\(\d+\))?", re.DOTALL)

type _PathKey = tuple[str, ...]


def compute_file_signature(*paths: Path) -> str:
    """Return a digest that changes whenever one of `paths` is written or replaced, without reading them."""
    with suppress(OSError, ValueError):
        stats = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths)]
        return hashlib.sha256(repr(stats).encode()).hexdigest()[:32]
    return ""


def read_open_photo(file: IO[bytes]) -> Frame:
    """Read a temporary file. It has no name, so no photo remains on disk even after a crash."""
    path = f"/proc/self/fd/{file.fileno()}"
    file.flush()
    try:
        return read_photo(path)
    except KioskError as error:
        raise KioskError(str(error).removeprefix(f"{path}: ")) from None


class PhotoLibrary:
    """The photos under a directory, or in a zip file. It follows no symbolic link to a directory."""

    def __init__(self, location: Path) -> None:
        self._location = location
        self._photos: dict[PurePosixPath, Photo] = {}
        self._paths_by_key: dict[_PathKey, list[PurePosixPath]] = defaultdict(list)
        self._paths_by_suffix: dict[_PathKey, list[PurePosixPath]] = defaultdict(list)
        self._skip_reasons: dict[PurePosixPath, str] = {}
        with add_error_context(location):
            files = self._iter_directory() if location.is_dir() else self._iter_archive()
            photos = dict(islice(files, MAX_PHOTO_FILES + 1))
            if len(photos) > MAX_PHOTO_FILES:
                raise KioskError(f"more than the limit of {MAX_PHOTO_FILES:,} files")
        for path, photo in sorted(photos.items()):
            if any(map(is_non_person_name, path.parts[:-1])):
                self._skip_reasons[path] = "not in a person's directory"
            elif not is_photo_name(path.name):
                self._skip_reasons[path] = "not named as a photo"
            else:
                self._photos[path] = photo
                suffixes = _list_suffixes(path)
                self._paths_by_key[suffixes[0]].append(path)
                for suffix in suffixes:
                    self._paths_by_suffix[suffix].append(path)
                self._skip_reasons[path] = "named after nobody on the list"

    def find_by_path(self, name: str) -> Photo:
        """Return the one photo whose path ends with `name`, or vice versa, or raise KioskError."""
        suffixes = _list_suffixes(PurePosixPath(name[-MAX_CELL_LENGTH:].replace("\\", "/")))
        paths = self._paths_by_suffix.get(suffixes[0]) if suffixes else None
        paths = paths or next(filter(None, map(self._paths_by_key.get, suffixes)), [])
        if len(paths) != 1:
            raise KioskError(f"{quote_cell(name)}: {'several such photos' if paths else 'no such photo'}")
        self._skip_reasons.pop(paths[0], None)
        return self._photos[paths[0]]

    def group_by_id(self, person_ids: Collection[str]) -> dict[str, list[Photo]]:
        """Return the photos called `ID.jpg` or `ID/*.jpg`, at any depth, for each of `person_ids`."""
        person_ids, ids_by_key = set(person_ids) - {""}, defaultdict(list)
        for person_id in person_ids:
            ids_by_key[fold_id(person_id)].append(person_id)
        photos_by_id = defaultdict(list)
        for path, photo in self._photos.items():
            stem = _FILE_STEM_PATTERN.fullmatch(path.stem[:300])
            for name in (path.parent.name, path.stem, (stem["number"] or stem["id"]) if stem else ""):
                matches = [name] if name in person_ids else ids_by_key.get(fold_id(name), [])
                if len(matches) == 1:
                    photos_by_id[matches[0]].append(photo)
                    self._skip_reasons.pop(path, None)
                    break
        return photos_by_id

    def describe_skipped_files(self) -> list[str]:
        return [f"{path}: skipped, {reason}" for path, reason in self._skip_reasons.items()]

    def _iter_directory(self) -> Iterator[tuple[PurePosixPath, Photo]]:
        for directory, _, names in self._location.walk():
            relative_directory = PurePosixPath(directory.relative_to(self._location))
            for name in names:
                path, relative_path = directory / name, relative_directory / name
                yield (
                    relative_path,
                    Photo(str(relative_path), partial(read_photo, path), compute_file_signature(path)),
                )

    def _iter_archive(self) -> Iterator[tuple[PurePosixPath, Photo]]:
        require_file(self._location)
        try:
            archive = zipfile.ZipFile(self._location)  # closed when its last photo is released
        except zipfile.BadZipFile, UnicodeError, NotImplementedError:
            raise KioskError("neither a directory nor a readable zip file") from None
        for member in archive.infolist():
            if not member.is_dir():
                path = PurePosixPath(_decode_member_name(member).replace("\\", "/"))
                yield path, Photo(str(path), partial(_read_zipped_photo, archive, member))


def _list_suffixes(path: PurePosixPath) -> list[_PathKey]:
    """Return the case-folded trailing parts of `path`, the longest first."""
    parts = tuple(map(fold_case, path.parts[-_MAX_COMPARED_PARTS:]))
    return [parts[index:] for index in range(len(parts))]


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without the flag that says so, and zipfile then decodes them as CP437."""
    with suppress(UnicodeError):
        return member.filename.encode("cp437").decode()
    return member.filename


def _read_zipped_photo(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Frame:
    with add_error_context(member.filename):
        if member.file_size > MAX_ZIPPED_PHOTO_BYTES:
            raise KioskError(f"larger than the limit of {MAX_ZIPPED_PHOTO_BYTES >> 20} MB")
        with tempfile.TemporaryFile() as file:
            try:
                with archive.open(member) as stream:
                    shutil.copyfileobj(stream, file)
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                raise KioskError(f"cannot be extracted ({error})") from None
            return read_open_photo(file)
