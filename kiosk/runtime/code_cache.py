"""A writable cache directory for numba, without which importing a cached kernel fails."""

import atexit
import os
from contextlib import ExitStack
from pathlib import Path


def ensure_code_cache() -> None:
    """Create a temporary cache if needed.

    numba tries the package's directory, then the user's cache. A service account may own neither.
    """
    # Path.home() would raise for a user with no entry in /etc/passwd, as in a container.
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    if (
        os.environ.get("NUMBA_CACHE_DIR")
        or _is_writable(Path(__file__).parents[1])
        or _is_writable(Path(user_cache))
    ):
        return
    from kiosk.runtime.scratch import create_scratch_directory

    # New and private, because write access to the cache allows code execution in this process.
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    os.environ["NUMBA_CACHE_DIR"] = str(cleanup.enter_context(create_scratch_directory()))


def _is_writable(directory: Path) -> bool:
    """Return whether `directory` can be written to or created."""
    existing_path = next(
        (path for path in (directory, *directory.parents) if os.access(path, os.F_OK)), directory
    )
    return os.access(existing_path, os.W_OK)
