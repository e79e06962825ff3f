"""A strict YAML parser.

YAML 1.1 reads `no` as false, `08:30` as 510 and `0123` as 83. Here a scalar remains a string unless it is
null or a decimal integer, and the setting that receives it converts it.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from kiosk.errors import KioskError

MAX_BYTES = 256 * 1024
MAX_NESTING_DEPTH = 16

_NULL_LITERALS = {"", "~", "null", "Null", "NULL"}
_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")


def parse_yaml(text: bytes | str, source_name: str) -> Any:
    """Return the document as dicts, lists and scalars. `source_name` prefixes error messages."""
    if len(text) > MAX_BYTES:
        raise KioskError(f"{source_name}: larger than {MAX_BYTES // 1024} kB")
    try:
        events = yaml.parse(text, Loader=yaml.SafeLoader)
        documents = [
            _parse_node(next(events), events, 0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        location = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise KioskError(f"{source_name}{location}: {error.problem}") from None
    except yaml.YAMLError:
        raise KioskError(f"{source_name}: not text; save it as UTF-8") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise KioskError(f"{source_name}: contains more than one YAML document")
    return documents[0] if documents else None


def _parse_node(event: Any, events: Iterator[Any], depth: int) -> Any:
    if isinstance(event, yaml.AliasEvent) or event.tag:
        raise _create_error(event, "aliases and tags are not supported; write the value out")
    if depth > MAX_NESTING_DEPTH:
        raise _create_error(event, f"nested more than {MAX_NESTING_DEPTH} deep")
    if isinstance(event, yaml.ScalarEvent):
        if event.style is None and event.value in _NULL_LITERALS:
            return None
        return int(event.value) if _INTEGER_PATTERN.fullmatch(event.value) else event.value
    if isinstance(event, yaml.SequenceStartEvent):
        return [_parse_node(item, events, depth + 1) for item in _iter_children(events)]
    mapping: dict[str, Any] = {}
    for key in _iter_children(events):
        if not isinstance(key, yaml.ScalarEvent):
            raise _create_error(key, "a key must be plain text")
        if key.value in mapping:
            raise _create_error(key, f"the key {key.value} is given twice")
        mapping[key.value] = _parse_node(next(events), events, depth + 1)
    return mapping


def _iter_children(events: Iterator[Any]) -> Iterator[Any]:
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event


def _create_error(event: Any, message: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=event.start_mark)
