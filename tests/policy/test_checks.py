from dataclasses import replace
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiosk.config.policy import PolicyConfig
from kiosk.decisions import Decision, Outcome, Reason
from kiosk.policy.checks import AccessContext, apply_checks
from kiosk.store import Person
from kiosk.store.fleet import FleetRules

GRANT = Decision(Outcome.GRANTED, Reason.MATCH, "staff-01", 5.0)
OFFICE = PolicyConfig(
    timezone="Europe/Berlin",
    holidays=["2027-12-24"],
    schedules={
        "Day": ["Mon - Fri 7:00 - 19:00"],
        "night": ["fri-sat 22:00-06:00"],
        "early": ["sun 02:30-03:30"],
        "care": ["sat,sun,holiday 00:00-24:00"],
        "security": "always",
    },
)


def get_reason(time_text, config=OFFICE, is_clock_trusted=True, **details):
    person = Person("staff-01", **details)
    decision = apply_checks(
        AccessContext(
            decision=GRANT,
            person=person,
            config=config,
            now=datetime.fromisoformat(time_text),
            is_clock_trusted=is_clock_trusted,
        )
    )
    assert decision.person == "staff-01"
    assert (decision.outcome is Outcome.GRANTED) == (decision.reason is Reason.MATCH)
    return decision.reason


@pytest.mark.parametrize(
    ("group", "time_text", "is_open"),
    [
        ("day", "2027-01-04T05:59:59Z", False),
        ("day", "2027-01-04T06:00:00Z", True),
        ("day", "2027-01-04T17:59:59Z", True),
        ("day", "2027-01-04T18:00:00Z", False),
        ("day", "2027-07-05T05:00:00Z", True),  # summer time
        ("day", "2027-01-09T12:00+01:00", False),  # a Saturday
        ("day", "2027-12-24T12:00+01:00", False),  # a holiday
        ("care", "2027-12-24T23:59+01:00", True),
        ("care", "2027-12-23T23:59+01:00", False),
        ("security", "2027-12-24T03:00+01:00", True),
        ("visitors", "2027-01-04T12:00+01:00", False),
        # Across midnight.
        ("night", "2027-01-08T03:00+01:00", False),  # Thursday's night
        ("night", "2027-01-08T22:00+01:00", True),
        ("night", "2027-01-10T05:59+01:00", True),
        ("night", "2027-01-10T22:00+01:00", False),
        ("night", "2027-12-25T03:00+01:00", False),  # the holiday's night
        # Spring skips 02:00 to 03:00.
        ("night", "2027-03-28T03:59Z", True),
        ("night", "2027-03-28T04:00Z", False),
        ("early", "2027-03-28T00:59Z", False),
        ("early", "2027-03-28T01:00Z", True),
        # Autumn repeats that hour.
        ("night", "2027-10-31T04:59Z", True),
        ("night", "2027-10-31T05:00Z", False),
        ("early", "2027-10-31T00:45Z", True),
        ("early", "2027-10-31T01:45Z", True),
    ],
)
def test_schedules_admit_only_within_their_windows(group, time_text, is_open):
    assert get_reason(time_text, groups=(group,)) is (Reason.MATCH if is_open else Reason.OUTSIDE_SCHEDULE)


def test_the_everyone_schedule_applies_to_a_person_without_groups():
    assert (
        get_reason("2027-01-04T12:00Z", PolicyConfig(schedules={"everyone": "mon 00:00-24:00"}))
        is Reason.MATCH
    )


@pytest.mark.parametrize(
    ("time_text", "expected"),
    [
        ("2027-01-31T22:59Z", Reason.NOT_YET_VALID),
        ("2027-01-31T23:00Z", Reason.MATCH),
        ("2027-02-28T22:59Z", Reason.MATCH),
        ("2027-02-28T23:00Z", Reason.EXPIRED),
    ],
)
def test_validity_is_whole_days_at_the_site(time_text, expected):
    assert (
        get_reason(
            time_text, groups=("security",), valid_from=date(2027, 2, 1), valid_until=date(2027, 2, 28)
        )
        is expected
    )


def test_an_untrusted_clock_denies_time_bound_access_only():
    def get_reason_in_1970(config, **details):
        return get_reason("1970-01-01T12:00Z", config, is_clock_trusted=False, **details)

    assert get_reason_in_1970(PolicyConfig()) is Reason.MATCH
    assert get_reason_in_1970(OFFICE, groups=("day", "security")) is Reason.MATCH
    assert get_reason_in_1970(OFFICE, groups=("day",)) is Reason.CLOCK_UNTRUSTED
    assert get_reason_in_1970(PolicyConfig(), valid_until=date(2027, 1, 1)) is Reason.CLOCK_UNTRUSTED
    assert get_reason_in_1970(OFFICE) is Reason.OUTSIDE_SCHEDULE


def test_a_revoked_person_is_denied():
    assert get_reason("2027-01-04T12:00Z", PolicyConfig(), revoked=True) is Reason.REVOKED


def test_reasons_follow_the_order_of_precedence():
    person = Person("staff-01", valid_until=date(2026, 1, 1))
    context = AccessContext(
        decision=GRANT,
        person=None,
        config=OFFICE,
        now=datetime.fromisoformat("2027-01-04T12:00Z"),
        is_clock_trusted=False,
        is_locked_out=True,
        is_list_stale=True,
        fleet_rules=FleetRules(),
    )
    # Every check fails at first, and each change removes only the cause of the current reason.
    for expected_reason, changes in [
        (Reason.UNKNOWN, {"person": replace(person, revoked=True)}),
        (Reason.REVOKED, {"person": person}),
        (Reason.LOCKED_OUT, {"is_locked_out": False}),
        (Reason.CLOCK_UNTRUSTED, {"is_clock_trusted": True}),
        (Reason.EXPIRED, {"person": Person("staff-01")}),
        (Reason.OUTSIDE_SCHEDULE, {"config": PolicyConfig()}),
        (Reason.LIST_STALE, {"is_list_stale": False}),
        (Reason.WRONG_DOOR, {"fleet_rules": None}),
    ]:
        decision = apply_checks(context)
        assert (decision.outcome, decision.reason) == (Outcome.DENIED, expected_reason)
        context = replace(context, **changes)
    assert apply_checks(context) == GRANT


@given(
    st.builds(Decision, st.sampled_from(Outcome), st.sampled_from(Reason), st.sampled_from([None, "a"])),
    st.none() | st.builds(Person, st.just("a"), revoked=st.booleans()),
    st.booleans(),
)
def test_policy_never_creates_a_grant(decision, person, is_locked_out):
    now = datetime.fromisoformat("2027-01-04T12:00Z")
    result = apply_checks(
        AccessContext(
            decision=decision,
            person=person,
            config=PolicyConfig(),
            now=now,
            is_clock_trusted=True,
            is_locked_out=is_locked_out,
        )
    )
    is_blocked = person is None or person.revoked or is_locked_out
    assert result.outcome is (
        Outcome.DENIED if is_blocked and decision.outcome is Outcome.GRANTED else decision.outcome
    )
