"""The complete configuration of a site."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PrivateAttr

from kiosk.config.base import Section, SitePath, get_site_directory
from kiosk.config.bridges import BridgesConfig
from kiosk.config.camera import CameraConfig
from kiosk.config.daemon import DaemonConfig
from kiosk.config.events import EventsConfig
from kiosk.config.fleet import FleetConfig
from kiosk.config.policy import PolicyConfig
from kiosk.config.web import WebConfig
from kiosk.decisions import Mode
from kiosk.runtime.names import NAME_PATTERN

VERSION = 1
MAX_STRANGER_RATE = 0.05


class RecognitionConfig(Section):
    stranger_rate: float = Field(default=0.001, gt=0, le=MAX_STRANGER_RATE)
    scheme: str = "default"
    calibration: SitePath | None = None
    liveness: bool = True
    max_distance_m: float = Field(default=1.5, gt=0, le=10)


class StoreConfig(Section):
    path: SitePath = Path("store.db")
    key_file: SitePath = Path("store.key")


class ListsConfig(Section):
    columns: dict[str, str] = Field(default={})  # header to field
    statuses: dict[str, Literal["active", "inactive"]] = Field(default={})
    day_first: bool | None = None
    photos: SitePath | None = None
    max_absent_share: float = Field(default=0.1, ge=0, le=1)  # above it, a sync asks before it revokes


class AuditConfig(Section):
    retention_days: int = Field(default=365, ge=1, le=36_500)


class LogConfig(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


class Config(Section):
    version: Literal[1] = 1
    terminal: str = Field(default="door", pattern=NAME_PATTERN)
    mode: Mode = Mode.DOOR
    models: SitePath = Path("models")
    camera: CameraConfig = Field(default_factory=CameraConfig)
    recognition: RecognitionConfig = Field(default_factory=RecognitionConfig)
    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    events: EventsConfig = Field(default_factory=EventsConfig)
    daemon: DaemonConfig = Field(default_factory=DaemonConfig)
    web: WebConfig = Field(default_factory=WebConfig)
    bridges: BridgesConfig = Field(default_factory=BridgesConfig)
    fleet: FleetConfig = Field(default_factory=FleetConfig)
    lists: ListsConfig = Field(default_factory=ListsConfig)
    store: StoreConfig = Field(default_factory=StoreConfig)
    audit: AuditConfig = Field(default_factory=AuditConfig)
    log: LogConfig = Field(default_factory=LogConfig)

    _site_directory: Path = PrivateAttr()
    _file: Path | None = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._site_directory = get_site_directory(context)
        self._file = Path(context["file"]) if context else None

    @property
    def file(self) -> Path | None:
        """The file from which the settings were read, if any."""
        return self._file

    @property
    def site_directory(self) -> Path:
        """The directory against which relative paths are resolved."""
        return self._site_directory
