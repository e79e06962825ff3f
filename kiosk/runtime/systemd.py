"""The sd_notify protocol: one datagram to the socket that the service manager names."""

import os
import socket
from contextlib import suppress


def notify_systemd(*assignments: str) -> None:
    """Send `assignments` without blocking. Do nothing outside a systemd service."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    message = "\n".join(assignment.replace("\n", " ") for assignment in assignments)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, suppress(OSError):
        notify_socket.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, address)
