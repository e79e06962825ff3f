"""The key of the OSDP secure channel: the configured key, and the key with which the panel replaced it."""

import hashlib
import re
from pathlib import Path

import structlog

from kiosk.bridges.credentials import read_secret
from kiosk.bridges.health import get_state_directory
from kiosk.config import Config
from kiosk.errors import KioskError
from kiosk.runtime.files import write_atomically

# The first is SCBK-D, which the standard publishes.
_DEFAULT_KEYS = (bytes(range(0x30, 0x40)), bytes(range(16)))
_HINT = "generate one with `openssl rand -hex 16`"
log = structlog.get_logger()


class KeyStore:
    """`key` is the current key. The service cannot write `key_file`, so a replacement is a separate file."""

    def __init__(self, config: Config) -> None:
        key_file = config.bridges.osdp.key_file
        self.key = _read_key(key_file)
        if is_default_key(self.key):
            raise KioskError(f"{key_file}: contains a well-known default key, not a secret one; {_HINT}")
        self._replacement_path = get_replacement_path(config, self.key)
        if self._replacement_path.exists():
            self.key = _read_key(self._replacement_path)

    def replace_key(self, key: bytes) -> None:
        """Save `key` durably, or raise KioskError."""
        path = self._replacement_path
        try:
            with write_atomically(path, replace=True, owner_of=path.parent) as temporary_path:
                temporary_path.write_text(f"{key.hex()}\n")
        except OSError as error:
            raise KioskError(f"{path}: {error.strerror}") from None
        self.key = key
        log.info("saved the panel's new key", path=str(path))
        # libosdp has already acknowledged the key, so rejecting it would only disconnect the panel.
        if is_default_key(key):
            log.warning(f"the panel's new key is a well-known default key; {_HINT}")


def get_replacement_path(config: Config, configured_key: bytes) -> Path:
    """Return a path that depends on `configured_key`, so that a new `key_file` overrides a replacement."""
    fingerprint = hashlib.sha256(configured_key).hexdigest()[:8]
    return get_state_directory(config) / f"{config.terminal}-osdp-{fingerprint}.key"


def is_default_key(key: bytes) -> bool:
    return key in _DEFAULT_KEYS or len(set(key)) == 1


def _read_key(path: Path) -> bytes:
    hex_digits = re.sub(r"^0[xX]|[ :-]", "", read_secret(path, "bridges.osdp.key_file"))
    if not re.fullmatch("[0-9a-fA-F]{32}", hex_digits):
        raise KioskError(f"{path}: an OSDP key is 32 hexadecimal digits; {_HINT}")
    return bytes.fromhex(hex_digits)
