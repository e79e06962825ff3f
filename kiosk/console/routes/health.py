"""The terminal's health, for a process supervisor, the health page and Prometheus."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from kiosk.bridges.health import BridgeState, read_health
from kiosk.console.context import ConsoleContext, get_context
from kiosk.console.routes.inputs import RequestInput
from kiosk.daemon.maintenance import MEGABYTE, get_free_disk_mb
from kiosk.events.schema import Health, State
from kiosk.store import Store
from kiosk.store.escalations import EscalationRepository
from kiosk.store.lockouts import LockoutRepository

if TYPE_CHECKING:
    from kiosk.fleet.status import DoorStatus


class FleetInput(RequestInput):
    wait: bool = False  # for every door to confirm the last change


async def get_healthz(_: Request) -> Response:
    """Return a constant body: this route is unauthenticated, so it must not reveal the daemon's state."""
    return PlainTextResponse("ok\n")


def get_health(request: Request) -> Response:
    context = get_context(request)
    config, daemon_health = context.config, context.watcher.health
    store = context.shared_store
    lockdown = store.lockdown.get_active()
    return JSONResponse(
        {
            "daemon": daemon_health and daemon_health.model_dump(mode="json"),
            "disk": {"free_mb": get_free_disk_mb(config), "min_free_mb": config.daemon.min_free_mb},
            "people": len(context.shared_store.people),
            "lockouts": _list_restrictions(context, store.lockouts),
            "escalations": _list_restrictions(context, store.escalations),
            "lockdown": lockdown
            and lockdown.model_dump(mode="json") | {"text": lockdown.describe(config.policy.timezone)},
            "fleet_problem": _get_fleet_error(context),
            "bridges": [bridge.model_dump(mode="json") for bridge in read_health(config)],
        }
    )


def _list_restrictions(
    context: ConsoleContext, repository: LockoutRepository | EscalationRepository
) -> list[dict[str, object]]:
    """Those with the origin `replay` apply only while the daemon's source is recorded or simulated."""
    now = datetime.now(UTC)
    live_expiries = repository.get_active(now)
    return [
        {
            "person": person,
            "until": until.isoformat(),
            "site_until": context.format_time(until),
            "origin": "live" if person in live_expiries else "replay",
        }
        for person, until in (repository.get_active(now, is_replay=True) | live_expiries).items()
    ]


def get_fleet_status(request: Request) -> Response:
    doors = _list_doors(get_context(request), should_wait=FleetInput.parse_query(request).wait)
    return JSONResponse({"doors": [asdict(door) for door in doors]})


def _list_doors(context: ConsoleContext, *, should_wait: bool = False) -> list[DoorStatus]:
    if context.shared_store.fleet.role is None:
        return []
    from kiosk.fleet.confirmation import wait_for_doors  # requires the optional fleet extra
    from kiosk.fleet.status import list_door_statuses

    with Store.open(context.config) as store:
        return (wait_for_doors if should_wait else list_door_statuses)(context.config, store)


def _get_fleet_error(context: ConsoleContext) -> str | None:
    if context.shared_store.fleet.role is None:
        return None
    from kiosk.fleet.status import get_local_status

    return get_local_status(context.config, context.shared_store).problem


def get_metrics(request: Request) -> Response:
    encode_metrics, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(
        encode_metrics(_MetricsCollector(get_context(request))), headers={"Content-Type": media_type}
    )


@dataclass(frozen=True, slots=True)
class _MetricsCollector:
    """The Prometheus collector. No label identifies a person."""

    context: ConsoleContext

    def collect(self) -> Iterator[Metric]:
        context, daemon_health = self.context, self.context.watcher.health
        is_ready = daemon_health is not None and daemon_health.state is State.READY
        yield GaugeMetricFamily("kiosk_up", "Whether the daemon responds", daemon_health is not None)
        yield GaugeMetricFamily("kiosk_ready", "Whether the daemon's state is ready", is_ready)
        if daemon_health:
            yield from _collect_daemon_metrics(daemon_health)
        decisions = CounterMetricFamily("kiosk_decisions", "Decisions received", labels=["outcome", "reason"])
        for labels, count in dict(context.watcher.decision_counts).items():
            decisions.add_metric(labels, count)
        yield decisions
        bridges = GaugeMetricFamily("kiosk_bridge_ready", "Whether a bridge can deliver", labels=["bridge"])
        for bridge in read_health(context.config):
            bridges.add_metric([bridge.bridge], bridge.state is BridgeState.READY)
        yield bridges
        doors = GaugeMetricFamily("kiosk_fleet_in_step", "Whether a door reports no error", labels=["door"])
        for door in _list_doors(context):
            doors.add_metric([door.door], door.problem is None)
        yield doors
        lockouts = context.shared_store.lockouts.get_active(
            datetime.now(UTC), is_replay=context.watcher.is_replaying
        )
        is_locked_down = context.shared_store.lockdown.get_active() is not None
        yield GaugeMetricFamily("kiosk_lockdown", "Whether a lockdown is in force", is_locked_down)
        yield GaugeMetricFamily("kiosk_lockouts", "Active lockouts", len(lockouts))
        yield GaugeMetricFamily("kiosk_people", "People enrolled", len(context.shared_store.people))
        yield GaugeMetricFamily(
            "kiosk_disk_free_bytes",
            "Free space on the store's file system",
            get_free_disk_mb(context.config) * MEGABYTE,
        )
        yield CounterMetricFamily(
            "kiosk_previews_encoded", "Images encoded", context.preview_encoder.encoded_image_count
        )


def _collect_daemon_metrics(health: Health) -> Iterator[Metric]:
    yield GaugeMetricFamily("kiosk_uptime_seconds", "Since the daemon started", health.uptime_s)
    yield CounterMetricFamily("kiosk_frames", "Frames processed", health.frames)
    yield CounterMetricFamily("kiosk_frames_dropped", "Frames that a newer one replaced", health.dropped)
    yield GaugeMetricFamily("kiosk_frames_per_second", "Since the last heartbeat", health.fps)
    yield GaugeMetricFamily("kiosk_frame_seconds", "The mean time spent on a frame", health.frame_ms / 1000)
    if health.decision_ms is not None:
        description = "From capture to publication, for the last decision"
        yield GaugeMetricFamily("kiosk_decision_latency_seconds", description, health.decision_ms / 1000)


ROUTES = [
    Route("/healthz", get_healthz),
    Route("/api/health", get_health),
    Route("/api/fleet", get_fleet_status),
    Route("/metrics", get_metrics),
]
