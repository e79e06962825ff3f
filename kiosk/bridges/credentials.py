"""Keys and passwords, which are read from files and never from the configuration or the command line."""

from pathlib import Path

from kiosk.errors import KioskError
from kiosk.runtime.credentials import find_credential

MAX_SECRET_LENGTH = 4096


def read_secret(path: Path, setting_name: str) -> str:
    """Return the single line of the systemd credential named `path.name` if it exists, or else of `path`."""
    path = find_credential(path.name) or path
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_SECRET_LENGTH + 1)
    except OSError as error:
        raise KioskError(f"{setting_name}: cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise KioskError(f"{setting_name}: {path} is not UTF-8 text") from None
    if path.stat().st_mode & 0o007:
        raise KioskError(f"{setting_name}: {path} is accessible to every user; run chmod 600 on it")
    secret = text.strip()
    if not secret or not secret.isprintable() or len(text) > MAX_SECRET_LENGTH:
        raise KioskError(
            f"{setting_name}: {path} must contain one line of up to {MAX_SECRET_LENGTH} characters"
        )
    return secret
