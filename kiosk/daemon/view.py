"""The data that a preview shows for each face in the latest frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from kiosk.decisions import Liveness, Reason
from kiosk.events.schema import Visitor

if TYPE_CHECKING:
    from kiosk.visits.track import Track


@dataclass(frozen=True, slots=True)
class FaceInView:
    box: tuple[int, ...]  # x, y, width, height
    distance_m: float | None = None
    pose_deg: tuple[int, int, int] | None = None  # yaw, pitch, roll
    liveness: Liveness = Liveness.UNCHECKED
    refusal: Reason | None = None  # the quality check that failed
    visit: int | None = None
    decided: bool = False
    person: str | None = None  # set once decided; never an unaccepted best candidate
    visitor: Visitor | None = None  # this face's decision, after policy
    hint: Reason | None = None  # what the undecided visitor should change

    @classmethod
    def from_track(cls, track: Track, visitors: Mapping[int, Visitor]) -> Self:
        observation, pose = track.face_observation, track.face_observation.pose
        visitor = visitors.get(track.visit_number or 0) if track.is_decided else None
        return cls(
            box=tuple(map(int, observation.box)),
            distance_m=observation.distance_m and round(float(observation.distance_m), 2),
            pose_deg=(round(pose.yaw_deg), round(pose.pitch_deg), round(pose.roll_deg)) if pose else None,
            liveness=track.liveness,
            refusal=observation.rejection_reason,
            visit=track.visit_number,
            decided=visitor is not None,
            person=visitor.person if visitor else None,
            visitor=visitor,
            hint=track.hint_reason,
        )
