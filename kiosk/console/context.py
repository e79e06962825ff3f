"""The state that the routes share."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from kiosk.config import Config
from kiosk.console.access.credentials import CredentialStore
from kiosk.console.access.rate_limiter import SignInRateLimiter
from kiosk.console.access.sessions import SessionStore
from kiosk.console.people_index import PeopleIndex
from kiosk.console.preview import PreviewEncoder
from kiosk.console.screen import DoorScreen
from kiosk.console.watcher import DaemonWatcher
from kiosk.errors import KioskError
from kiosk.runtime.times import format_local_time
from kiosk.store import Person, Store, StoreError
from kiosk.store.fleet import Role

if TYPE_CHECKING:
    from kiosk.enrolment.lists import ImportPlan


class ConsoleContext:
    def __init__(self, config: Config, cleanup: ExitStack) -> None:
        self.config = config
        self._store, self._store_lock = Store.open(config), threading.Lock()
        self._people_index = PeopleIndex()
        cleanup.callback(lambda: self._store.close())
        self.credentials = CredentialStore(config)
        self.sessions = SessionStore(config)
        self.rate_limiter = SignInRateLimiter()
        self.watcher = cleanup.enter_context(DaemonWatcher(config, lambda: self.shared_store))
        self.preview_encoder = cleanup.enter_context(closing(PreviewEncoder(config)))
        self.door_screen = DoorScreen()
        self.enrolment_lock = asyncio.Lock()
        self.import_plans: dict[str, ImportPlan] = {}  # by plan id; at most one

    @property
    def shared_store(self) -> Store:
        """For short reads only."""
        self._reopen_replaced_store()
        return self._store

    @property
    def people_index(self) -> PeopleIndex:
        self._reopen_replaced_store()
        return self._people_index

    @property
    def fleet_role(self) -> Role | None:
        """None also if the store is corrupt, so that the pages still render and report that error."""
        with suppress(StoreError):
            return self.shared_store.fleet.role
        return None

    def get_person(self, person_id: str) -> Person | None:
        """Not cached, so that an erasure applies at once."""
        with suppress(StoreError):
            return self.shared_store.people.get(person_id)
        return None

    def format_time(self, time: datetime) -> str:
        return format_local_time(time, self.config.policy.timezone)

    def preload_people(self) -> None:
        with suppress(KioskError), Store.open(self.config) as store:
            self.people_index.load_entries(store)

    def _reopen_replaced_store(self) -> None:
        with self._store_lock:
            if self._store.database.is_replaced:
                previous_store, self._store = self._store, Store.open(self.config)
                self._people_index = PeopleIndex()
                previous_store.close()


def get_context(request: Request) -> ConsoleContext:
    context: ConsoleContext = request.app.state.context
    return context


def get_actor(request: Request) -> str:
    """Return the actor that the audit log records for the changes of `request`."""
    return f"console:{request.state.credential.name}"


def open_store(request: Request) -> Store:
    """Open a separate store connection for `request`."""
    store = Store.open(get_context(request).config)
    store.audit.actor = get_actor(request)
    return store


async def run_with_store[T](request: Request, function: Callable[[Store], T]) -> T:
    """Call `function` in a worker thread, with a separate store connection."""

    def call_function() -> T:
        with open_store(request) as store:
            return function(store)

    return await run_in_threadpool(call_function)
