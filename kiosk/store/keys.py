"""The key file: one 256-bit key per line in hexadecimal, the live key first.

Retired keys remain in it, so that older backups still open and a rotation may be interrupted at any point.
"""

import re
import secrets
import stat
from pathlib import Path

from kiosk.config.schema import StoreConfig
from kiosk.errors import KioskError
from kiosk.runtime.credentials import find_credential
from kiosk.runtime.files import write_atomically

CREDENTIAL_NAME = "store.key"
_MAX_FILE_BYTES = 65 * 1000


def generate_key() -> str:
    return secrets.token_hex(32)


def get_key_file(config: StoreConfig) -> Path:
    """Return `store.key_file` if it is set, else the systemd credential if there is one, else the default."""
    if "key_file" in config.model_fields_set:
        return config.key_file
    return find_credential(CREDENTIAL_NAME) or config.key_file


def read_keys(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            keys = stream.read(_MAX_FILE_BYTES).split()
    except OSError as error:
        raise KioskError(f"{path}: cannot read the store's key: {error.strerror}") from None
    if not keys or not all(re.fullmatch("[0-9a-fA-F]{64}", key) for key in keys):
        raise KioskError(f"{path}: not a store key; expected 64 hexadecimal digits per line")
    return keys


def read_site_keys(path: Path) -> list[str]:
    """Read the keys, and reject a file that is accessible to all users."""
    keys = read_keys(path)
    if path.stat().st_mode & 0o007:
        raise KioskError(f"{path}: the store's key is accessible to every user; run chmod 600 on it")
    return keys


def write_keys(path: Path, keys: list[str], *, replace: bool = False) -> None:
    mode = stat.S_IMODE(path.stat().st_mode) if replace else 0o600
    with write_atomically(
        path.resolve(), replace=replace, owner_of=path if replace else None, mode=mode
    ) as temporary_path:
        temporary_path.write_text("".join(f"{key}\n" for key in keys))


def promote_key(path: Path, key: str) -> None:
    """Move `key` to the first line, keeping every other key."""
    keys = read_keys(path)
    if keys[0] != key:
        write_keys(path, [key, *(other_key for other_key in keys if other_key != key)], replace=True)
