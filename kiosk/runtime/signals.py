"""Signals: flags for a service's loop, and an exception that unwinds any other command."""

import atexit
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread
from typing import Any, Self

_REDELIVERY_DELAY_S = 0.01


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Raise SystemExit in the block on SIGTERM or SIGHUP, so that it cleans up. Then die of that signal."""
    received_signals: list[int] = []
    termination = SystemExit()

    def raise_termination(*_: object) -> None:
        raise termination

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        if len(received_signals) == 1:  # `timeout` sends two, and the second must not interrupt the clean-up
            raise_termination()

    def redeliver_termination(unraisable: Any) -> None:
        """Python discards an exception from a finaliser or a C callback, so raise it again after that."""
        if unraisable.exc_value is termination:
            signal.signal(signal.SIGALRM, raise_termination)
            signal.setitimer(signal.ITIMER_REAL, _REDELIVERY_DELAY_S)
        elif not received_signals:
            previous_hook(unraisable)

    def die_of_signal() -> None:
        signal.signal(received_signals[0], signal.SIG_DFL)
        signal.raise_signal(received_signals[0])

    atexit.register(die_of_signal)  # now, so that it follows every exit handler that the block registers
    previous_hook, sys.unraisablehook = sys.unraisablehook, redeliver_termination
    try:
        with _handle_signals((signal.SIGTERM, signal.SIGHUP), handle_signal):
            yield
    finally:
        sys.unraisablehook = previous_hook
        if received_signals:
            signal.signal(received_signals[0], signal.SIG_IGN)
            raise SystemExit(128 + received_signals[0])  # even if a library has converted the exception
        atexit.unregister(die_of_signal)


@contextmanager
def defer_termination() -> Iterator[None]:
    """Deliver SIGTERM, SIGINT and SIGHUP only after the block, which must be short."""
    received_signals: list[int] = []
    try:
        with _handle_signals(
            (signal.SIGTERM, signal.SIGINT, signal.SIGHUP), lambda number, _: received_signals.append(number)
        ):
            yield
    finally:
        for signal_number in received_signals:
            signal.raise_signal(signal_number)


@contextmanager
def _handle_signals(signal_numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Install `handler`, except for signals that are ignored (by nohup). Only the main thread has any."""
    with ExitStack() as cleanup:
        for signal_number in signal_numbers if current_thread() is main_thread() else ():
            if signal.getsignal(signal_number) is not signal.SIG_IGN:
                cleanup.callback(signal.signal, signal_number, signal.signal(signal_number, handler))
        yield


class Signals:
    """Converts signals to flags, which a loop reads between iterations."""

    def __init__(self) -> None:
        self.is_stop_requested = False
        self.is_reload_requested = False

    def __enter__(self) -> Self:
        signal_numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._previous_handlers = {
            signal_number: signal.signal(signal_number, self._handle_signal)
            for signal_number in signal_numbers
        }
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def _handle_signal(self, signal_number: int, _: object) -> None:
        if signal_number == signal.SIGHUP:
            self.is_reload_requested = True
        else:
            self.is_stop_requested = True
