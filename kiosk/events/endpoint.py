"""ZeroMQ endpoints: parsing, exclusive binding and connecting."""

import os
import re
import socket as posix_socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import zmq

from kiosk.errors import KioskError
from kiosk.runtime.locks import acquire_lock
from kiosk.runtime.names import is_loopback

type Socket = zmq.Socket[bytes]


class AddressInUseError(KioskError):
    """Another process has bound the address."""


@dataclass(frozen=True, slots=True)
class IpcEndpoint:
    path: Path
    is_local = True

    def __str__(self) -> str:
        return f"ipc://{self.path}"

    def bind(self, socket: Socket, cleanup: ExitStack, mode: int = 0o660) -> Callable[[], None]:
        """Return a function that binds again if the socket file was deleted.

        That function raises AddressInUseError if another process has taken the path meanwhile.
        """
        conflict_error = AddressInUseError(f"{self} is in use by another daemon")
        inode: int | None = None

        def create_socket_file() -> None:
            nonlocal inode
            # ZeroMQ unlinks any file at the path, even a socket that another process is listening on.
            if self.path.exists() and not self.path.is_socket():
                raise KioskError(f"cannot listen on {self}: the path exists and is not a socket")
            if self.is_listening():  # the lock alone is not enough, since its file can be deleted
                raise conflict_error
            address = self._resolve_address(cleanup)
            previous_umask = os.umask(0o777 & ~mode)
            try:
                socket.bind(address)
            finally:
                os.umask(previous_umask)
            inode = self._get_inode()

        def restore_socket_file() -> None:
            if self._get_inode() != inode:
                try:
                    create_socket_file()
                except AddressInUseError:
                    raise
                except KioskError, OSError, zmq.ZMQError:
                    pass  # the directory may be missing or full; the caller tries again later

        def remove_socket_file() -> None:
            if self._get_inode() == inode:
                self.path.unlink(missing_ok=True)

        try:
            cleanup.enter_context(acquire_lock(Path(f"{self.path}.lock"), conflict_error))
            create_socket_file()
        except (OSError, zmq.ZMQError) as error:
            raise KioskError(f"cannot listen on {self}: {error.strerror}") from error
        cleanup.callback(remove_socket_file)
        return restore_socket_file

    def connect(self, socket: Socket, cleanup: ExitStack) -> None:
        try:
            # ZeroMQ would retry indefinitely without reporting the error.
            if self.path.exists() and not os.access(self.path, os.W_OK):
                raise KioskError(f"no permission for {self}: run as the daemon's user")
            socket.connect(self._resolve_address(cleanup))
        except (OSError, zmq.ZMQError) as error:
            raise KioskError(f"cannot connect to {self}: {error.strerror}") from error

    def is_listening(self) -> bool:
        """Return whether a process accepts connections: False for a killed process's stale socket file."""
        with ExitStack() as cleanup, posix_socket.socket(posix_socket.AF_UNIX) as client:
            client.settimeout(1)
            try:
                client.connect(self._resolve_address(cleanup).removeprefix("ipc://"))
            except FileNotFoundError, ConnectionRefusedError:
                return False
            except OSError as error:
                raise KioskError(f"cannot connect to {self}: {error.strerror}") from error
            return True

    def _get_inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except OSError:
            return None

    def _resolve_address(self, cleanup: ExitStack) -> str:
        """Return the address, through a directory descriptor if `path` exceeds `zmq.IPC_PATH_MAX_LEN`."""
        if len(os.fsencode(self.path)) <= zmq.IPC_PATH_MAX_LEN:
            return str(self)
        directory_descriptor = os.open(self.path.parent, os.O_PATH)
        cleanup.callback(os.close, directory_descriptor)
        return f"ipc:///proc/self/fd/{directory_descriptor}/{self.path.name}"


@dataclass(frozen=True, slots=True)
class TcpEndpoint:
    host: str
    port: int

    def __str__(self) -> str:
        return f"tcp://{self.host}:{self.port}"

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)

    def bind(self, socket: Socket, cleanup: ExitStack) -> Callable[[], None]:
        """Return a function that does nothing: unlike a socket file, a bound port cannot be lost."""
        self._set_socket_options(socket)
        try:
            socket.bind(str(self))
        except zmq.ZMQError as error:
            error_type = AddressInUseError if error.errno == zmq.EADDRINUSE else KioskError
            raise error_type(f"cannot listen on {self}: {zmq.strerror(error.errno or 0)}") from error
        return lambda: None

    def connect(self, socket: Socket, cleanup: ExitStack) -> None:
        self._set_socket_options(socket)
        host = {"*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(self.host, self.host)
        try:
            socket.connect(str(TcpEndpoint(host, self.port)))
        except zmq.ZMQError as error:
            raise KioskError(f"cannot connect to {self}: {error.strerror}") from error

    def _set_socket_options(self, socket: Socket) -> None:
        socket.ipv6 = self.host.startswith("[")
        # Keepalive detects a peer that lost power, which sends no FIN.
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 10, 2


def parse_endpoint(text: str, base_directory: Path) -> IpcEndpoint | TcpEndpoint:
    """Parse `ipc://PATH`, relative to `base_directory`, or `tcp://HOST:PORT`.

    Abstract ipc names (`@name`) are rejected, because they have no file permissions.
    """
    if match := re.fullmatch(r"ipc://([^@*\0][^\0]*)", text):
        return IpcEndpoint(base_directory.absolute() / match[1])
    match = re.fullmatch(r"tcp://([\w.*-]+|\[[\w:.%]+\]):([0-9]{1,5})", text)
    if match and 0 < int(match[2]) < 65536:
        return TcpEndpoint("127.0.0.1" if match[1] == "localhost" else match[1], int(match[2]))
    raise KioskError(f"events.endpoint is {text!r}; it must be ipc://PATH or tcp://HOST:PORT")
