"""The wire format of events. `docs/events.schema.json` is generated from these models."""

import json
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter

from kiosk.decisions import AlertKind, Liveness, Mode, Outcome, Reason
from kiosk.errors import KioskError

SCHEMA = 1
MAX_LAST_SEEN_COUNT = 1000  # per presence event
# A grant timestamped further in the future than this means that one of the two clocks is wrong.
MAX_CLOCK_SKEW = timedelta(seconds=2)

Time = Annotated[AwareDatetime, AfterValidator(lambda time: time.astimezone(UTC))]


class Origin(StrEnum):
    """`live` is a camera. Recordings, stills and the simulator are `replay`."""

    LIVE = "live"
    REPLAY = "replay"


class State(StrEnum):
    """The terminal's state. It grants only while `ready`."""

    STARTING = "starting"
    READY = "ready"
    NO_CAMERA = "no_camera"
    STORE_FAILED = "store_failed"
    LIST_STALE = "list_stale"
    STOPPED = "stopped"


class PersonStatus(StrEnum):
    ACTIVE = "active"
    REVOKED = "revoked"
    EXPIRED = "expired"
    NOT_YET_VALID = "not_yet_valid"


class Envelope(BaseModel):
    """The fields common to all events. Readers ignore unknown fields."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, allow_inf_nan=False)

    schema_: int = Field(
        SCHEMA, alias="schema", description="Incremented only when a field changes its meaning"
    )
    topic: str
    id: str = Field(description="Unique to this event")
    terminal: str
    run: str = Field(description="Changes when the daemon restarts")
    seq: int = Field(ge=1, description="Increments by one per event, across all topics; 1 starts a run")
    time: Time
    origin: Origin

    def to_dict(self) -> dict[str, Any]:
        """Return the event's JSON object."""
        return self.model_dump(mode="json", by_alias=True)


class DecisionEvent(Envelope):
    """The decision for one visit or one still image."""

    topic: Literal["decision"] = "decision"
    outcome: Outcome
    reason: Reason
    person: str | None = Field(description="The id that the matcher accepted, even if access is denied")
    score: float | None = Field(description="The best candidate's score; higher is more similar")
    liveness: Liveness
    expires: Time | None = Field(description="When a grant stops being valid; null for other outcomes")
    visit: int | None = Field(description="Increments within a run; null for a still image")
    scores: dict[str, float] | None = Field(
        None, exclude_if=lambda scores: scores is None, description="Only from `kiosk identify --scores`"
    )

    def is_valid_at(self, now: datetime) -> bool:
        """Return whether this is a grant whose validity period contains `now`."""
        return (
            self.outcome is Outcome.GRANTED
            and self.expires is not None
            and self.time - MAX_CLOCK_SKEW <= now < self.expires
        )


class HintEvent(Envelope):
    """The quality check that the visitor's face fails."""

    topic: Literal["hint"] = "hint"
    reason: Reason
    visit: int


class LeftEvent(Envelope):
    """In monitor mode, a visitor who was `seen` has left."""

    topic: Literal["left"] = "left"
    person: str | None
    visit: int = Field(description="The `visit` of the `seen` decision")


class Visitor(BaseModel):
    """A decided visit that is still in view. It is state, and must not open a door."""

    model_config = ConfigDict(frozen=True)

    visit: int
    person: str | None
    since: Time = Field(description="When the visit began")
    decided: Time = Field(description="The `time` of the visit's decision")
    decision_id: str = Field(description="The `id` of the visit's decision")
    outcome: Outcome
    reason: Reason
    person_status: PersonStatus | None = Field(description="The current status; null without a `person`")

    @property
    def is_identified(self) -> bool:
        """Whether `person` is present: a print of them does not count."""
        return self.person is not None and self.reason is not Reason.SPOOF


class Presence(BaseModel):
    """A complete snapshot of who is in view."""

    model_config = ConfigDict(frozen=True)

    visitors: tuple[Visitor, ...] | None = Field(description="Oldest first; null while there are no frames")
    last_seen: dict[str, Time] = Field(description=f"By person, for the {MAX_LAST_SEEN_COUNT} most recent")


class PresenceEvent(Presence, Envelope):
    """Sent on every change, and whenever a subscriber joins."""

    topic: Literal["presence"] = "presence"


class Alert(BaseModel):
    """A condition that needs an operator's attention."""

    model_config = ConfigDict(frozen=True)

    kind: AlertKind
    person: str | None = None
    visit: int | None = None
    until: Time | None = Field(default=None, description="When the escalation or lockout ends")
    detail: str = Field(description="One human-readable line, which names nobody")


class AlertEvent(Alert, Envelope):
    """Sent once when the condition arises, if `events.alerts` lists its kind."""

    topic: Literal["alert"] = "alert"


class StatusEvent(Envelope):
    """A state change, or a warning for the operator."""

    topic: Literal["status"] = "status"
    state: State
    detail: str = Field(description="One human-readable line")
    lockdown: bool = False


class Health(BaseModel):
    """The daemon's state and metrics. Counts are since it started; rates are since the last heartbeat."""

    model_config = ConfigDict(frozen=True)

    state: State
    detail: str
    lockdown: bool = False
    origin: Origin = Origin.LIVE
    mode: Mode
    uptime_s: float
    frames: int
    dropped: int = Field(description="Camera frames replaced by a newer one before being processed")
    bad_frames: int = Field(default=0, description="Frames skipped because their processing failed")
    decisions: int
    fps: float
    frame_ms: float = Field(description="The mean processing time per frame")
    decision_ms: float | None = Field(
        default=None,
        description="For the last decision, the time from its frame's capture to its publication",
    )


class HeartbeatEvent(Health, Envelope):
    """Sent at a fixed interval while the frame loop is running."""

    topic: Literal["heartbeat"] = "heartbeat"
    origin: Origin


Event = DecisionEvent | HintEvent | LeftEvent | PresenceEvent | AlertEvent | StatusEvent | HeartbeatEvent
TOPICS = ("decision", "hint", "left", "presence", "alert", "status", "heartbeat")
_EVENT_ADAPTER: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="topic")])


def encode_event(event: Event) -> list[bytes]:
    return [event.topic.encode(), event.model_dump_json(by_alias=True).encode()]


def decode_event(body: bytes) -> Event | Envelope:
    """Parse an event, or only its envelope if the topic is unknown. Raise ValueError if it is malformed."""
    envelope = Envelope.model_validate_json(body)
    if envelope.schema_ > SCHEMA:
        raise KioskError(
            f"the terminal sends schema {envelope.schema_}; this kiosk supports schema {SCHEMA}: upgrade it"
        )
    return _EVENT_ADAPTER.validate_json(body) if envelope.topic in TOPICS else envelope


def generate_json_schema() -> str:
    schema = _EVENT_ADAPTER.json_schema(by_alias=True)
    for definition in schema["$defs"].values():
        if "topic" in definition.get("properties", ()):  # these two have defaults, but are always serialised
            definition["required"] = ["schema", "topic", *definition["required"]]
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "kiosk event"}
    return json.dumps(header | schema, indent=2) + "\n"
