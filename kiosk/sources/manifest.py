"""Manifests of still images: a CSV file or a workbook, or one directory per person."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import structlog

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.runtime.cells import normalize_header
from kiosk.sources.photo_files import ImageLoader, list_person_directories
from kiosk.sources.tables import Row, read_tables

__all__ = ["COLOR_HEADERS", "ManifestRow", "normalize_header", "read_manifest"]

COLOR_HEADERS = ("color", "colour", "photo", "image")  # In order of precedence.


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One still image. `load_frame` raises any error specific to this row, so other rows are unaffected."""

    person: str  # Empty when the row has no person id.
    line_number: int  # In the file; for a directory, the 1-based index of the row.
    fields: Mapping[str, str]  # The non-empty cells, keyed by `normalize_header`; always includes `color`.
    load_frame: Callable[[], Frame] = field(repr=False, compare=False)


def read_manifest(path: Path | str, *, require_person: bool = False) -> list[ManifestRow]:
    path = Path(path)
    rows = list(_read_directory_rows(path) if path.is_dir() else _read_table_rows(path, require_person))
    if not rows:
        raise KioskError(f"{path}: lists no photos")
    return rows


def _score_header(cells: Sequence[str]) -> int:
    names = set(map(normalize_header, cells))
    if names.isdisjoint(COLOR_HEADERS):
        return 0
    # A title may be the single word "Photo".
    return 2 if len(names) > 1 or "color" in names else 1


def _read_table_rows(path: Path, require_person: bool) -> Iterator[ManifestRow]:
    tables = [table for table in read_tables(path, _score_header) if _score_header(table.header.cells)]
    if not tables:
        raise KioskError(f"{path}: found no header with a 'color' column, which names each photo")
    image_loader = ImageLoader(path.parent)
    for table in tables:
        header = _parse_header(path, table.header, require_person)
        for row in table.rows:
            # A second header, where two files were concatenated, may have other columns.
            if _score_header(row.cells) > 1 or row.cells == table.header.cells:
                header = _parse_header(path, row, require_person)
                continue
            fields = {name: cell for name, cell in zip(header, row.cells, strict=False) if cell}
            location, color = f"{path}, line {row.line_number}", fields.setdefault("color", "")
            load_frame = partial(image_loader.load_frame, color, fields.get("depth", ""))
            if len(row.cells) > len(header):
                message = f"{location}: more cells than the header; quote text that contains the separator"
                load_frame = partial(_raise_error, message)
            elif not color:
                load_frame = partial(_raise_error, f"{location}: the photo's cell is empty")
            yield ManifestRow(fields.get("person", ""), row.line_number, fields, load_frame)


def _parse_header(path: Path, row: Row, require_person: bool) -> list[str]:
    """Return the normalised column names, with `color` for the column of the photos."""
    names = list(map(normalize_header, row.cells))
    color_name = next(name for name in COLOR_HEADERS if name in names)
    if require_person and "person" not in names:
        raise KioskError(f"{path}, line {row.line_number}: the header has no 'person' column")
    for name in ("person", color_name, "depth"):
        if names.count(name) > 1:
            raise KioskError(f"{path}, line {row.line_number}: the header has two '{name}' columns")
    return ["color" if name == color_name else name for name in names]


def _read_directory_rows(directory: Path) -> Iterator[ManifestRow]:
    listing = list_person_directories(directory)
    for message in listing.skip_messages:
        structlog.get_logger().warning(message)
    for line_number, entry in enumerate(listing.entries, start=1):
        fields = {"person": entry.person, "color": str(entry.path.relative_to(directory))}
        yield ManifestRow(entry.person, line_number, fields, entry.load_frame)


def _raise_error(message: str) -> Frame:
    raise KioskError(message)
