"""Expected decisions: JSON lines in the format of `kiosk replay --json`, with all or some fields."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kiosk.decisions import Liveness, Outcome, Reason
from kiosk.errors import KioskError
from kiosk.events.schema import SCHEMA, DecisionEvent, Time
from kiosk.runtime.outputs import OutputKind
from kiosk.sources.files import read_text

MAX_BYTES = 20 * 2**20
TIME_TOLERANCE_S = 0.5
# It matches any file, because `read_expected` validates the whole content before an update.
EXPECTED_DECISIONS = OutputKind("a file of expected decisions", b"")


class ExpectedDecision(BaseModel):
    """Only the fields that are present in the line are compared."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    schema_: int = Field(default=SCHEMA, alias="schema", le=SCHEMA, exclude=True)
    time: Time | None = None
    outcome: Outcome
    reason: Reason | None = None
    person: str | None = None
    liveness: Liveness | None = None
    score: float | None = None


_COMPARED_FIELDS = [name for name in ExpectedDecision.model_fields if name != "schema_"]
_IGNORED_FIELDS = set(DecisionEvent.model_fields) - set(ExpectedDecision.model_fields)


@dataclass(frozen=True, slots=True)
class Comparison:
    """An expected decision paired with the actual one; either may be missing."""

    expected: ExpectedDecision | None
    actual: DecisionEvent | None
    differences: tuple[str, ...]

    def format_diff(self) -> list[str]:
        """Return the comparison as lines in the style of a unified diff."""
        if not self.differences and self.actual:
            return [f"  {_format_decision(self.actual)}"]
        sides = [("-", self.expected), ("+", self.actual)]
        diff_lines = [f"{sign} {_format_decision(side)}" for sign, side in sides if side]
        return [*diff_lines, f"? {'; '.join(self.differences)}"]


def read_expected(path: Path) -> list[ExpectedDecision]:
    if not path.exists():
        raise KioskError(f"{path}: no such file; --update writes it")
    lines = read_text(path, MAX_BYTES).split("\n")
    return [
        _parse_line(line, f"{path}: line {line_number}")
        for line_number, line in enumerate(lines, 1)
        if line.strip()
    ]


def write_expected(path: Path, decisions: Sequence[DecisionEvent]) -> None:
    field_names = ("schema", *_COMPARED_FIELDS)
    records = (
        {name: fields[name] for name in field_names} for fields in map(DecisionEvent.to_dict, decisions)
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def compare_decisions(
    expected: Sequence[ExpectedDecision], actual: Sequence[DecisionEvent], score_tolerance: float
) -> list[Comparison]:
    return [
        Comparison(*pair, tuple(_find_differences(*pair, score_tolerance)))
        for pair in _align_decisions(expected, actual)
    ]


def _parse_line(line: str, location: str) -> ExpectedDecision:
    try:
        fields = json.loads(line)
        return ExpectedDecision.model_validate(
            {name: value for name, value in fields.items() if name not in _IGNORED_FIELDS}
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        raise KioskError(f"{location}: {first_error['loc'][0]}: {first_error['msg']}") from None
    except ValueError, AttributeError, RecursionError:
        raise KioskError(f"{location}: expected one JSON object per line") from None


def _align_decisions(
    expected: Sequence[ExpectedDecision], actual: Sequence[DecisionEvent]
) -> Iterator[tuple[ExpectedDecision | None, DecisionEvent | None]]:
    """Pair the decisions so that a missing one is a single difference, and does not shift the rest."""
    if len(expected) == len(actual):
        yield from zip(expected, actual, strict=True)
        return
    expected_keys = [(decision.outcome, decision.person) for decision in expected]
    actual_keys = [(decision.outcome, decision.person) for decision in actual]
    matcher = SequenceMatcher(None, expected_keys, actual_keys, autojunk=False)
    for _, start, stop, actual_start, actual_stop in matcher.get_opcodes():
        yield from zip_longest(expected[start:stop], actual[actual_start:actual_stop])


def _find_differences(
    expected: ExpectedDecision | None, actual: DecisionEvent | None, score_tolerance: float
) -> Iterator[str]:
    if expected is None or actual is None:
        yield "this decision was not made" if expected else "this decision was not expected"
        return
    for name in (name for name in _COMPARED_FIELDS if name in expected.model_fields_set):
        expected_value, actual_value = getattr(expected, name), getattr(actual, name)
        if expected_value is None or actual_value is None or name not in ("score", "time"):
            if expected_value != actual_value:
                yield f"{name} is {actual_value or 'null'}, not {expected_value or 'null'}"
        elif name == "score" and abs(actual_value - expected_value) > score_tolerance:
            score_error = actual_value - expected_value
            yield f"score is off by {score_error:+.4g}, and the tolerance is {score_tolerance:g}"
        elif (
            name == "time"
            and abs(delay_s := (actual_value - expected_value).total_seconds()) > TIME_TOLERANCE_S
        ):
            yield f"time is off by {delay_s:+.2f} s"


def _format_decision(decision: ExpectedDecision | DecisionEvent) -> str:
    time = decision.time.time().isoformat("milliseconds") if decision.time else None
    score = None if decision.score is None else f"score {decision.score:.2f}"
    return "  ".join(filter(None, [time, decision.outcome, decision.reason, decision.person, score]))
