"""Runs the console as a child process of the daemon, and restarts it. Its failures never stop the daemon."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import structlog

from kiosk.config import Config, find_config_file
from kiosk.console.listener import check_servable
from kiosk.runtime.redaction import redact_urls

NICE_INCREMENT = 5
MIN_BACKOFF_S, MAX_BACKOFF_S = 0.5, 30.0
_BACKOFF_RESET_UPTIME_S = 8.0
_POLL_INTERVAL_S = 0.25
_SHUTDOWN_TIMEOUT_S = 3.0
log = structlog.get_logger()


def exit_with_supervisor() -> None:
    """Terminate this process at EOF on stdin, which occurs when the daemon exits, even by SIGKILL."""

    def wait_for_eof() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_SHUTDOWN_TIMEOUT_S)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait_for_eof, daemon=True).start()


class Supervisor:
    def __init__(self, config_file: Path | None, overrides: Sequence[str]) -> None:
        options = [
            f"--config={find_config_file(config_file)}",
            # Any user can read these arguments, and the console gets its frames from the daemon.
            *(f"--set={redact_urls(override)}" for override in overrides),
        ]
        isolation_flag = "-I" if sys.flags.isolated else "-P"
        kiosk_command = [sys.executable, isolation_flag, "-m", "kiosk"]
        self._command = [*kiosk_command, "web", "serve", "--supervised", *options]
        self._is_enabled = self._is_stopping = False
        self._change_event = threading.Event()
        self._thread = threading.Thread(target=self._supervise_process, name="console")

    def apply_config(self, config: Config) -> Config:
        """Start, restart or stop the console according to `config.web`, and return `config`."""
        if config.web.port:
            check_servable(config.web)
        self._is_enabled = config.web.port is not None
        self._change_event.set()
        return config

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_stopping = True
        self._change_event.set()
        self._thread.join()

    def _supervise_process(self) -> None:
        backoff_s = MIN_BACKOFF_S
        while True:
            self._change_event.wait(backoff_s if self._is_enabled else None)
            self._change_event.clear()
            if self._is_stopping:
                return
            if not self._is_enabled:
                continue
            start_s = time.monotonic()
            if error_message := self._run_process():
                was_stable = time.monotonic() - start_s > _BACKOFF_RESET_UPTIME_S
                backoff_s = MIN_BACKOFF_S if was_stable else min(2 * backoff_s, MAX_BACKOFF_S)
                with suppress(OSError):  # the log may be on a full disk
                    log.error(
                        "the console process exited; restarting it", detail=error_message, in_s=backoff_s
                    )

    def _run_process(self) -> str | None:
        """Run one console process. Return an error message, or None if the supervisor terminated it."""
        try:
            # A separate process group does not receive the terminal's SIGINT.
            child = subprocess.Popen(self._command, stdin=subprocess.PIPE, process_group=0)
        except OSError as error:
            return str(error)
        with child:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, child.pid, os.nice(0) + NICE_INCREMENT)
                # A SCHED_BATCH process does not preempt another process when it wakes.
                os.sched_setscheduler(child.pid, os.SCHED_BATCH, os.sched_param(0))
            while not self._change_event.wait(_POLL_INTERVAL_S):
                if child.poll() is not None:
                    return f"exit status {child.returncode}"
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_SHUTDOWN_TIMEOUT_S)
            child.kill()
        return None
