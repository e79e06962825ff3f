"""Waiting until a change has reached the rest of the fleet. It reads only this site's store."""

import time
from collections.abc import Callable

from kiosk.config import Config
from kiosk.fleet.reports import MAX_HELD_KEYS
from kiosk.fleet.status import DoorStatus, get_local_status, list_door_statuses
from kiosk.store import Store

CONFIRMATION_TIMEOUT_S = 5.0
_POLL_INTERVAL_S = 0.1


def wait_for_doors(config: Config, store: Store) -> list[DoorStatus]:
    """At the administering site, wait until each door that reports has every change; return all statuses."""
    _wait_until(
        config,
        store,
        lambda: all(door.confirmed or not door.is_reporting for door in list_door_statuses(config, store)),
    )
    return list_door_statuses(config, store)


def wait_for_admin(config: Config, store: Store) -> bool:
    """At a door, wait until the list has revoked everyone who was revoked or erased here; return whether."""

    def is_confirmed() -> bool:
        return all(store.fleet.get_listing(key).revoked for key in store.fleet.list_held_keys(MAX_HELD_KEYS))

    _wait_until(config, store, is_confirmed)
    return is_confirmed()


def _wait_until(config: Config, store: Store, is_done: Callable[[], bool]) -> None:
    if not get_local_status(config, store).is_reporting:
        return  # `kiosk fleet run` is not running, so nothing can arrive
    deadline_s = time.monotonic() + CONFIRMATION_TIMEOUT_S
    while not is_done() and time.monotonic() < deadline_s:
        time.sleep(_POLL_INTERVAL_S)
