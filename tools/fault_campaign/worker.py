"""Runs `kiosk` commands in real processes, forked from one that has already imported and compiled them."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from kiosk import cli

POLL_INTERVAL_S = 0.005
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tools.fault_campaign.preload"])


class Command:
    """A running command. Its output goes to `log_path`, and its wall clock is ahead by `clock_offset_s`."""

    def __init__(self, arguments: list[str], log_path: Path, clock_offset_s: ctypes.c_double) -> None:
        self.arguments, self.log_path = arguments, log_path
        self.received_signals: set[signal.Signals] = set()
        self._process = CONTEXT.Process(target=run_main, args=(arguments, log_path, clock_offset_s))
        self._process.start()

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode

    @property
    def output(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def has_child(self, pid: int) -> bool:
        try:
            return f"\nPPid:\t{self._process.pid}\n" in Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return False

    def send_signal(self, signal_number: signal.Signals) -> bool:
        """Return whether the process was still running."""
        if self.exit_code is not None:
            return False
        try:
            os.kill(self._process.pid, signal_number)
        except ProcessLookupError:
            return False
        self.received_signals.add(signal_number)
        return True

    async def wait_for_start(self) -> None:
        while not self.log_path.exists() and self.exit_code is None:
            await asyncio.sleep(POLL_INTERVAL_S)

    async def wait_for_exit(self) -> int:
        while self.exit_code is None:
            await asyncio.sleep(POLL_INTERVAL_S)
        return self.exit_code


def run_main(arguments: list[str], log_path: Path, clock_offset_s: ctypes.c_double) -> None:
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore it
    _shift_wall_clock(clock_offset_s)
    try:
        with log_path.open("w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        cli.main(arguments)
    except KeyboardInterrupt:  # it arrived before the command's first line
        sys.exit(130)


def _shift_wall_clock(offset_s: ctypes.c_double) -> None:
    """Replace kiosk's sources of the wall clock. Stepping the machine's own would need root."""
    get_real_time_ns = time.time_ns

    class DatetimeType(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, datetime)

    class ShiftedDatetime(datetime, metaclass=DatetimeType):
        @classmethod
        def now(cls, tz=None):
            now = datetime.fromtimestamp(time.time(), UTC).astimezone(tz)
            return now if tz else now.replace(tzinfo=None)

    time.time_ns = lambda: get_real_time_ns() + round(offset_s.value * 1e9)
    time.time = lambda: time.time_ns() / 1e9
    for name, module in list(sys.modules.items()):
        if name.startswith("kiosk.") and vars(module).get("datetime") is datetime:
            module.datetime = ShiftedDatetime
