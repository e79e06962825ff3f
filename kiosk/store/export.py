"""Unencrypted exports: the audit log as CSV or JSON lines, and all data about one person."""

import base64
import csv
import json
from collections.abc import Iterable
from datetime import tzinfo
from typing import TextIO

from kiosk.runtime.times import format_local_time
from kiosk.store.audit import AuditEntry, AuditQuery
from kiosk.store.store import Store

_COLUMNS = ("seq", "time", "action", "person", "name", "erased", "outcome", "reason", "note", "details")
_FORMULA_PREFIXES = tuple("=+-@\t\r\uff1d\uff0b\uff0d\uff20")  # including the full-width forms


def write_csv(entries: Iterable[AuditEntry], stream: TextIO, zone: tzinfo | None) -> None:
    # All text is quoted, so that a spreadsheet with semicolon delimiters does not split a name into cells.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*_COLUMNS, "local_time"])
    for entry in entries:
        record = entry.to_record() | {"details": json.dumps(entry.details, ensure_ascii=False)}
        cells = [escape_formula(record[column]) for column in _COLUMNS]
        writer.writerow([*cells, format_local_time(entry.time, zone)])


def write_json_lines(entries: Iterable[AuditEntry], stream: TextIO) -> None:
    stream.writelines(json.dumps(entry.to_record()) + "\n" for entry in entries)


def export_personal_data(store: Store, person_id: str) -> dict[str, object]:
    """Return all stored data about `person_id`, except the templates, which are derived from the faces."""
    with store.transaction(write=False):
        person = store.people.get_required(person_id)
        faces = [store.faces.get_data(face_id) or b"" for face_id in store.faces.get_origins(person.id)]
        return {
            "version": 1,
            **person.to_record(),
            "faces": [base64.b64encode(face).decode() for face in faces],
            "audit": [entry.to_record() for entry in store.audit.iter_entries(AuditQuery(person=person.id))],
        }


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
