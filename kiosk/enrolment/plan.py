"""The records of an enrolment: what is requested for a person, and the plan of what would be written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any

from kiosk.errors import KioskError
from kiosk.store import ChangeSource, FieldChange, NewFace, Person

if TYPE_CHECKING:
    from kiosk.enrolment.candidates import Candidate
    from kiosk.frames import Frame


class RefusalError(KioskError):
    """One row, photo or recording cannot be enrolled; the rest of the batch is unaffected."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Photo:
    label: str  # names the photo in reports
    load_frame: Callable[[], Frame]
    signature: str = ""  # of `compute_file_signature`; empty if the photo must be decoded to be recognised


@dataclass(frozen=True, slots=True)
class RequestItem:
    """One row, photo or recording. If it is refused, only the `details` that narrow access apply."""

    source: str
    details: Mapping[str, Any] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)  # of the details, by field
    photo: Photo | None = None
    candidates: Sequence[Candidate] = ()  # faces that were already found
    refusal: RefusalError | None = None  # why no face was found
    line: int | None = None
    is_from_directory: bool = False  # all such items of a request must show one person


@dataclass(frozen=True, slots=True)
class PersonRequest:
    person: str
    items: Sequence[RequestItem]
    warnings: Sequence[str] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class FaceOptions:
    replace: bool = False  # delete the person's existing faces
    allow_similar: bool = False  # accept a face that matches another id
    allow_different: bool = False  # accept a face that is unlike the person's others


class EnrolmentResult(StrEnum):
    ENROLLED = auto()  # the person's first face
    UPDATED = auto()  # new faces or details
    UNCHANGED = auto()
    REFUSED = auto()
    REVOKED = auto()
    WAITING = auto()  # stored without a face
    SKIPPED = auto()  # a leaver who is not enrolled


@dataclass(frozen=True, slots=True)
class EnrolmentReport:
    """The result for one row, photo or recording. The field names are those of `kiosk enroll --json`."""

    person: str
    source: str
    result: EnrolmentResult
    faces: int = 0  # the number of faces added
    reason: str | None = None
    message: str | None = None  # a warning if `reason` is None
    line: int | None = None  # the line number in the list
    changes: tuple[FieldChange, ...] = ()  # one of a person's reports has all of them

    def to_record(self) -> dict[str, object]:
        record = {name: getattr(self, name) for name in self.__slots__}
        return record | {"changes": [change.to_record() for change in self.changes]}


class Action(StrEnum):
    JOIN = auto()
    CHANGE = auto()
    LEAVE = auto()  # is revoked, or gets an end date that has passed
    WAIT = auto()  # has no face yet
    REFUSE = auto()  # what narrows access still applies
    SKIP = auto()
    KEEP = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingWrite:
    """What applying a person's plan passes to the store."""

    source: ChangeSource
    original: Person | None  # the stored record that the plan assumes
    original_face_ids: tuple[int, ...] = ()  # checked only if there are `faces`
    details: Mapping[str, Any]
    errors: Mapping[str, str]
    faces: Sequence[NewFace] = field(default=(), repr=False)
    signatures_by_origin: Mapping[str, str] = field(default_factory=dict)
    replaces_faces: bool = False
    is_new_holder: bool = False
    releases_card: bool = False  # another person of the same plan takes the stored card


@dataclass(frozen=True, slots=True)
class PersonPlan:
    person: str
    action: Action
    changes: tuple[FieldChange, ...]
    reports: tuple[EnrolmentReport, ...]
    updated: Person | None = None  # the record afterwards
    write: PendingWrite | None = None

    def to_record(self) -> dict[str, object]:
        return {
            "person": self.person,
            "action": self.action,
            "changes": [change.to_record() for change in self.changes],
            "reports": [report.to_record() for report in self.reports],
        }
