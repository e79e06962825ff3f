"""A measurement with its limit, so that the same record makes a decision and explains it."""

from typing import NamedTuple

from kiosk.decisions import Reason


class Check(NamedTuple):
    name: str
    value: float
    limit: float
    is_minimum: bool  # otherwise `limit` is a maximum
    reason: Reason  # reported when the check fails

    @property
    def has_passed(self) -> bool:
        return bool(self.value >= self.limit if self.is_minimum else self.value <= self.limit)
