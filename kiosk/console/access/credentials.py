"""Named tokens. Only their digests are saved, outside the store, so that a restore cannot revive a token."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import Field

from kiosk.config import Config
from kiosk.console.access.records import RecordFile
from kiosk.console.access.roles import Role
from kiosk.errors import KioskError
from kiosk.store import Store
from kiosk.store.audit import Action

FILE_NAME = "web-credentials.json"


@dataclass(frozen=True, slots=True)
class Credential:
    name: str
    role: Role
    created: datetime


class _CredentialFile(RecordFile):
    by_digest: dict[str, Credential] = Field(default_factory=dict)


def generate_secret() -> str:
    """Return 160 random bits in hexadecimal, which a double click selects entirely."""
    return secrets.token_hex(20)


def compute_digest(secret: str) -> str:
    """Return the SHA-256 of `secret`. Its 160 random bits need no salt or key stretching."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()


class CredentialStore:
    """Reads its file on every lookup, so that a change applies from the next request."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._path = config.store.path.with_name(FILE_NAME)

    def list_credentials(self) -> list[Credential]:
        return list(_CredentialFile.read(self._path).by_digest.values())

    def find_by_digest(self, digest: str) -> Credential | None:
        return _CredentialFile.read(self._path).by_digest.get(digest)

    def issue_token(self, name: str, role: Role) -> str:
        """Return a new token, which replaces any token named `name`."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}", name):
            raise KioskError(f"--name {name}: use up to 64 letters, digits, dots and dashes")
        token = generate_secret()
        self._replace_credential(name, {compute_digest(token): Credential(name, role, datetime.now(UTC))})
        return token

    def revoke_token(self, name: str) -> None:
        if all(credential.name != name for credential in self.list_credentials()):
            raise KioskError(f"no credential is named {name!r}; see `kiosk web list`")
        self._replace_credential(name, {})

    def _replace_credential(self, name: str, replacement: dict[str, Credential]) -> None:
        # The store's write lock also serialises concurrent updates of the file.
        with Store.open(self._config) as store, store.transaction():
            change = "issued" if replacement else "revoked"
            details = {"setting": f"web credential {name}", "change": change}
            store.audit.record_change(Action.SETTING, details=details)
            existing = _CredentialFile.read(self._path).by_digest
            retained = {
                digest: credential for digest, credential in existing.items() if credential.name != name
            }
            _CredentialFile(by_digest=retained | replacement).write(self._path)
