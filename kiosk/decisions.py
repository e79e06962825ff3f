"""The results of recognition, with the enumerations that events and the audit log use."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Mode(StrEnum):
    DOOR = "door"
    MONITOR = "monitor"


class Outcome(StrEnum):
    GRANTED = "granted"
    DENIED = "denied"
    SEEN = "seen"


class Reason(StrEnum):
    MATCH = "match"
    UNKNOWN = "unknown"
    AMBIGUOUS = "ambiguous"
    SPOOF = "spoof"
    NO_FACE = "no_face"
    NO_DEPTH = "no_depth"
    INCONCLUSIVE = "inconclusive"
    CAMERA_FAULT = "camera_fault"
    # Failed quality checks, which the visitor can correct.
    TOO_FAR = "too_far"
    TOO_CLOSE = "too_close"
    TURN_TO_CAMERA = "turn_to_camera"
    TOO_DARK = "too_dark"
    TOO_BRIGHT = "too_bright"
    FACE_COVERED = "face_covered"
    # Denials by the site's policy.
    REVOKED = "revoked"
    NOT_YET_VALID = "not_yet_valid"
    EXPIRED = "expired"
    OUTSIDE_SCHEDULE = "outside_schedule"
    CLOCK_UNTRUSTED = "clock_untrusted"
    LOCKED_OUT = "locked_out"
    WRONG_DOOR = "wrong_door"
    LIST_STALE = "list_stale"
    NOT_RECORDED = "not_recorded"
    # An operator's commands.
    OPERATOR = "operator"
    LOCKDOWN = "lockdown"


class Liveness(StrEnum):
    LIVE = "live"
    SPOOF = "spoof"  # positive evidence of paper or a screen
    INCONCLUSIVE = "inconclusive"  # the depth was measured, and supports neither result
    UNCHECKED = "unchecked"  # no depth was measured


class AlertKind(StrEnum):
    REVOKED = "revoked"
    EXPIRED = "expired"
    UNKNOWN = "unknown"
    SPOOF = "spoof"
    REPEATED_REFUSALS = "repeated_refusals"
    REPEATED_SPOOFS = "repeated_spoofs"


@dataclass(frozen=True, slots=True)
class Decision:
    """The result of one visit or one still. The default is a denial."""

    outcome: Outcome = Outcome.DENIED
    reason: Reason = Reason.NO_FACE
    person: str | None = None  # the accepted match; never a best candidate that was rejected
    score: float | None = None
    liveness: Liveness = Liveness.UNCHECKED
    time_s: float = 0.0  # on the source's clock
    visit: int | None = None  # the visit number, which starts at 1 in each run
    scores: Mapping[str, float] | None = None


@dataclass(frozen=True, slots=True)
class Departure:
    """In monitor mode, the end of a visit that was `seen`."""

    person: str | None
    time_s: float  # when the track was last observed
    visit: int


@dataclass(frozen=True, slots=True)
class Hint:
    """What the visitor must correct after a failed quality check or an inconclusive liveness result."""

    reason: Reason
    time_s: float
    visit: int
