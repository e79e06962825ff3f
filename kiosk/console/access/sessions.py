"""Browser sessions. They persist across restarts, because a door screen is unattended."""

import time
from contextlib import suppress
from dataclasses import dataclass

from pydantic import Field

from kiosk.config import Config
from kiosk.console.access.credentials import compute_digest, generate_secret
from kiosk.console.access.records import RecordFile
from kiosk.console.access.roles import Role

OPERATOR_SESSION_LIFETIME_S = 12 * 3600
MAX_SESSIONS_PER_CREDENTIAL = 20
MAX_SESSIONS = 1000


@dataclass(frozen=True, slots=True)
class _Session:
    credential: str  # the token's digest, so that replacing the token invalidates the session
    expires_s: float | None


class _SessionFile(RecordFile):
    by_digest: dict[str, _Session] = Field(default_factory=dict)


class SessionStore:
    def __init__(self, config: Config) -> None:
        self._path = config.store.path.with_name(f"web-sessions-{config.terminal}.json")
        self._sessions = _SessionFile.read(self._path).by_digest

    def create_session(self, credential_digest: str, role: Role) -> str:
        """Return the new session's cookie secret. Evict the oldest sessions beyond the limits."""
        secret = generate_secret()
        expires_s = None if role is Role.DOOR else time.time() + OPERATOR_SESSION_LIFETIME_S
        self._sessions[compute_digest(secret)] = _Session(credential_digest, expires_s)
        credential_keys = [
            key for key, session in self._sessions.items() if session.credential == credential_digest
        ]
        for key in {*credential_keys[:-MAX_SESSIONS_PER_CREDENTIAL], *list(self._sessions)[:-MAX_SESSIONS]}:
            del self._sessions[key]
        self._save_sessions()
        return secret

    def get_credential_digest(self, secret: str) -> str | None:
        session = self._sessions.get(compute_digest(secret))
        if session is None or (session.expires_s and session.expires_s < time.time()):
            return None
        return session.credential

    def delete_session(self, secret: str) -> None:
        if self._sessions.pop(compute_digest(secret), None):
            self._save_sessions()

    def _save_sessions(self) -> None:
        with suppress(OSError):  # an operator must be able to sign in while the disk is full
            _SessionFile(by_digest=self._sessions).write(self._path)
