"""Secrets that systemd passes to a service with LoadCredential=."""

import os
from pathlib import Path


def find_credential(name: str) -> Path | None:
    """Return the path of the credential `name`, or None if this process has no such credential."""
    directory = os.environ.get("CREDENTIALS_DIRECTORY")
    return path if directory and (path := Path(directory, name)).exists() else None
