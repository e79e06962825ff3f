"""The audit log: paginated, newest first, or exported as a file."""

import io
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Annotated, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from kiosk.console.context import get_context, open_store
from kiosk.console.routes.inputs import PageSize, RequestInput
from kiosk.decisions import Outcome, Reason
from kiosk.policy.time_queries import build_audit_query
from kiosk.runtime.times import format_local_time
from kiosk.store import Store
from kiosk.store.audit import Action, AuditQuery
from kiosk.store.export import write_csv, write_json_lines

MAX_COUNTED_ENTRIES = 10_000  # counting a million would take too long
_EXPORT_BATCH_SIZE = 1000


class FilterInput(RequestInput):
    person: str | None = None
    action: Action | None = None
    outcome: Outcome | None = None
    reason: Reason | None = None
    since: str | None = None
    until: str | None = None

    def build_query(self, request: Request) -> AuditQuery:
        if self.person:
            with open_store(request) as store:
                store.people.get_required(self.person)
        filters = {name: getattr(self, name) for name in FilterInput.model_fields}
        return build_audit_query(get_context(request).config.policy.timezone, **filters)


class PageInput(FilterInput):
    before: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    limit: PageSize = 50


class ExportInput(FilterInput):
    format: Literal["csv", "jsonl"] = "csv"


def list_entries(request: Request) -> Response:
    parameters, timezone = PageInput.parse_query(request), get_context(request).config.policy.timezone
    query = parameters.build_query(request)
    with open_store(request) as store, store.transaction(write=False):
        query = store.audit.add_seq_range(query)
        count = store.audit.count_entries(query, MAX_COUNTED_ENTRIES + 1)
        before_seq = min(
            (seq for seq in (query.before_seq, parameters.before) if seq is not None), default=None
        )
        page_query = replace(query, before_seq=before_seq, last=parameters.limit + 1)
        entries = list(store.audit.iter_entries(page_query))[::-1]
    page = entries[: parameters.limit]
    records = [
        entry.to_record()
        | {"site_time": format_local_time(entry.time, timezone), "other_details": entry.other_details}
        for entry in page
    ]
    return JSONResponse(
        {
            "entries": records,
            "older": page[-1].seq if entries != page else None,
            "total": min(count, MAX_COUNTED_ENTRIES),
            "is_total_exact": count <= MAX_COUNTED_ENTRIES,
        }
    )


def export_entries(request: Request) -> Response:
    parameters = ExportInput.parse_query(request)
    query = parameters.build_query(request)
    return _ExportResponse(open_store(request), query, parameters.format)


class _ExportResponse(StreamingResponse):
    """Closes the store even if the download is aborted: an open reader would block an erasure."""

    def __init__(self, store: Store, query: AuditQuery, file_format: str) -> None:
        self._store, self._chunks = store, _generate_chunks(store, query, file_format)
        media_type = "text/csv" if file_format == "csv" else "application/x-ndjson"
        headers = {"Content-Disposition": f'attachment; filename="audit.{file_format}"'}
        super().__init__(self._chunks, headers=headers, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._store, closing(self._chunks):
            await super().__call__(scope, receive, send)


def _generate_chunks(store: Store, query: AuditQuery, file_format: str) -> Generator[str]:
    header = io.StringIO()
    write_entries = (
        partial(write_csv, zone=store.people.timezone) if file_format == "csv" else write_json_lines
    )
    if file_format == "csv":
        write_entries([], header)
        yield "\ufeff" + header.getvalue()  # Excel detects UTF-8 only by the byte order mark
    for batch in batched(store.audit.iter_entries(query), _EXPORT_BATCH_SIZE, strict=False):
        buffer = io.StringIO()
        write_entries(batch, buffer)
        yield buffer.getvalue().removeprefix(header.getvalue())


ROUTES = [Route("/api/audit", list_entries), Route("/api/audit/export", export_entries)]
