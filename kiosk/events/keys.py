"""CURVE keys, in the certificate file format of CZMQ and pyzmq."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import zmq
import zmq.auth

from kiosk.errors import KioskError
from kiosk.runtime.outputs import write_output_files

_Z85_KEY_PATTERN = re.compile(rb"[0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#-]{40}")


@dataclass(frozen=True, slots=True)
class KeyPair:
    public_key: bytes
    secret_key: bytes = field(repr=False)


def create_key_pair(directory: Path, name: str) -> tuple[Path, Path]:
    """Write the public `name.key` and the owner-only `name.key_secret`, and return their paths."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise KioskError(f"invalid key name {name!r}: use up to 64 letters, digits, dots and dashes")
    public_key, secret_key = (key.decode() for key in zmq.curve_keypair())
    # ZeroMQ's certificate format (ZPL). zmq.auth.create_certificates would overwrite, and not atomically.
    public_text = f'curve\n    public-key = "{public_key}"\n'
    try:
        with write_output_files(directory) as stage_file:
            return (
                stage_file(f"{name}.key", public_text),
                stage_file(f"{name}.key_secret", f'{public_text}    secret-key = "{secret_key}"\n'),
            )
    except OSError as error:
        raise KioskError(f"cannot write keys to {directory}: {error.strerror}") from error


def read_public_key(path: Path) -> bytes:
    return _read_certificate(path)[0]


def read_key_pair(path: Path) -> KeyPair:
    public_key, secret_key = _read_certificate(path)
    if secret_key is None:
        raise KioskError(f"{path} contains only a public key; specify the .key_secret file")
    if zmq.curve_public(secret_key) != public_key:
        raise KioskError(f"{path} is corrupt: its public key does not match its secret key")
    return KeyPair(public_key, secret_key)


def _read_certificate(path: Path) -> tuple[bytes, bytes | None]:
    try:
        public_key, secret_key = zmq.auth.load_certificate(path)
    except OSError as error:
        raise KioskError(f"cannot read the key {path}: {error.strerror or 'no such file'}") from error
    except ValueError, IndexError:
        public_key, secret_key = b"", None
    if not all(_Z85_KEY_PATTERN.fullmatch(key) for key in (public_key, secret_key) if key is not None):
        raise KioskError(f"{path} is not a CURVE key file; create one with `kiosk keys new`")
    return public_key, secret_key
