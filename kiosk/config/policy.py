"""The `policy` section: schedules, holidays, escalations and lockouts."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from kiosk.config.base import Section

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
HOLIDAY_INDEX = len(WEEKDAYS)  # a holiday is an eighth kind of day, which replaces the weekday
MINUTES_PER_DAY = 24 * 60

_TIME_RANGE_PATTERN = re.compile(r"(\d{1,2})[:.]([0-5]\d)-(\d{1,2})[:.]([0-5]\d)$")


@dataclass(frozen=True, slots=True)
class TimeWindow:
    """Opening hours such as `mon-fri 07:00-19:00`. An end before the start falls on the next day."""

    text: str
    days: frozenset[int]
    start_minute: int = 0
    end_minute: int = MINUTES_PER_DAY

    @property
    def is_always_open(self) -> bool:
        return len(self.days) > HOLIDAY_INDEX and self.end_minute - self.start_minute == MINUTES_PER_DAY

    @classmethod
    def parse(cls, raw_value: Any) -> TimeWindow:
        if isinstance(raw_value, TimeWindow):
            return raw_value
        text = "-".join(
            part.strip() for part in str(raw_value).lower().replace("\N{EN DASH}", "-").split("-")
        )
        if text == "always":
            return cls(text, frozenset(range(HOLIDAY_INDEX + 1)))
        time_range = _TIME_RANGE_PATTERN.search(text)
        if not time_range:
            raise ValueError(f"{raw_value!r} is not like 'mon-fri 07:00-19:00' or 'always'")
        start = int(time_range[1]) * 60 + int(time_range[2])
        end = int(time_range[3]) * 60 + int(time_range[4])
        if start >= MINUTES_PER_DAY or end > MINUTES_PER_DAY or start == end:
            raise ValueError(f"{raw_value!r} needs two different times from 00:00 to 24:00")
        days = frozenset(
            day for part in text[: time_range.start()].replace(",", " ").split() for day in _parse_days(part)
        )
        if not days:
            raise ValueError(f"{raw_value!r} names no day; write it like 'mon-fri {time_range[0]}'")
        return cls(text, days, start, end)


def _parse_days(text: str) -> list[int]:
    if text in ("holiday", "holidays"):
        return [HOLIDAY_INDEX]
    first, dash, last = text.partition("-")
    start, end = _parse_weekday(first), _parse_weekday(last if dash else first)
    return [(start + offset) % 7 for offset in range((end - start) % 7 + 1)]


def _parse_weekday(text: str) -> int:
    for index, name in enumerate(WEEKDAYS):
        if len(text) >= 3 and name.startswith(text):
            return index
    raise ValueError(f"{text!r} is not a day; use mon, tue, wed, thu, fri, sat, sun or holiday")


def _coerce_to_list(raw_value: Any) -> Any:
    return [raw_value] if isinstance(raw_value, str) else raw_value or []


def _parse_iso_date(raw_value: Any) -> date:
    # pydantic would parse 20271225 as seconds since 1970.
    try:
        return date.fromisoformat(str(raw_value))
    except ValueError:
        raise ValueError(f"{raw_value!r} is not a date like 2027-12-25") from None


_TimeWindowField = Annotated[
    TimeWindow, PlainValidator(TimeWindow.parse), PlainSerializer(lambda window: window.text)
]
_Schedule = Annotated[tuple[_TimeWindowField, ...], BeforeValidator(_coerce_to_list)]
_Date = Annotated[date, BeforeValidator(_parse_iso_date)]


class LockoutConfig(Section):
    spoofs: int = Field(default=5, ge=0, le=1000)  # spoofs of one face that lock that person out
    failures: int = Field(default=50, ge=0, le=1000)  # consecutive failures that lock the door
    within_s: float = Field(default=600, gt=0, le=86_400)
    duration_s: float = Field(default=300, gt=0, le=365 * 86_400)


class EscalationConfig(Section):
    spoofs: int = Field(default=5, ge=0, le=1000)  # spoofs of one face that escalate for that person
    failures: int = Field(default=30, ge=0, le=1000)  # failures that escalate for the whole door
    within_s: float = Field(default=600, gt=0, le=86_400)


NO_LOCKOUT = LockoutConfig(spoofs=0, failures=0)


class PolicyConfig(Section):
    timezone: ZoneInfo | None = None  # the system's time zone if unset
    schedules: Annotated[dict[str, _Schedule], BeforeValidator(lambda value: value or {})] = Field(default={})
    holidays: Annotated[frozenset[_Date], BeforeValidator(_coerce_to_list)] = frozenset()
    clock: Literal["synchronised", "trusted"] = "synchronised"
    escalation: EscalationConfig = Field(default_factory=EscalationConfig)
    lockout: LockoutConfig = NO_LOCKOUT  # the limits' own defaults apply once the section is present

    def to_settings(self) -> dict[str, Any]:
        """Return the settings that differ from the defaults, as a configuration file has them."""
        settings = self.model_dump(mode="json", exclude_defaults=True)
        return settings | ({"holidays": sorted(settings["holidays"])} if self.holidays else {})

    @model_validator(mode="after")
    def _require_schedules_for_holidays(self) -> Self:
        if self.holidays and not self.schedules:
            raise ValueError("holidays close schedules, and none is set; add 'everyone: mon-sun 00:00-24:00'")
        return self
