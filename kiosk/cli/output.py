"""Results go to standard output, everything else to standard error. Text is never parsed as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import length_hint


def escape_unprintable(value: object) -> str:
    """Return `value` as one line, with control characters escaped so that a terminal ignores them."""
    text = "" if value is None else str(value)
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in "\xa0\u3000\u200c\u200d" else repr(char)[1:-1] for char in text
    )


def print_json(record: Mapping[str, object]) -> None:
    print(json.dumps(record, default=str, allow_nan=False), flush=True)


def print_line(text: str) -> None:
    """Print one line of a result to standard output."""
    print(escape_unprintable(text), flush=True)


def print_diagnostic(text: str) -> None:
    """Print one line for the operator to standard error."""
    print(escape_unprintable(text), file=sys.stderr, flush=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, never truncated or wrapped, so that they can be searched and copied."""
    from rich.cells import cell_len

    lines = [list(headers), *([escape_unprintable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())


@contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function that sets the completed count and the total of a bar, shown only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    # Printed lines are drawn above the bar, but only if standard output is a terminal.
    with Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    ) as progress_bar:
        task_id = progress_bar.add_task(description, total=total)
        yield lambda completed, total: progress_bar.update(task_id, completed=completed, total=total)


def track_progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` with a progress bar."""
    total = total or length_hint(items) or None
    with show_progress(description, total) as update_progress:
        for completed, item in enumerate(items, start=1):
            yield item
            update_progress(completed, total)


def print_result(record: Mapping[str, object], text: str, as_json: bool) -> None:
    """Print `record` if `as_json`, else `text`."""
    if as_json:
        print_json(record)
    else:
        print_line(text)
