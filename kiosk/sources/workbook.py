"""Print the sheets of an xlsx, xls or ods file as JSON. `kiosk.sources.tables` runs this file as a script.

calamine allocates a sheet's whole bounding rectangle, of up to 100 million cells, and aborts the process if
it cannot. One distant cell in a 5 kB file is enough, so it runs in a child process with a memory limit.
"""

import json
import resource
import sys
from datetime import datetime

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

MAX_MEMORY_BYTES = 2**30
_MAX_EXACT_NUMBER = 1e15  # a spreadsheet keeps 15 significant digits


def _format_cell(value: object) -> str:
    """Return `value` as unambiguous text: dates in ISO 8601, and integers without a fraction."""
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, int | float) and abs(value) >= _MAX_EXACT_NUMBER:
        return f"{value:.2E}"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _read_rows(workbook: CalamineWorkbook, name: str) -> list[list[str]]:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in an ods file
        sheet, merged_ranges = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    rows = [list(map(_format_cell, row)) for row in sheet.to_python(False, preserve_errors=True)]
    # A value that is merged across rows applies to each of them, but is stored in the first only.
    for (top, left), (bottom, _) in merged_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _print_sheets() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        workbook = CalamineWorkbook.from_filelike(sys.stdin.buffer)
        sheets = [
            (
                metadata.name,
                metadata.visible != SheetVisibleEnum.Visible,
                _read_rows(workbook, metadata.name),
            )
            for metadata in workbook.sheets_metadata
            if metadata.typ == SheetTypeEnum.WorkSheet
        ]
        print(json.dumps({"sheets": sheets}))
    except PasswordError:
        print(json.dumps({"error": "the workbook is encrypted; save a copy without a password"}))
    except CalamineError as error:
        print(json.dumps({"error": f"not a readable xlsx, xls or ods workbook ({error})"}))


if __name__ == "__main__":
    _print_sheets()
