"""The paths that each role may access."""

from enum import StrEnum


class Role(StrEnum):
    OPERATOR = "operator"
    DOOR = "door"
    METRICS = "metrics"

    def can_access(self, path: str) -> bool:
        """Return whether this role may request `path`. Unlisted paths are for operators only."""
        return self is Role.OPERATOR or path in _ALLOWED_PATHS[self]


PUBLIC_PATHS = {"/healthz", "/sign-in", "/static/base.css", "/static/sign-in.js", "/static/icon.svg"}
_ALLOWED_PATHS = {
    Role.DOOR: {
        "/door",
        "/api/door",
        "/sign-out",
        "/static/door.css",
        "/static/door.js",
        "/static/stream.js",
    },
    Role.METRICS: {"/metrics"},
}
