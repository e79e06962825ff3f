"""The `kiosk fleet run` process."""

import asyncio
from collections.abc import Callable

from kiosk.config import Config
from kiosk.fleet.admin import AdminMember
from kiosk.fleet.door import DoorMember
from kiosk.fleet.lock import acquire_site_lock
from kiosk.fleet.member import POLL_INTERVAL_S, FleetMember, cancel_task
from kiosk.runtime.signals import Signals
from kiosk.runtime.systemd import notify_systemd
from kiosk.store import Store
from kiosk.store.fleet import Role


def create_member(load_config: Callable[[], Config], store: Store) -> FleetMember:
    if store.fleet.role is Role.ADMIN:
        return AdminMember(load_config(), store, load_config)
    return DoorMember(load_config(), store)


def run_member(load_config: Callable[[], Config]) -> None:
    """Synchronise this site with its fleet until SIGTERM or SIGINT."""
    with Signals() as signals, Store.open(load_config()) as store, acquire_site_lock(store):
        asyncio.run(_supervise_member(create_member(load_config, store), signals))


async def _supervise_member(member: FleetMember, signals: Signals) -> None:
    task = asyncio.create_task(member.run_forever())
    notify_systemd("READY=1")
    while not (signals.is_stop_requested or task.done() or member.store.database.is_replaced):
        notify_systemd("WATCHDOG=1")
        await asyncio.wait([task], timeout=POLL_INTERVAL_S)
    await cancel_task(task)
    member.store.database.check_not_replaced()  # systemd then restarts this process on the new store
