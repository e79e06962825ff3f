"""Reads a CSV file or a workbook as rows of text, and finds each table's header."""

import csv
import io
import json
import subprocess
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kiosk.errors import KioskError
from kiosk.runtime.cells import MAX_CELL_LENGTH
from kiosk.sources.files import MAX_TEXT_BYTES, add_error_context, read_text, require_file

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
MAX_ROWS = 200_000
MAX_COLUMNS = 1000
WORKBOOK_TIMEOUT_S = 60
_MAX_HEADER_LINES = 8  # a quoted header cell may contain line breaks
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip (xlsx, ods) and OLE (xls)
_PADDING = " \t\r\n\xa0\u3000\ufeff\u200b\u200e\u200f\u202a\u202c"

type HeaderScorer = Callable[[Sequence[str]], int]
"""Rates a row's cells as a header. The first row with the highest score is the header."""


class Row(NamedTuple):
    line_number: int
    cells: list[str]  # trimmed, in NFC, without trailing empty cells; never empty


@dataclass(frozen=True, slots=True)
class Table:
    title_rows: list[Row]
    header: Row
    rows: list[Row]
    sheet: str = ""  # empty for a CSV file
    is_hidden: bool = False


def read_tables(path: Path, score_header: HeaderScorer) -> list[Table]:
    """Return the table of a CSV file, or of each sheet of a workbook. An empty one is omitted."""
    with add_error_context(path):
        require_file(path)
        with path.open("rb") as file:
            if file.read(4) in _WORKBOOK_SIGNATURES:
                return list(_read_workbook(path, score_header))
    text = read_text(path)
    with add_error_context(path):
        return [_read_csv(text, score_header)] if text.strip(_PADDING + SEPARATORS) else []


def _read_workbook(path: Path, score_header: HeaderScorer) -> Iterator[Table]:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise KioskError(f"larger than the limit of {MAX_TEXT_BYTES >> 20} MB")
    command = [sys.executable, "-P", str(Path(__file__).with_name("workbook.py"))]
    try:
        process = subprocess.run(
            command, input=path.read_bytes(), capture_output=True, timeout=WORKBOOK_TIMEOUT_S, check=True
        )
    except subprocess.SubprocessError:
        raise KioskError(
            f"the workbook is damaged, or exceeds the limits of 1 GB of memory and {WORKBOOK_TIMEOUT_S} s;"
            " delete any cells far outside the list, or save it as CSV UTF-8"
        ) from None
    result = json.loads(process.stdout)
    if "error" in result:
        raise KioskError(result["error"])
    for sheet, is_hidden, raw_rows in result["sheets"]:
        if rows := _clean_rows(enumerate(raw_rows, start=1)):
            index = max(range(min(len(rows), MAX_TITLE_ROWS + 1)), key=lambda i: score_header(rows[i].cells))
            yield Table(rows[:index], rows[index], rows[index + 1 :], sheet, is_hidden)


def _read_csv(text: str, score_header: HeaderScorer) -> Table:
    first_lines = [
        line[: csv.field_size_limit() // _MAX_HEADER_LINES]
        for line in islice(io.StringIO(text), MAX_TITLE_ROWS + _MAX_HEADER_LINES)
    ]

    def split_line(index: int, separator: str) -> list[str]:
        # Not strict, since a title may have an unclosed quote.
        lines = (line.removesuffix("\n") + "\n" for line in first_lines[index : index + _MAX_HEADER_LINES])
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True))[:MAX_COLUMNS]

    def rank_candidate(candidate: tuple[int, str]) -> tuple[int, int, int]:
        cells = list(map(_clean_cell, split_line(*candidate)))
        return score_header(cells) if any(cells) else -1, -candidate[0], len(cells)

    line_count = min(len(first_lines), MAX_TITLE_ROWS + 1)
    candidates = ((index, separator) for index in range(line_count) for separator in SEPARATORS)
    header_index, separator = max(candidates, key=rank_candidate)
    title_rows = _clean_rows((index + 1, split_line(index, separator)) for index in range(header_index))
    header, *rows = _clean_rows(_iter_csv_rows(text, header_index, separator)) or [Row(1, [""])]
    return Table(title_rows, header, rows)


def _iter_csv_rows(text: str, first_index: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text), first_index, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = first_index + 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = first_index + reader.line_num + 1
    except csv.Error as error:
        raise KioskError(f"line {line_number}: not valid CSV; check its quotes ({error})") from None


def _clean_rows(raw_rows: Iterable[tuple[int, list[str]]]) -> list[Row]:
    rows = []
    for line_number, raw_cells in raw_rows:
        cells = [cell and _clean_cell(cell) for cell in raw_cells]
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) > MAX_COLUMNS:
            raise KioskError(f"line {line_number}: more than the limit of {MAX_COLUMNS:,} columns")
        if cells:
            rows.append(Row(line_number, cells))
        if len(rows) > MAX_ROWS + 1:
            raise KioskError(f"more than the limit of {MAX_ROWS:,} rows")
    return rows


def _clean_cell(cell: str) -> str:
    cell = cell.strip(_PADDING)
    if cell.startswith('="') and cell.endswith('"'):  # an export's way to keep leading zeros
        cell = cell[2:-1]
    # Normalisation is quadratic in the length of a run of combining marks.
    return unicodedata.normalize("NFC", cell) if len(cell) <= MAX_CELL_LENGTH else cell
