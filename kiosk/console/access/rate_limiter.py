"""A sliding-window rate limit on failed sign-ins, in bounded memory."""

import math
from collections import deque

MAX_FAILURES = 5
WINDOW_S = 60.0
MAX_ADDRESSES = 1024


class SignInRateLimiter:
    def __init__(self) -> None:
        self._failure_times_s: dict[str, deque[float]] = {}  # by address, least recently failed first

    def get_retry_delay_s(self, address: str, now_s: float) -> int:
        """Return the seconds until `address` may try again, or 0 if it may try at `now_s`."""
        times_s = self._failure_times_s.get(address, deque())
        return max(0, math.ceil(times_s[0] + WINDOW_S - now_s)) if len(times_s) == MAX_FAILURES else 0

    def record_failure(self, address: str, now_s: float) -> None:
        times_s = self._failure_times_s.pop(address, deque(maxlen=MAX_FAILURES))
        times_s.append(now_s)
        self._failure_times_s[address] = times_s
        if len(self._failure_times_s) > MAX_ADDRESSES:
            del self._failure_times_s[next(iter(self._failure_times_s))]
