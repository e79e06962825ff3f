"""Divides a list's tables into sections, one for each header, and assigns a field to each column."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kiosk.enrolment.lists.headers import SINGLE_FIELDS, Field, explain_access_risk, match_header
from kiosk.enrolment.wording import classify_status, is_date
from kiosk.errors import KioskError
from kiosk.runtime.cells import normalize_header, quote_cell
from kiosk.sources.tables import SEPARATORS, Row, Table

_SAMPLE_COUNT = 3
_MAX_INSPECTED_VALUES = 200  # distinct values of an unknown column
_MAX_NAMED_COLUMNS = 10
_LEAVERS_PATTERN = re.compile(
    r"(leavers|terminations|(former|ex|inactive|terminated)_(staff|employees))(_\d+)*"
)
_DIGIT_PATTERN = re.compile(r"\d")


class ColumnError(KioskError):
    """The list cannot be read until each of `headers` is mapped to a field."""

    def __init__(self, message: str, headers: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.headers = tuple(headers)


@dataclass(frozen=True, slots=True)
class Column:
    header: str  # `column 4` for the fourth column, if it has no name
    field: Field | None  # None until the user maps it
    samples: tuple[str, ...] = ()
    problem: str = ""  # why `field` is None


@dataclass(frozen=True, slots=True)
class Section:
    """The rows under one header."""

    sheet: str
    header: Row
    columns: list[Column]
    rows: list[Row]
    lists_leavers: bool  # its sheet or heading is called "Leavers" or the like

    def require_mapped_columns(self) -> None:
        location = format_location(self.sheet, self.header.line_number)
        if unmapped := [column for column in self.columns if column.field is None]:
            problems = [f"{quote_cell(column.header)} {column.problem}" for column in unmapped]
            example = shlex.quote(f"{unmapped[0].header[:60]}=FIELD")
            raise ColumnError(
                f"{location}: {'; '.join(problems[:_MAX_NAMED_COLUMNS])}. Say what each holds, as in"
                f" --column {example}, where FIELD is one of {', '.join(Field)}",
                [column.header for column in unmapped],
            )
        if not any(column.field is Field.PERSON for column in self.columns):
            raise ColumnError(
                f"{location}: the header has no 'person' column;"
                " name the column of ids with --column HEADER=person"
            )


def format_location(sheet: str, line_number: int) -> str:
    return f"sheet {sheet!r}, line {line_number}" if sheet else f"line {line_number}"


class ColumnMapper:
    """Assigns fields by the user's `columns` (header to field), and otherwise by the usual spellings."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        self._fields_by_name = {
            normalize_header(header): _parse_field(text) for header, text in columns.items()
        }

    def score_header(self, cells: Sequence[str]) -> int:
        """Return 3 for a header with ids, 2 or 1 for a lesser one, and 0 if no cell names a field."""
        fields = {match[0] for cell in cells if (match := self._match_cell(cell))}
        if Field.PERSON in fields and (len(fields) > 1 or "person" in map(normalize_header, cells)):
            return 3
        return 2 if len(fields) > 1 or Field.PERSON in fields else len(fields)

    def has_ids(self, table: Table) -> bool:
        return any(
            (match := self._match_cell(cell)) and match[0] is Field.PERSON for cell in table.header.cells
        )

    def split_sections(self, table: Table) -> Iterator[Section]:
        header, rows = table.header, list[Row]()
        lists_leavers = any(
            map(_is_leavers_heading, [[table.sheet], *(row.cells for row in table.title_rows)])
        )
        for row in table.rows:
            is_heading = _is_leavers_heading(row.cells)
            if not is_heading and not self._is_header(row):
                rows.append(row)
                continue
            if is_heading and lists_leavers:
                continue
            if rows:
                yield Section(table.sheet, header, self._map_columns(header, rows), rows, lists_leavers)
            header, rows, lists_leavers = header if is_heading else row, [], lists_leavers or is_heading
        if rows or not table.rows:
            yield Section(table.sheet, header, self._map_columns(header, rows), rows, lists_leavers)

    def _match_cell(self, cell: str) -> tuple[Field, int] | None:
        if self._fields_by_name and (field := self._fields_by_name.get(normalize_header(cell))):
            return field, -1
        return match_header(cell)

    def _is_header(self, row: Row) -> bool:
        """Return whether `row`, which is below the first header, is another header."""
        if len(row.cells) == 1:
            parts = re.split(f"[{SEPARATORS}]", row.cells[0], maxsplit=20)
            if len(parts) > 1 and self.score_header(parts) == 3:
                raise KioskError(
                    f"line {row.line_number}: a second header has another separator than the first"
                )
        # "Active", "Employee" and "Left" are values as well as headers.
        fields = {
            match[0]
            for cell in row.cells
            if (self._fields_by_name or not _DIGIT_PATTERN.search(cell))
            and (match := self._match_cell(cell))
            and not classify_status(cell)
        }
        has_date_header = not fields.isdisjoint((Field.VALID_FROM, Field.VALID_UNTIL))
        if Field.PERSON not in fields and len(fields) < 2 and not has_date_header:
            return False
        # A date is never in a header. Without the header of the ids, neither is any other number.
        return not any(map(is_date if Field.PERSON in fields else _DIGIT_PATTERN.search, row.cells))

    def _map_columns(self, header: Row, rows: Sequence[Row]) -> list[Column]:
        # A cell beyond the header is its row's error, unless its column is mapped, or must be.
        widths = sorted(len(row.cells) for row in rows) or [0]
        mapped_widths = [n for n in range(1, widths[-1] + 1) if f"column_{n}" in self._fields_by_name]
        names = header.cells + [""] * (max([widths[len(widths) // 2], *mapped_widths]) - len(header.cells))
        values: list[dict[str, None]] = [{} for _ in names]
        for row in rows:
            for distinct_values, cell in zip(values, row.cells, strict=False):
                if cell and len(distinct_values) < _MAX_INSPECTED_VALUES:
                    distinct_values[cell] = None
        labels = [name or f"column {number}" for number, name in enumerate(names, start=1)]
        matches = list(map(self._match_cell, labels))
        ranks = {field: sorted(m[1] for m in matches if m and m[0] is field) for field in SINGLE_FIELDS}
        columns = []
        for name, label, match, distinct_values in zip(names, labels, matches, values, strict=True):
            field, problem = Field.IGNORE, None
            if match is None:
                problem = explain_access_risk(name, list(distinct_values))
            elif match[0] not in ranks or match[1] == ranks[match[0]][0]:
                field = match[0]
                if ranks.get(field, []).count(match[1]) > 1:
                    problem = f"is one of two '{field}' columns"
            samples = tuple(distinct_values)[:_SAMPLE_COUNT]
            columns.append(Column(label, None if problem else field, samples, problem or ""))
        while len(columns) > max(len(header.cells), *mapped_widths, 0) and columns[-1].field is Field.IGNORE:
            columns.pop()
        return columns


def _parse_field(text: str) -> Field:
    if text in Field:
        return Field(text)
    if match := match_header(text):
        return match[0]
    raise KioskError(f"--column: {quote_cell(text)} is not a field; use one of {', '.join(Field)}")


def _is_leavers_heading(cells: Sequence[str]) -> bool:
    return not any(cells[:-1]) and bool(_LEAVERS_PATTERN.fullmatch(normalize_header(cells[-1])))
