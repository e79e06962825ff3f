"""Polling for a condition that another thread or process makes true."""

import time

POLL_INTERVAL_S = 0.01


def wait_until(condition, timeout_s=30.0, *, get_diagnostics=None):
    """Return the first truthy value of `condition()`, or fail after `timeout_s`.

    The text that `get_diagnostics()` returns is appended to the failure message.
    """
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() >= deadline_s:
            diagnostics = f"\n{get_diagnostics()}" if get_diagnostics else ""
            raise AssertionError(
                f"condition still returned {value!r} after timeout_s={timeout_s}{diagnostics}"
            )
        time.sleep(POLL_INTERVAL_S)
    return value
