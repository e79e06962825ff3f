"""Finds the image files that a manifest names, or that a directory holds for each person."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PurePosixPath

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.runtime.cells import MAX_CELL_LENGTH, fold_case, quote_cell
from kiosk.sources.files import add_error_context, read_intrinsics
from kiosk.sources.stills import PHOTO_SUFFIXES, read_photo, read_rgbd_frame

# Hidden entries; what a NAS, Windows or macOS creates (#recycle, @eaDir, $RECYCLE.BIN); and the directories
# in which Frigate, Double Take or a user keeps unidentified or discarded faces.
_NON_PERSON_PATTERN = re.compile(
    r"\..*|[#@$~]\D.*|__macosx|lost\+found|found\.\d+|system volume information|temporary items"
    r"|network trash folder|_?(recycle[dr]?|recycle[ _-]?bin|trash|trashbox|deleted|thumb(nail)?s|te?mp"
    r"|train|unknowns?|unsorted|unidentified|strangers|old|archived?|backups?|leavers|new folder( \(\d+\))?)",
    re.DOTALL,
)


def is_non_person_name(name: str) -> bool:
    """Return whether a file or directory called `name` is never one person's."""
    return bool(_NON_PERSON_PATTERN.fullmatch(name.strip().casefold()))


def is_photo_name(name: str) -> bool:
    return not name.startswith(".") and PurePosixPath(name).suffix.lower() in PHOTO_SUFFIXES


@dataclass(frozen=True, slots=True)
class DirectoryEntry:
    person: str  # empty for a photo outside any person's directory
    path: Path
    error_message: str | None = None

    def load_frame(self) -> Frame:
        if self.error_message:
            raise KioskError(f"{self.path}: {self.error_message}")
        return read_photo(self.path)


@dataclass(frozen=True, slots=True)
class DirectoryListing:
    entries: list[DirectoryEntry] = field(default_factory=list)
    skip_messages: list[str] = field(default_factory=list)


def list_person_directories(directory: Path) -> DirectoryListing:
    """List the photos of a directory that has one subdirectory per person."""
    listing = DirectoryListing()
    with add_error_context(directory):
        for path in sorted(directory.iterdir()):
            if not path.is_dir():
                if is_photo_name(path.name):
                    message = "not inside a directory named after the person"
                    listing.entries.append(DirectoryEntry("", path, message))
                else:
                    listing.skip_messages.append(f"{path}: skipped, not a photo")
            elif is_non_person_name(path.name):
                listing.skip_messages.append(f"{path}: skipped, not a person's directory")
            else:
                person_listing = list_photos(path, unicodedata.normalize("NFC", path.name).strip())
                listing.entries.extend(person_listing.entries)
                listing.skip_messages.extend(person_listing.skip_messages)
    return listing


def list_photos(directory: Path, person: str) -> DirectoryListing:
    """List the photos directly inside `directory`. If there is none, the only entry is an error."""
    listing = DirectoryListing()
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        return DirectoryListing([DirectoryEntry(person, directory, error.strerror)])
    for path in paths:
        if is_photo_name(path.name):
            listing.entries.append(DirectoryEntry(person, path))
        else:
            listing.skip_messages.append(f"{path}: skipped, not named as a photo (.jpg, .png, ...)")
    if not listing.entries:
        listing.entries.append(DirectoryEntry(person, directory, "the directory contains no photo"))
    return listing


class ImageLoader:
    """Loads the images that a manifest names, resolving paths as Windows and macOS do."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._get_intrinsics = cache(partial(read_intrinsics, directory))
        self._get_index = cache(self._index_directory)

    def load_frame(self, color: str, depth: str) -> Frame:
        if not depth:
            return read_photo(self.resolve_path(color))
        return read_rgbd_frame(self.resolve_path(color), self.resolve_path(depth), self._get_intrinsics())

    def resolve_path(self, name: str) -> Path:
        """Resolve `name`, ignoring letter case and Unicode normalisation if it has no exact match."""
        if len(name) > MAX_CELL_LENGTH:
            raise KioskError(f"the path {quote_cell(name)} is longer than {MAX_CELL_LENGTH} characters")
        name = name.replace("\\", "/")
        exact_path, path = self._directory / name, self._directory
        with add_error_context(exact_path):
            if exact_path.exists():
                return exact_path
            for part in PurePosixPath(name).parts:
                matches = (
                    [path / part] if (path / part).exists() else self._get_index(path).get(fold_case(part))
                )
                if not matches or len(matches) > 1:
                    return exact_path
                path = matches[0]
        return path

    @staticmethod
    def _index_directory(directory: Path) -> dict[str, list[Path]]:
        paths_by_name: dict[str, list[Path]] = {}
        for path in directory.iterdir() if directory.is_dir() else ():
            paths_by_name.setdefault(fold_case(path.name), []).append(path)
        return paths_by_name
