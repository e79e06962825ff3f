"""What a command prints after it changed a fleet's list."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kiosk.cli import output
from kiosk.cli.options import require_extra

if TYPE_CHECKING:
    from kiosk.config import Config
    from kiosk.store import Store


@contextmanager
def edit_store(config: Config) -> Iterator[Store]:
    """Open the store for a command that changes access, and report the fleet's confirmation of any change.

    It also reports after an error, because the part of a change that narrows access still takes effect.
    """
    from kiosk.store import Store

    with Store.open(config) as store:
        try:
            yield store
        finally:
            if store.fleet.has_local_changes:
                report_fleet_confirmation(config, store)


def report_fleet_confirmation(config: Config, store: Store) -> None:
    """Wait briefly for the fleet, and name the doors that lack this site's changes. No-op outside a fleet."""
    from kiosk.store.fleet import Role

    if store.fleet.role is None:
        return
    with require_extra("fleet"):
        from kiosk.fleet.confirmation import wait_for_admin, wait_for_doors

    if store.fleet.role is Role.ADMIN:
        door_names = ", ".join(door.door for door in wait_for_doors(config, store) if not door.confirmed)
        message = (
            f"warning: not confirmed by these doors: {door_names}; see `kiosk fleet status`"
            if door_names
            else "Every door has confirmed the change."
        )
    elif wait_for_admin(config, store):
        message = "The administering site has it; `kiosk fleet status` there shows which doors do."
    else:
        message = "warning: this counts at this door only, until the administering site receives it"
    output.print_diagnostic(message)
