"""Whether the wall clock can be trusted."""

import ctypes
import time
from collections.abc import Callable
from datetime import datetime

from kiosk.config.policy import PolicyConfig
from kiosk.store.audit import MIN_VALID_TIME

_UNSYNCHRONISED_ERROR_US = 16_000_000  # the kernel's maximum, which timedatectl also tests
_MAX_JUMP_S = 60.0
_adjtimex = getattr(ctypes.CDLL(None), "adjtimex", None)  # only Linux has it


class _Timex(ctypes.Structure):
    _fields_ = (
        ("modes", ctypes.c_uint),  # 0: read-only
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_byte * 256),
    )


def is_kernel_synchronised() -> bool:
    """Return whether a time service (NTP, PTP, GPS) disciplines the clock; see adjtimex(2)."""
    state = _Timex()
    return bool(
        _adjtimex and _adjtimex(ctypes.byref(state)) >= 0 and state.maxerror < _UNSYNCHRONISED_ERROR_US
    )


class Clock:
    """Once synchronised, the clock stays trusted through a network outage, unless it jumps."""

    def __init__(
        self, config: PolicyConfig, is_synchronised: Callable[[], bool] = is_kernel_synchronised
    ) -> None:
        self._is_always_trusted = config.clock == "trusted"
        self._is_synchronised = is_synchronised
        self._synchronised_offset_s: float | None = None

    def is_trusted(self, now: datetime) -> bool:
        if now < MIN_VALID_TIME:
            return False
        if self._is_always_trusted:
            return True
        offset_s = time.time() - time.monotonic()
        if self._is_synchronised():
            self._synchronised_offset_s = offset_s
        return (
            self._synchronised_offset_s is not None
            and abs(offset_s - self._synchronised_offset_s) < _MAX_JUMP_S
        )
