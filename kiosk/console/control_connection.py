"""A connection to the daemon's control socket that reconnects after the daemon restarts."""

from collections.abc import Callable
from contextlib import ExitStack

from kiosk.config import Config
from kiosk.daemon.control import ControlClient, is_daemon_running
from kiosk.errors import KioskError

REQUEST_TIMEOUT_S = 2.0


class ControlConnection:
    """Not thread-safe."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._client: ControlClient | None = None
        self._cleanup = ExitStack()

    def send_request[T](self, request: Callable[[ControlClient], T]) -> T | None:
        """Return `request(client)`, or None if the daemon is not running or does not respond."""
        try:
            if not self._client and is_daemon_running(self._config):
                client = ControlClient(self._config.daemon.control_socket, REQUEST_TIMEOUT_S)
                self._client = self._cleanup.enter_context(client)
            return request(self._client) if self._client else None
        except KioskError:
            self.close()
            return None

    def close(self) -> None:
        self._client = None
        self._cleanup.close()
