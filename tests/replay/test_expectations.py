import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiosk import Decision, KioskError, Outcome, Reason
from kiosk.events.factory import EventFactory
from kiosk.events.schema import Origin
from kiosk.replay.expectations import compare_decisions, read_expected, write_expected

START = datetime(2027, 3, 1, tzinfo=UTC)


def create_grants(*people, start=START):
    event_factory = EventFactory("door", Origin.REPLAY, 3)
    return [
        event_factory.create_decision(Decision(Outcome.GRANTED, Reason.MATCH, person, 5.0), start)
        for person in people
    ]


def list_differences(expected_file, actual):
    return [
        text
        for comparison in compare_decisions(read_expected(expected_file), actual, 0.05)
        for text in comparison.differences
    ]


def test_a_missing_extra_or_late_decision_is_one_difference(tmp_path):
    write_expected(expected_file := tmp_path / "expected.jsonl", create_grants("a", "b", "c"))
    assert list_differences(expected_file, create_grants("a", "b", "c")) == []
    assert list_differences(expected_file, create_grants("b", "c")) == ["this decision was not made"]
    assert list_differences(expected_file, create_grants("a", "x", "b", "c")) == [
        "this decision was not expected"
    ]
    assert list_differences(expected_file, create_grants("a", "x", "c")) == ["person is x, not b"]
    late = create_grants("c", start=START + timedelta(seconds=2))
    assert list_differences(expected_file, [*create_grants("a", "b"), *late]) == ["time is off by +2.00 s"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_only_the_fields_in_the_file_are_compared(tmp_path, encoding):
    text = '{"outcome": "granted"}\r\n\r\n{"outcome": "granted", "person": null}\r\n'
    (expected_file := tmp_path / "expected.jsonl").write_bytes(text.encode(encoding))
    assert list_differences(expected_file, create_grants("a", "김")) == ["person is 김, not null"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_an_encoding_other_than_utf_8_is_rejected(tmp_path, encoding):
    (expected_file := tmp_path / "expected.jsonl").write_bytes(
        '{"outcome": "granted", "person": "é"}'.encode(encoding)
    )
    with pytest.raises(KioskError, match="save it as UTF-8"):
        read_expected(expected_file)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('{"outcome": "granted", "persn": "a"}', "persn"),
        ('{"outcome": "granted", "score": NaN}', "score"),
        ('{"outcome": "granted", "schema": 2}', "schema"),
        ("{}", "outcome"),
        ("[" * 100_000, "one JSON object"),
    ],
    ids=range(5),
)
def test_an_invalid_line_is_rejected_with_its_number_and_field(tmp_path, line, expected_message):
    (expected_file := tmp_path / "expected.jsonl").write_text(f"\n{line}")
    with pytest.raises(KioskError, match=f"line 2: .*{expected_message}"):
        read_expected(expected_file)


VALUES = st.none() | st.floats() | st.text(max_size=5) | st.sampled_from(["granted", [], {}])
RECORDS = st.dictionaries(st.sampled_from(["outcome", "time", "score", "person", "id"]), VALUES)


@given(st.binary(max_size=30) | RECORDS.map(lambda record: json.dumps(record).encode()))
def test_arbitrary_content_is_read_or_rejected_with_the_path(tmp_path_factory, content):
    (expected_file := tmp_path_factory.getbasetemp() / "any.jsonl").write_bytes(content)
    try:
        assert len(compare_decisions(read_expected(expected_file), create_grants("a"), 0)) >= 1
    except KioskError as error:
        message = str(error)
        assert message.startswith(str(expected_file))
