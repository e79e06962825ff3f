import contextlib
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiosk.enrolment.dates import parse_date, parse_date_cell
from kiosk.enrolment.details import parse_card, parse_details, parse_details_leniently
from kiosk.enrolment.wording import Consent, classify_consent
from kiosk.errors import KioskError

UNAMBIGUOUS_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%d-%b-%Y"),
    *("%d-%b-%y", "%A, %d %B %Y", "%Y年%m月%d日", "%Y-%m-%d 00:00:00", "%d %b %Y 12:00 AM"),
]


@given(st.dates(date(1970, 1, 1), date(2068, 12, 31)))
def test_date_is_parsed_correctly_or_rejected_as_ambiguous(day):
    serial_number = (day - date(1899, 12, 30)).days
    texts = [*map(day.strftime, UNAMBIGUOUS_FORMATS), str(serial_number), f"{serial_number:,}.00"]
    assert set(map(parse_date_cell, texts)) == {day}
    for date_format, day_first in ("%d/%m/%Y", True), ("%m/%d/%Y", False), ("%m/%d/%y", False):
        assert {parse_date(day.strftime(other), day_first) for other in (date_format, "%Y-%m-%d")} == {day}
        if day.day > 12 or day.day == day.month:
            assert parse_date(day.strftime(date_format)) == day
        else:
            with pytest.raises(KioskError, match="may be"):
                parse_date(day.strftime(date_format))


@given(st.text(alphabet="0123456789-/. marT:²+zp", max_size=24), st.sampled_from(["", "9999-12-31 "]))
def test_arbitrary_text_is_parsed_as_a_date_or_rejected(text, prefix):
    with contextlib.suppress(KioskError):
        assert parse_date_cell(prefix + text).year >= 1950


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2027-01-07 09:00", "2027-01-07T09:00:00"),
        ("2027-01-07 00:00", "2027-01-07T00:00:00"),
        ("2027-01-07 24:00", "2027-01-08T00:00:00"),
        ("7 Jan 2027 at 5pm", "2027-01-07T17:00:00"),
        ("2027-01-07T09:00:30.5Z", "2027-01-07T09:00:30+00:00"),
        ("2027-01-07 09:00 -03:30", "2027-01-07T09:00:00-03:30"),
        ("2027-01-07 09:00 UTC+09", "2027-01-07T09:00:00+09:00"),
        ("31/03/27", "2027-03-31"),
        ("31. März 2027", "2027-03-31"),
    ],
)
def test_time_and_offset_are_kept(text, expected):
    assert parse_date(text).isoformat() == expected


def test_today_is_in_the_given_zone():
    zone = ZoneInfo("Pacific/Kiritimati")
    end = parse_details({"valid_until": "tomorrow 17:00"}, zone)["valid_until"].replace(tzinfo=zone)
    assert end.hour == 17
    assert timedelta(hours=17) < end - datetime.now(UTC) <= timedelta(hours=41)


@pytest.mark.parametrize(
    "text",
    [
        "0027-01-07",
        "27-01-07",
        "2027-02-30",
        "2027-01-07 25:00",
        "2027-01-07 9:00 EST",
        "46477",
        "1 " * 50_000,
    ],
    ids=lambda text: text[:24],
)
def test_invalid_or_ambiguous_date_option_is_rejected(text):
    details, errors = parse_details_leniently({"valid_until": text, "name": "A"})
    assert (details, list(errors)) == ({"name": "A"}, ["valid_until"])
    assert len(errors["valid_until"]) < 200


@pytest.mark.parametrize(
    "text", ["123456", "123,456", "123.456", "123 456", "123'456", "123,456.00", "0123456.0"]
)
def test_card_is_parsed_as_spreadsheets_format_it(text):
    assert parse_card(text) == 123456


@pytest.mark.parametrize(("text", "expected_message"), [("1.23E+15", "rounded"), ("123,45678", "decimal")])
def test_damaged_card_is_rejected(text, expected_message):
    with pytest.raises(KioskError, match=expected_message):
        parse_card(text)


CONSENT_TEXTS = {
    Consent.GIVEN: (
        "yes|Y|TRUE|✓|x|No. 4711 signed|form no 12, signed|form signed 2027-01-04|2027-01-04"
        "|01/02/2027|on paper"
        "|Opted in|opt-in|agreed by email, 4 Jan 2027|Form A17 signed by J. Doe"
        "|consent given|email 2027-01-04"
    ),
    Consent.REFUSED: (
        "No|FALSE|0|has never agreed|Consent withdrawn 2027-01-05|opted out|Opt-out|did not consent|not given"
        "|signed 2026-01-04; withdrawn 2027-01-05|hasn't signed|declined|No, 2027-01-05|No 2027-01-05"
        "|no longer consents|yes\nrevoked|no consent"
    ),
    Consent.UNCLEAR: (
        "pending|yes?|form sent 2027-01-04|to be signed|unsigned|not yet signed|signed, then changed her mind"
        "|no objection|signed; may be withdrawn|signed until 2026-01-01|No. 4711|awaiting signature|TBC|form"
        "|signed by Mistake|will sign|expired 2026-01-01"
    ),
}


@pytest.mark.parametrize("expected", Consent)
def test_only_plain_consent_is_accepted(expected):
    assert [
        text for text in CONSENT_TEXTS[expected].split("|") if classify_consent(text) is not expected
    ] == []
