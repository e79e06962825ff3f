"""Names of terminals and hosts."""

import secrets
from ipaddress import ip_address

# Valid in a file name, a systemd unit name, an MQTT topic and a NATS subject.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"


def generate_terminal_name() -> str:
    """Return a random name, so that two sites on one MQTT broker share no topic."""
    return f"door-{secrets.token_hex(3)}"


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address, with or without IPv6 brackets."""
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
