"""Access checks for the user that runs the daemon. Under sudo, the doctor's own access proves nothing."""

import grp
import os
import pwd
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from kiosk.config import Config


@dataclass(frozen=True, slots=True)
class DaemonAccount:
    name: str
    uid: int
    gid: int
    group_ids: tuple[int, ...]
    is_service: bool  # its unit adds the video group, and passes the key as a credential

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Return the current user or, for root, the owner of the store's directory."""
        directory, uid, gid = config.store.path.parent, os.geteuid(), os.getegid()
        is_service = directory.match("var/lib/kiosk")
        if is_other_user := uid == 0 and directory.exists():
            uid, gid = directory.stat().st_uid, directory.stat().st_gid
        name = next((user.pw_name for user in pwd.getpwall() if user.pw_uid == uid), f"uid {uid}")
        group_ids = [
            group.gr_gid
            for group in grp.getgrall()
            if is_other_user and (name in group.gr_mem or (is_service and group.gr_name == "video"))
        ]
        return cls(name, uid, gid, tuple(group_ids), is_service)

    def list_inaccessible(self, paths: Iterable[Path], access: Literal["r", "rw"]) -> list[Path]:
        """Return those of `paths` that exist, and to which this account lacks `access`."""
        return [path for path in paths if os.path.lexists(path) and not self._has_access(path, access)]

    def _has_access(self, path: Path, access: str) -> bool:
        # The kernel decides, so that parent directories and access control lists count.
        is_other_user = self.uid != os.geteuid()
        return not any(
            subprocess.run(
                ["test", f"-{permission}", path.absolute()],
                user=self.uid if is_other_user else None,
                group=self.gid if is_other_user else None,
                extra_groups=self.group_ids if is_other_user else None,
            ).returncode
            for permission in access + ("x" if path.is_dir() else "")
        )
