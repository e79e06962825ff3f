"""File ownership, for commands that run as root on a service's files."""

import os
from pathlib import Path


def copy_owner(source: Path, target: Path | int) -> None:
    """When running as root, give `target` the owner of `source`, so that the service's user can open it.

    `target` is a path, which is not followed if it is a symlink, or a descriptor.
    """
    if os.geteuid() == 0:
        status = source.stat()
        os.chown(target, status.st_uid, status.st_gid, follow_symlinks=isinstance(target, int))
