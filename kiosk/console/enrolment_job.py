"""The part of an enrolment that needs the recogniser, whose imports would dominate the start-up time."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from starlette.datastructures import UploadFile

from kiosk.config import Config
from kiosk.console.routes.inputs import EnrolmentInput
from kiosk.daemon.control import read_live_frames
from kiosk.daemon.setup import limit_thread_pools
from kiosk.enrolment.batch import create_live_item
from kiosk.enrolment.details import parse_details
from kiosk.enrolment.enroller import Enroller
from kiosk.enrolment.photos import read_open_photo
from kiosk.enrolment.plan import EnrolmentReport, EnrolmentResult, Photo, RequestItem
from kiosk.enrolment.writer import apply_plans
from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.recognizer import Recognizer


@dataclass(frozen=True, slots=True)
class EnrolmentJob:
    config: Config
    actor: str
    parameters: EnrolmentInput

    def enrol_from_photos(self, photos: Sequence[UploadFile]) -> dict[str, Any]:
        labels = [photo.filename or "photo" for photo in photos]
        items = [
            RequestItem(label, self._details, photo=Photo(label, partial(read_open_photo, photo.file)))
            for label, photo in zip(labels, photos, strict=True)
        ]
        with self._open_enroller() as enroller:
            return self._enrol_items(enroller, items)

    def enrol_from_camera(
        self, show_hint: Callable[[str], None], cancel_event: threading.Event
    ) -> dict[str, Any]:
        with self._open_enroller() as enroller, closing(read_live_frames(self.config)) as live_frames:
            frames = _iter_until_cancelled(live_frames, cancel_event)
            return self._enrol_items(enroller, [create_live_item(enroller, frames, self._details, show_hint)])

    @property
    def _details(self) -> dict[str, Any]:
        return parse_details(self.parameters.detail_texts, self.config.policy.timezone)

    def _enrol_items(self, enroller: Enroller, items: Sequence[RequestItem]) -> dict[str, Any]:
        plan = enroller.enrol_items(self.parameters.person, items)
        if self.parameters.keep_holder and plan.write and plan.write.is_new_holder:
            message = f"this face is unlike the enrolled faces of {plan.person}, so nothing was replaced"
            refusal = EnrolmentReport(plan.person, "", EnrolmentResult.REFUSED, 0, "new_holder", message)
            return _serialize_reports(replace(refusal, source=report.source) for report in plan.reports)
        (outcome,) = apply_plans(enroller.store, [plan])
        return _serialize_reports(outcome.reports)

    @contextmanager
    def _open_enroller(self) -> Iterator[Enroller]:
        limit_thread_pools()
        with Recognizer.open(self.config) as recognizer:
            recognizer.store.audit.actor = self.actor
            yield Enroller(
                recognizer,
                dry_run=True,  # `_enrol_items` applies the plan
                replace=self.parameters.replace,
                allow_similar=self.parameters.allow_similar,
                allow_different=self.parameters.allow_different,
            )


def _iter_until_cancelled(frames: Iterable[Frame], cancel_event: threading.Event) -> Iterator[Frame]:
    for frame in frames:
        if cancel_event.is_set():
            raise KioskError("cancelled")
        yield frame


def _serialize_reports(reports: Iterable[EnrolmentReport]) -> dict[str, Any]:
    return {"reports": [report.to_record() for report in reports]}
