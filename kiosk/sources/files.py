"""Readers for the small text files that describe images."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from kiosk.errors import KioskError
from kiosk.frames import Intrinsics
from kiosk.sources.rig import check_intrinsics

INTRINSICS_FILE = "intrinsics.json"
MAX_TEXT_BYTES = 64 * 2**20


@contextmanager
def add_error_context(context: object) -> Iterator[None]:
    """Prefix `context`, a file or a row, to any KioskError or OSError that the block raises."""
    try:
        yield
    except KioskError as error:
        raise KioskError(f"{context}: {error}") from error
    except OSError as error:
        raise KioskError(f"{context}: {error.strerror or error}") from error


def require_file(path: Path) -> None:
    """Raise KioskError unless `path` is a regular file: opening a pipe or a device can block indefinitely."""
    if not path.is_file():
        raise KioskError("not a file" if path.exists() else "no such file")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    with add_error_context(path):
        require_file(path)
        if path.stat().st_size > max_bytes:
            raise KioskError(f"larger than the limit of {max_bytes >> 20} MB")
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise KioskError("not UTF-8 text; save it as UTF-8 (in Excel: CSV UTF-8)") from None


def get_natural_sort_key(name: str) -> list[str]:
    """Order `9.png` before `10.png`."""
    return [part.zfill(32) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in `path`, with every number as a float."""
    text = read_text(path)
    try:
        values = json.loads(text, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise KioskError(f"{path}: not valid JSON ({error})") from None
    return values if isinstance(values, dict) else {}


def read_intrinsics(directory: Path) -> Intrinsics:
    values = read_json_object(directory / INTRINSICS_FILE)
    with add_error_context(directory / INTRINSICS_FILE):
        return build_intrinsics(values)


def build_intrinsics(values: dict[str, Any]) -> Intrinsics:
    # The depth unit has no default: an incorrect value would scale every face.
    parameters: dict[str, Any] = {field.name: values.get(field.name) for field in fields(Intrinsics)}
    for name, value in parameters.items():
        if not isinstance(value, float) and (name, value) != ("min_range_m", None):
            raise KioskError(f"{name} is missing or not a number")
    for name in ("width", "height"):
        if not parameters[name].is_integer():
            raise KioskError("width and height must be integers")
        parameters[name] = int(parameters[name])
    return check_intrinsics(Intrinsics(**parameters))
