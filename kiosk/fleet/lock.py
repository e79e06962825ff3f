"""The site lock: one fleet process per site, whose credential cannot change while it runs."""

from contextlib import AbstractContextManager

from kiosk.errors import KioskError
from kiosk.runtime.locks import acquire_directory_lock
from kiosk.store import Store


def acquire_site_lock(store: Store) -> AbstractContextManager[int]:
    # Lock the directory, because a run under sudo could leave a lock file that root owns.
    directory = store.path.parent
    return acquire_directory_lock(
        directory, KioskError(f"{directory}: `kiosk fleet run` is already running here; stop it first")
    )
