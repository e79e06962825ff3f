"""Adds settings to the `policy` section of a configuration file."""

import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from kiosk.config import document
from kiosk.errors import KioskError
from kiosk.runtime.files import write_atomically


def add_policy_settings(file: Path, settings: Mapping[str, object]) -> None:
    """Set keys of `policy` in `file`. The text outside that section is kept if the file is in block style."""
    file = file.resolve()
    content = file.read_bytes()
    expected = document.parse_yaml(content, str(file))
    expected["policy"] = {**(expected.get("policy") or {}), **settings}
    text = _dump_yaml(expected)
    with suppress(UnicodeDecodeError, KioskError):
        edited_text = _replace_policy_section(content.decode("utf-8-sig"), expected["policy"])
        if document.parse_yaml(edited_text, str(file)) == document.parse_yaml(text, str(file)):
            text = edited_text
    mode = stat.S_IMODE(file.stat().st_mode)
    with write_atomically(file, replace=True, owner_of=file, mode=mode) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _replace_policy_section(text: str, policy: Mapping[str, object]) -> str:
    """Append the new section, and turn the old one into comments, so that its own comments remain."""
    lines, is_in_section = [], False
    for line in text.splitlines():
        if line[:1] not in " #":
            is_in_section = line.startswith("policy:")
        lines.append(f"# {line}" if is_in_section and line[:1] != "#" else line)
    return "\n".join(lines) + "\n\n" + _dump_yaml({"policy": policy})


def _dump_yaml(settings: Any) -> str:
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
