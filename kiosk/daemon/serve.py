"""Start-up and shutdown, in order."""

from collections.abc import Callable
from contextlib import ExitStack

from kiosk.config import Config
from kiosk.daemon import maintenance
from kiosk.daemon.control import ControlServer
from kiosk.daemon.dispatcher import EventDispatcher
from kiosk.daemon.loop import Daemon
from kiosk.daemon.setup import ConfigReloader, DaemonResources
from kiosk.errors import KioskError
from kiosk.events.schema import Origin, State
from kiosk.gallery.synchronizer import log_rebuild_progress
from kiosk.runtime.signals import Signals
from kiosk.runtime.systemd import notify_systemd
from kiosk.sources import Source, open_source
from kiosk.sources.recording import Recording
from kiosk.store import StoreError

_START_TIMEOUT_EXTENSION_S = 300  # also covers the compilation that follows the last face


def run_daemon(
    load_config: Callable[[], Config],
    signals: Signals,
    source_name: str | None = None,
    wait_for_subscriber: bool = False,
    *,
    is_paced: bool = True,
    apply_config: Callable[[Config], Config] = lambda config: config,
) -> None:
    """Run until a stop signal or the end of the recording.

    `load_config` is called whenever the file is saved. `apply_config` is called at the start and on SIGHUP.
    Unless `is_paced`, a recording's frames are processed without waiting for their timestamps.
    """
    config = apply_config(load_config())
    with ExitStack() as cleanup:
        # First, so that a second daemon touches neither the camera nor the store.
        control = cleanup.enter_context(ControlServer(config.daemon.control_socket))
        source = cleanup.enter_context(
            open_source(
                source_name or config.daemon.source, config.camera, stall_timeout_s=config.daemon.stall_s
            )
        )
        if not is_paced:
            if not isinstance(source, Recording):
                raise KioskError("--fast needs a recording or a simulated scene, but the source is live")
            source.disable_pacing()
        daemon = create_daemon(config, source, control, cleanup)
        reloader = cleanup.enter_context(ConfigReloader(load_config, apply_config))
        notify_systemd("READY=1")
        if wait_for_subscriber:
            daemon.wait_for_subscriber(signals)
        stop_reason = "stopped by an error"
        try:
            daemon.run_loop(signals, reloader)
            if source.status.has_ended and source.status.error_message:
                stop_reason = source.status.error_message
                raise KioskError(stop_reason)
            stop_reason = "the recording ended" if source.status.has_ended else "asked to stop"
        finally:
            notify_systemd("STOPPING=1")
            daemon.dispatcher.publish_status(State.STOPPED, stop_reason)


def create_daemon(config: Config, source: Source, control: ControlServer, cleanup: ExitStack) -> Daemon:
    dispatcher = cleanup.enter_context(
        EventDispatcher(config, Origin.LIVE if source.is_live else Origin.REPLAY)
    )
    try:
        daemon = Daemon(DaemonResources.open(config, _report_rebuild_progress), source, dispatcher, control)
    except StoreError as error:
        # SQLite reports a full disk as an I/O error. systemd restarts the daemon until there is space.
        is_disk_full = config.store.path.exists() and not maintenance.get_free_disk_mb(config)
        error_message = f"{error}; the disk is full" if is_disk_full else str(error)
        dispatcher.publish_startup_failure(error_message)
        raise StoreError(error_message) from None
    cleanup.callback(lambda: daemon.resources.close())  # a reload replaces `resources`
    return daemon


def _report_rebuild_progress(loaded_count: int, face_count: int) -> None:
    """Extend systemd's start timeout while the rebuild progresses. Its watchdog starts only at READY=1."""
    log_rebuild_progress(loaded_count, face_count)
    notify_systemd(
        f"EXTEND_TIMEOUT_USEC={_START_TIMEOUT_EXTENSION_S * 10**6}",
        f"STATUS=rebuilding templates: {loaded_count} of {face_count} faces",
    )
