"""The entry point of the console process."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

import cv2
import structlog
import uvicorn

from kiosk.config import Config
from kiosk.console.app import build_app
from kiosk.console.context import ConsoleContext
from kiosk.console.listener import create_listener
from kiosk.daemon.policy_watcher import PolicyWatcher

MAX_CONNECTIONS = 500
_TICKS_PER_POLICY_POLL = 10  # uvicorn ticks every 0.1 s
log = structlog.get_logger()


class _Server(uvicorn.Server):
    def __init__(self, context: ConsoleContext, policy_watcher: PolicyWatcher) -> None:
        self._context, self._policy_watcher, web_config = context, policy_watcher, context.config.web
        server_config = uvicorn.Config(
            build_app(context),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,  # otherwise a local client could spoof its address to the rate limiter
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=1,
            ssl_certfile=web_config.certificate,
            ssl_keyfile=web_config.key_file,
        )
        super().__init__(server_config)

    async def on_tick(self, counter: int) -> bool:
        context = self._context
        if counter % _TICKS_PER_POLICY_POLL == 0:
            context.config = self._policy_watcher.poll_config(context.config) or context.config
        # Exit if the watcher thread has died, because the door screen would show stale state.
        return await super().on_tick(counter) or not context.watcher.is_alive


def run_server(config: Config, load_config: Callable[[], Config]) -> None:
    """Serve the console until SIGTERM or SIGINT. `load_config` reloads the policy after it is saved."""
    cv2.setNumThreads(1)
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(create_listener(config.web))
        context = ConsoleContext(config, cleanup)
        log.info("the console is listening", url=config.web.url)
        if not context.credentials.list_credentials():
            log.warning("the console has no credentials; run `kiosk web token operator`")
        threading.Thread(target=context.preload_people, name="preload").start()
        _Server(context, PolicyWatcher(load_config)).run([listener])
