"""Reads a staff list, which is a table or a directory per person, without using the store."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kiosk.config import Config
from kiosk.enrolment.lists.headers import Field
from kiosk.enrolment.lists.layout import Column, ColumnError, ColumnMapper, Section, format_location
from kiosk.enrolment.lists.rows import (
    ParsedRow,
    RowParser,
    find_summary_lines,
    find_tick_columns,
    infer_day_order,
)
from kiosk.enrolment.photos import PhotoLibrary, compute_file_signature
from kiosk.enrolment.plan import Photo, RefusalError, RequestItem
from kiosk.enrolment.wording import Status
from kiosk.errors import KioskError
from kiosk.runtime.cells import normalize_header, quote_cell
from kiosk.sources.files import add_error_context
from kiosk.sources.photo_files import ImageLoader, list_person_directories
from kiosk.sources.tables import Table, read_tables

DEFAULT_PHOTO_DIRECTORY = "photos"  # beside a list that has no photo column
_FORMATTED_NUMBER_PATTERN = re.compile(r"\d{1,3}(,\d{3})+(\.00?)?|\d+\.00?")


@dataclass(frozen=True, slots=True, kw_only=True)
class ListOptions:
    """How to read a list. `columns`, `day_first` and `photos` override the `lists` settings."""

    columns: Mapping[str, str] = field(default_factory=dict)  # header to field
    day_first: bool | None = None
    sheets: Sequence[str] = ()
    photos: Path | None = None  # a directory or a zip file
    is_upload: bool = False  # no file is read but the list and those in `photos`


@dataclass(frozen=True, slots=True)
class ListLayout:
    sheets: tuple[str, ...]  # those that hold a list; empty for a CSV file
    columns: tuple[Column, ...]


@dataclass(frozen=True, slots=True)
class StaffList:
    items: Sequence[tuple[str, RequestItem]]  # each with its person's id, as written
    notices: Sequence[str] = ()  # what was ignored, skipped or inferred
    has_photo_library: bool = False
    has_consent_column: bool = False


def inspect_list(path: Path, config: Config, options: ListOptions | None = None) -> ListLayout:
    """Return the list's columns with their fields, so that a user can map them."""
    options = options or ListOptions()
    mapper = ColumnMapper({**config.lists.columns, **options.columns})
    tables = [table for table in read_tables(path, mapper.score_header) if not table.is_hidden]
    tables = list(filter(mapper.has_ids, tables)) or tables
    selected_tables = [table for table in tables if table.sheet in options.sheets] or tables
    columns = {
        column.header: column
        for table in selected_tables
        for section in mapper.split_sections(table)
        for column in section.columns
    }
    return ListLayout(tuple(table.sheet for table in tables if table.sheet), tuple(columns.values()))


def read_staff_list(path: Path, config: Config, options: ListOptions | None = None) -> StaffList:
    """Read `path`. A fault of one row becomes its error; any other raises KioskError."""
    options = options or ListOptions()
    staff_list = _read_directory(path) if path.is_dir() else _read_table_file(path, config, options)
    if not staff_list.items:
        raise KioskError(f"{path}: lists nobody")
    return staff_list


def _read_directory(directory: Path) -> StaffList:
    listing = list_person_directories(directory)
    items = []
    for line_number, entry in enumerate(listing.entries, start=1):
        label = str(entry.path.relative_to(directory))
        photo = Photo(label, entry.load_frame, compute_file_signature(entry.path))
        item = RequestItem(label, photo=photo, line=line_number, is_from_directory=True)
        if entry.error_message:
            item = replace(item, refusal=RefusalError("unreadable", f"{entry.path}: {entry.error_message}"))
        items.append((entry.person, item))
    return StaffList(items, listing.skip_messages)


def _read_table_file(path: Path, config: Config, options: ListOptions) -> StaffList:
    mapper, notices = ColumnMapper({**config.lists.columns, **options.columns}), list[str]()
    tables = read_tables(path, mapper.score_header)
    day_first = config.lists.day_first if options.day_first is None else options.day_first
    try:
        tables = _select_tables(tables, mapper, options.sheets, notices)
        sections = [section for table in tables for section in mapper.split_sections(table)]
        _check_columns(sections, options.columns, notices)
        day_orders = infer_day_order(sections, day_first)
    except KioskError as error:
        error.args = (f"{path}: {error}",)
        raise
    if day_first is None:
        notices += [
            f"dates with {separator!r} are read {'day' if is_day_first else 'month'} first, as some must be"
            for separator, is_day_first in day_orders.items()
            if (separator, is_day_first) != (".", True)
        ]
    statuses = {normalize_header(text): Status(status) for text, status in config.lists.statuses.items()}
    parser = RowParser(day_first, day_orders, statuses, config.policy.timezone)
    rows = [row for section in sections for row in _parse_section(section, parser, notices)]
    fields = {column.field for section in sections for column in section.columns}
    location = options.photos or (None if options.is_upload else config.lists.photos)
    default_location = path.parent / DEFAULT_PHOTO_DIRECTORY
    if not location and not options.is_upload and Field.COLOR not in fields and default_location.is_dir():
        location = default_location
    library = PhotoLibrary(location) if location else None
    items = list(_create_items(rows, None if options.is_upload else ImageLoader(path.parent), library))
    notices += library.describe_skipped_files() if library else []
    return StaffList(items, notices, library is not None, Field.CONSENT in fields)


def _select_tables(
    tables: Sequence[Table], mapper: ColumnMapper, sheets: Sequence[str], notices: list[str]
) -> list[Table]:
    names = [table.sheet for table in tables]
    if missing_sheets := [sheet for sheet in sheets if sheet not in names]:
        raise KioskError(
            f"has no sheet {missing_sheets[0]!r} with a list; it has {', '.join(map(repr, names))}"
        )
    if sheets:
        return [table for table in tables if table.sheet in sheets]
    visible_tables = [table for table in tables if not table.is_hidden]
    selected_tables = list(filter(mapper.has_ids, visible_tables)) or visible_tables[:1]
    selected_names = [table.sheet for table in selected_tables]
    if len(selected_tables) > 1:
        raise KioskError(
            f"the sheets {', '.join(map(repr, selected_names))} each hold a list;"
            " name those to read with --sheet NAME, which may be repeated"
        )
    notices += [
        f"sheet {name!r}: skipped, hidden or without ids" for name in names if name not in selected_names
    ]
    return selected_tables


def _check_columns(
    sections: Sequence[Section], mapped_columns: Mapping[str, str], notices: list[str]
) -> None:
    columns = [column for section in sections for column in section.columns]
    names = {normalize_header(column.header) for column in columns}
    if absent_headers := [header for header in mapped_columns if normalize_header(header) not in names]:
        raise ColumnError(f"--column: the list has no column {quote_cell(absent_headers[0])}")
    for section in sections:
        section.require_mapped_columns()
    if ignored := dict.fromkeys(c.header[:60] for c in columns if c.field is Field.IGNORE and c.samples):
        notices.append(f"these columns are ignored: {', '.join(ignored)}")


def _parse_section(
    section: Section, parser: RowParser, notices: list[str]
) -> Iterator[tuple[int, ParsedRow]]:
    summary_lines, tick_indexes = find_summary_lines(section), find_tick_columns(section)
    for row in section.rows:
        if row.line_number in summary_lines:
            label = quote_cell(next(filter(None, row.cells)))
            notices.append(
                f"{format_location(section.sheet, row.line_number)}: skipped, {label} is not a person"
            )
            continue
        parsed = parser.parse_row(row, section, tick_indexes)
        if _FORMATTED_NUMBER_PATTERN.fullmatch(parsed.person):
            parsed.person = parsed.person.replace(",", "").partition(".")[0]
        yield row.line_number, parsed


def _create_items(
    rows: Sequence[tuple[int, ParsedRow]], loader: ImageLoader | None, library: PhotoLibrary | None
) -> Iterator[tuple[str, RequestItem]]:
    photos_by_id = library.group_by_id({row.person for _, row in rows if not row.color}) if library else {}
    for line_number, row in rows:
        item = RequestItem(row.color, row.details, row.errors, line=line_number)
        if row.color:
            try:
                item = replace(item, photo=_find_photo(row, loader, library))
            except KioskError as error:
                item = replace(item, refusal=RefusalError("unreadable", str(error)))
        elif photos := photos_by_id.pop(row.person, None):
            for photo in photos:
                yield row.person, replace(item, source=photo.label, photo=photo, is_from_directory=True)
            continue
        yield row.person, item


def _find_photo(row: ParsedRow, loader: ImageLoader | None, library: PhotoLibrary | None) -> Photo:
    if loader:
        signature = compute_file_signature(
            *(loader.resolve_path(name) for name in (row.color, row.depth) if name)
        )
        if signature or row.depth or not library:
            return Photo(row.color, partial(loader.load_frame, row.color, row.depth), signature)
    with add_error_context(quote_cell(row.color)):
        if row.depth:
            raise KioskError("has a depth image, which only `kiosk enroll --manifest` reads")
        if not library:
            raise KioskError("no photos were uploaded")
    return library.find_by_path(row.color)
