"""The parent's side of capture: start the capture process, and replace it when it exits or hangs."""

import select
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from kiosk.sources.capture import channel
from kiosk.sources.capture.channel import Capture

MAX_FRAME_AGE_S = 0.5  # An older frame no longer shows who is at the door.
LAUNCH_TIMEOUT_S = 10.0  # Covers interpreter start-up on a slow, loaded board.
MIN_LAUNCH_INTERVAL_S = 1.0
MAX_UNREAPED_PROCESSES = 3  # Killed processes that are still blocked in the kernel.
POLL_INTERVAL_S = 0.1


class CaptureSupervisor:
    """Keeps one capture process running.

    `command` starts a program that calls `worker.run_capture_process`. The descriptors of the frame slot
    and of the report socket are appended to it as the last two arguments. `stdin_data`, which must fit in
    a pipe's buffer, is the program's standard input.
    """

    def __init__(self, command: Sequence[str], stdin_data: bytes = b"") -> None:
        self.error_message: str | None = None
        self.notice: str | None = None
        self.dropped_frame_count = 0
        self.is_closed = False
        self._command, self._stdin_data = command, stdin_data
        self._child: _CaptureProcess | None = None
        self._killed_processes: list[subprocess.Popen[bytes]] = []
        self._last_capture_s = self._last_launch_s = time.monotonic()
        self._launch_child()

    def read(self, timeout_s: float) -> Capture | None:
        """Return the newest unread capture, or None after `timeout_s`. Recovery runs inside this call."""
        deadline_s = time.monotonic() + timeout_s
        while not self.is_closed:
            if capture := self._poll_child():
                return capture
            if (remaining_s := deadline_s - time.monotonic()) <= 0:
                break
            poller = select.poll()
            if self._child:
                poller.register(self._child.report_socket, select.POLLIN)
            poller.poll(min(remaining_s, POLL_INTERVAL_S) * 1000)
        return None

    def restart_child(self, error_message: str) -> None:
        """Replace the capture process, and report `error_message` until the new one delivers a frame."""
        self.error_message = error_message
        self._kill_child()

    def close(self) -> None:
        self.is_closed = True
        self._kill_child()
        for process in self._killed_processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)

    def _poll_child(self) -> Capture | None:
        now_s = time.monotonic()
        if not (child := self._child):
            self._relaunch_child(now_s)
            return None
        try:
            while report := channel.receive_report(child.report_socket):
                child.timeout_s, child.last_report_s = report.timeout_s, now_s
                child.error_message = report.error_message
                self.error_message, self.notice = report.error_message or self.error_message, report.notice
        except EOFError:
            self.restart_child(
                child.error_message
                or self.error_message
                or f"capture process {child.process.pid} ended; restarting it"
            )
            return None
        after_s = max(self._last_capture_s, now_s - MAX_FRAME_AGE_S)
        if capture := channel.read_slot(child.slot_fd, after_s):
            previous_number = child.last_frame_number or capture.frame_number
            self.dropped_frame_count += max(0, capture.frame_number - previous_number - 1)
            child.last_frame_number, self._last_capture_s = capture.frame_number, capture.time_s
            self.error_message = None
            return capture
        if now_s > child.last_report_s + child.timeout_s:
            self.restart_child(
                f"capture process {child.process.pid} sent no report within timeout_s={child.timeout_s:g}; "
                "restarting it"
            )
        return None

    def _relaunch_child(self, now_s: float) -> None:
        self._killed_processes = [process for process in self._killed_processes if process.poll() is None]
        is_due = now_s - self._last_launch_s >= MIN_LAUNCH_INTERVAL_S
        if is_due and len(self._killed_processes) < MAX_UNREAPED_PROCESSES:
            self._last_launch_s = now_s
            self._launch_child()

    def _launch_child(self) -> None:
        try:
            self._child = _CaptureProcess(self._command, self._stdin_data)
        except OSError as error:
            self.error_message = f"cannot start the capture process: {error}"

    def _kill_child(self) -> None:
        if self._child:
            self._child.close()
            self._killed_processes.append(self._child.process)
            self._child = None


class _CaptureProcess:
    """One capture process, with a frame slot and a report socket that have the same lifetime."""

    def __init__(self, command: Sequence[str], stdin_data: bytes) -> None:
        self.last_frame_number: int | None = None
        self.error_message: str | None = None  # Of its latest report, which a final frame must not hide.
        self.last_report_s, self.timeout_s = time.monotonic(), LAUNCH_TIMEOUT_S
        self.report_socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with child_socket, ExitStack() as cleanup:
            cleanup.enter_context(self.report_socket)
            self.slot_fd = cleanup.enter_context(channel.create_slot()).fileno()
            descriptors = (self.slot_fd, child_socket.fileno())
            self.process = subprocess.Popen(
                [*command, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C must reach only the parent.
            )
            assert self.process.stdin
            with suppress(BrokenPipeError), self.process.stdin:  # `read` detects a process that has exited.
                self.process.stdin.write(stdin_data)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """Kill the process without waiting: one that is blocked in a USB driver can be slow to exit."""
        self.process.kill()
        self._cleanup.close()
