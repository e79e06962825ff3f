"""Enrols one person at a time, at an operator's request."""

from collections.abc import Sequence

from kiosk.enrolment.candidates import Candidate, compute_origin, select_face_in_still
from kiosk.enrolment.faces import FacePlanner
from kiosk.enrolment.plan import (
    FaceOptions,
    PersonPlan,
    PersonRequest,
    RequestItem,
)
from kiosk.enrolment.planner import Planner, Snapshot
from kiosk.enrolment.writer import apply_plans
from kiosk.frames import Frame
from kiosk.recognizer import Recognizer
from kiosk.store import ChangeSource
from kiosk.store.person import normalize_id


class Enroller:
    def __init__(
        self,
        recognizer: Recognizer,
        *,
        dry_run: bool = False,
        replace: bool = False,
        allow_similar: bool = False,
        allow_different: bool = False,
        note: str = "",
    ) -> None:
        self.store = recognizer.store
        self.detector = recognizer.pipeline.detector
        options = FaceOptions(replace=replace, allow_similar=allow_similar, allow_different=allow_different)
        self._face_planner = FacePlanner(self.store, lambda: recognizer, options)
        self._is_dry_run = dry_run
        self._note = note

    def get_still_candidates(self, person_id: str, frame: Frame) -> list[Candidate]:
        """Return the face in `frame`, or no candidate if the person is already enrolled with this image."""
        origin = compute_origin(frame)
        if origin in self._face_planner.get_retained_origins(normalize_id(person_id)):
            return []
        return [Candidate(select_face_in_still(frame, self.detector), origin)]

    def enrol_items(self, person_id: str, items: Sequence[RequestItem]) -> PersonPlan:
        """Add the faces of `items` and set their details. Those of a refused item can only narrow."""
        person_id = normalize_id(person_id)
        stored = self.store.people.get(person_id)
        snapshot = Snapshot(
            {person_id: stored} if stored else {}, {person_id: len(self.store.faces.get_origins(person_id))}
        )
        planner = Planner(self.store, self._face_planner, snapshot, ChangeSource.OPERATOR)
        try:
            plans = list(planner.plan_requests([PersonRequest(person_id, items)]))
        finally:
            self._face_planner.discard_pending_faces()
        (plan,) = plans if self._is_dry_run else apply_plans(self.store, plans, self._note)
        return plan
