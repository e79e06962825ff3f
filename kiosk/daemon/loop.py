"""The frame loop: read, track, audit, publish."""

from datetime import UTC, datetime

from kiosk.daemon import maintenance
from kiosk.daemon.control import ControlServer
from kiosk.daemon.dispatcher import EventDispatcher
from kiosk.daemon.meter import PerformanceMeter
from kiosk.daemon.processor import FrameProcessor
from kiosk.daemon.settings_log import record_settings
from kiosk.daemon.setup import ConfigReloader, DaemonResources
from kiosk.daemon.unlock import UnlockReply, UnlockRequest
from kiosk.decisions import Mode
from kiosk.errors import KioskError
from kiosk.events.schema import Health, Origin, State
from kiosk.frames import Frame
from kiosk.runtime.signals import Signals
from kiosk.runtime.systemd import notify_systemd
from kiosk.sources import Source

READ_TIMEOUT_S = 0.05  # the maximum wait for a frame
MAINTENANCE_INTERVAL_S = 1.0
POLICY_POLL_INTERVAL_S = 0.5
PRUNE_INTERVAL_S = 60.0
LOCKDOWN_NOTICE = "lockdown: everyone is denied until `kiosk door release`"


class Daemon:
    def __init__(
        self, resources: DaemonResources, source: Source, dispatcher: EventDispatcher, control: ControlServer
    ) -> None:
        self.resources = resources
        self._source, self.dispatcher, self._control = source, dispatcher, control
        self._store_monitor = dispatcher.store_monitor
        self._processor = FrameProcessor(resources.recognizer, dispatcher, is_replay=not source.is_live)
        self._meter = PerformanceMeter()
        self._warnings: list[str] = []
        self._staleness_message = resources.recognizer.policy.get_staleness_message()
        self._reload_notice: str | None = None
        self._policy_notice: str | None = None
        self._policy_timer = maintenance.IntervalTimer()
        self._published_status: tuple[State, str] | None = None
        self._heartbeat_timer = maintenance.IntervalTimer()
        self._maintenance_timer = maintenance.IntervalTimer()
        self._prune_timer = maintenance.IntervalTimer()
        self._poll_lockdown()

    def run_loop(self, signals: Signals, reloader: ConfigReloader) -> None:
        self._publish_status_change()
        try:
            while not (signals.is_stop_requested or self._source.status.has_ended):
                self._run_iteration(signals, reloader)
        finally:  # whatever ends the loop, the open visits are audited
            self._processor.close_visits()
            self._processor.publish_presence()
            with self._store_monitor.capture_error():
                while self._store_monitor.backlog:
                    self._store_monitor.recover_store(self.resources.recognizer.store)
                self._processor.run_maintenance(datetime.now(UTC))

    def wait_for_subscriber(self, signals: Signals) -> None:
        while not (
            signals.is_stop_requested or self.dispatcher.publisher.wait_for_subscriber(READ_TIMEOUT_S)
        ):
            self._control.handle_requests(self._get_health, None)
            notify_systemd("WATCHDOG=1")

    def _run_iteration(self, signals: Signals, reloader: ConfigReloader) -> None:
        processor = self._processor
        if frame := self._source.read(READ_TIMEOUT_S):
            self._publish_status_change()  # `ready` comes before any decision
            self._process_frame(frame)
            self._publish_status_change()  # a failure is published even if maintenance ends it
        elif self._source.status.error_message:
            processor.close_visits()
        self._control.handle_requests(
            self._get_health,
            processor.latest_frame,
            processor.get_visible_faces,
            handle_unlock=self._handle_unlock,
            get_presence=processor.get_presence,
        )
        self._poll_lockdown()
        self._poll_reload(signals, reloader)
        if self._maintenance_timer.poll_due(MAINTENANCE_INTERVAL_S):
            self._control.restore_binding()
            self.dispatcher.publisher.restore_binding()
            self._run_maintenance()
            notify_systemd("WATCHDOG=1")
        self._publish_status_change()
        has_new_subscriber = self.dispatcher.publisher.poll_new_subscription()
        processor.publish_presence(even_if_unchanged=has_new_subscriber)
        if is_heartbeat_due := self._heartbeat_timer.poll_due(self.resources.config.events.heartbeat_s):
            self._meter.update_rates()
        if is_heartbeat_due or has_new_subscriber:
            self.dispatcher.publish_heartbeat(self._get_health())

    def _process_frame(self, frame: Frame) -> None:
        decision_count = self.dispatcher.decision_count
        with self._meter.measure_frame():
            self._processor.process_frame(frame)
        if self.dispatcher.decision_count > decision_count:
            self._meter.decision_ms = round(1000 * self._source.get_frame_age_s(frame), 2)

    def _handle_unlock(self, request: UnlockRequest) -> UnlockReply:
        if self.resources.config.mode is not Mode.DOOR:
            return UnlockReply(error_message="the daemon is in monitor mode, which never grants")
        return self.dispatcher.dispatch_unlock(request, self.resources.recognizer.policy)

    def _poll_lockdown(self) -> None:
        """Update the status only: policy reads the lockdown again for each decision."""
        with self._store_monitor.capture_error():
            self.dispatcher.is_locked_down = self.resources.recognizer.store.lockdown.get_active() is not None

    def _run_maintenance(self) -> None:
        config, recognizer, now = self.resources.config, self.resources.recognizer, datetime.now(UTC)
        with self._store_monitor.run_maintenance(recognizer.store):
            self._staleness_message = recognizer.policy.get_staleness_message()
            self._warnings = maintenance.collect_warnings(recognizer, now)
            if maintenance.get_free_disk_mb(config):
                self._store_monitor.recover_store(recognizer.store)
            recognizer.store.erase_expired_visitors(now)
            self._processor.run_maintenance(now)
            is_idle = not recognizer.face_observations
            # A backlog is pruned at one batch per maintenance interval.
            if (
                is_idle
                and self._prune_timer.poll_due(PRUNE_INTERVAL_S)
                and recognizer.policy.prune_audit(now)
            ):
                self._prune_timer = maintenance.IntervalTimer()

    def _poll_reload(self, signals: Signals, reloader: ConfigReloader) -> None:
        is_reopen_due = self._store_monitor.poll_reopen_due(self.resources.recognizer.store)
        if is_reopen_due and not reloader.is_busy:
            reloader.start_reopen(self.resources.config)
        if signals.is_reload_requested and not reloader.is_busy:
            signals.is_reload_requested = False
            reloader.start_reload(self.resources.config)
        if not reloader.is_busy and self._policy_timer.poll_due(POLICY_POLL_INTERVAL_S):
            reloader.start_policy_reload(self.resources.config)
        self._policy_notice = reloader.policy_watcher.error_message
        try:
            if not (new_resources := reloader.poll_resources()):
                return
            if self._store_monitor.closure_message:
                self._processor.close_visits()  # their scores are against the faces of another store
            self._replace_resources(new_resources)
        except (KioskError, OSError) as error:
            if reloader.is_reopening:
                self._store_monitor.closure_message = str(error)
            else:
                self._reload_notice, self._published_status = f"kept the old configuration: {error}", None
            return
        self._store_monitor.closure_message = None
        self._run_maintenance()
        self._published_status = None
        if reloader.is_reopening:
            self._publish_status_change("store reopened")
        else:
            self._reload_notice = None
            self._publish_status_change("configuration reloaded")

    def _replace_resources(self, resources: DaemonResources) -> None:
        """Switch to `resources`, and close whichever set is left unused."""
        try:
            self.dispatcher.apply_config(resources.config)
            self._processor.replace_recognizer(resources.recognizer)
            self.resources, resources = resources, self.resources
        except KioskError:
            # The new settings are already in the audit log, so record the return to the current ones.
            record_settings(self.resources.config, self.resources.recognizer.store)
            raise
        finally:
            resources.close()

    def _get_status(self) -> tuple[State, str]:
        state, detail = self._get_operating_status()
        notice = LOCKDOWN_NOTICE if self.dispatcher.is_locked_down else None
        return state, "; ".join(filter(None, [notice, detail]))

    def _get_operating_status(self) -> tuple[State, str]:
        source_status = self._source.status
        if camera_failure := source_status.error_message or self._processor.error_message:
            return State.NO_CAMERA, camera_failure
        if store_failure := self._store_monitor.get_failure():
            return State.STORE_FAILED, store_failure
        if self._staleness_message:
            return State.LIST_STALE, self._staleness_message
        depth_notice = (
            None if self._source.has_depth else maintenance.describe_missing_depth(self.resources.config)
        )
        notices = filter(
            None,
            [
                depth_notice,
                self._reload_notice,
                self._policy_notice,
                source_status.notice,
                *self._processor.warnings,
                *self._warnings,
            ],
        )
        return State.READY if source_status.has_started else State.STARTING, "; ".join(notices)

    def _publish_status_change(self, prefix: str = "") -> None:
        recovery_notice = self._store_monitor.pop_recovery_notice()
        if (status := self._get_status()) != self._published_status or recovery_notice:
            state, detail = self._published_status = status
            self.dispatcher.publish_status(state, "; ".join(filter(None, [prefix, recovery_notice, detail])))

    def _get_health(self) -> Health:
        state, detail = self._get_status()
        return Health(
            state=state,
            detail=detail,
            lockdown=self.dispatcher.is_locked_down,
            origin=Origin.LIVE if self._source.is_live else Origin.REPLAY,
            mode=self.resources.config.mode,
            uptime_s=self._meter.uptime_s,
            frames=self._meter.frame_count,
            dropped=self._source.status.dropped_frame_count,
            bad_frames=self._processor.bad_frame_count,
            decisions=self.dispatcher.decision_count,
            fps=self._meter.fps,
            frame_ms=self._meter.frame_ms,
            decision_ms=self._meter.decision_ms,
        )
