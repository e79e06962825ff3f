"""The main loop of every bridge."""

import math
import time
from collections.abc import Callable
from contextlib import closing

import structlog

from kiosk.bridges.grants import GrantDroppedError, GrantValidator
from kiosk.bridges.health import BridgeHealth, BridgeState, HealthFile, acquire_health_file
from kiosk.bridges.link import DeliveryStats, Link
from kiosk.config import Config
from kiosk.decisions import Outcome
from kiosk.errors import KioskError
from kiosk.events.schema import DecisionEvent, Event, HeartbeatEvent, Origin, StatusEvent
from kiosk.events.subscriber import Subscriber
from kiosk.runtime.signals import Signals
from kiosk.runtime.systemd import notify_systemd

POLL_INTERVAL_S = 0.02  # an OSDP panel expects a reply within 200 ms
WATCHDOG_INTERVAL_S = 1.0
REPLAY_WARNING = "recordings open this door (--act-on-replays)"

type LinkFactory = Callable[[Config, DeliveryStats], Link]

log = structlog.get_logger()


def run_bridge(name: str, open_link: LinkFactory, config: Config, act_on_replays: bool) -> None:
    """Deliver grants until SIGTERM or SIGINT."""
    with Signals() as signals, acquire_health_file(config, name) as health_file:
        bridge = _Bridge(name, config, health_file, act_on_replays)
        exit_detail = "the process crashed; see its log"
        try:
            # Open the link first: the relay forks, which is safe only before ZeroMQ starts its threads.
            with closing(open_link(config, bridge.stats)) as link, Subscriber.open(config) as subscriber:
                notify_systemd("READY=1")
                # With act_on_replays, SIGHUP also stops the bridge, so a trial ends with its login session.
                while not (signals.is_stop_requested or (signals.is_reload_requested and act_on_replays)):
                    bridge.run_iteration(link, subscriber)
            exit_detail = ""
        except KioskError as error:
            exit_detail = str(error)
            raise
        finally:
            bridge.write_health(BridgeState.STOPPED, exit_detail)


class _Bridge:
    def __init__(self, name: str, config: Config, health_file: HealthFile, act_on_replays: bool) -> None:
        self.stats = DeliveryStats()
        self._name = name
        self._health_file = health_file
        self._validator = GrantValidator(config.events.grant_life_s, act_on_replays)
        self._act_on_replays = act_on_replays
        self._daemon_timeout_s = 3 * config.events.heartbeat_s + 2
        self._last_event_s = self._last_watchdog_s = -math.inf
        self._logged_status: tuple[BridgeState, str] | None = None

    def run_iteration(self, link: Link, subscriber: Subscriber) -> None:
        self._validator.detect_clock_step()
        previous_expired_count = subscriber.expired_grant_count
        event = subscriber.receive(POLL_INTERVAL_S)
        self.stats.dropped_count += subscriber.expired_grant_count - previous_expired_count
        if event:
            self._last_event_s = time.monotonic()
        if isinstance(event, DecisionEvent) and event.outcome is Outcome.GRANTED:
            try:
                link.send_grant(self._validator.accept_grant(event))
            except GrantDroppedError as error:
                self.stats.record_drop(event.id, str(error))
        if isinstance(event, Event) and self._is_forwarded(event):
            link.forward_event(event)
        is_daemon_alive = time.monotonic() - self._last_event_s <= self._daemon_timeout_s
        link.set_daemon_alive(is_daemon_alive)
        link.poll_connection()
        self._report_status(link, is_daemon_alive)

    def write_health(self, state: BridgeState, detail: str) -> None:
        self._health_file.update(
            BridgeHealth(
                bridge=self._name,
                state=state,
                detail=detail,
                delivered=self.stats.delivered_count,
                dropped=self.stats.dropped_count,
            )
        )

    def _is_forwarded(self, event: Event) -> bool:
        """A recording's visitors must not trigger automations, but the daemon's health is always real."""
        is_health_event = isinstance(event, HeartbeatEvent | StatusEvent)
        return is_health_event or event.origin is Origin.LIVE or self._act_on_replays

    def _report_status(self, link: Link, is_daemon_alive: bool) -> None:
        now_s = time.monotonic()
        if link_error := link.error_message:
            state, detail = BridgeState.NO_LINK, link_error
        elif not is_daemon_alive:
            state = BridgeState.NO_DAEMON
            detail = f"no event from `kiosk run` within {self._daemon_timeout_s:g} s"
        else:
            state, detail = BridgeState.READY, REPLAY_WARNING if self._act_on_replays else ""
        if (state, detail) != self._logged_status:
            self._logged_status = state, detail
            log.info(f"{self._name} bridge", state=state.value, detail=detail)
        if now_s - self._last_watchdog_s > WATCHDOG_INTERVAL_S:
            self._last_watchdog_s = now_s
            notify_systemd("WATCHDOG=1", f"STATUS={state} {detail}")
        warnings = () if link_error else (link.warning_message, self.stats.last_warning)
        self.write_health(state, "; ".join(filter(None, (detail, *warnings))))
