"""The Python interface: a site's pipeline, gallery, tracker and policy in one object."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from kiosk.config import Config, load_config
from kiosk.decisions import Decision, Departure, Mode
from kiosk.errors import KioskError
from kiosk.face import grid, portrait
from kiosk.face.canonical import CanonicalFace
from kiosk.face.observation import FaceObservation
from kiosk.frames import Frame, ImageInput
from kiosk.gallery.gallery import Gallery, select_match
from kiosk.gallery.synchronizer import GallerySynchronizer, RebuildCallback, log_rebuild_progress
from kiosk.pipeline import create_pipeline
from kiosk.policy import Policy
from kiosk.sources.stills import load_frame
from kiosk.store import Person, Store
from kiosk.visits.context import TrackingContext
from kiosk.visits.door import DoorTracker
from kiosk.visits.monitor import MonitorTracker
from kiosk.visits.track import Track
from kiosk.visits.tracker import Tracker, TrackingResult


class Recognizer:
    """Publishes no event and writes no audit row. Use it from one thread at a time.

    `identify`, `step` and `finish` apply the policy. `track_frame` and `close_tracks` do not: the
    daemon applies it once, inside the audit transaction.
    """

    def __init__(
        self, config: Config, store: Store, on_rebuild_progress: RebuildCallback = log_rebuild_progress
    ) -> None:
        self.config, self.store = config, store
        self.pipeline = create_pipeline(config.recognition, config.models, config.mode)
        self.gallery = self.pipeline.gallery
        self.policy = Policy(config, store)
        self._synchronizer = GallerySynchronizer(store, self.gallery, on_rebuild_progress)
        self.tracker = _create_tracker(TrackingContext(self.pipeline))

    @classmethod
    def open(
        cls,
        config: Config | Path | str | None = None,
        on_rebuild_progress: RebuildCallback = log_rebuild_progress,
    ) -> Self:
        if not isinstance(config, Config):
            config = load_config(None if config is None else Path(config))
        store = Store.open(config)
        try:
            return cls(config, store, on_rebuild_progress)
        except BaseException:
            store.close()
            raise

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def warm_up(self) -> None:
        """Compile and load everything that would otherwise delay the first visit. It changes no decision."""
        # Imported late, so that only callers that need low latency pay for loading the simulator.
        from kiosk.simulator import still

        pipeline = replace(self.pipeline, gallery=Gallery(self.gallery.extractor, self.gallery.fusions))
        # Matching compiles first. A concurrent enrolment starts with the geometry, so each process
        # then finds the other half in numba's cache.
        visibility = grid.get_frontal_visibility()
        blank_portrait = np.zeros((portrait.SIDE_PX, portrait.SIDE_PX, 3), np.uint8)
        reference_head = CanonicalFace(visibility, grid.get_reference_depth_mm(), visibility, blank_portrait)
        pipeline.gallery.enrol_face("reference head", reference_head)
        pipeline.gallery.search(reference_head)
        frame = still(0)
        for observation in pipeline.find_faces(frame):
            if observation.face:
                pipeline.gallery.enrol_face("warm-up", observation.face)
        tracker = _create_tracker(TrackingContext(pipeline))
        for time_s in 0.0, 0.1:
            tracker.track_frame(replace(frame, time_s=time_s))
        # A print, or a face without depth, takes the colour-only path.
        pipeline.identify(Frame(frame.color))

    def identify(self, frame: ImageInput, scores: bool = False) -> Decision:
        """Decide on the nearest person in one still. With `scores`, include each candidate's score."""
        self.refresh()
        decision = self.pipeline.identify(load_frame(frame))
        return self.policy.evaluate_decision(decision if scores else replace(decision, scores=None))

    def step(self, frame: Frame, now: datetime | None = None) -> list[TrackingResult]:
        """Process the next frame of a stream. Each visit gives one decision, under the policy at `now`."""
        return self._apply_policy(self.track_frame(frame), now)

    def finish(self, now: datetime | None = None) -> list[TrackingResult]:
        """Refuse the undecided visits of a stream that has ended or failed, under the policy at `now`."""
        return self._apply_policy(self.close_tracks(), now)

    def track_frame(self, frame: Frame) -> list[TrackingResult]:
        """Return the results of `step` before policy. Such a grant must not open a door."""
        self._synchronizer.apply_change_batch()
        return [self._redact_erased_person(result) for result in self.tracker.track_frame(frame)]

    def close_tracks(self) -> list[TrackingResult]:
        """Return the results of `finish` before policy."""
        return [self._redact_erased_person(result) for result in self.tracker.close_tracks()]

    def take_over_visits(self, previous: Recognizer) -> None:
        """Continue the stream that `previous` was processing. For another mode, close its tracks first."""
        if previous.config.mode is self.config.mode:
            self.tracker = previous.tracker
            self.tracker.replace_pipeline(self.pipeline)
        else:
            self.tracker = _create_tracker(replace(previous.tracker.context, pipeline=self.pipeline))

    @property
    def face_observations(self) -> Sequence[FaceObservation]:
        """The observations of `visible_tracks`."""
        return self.tracker.face_observations

    @property
    def visible_tracks(self) -> list[Track]:
        """The tracks in the last frame. At a door, the first is the person being served."""
        return self.tracker.visible_tracks

    def refresh(self) -> None:
        """Apply every pending change of the store to the gallery."""
        self._synchronizer.apply_all_changes()

    def match(self, face: CanonicalFace) -> Decision:
        """Identify `face` without liveness or policy. The outcome is always `denied`."""
        search = self.gallery.search(face)
        match = select_match(search.scores, search.threshold)
        return Decision(reason=match.reason, person=match.person, score=match.score, scores=search.scores)

    def add(self, person: str, faces: ImageInput | Iterable[ImageInput | CanonicalFace]) -> None:
        """Recognise `person` by the nearest face of each image, until this recogniser is closed.

        Nothing is stored. Policy uses the stored record of `person`, or else one with no group and no dates.
        """
        record = Person(person)
        images = [faces] if isinstance(faces, Frame | np.ndarray | str | PathLike) else faces
        for face in [self._find_face(image) for image in images]:
            self.gallery.enrol_face(record.id, face)
        if not self.store.people.get(record.id):
            self.policy.transient_people[record.id] = record

    def _find_face(self, image: ImageInput | CanonicalFace) -> CanonicalFace:
        if isinstance(image, CanonicalFace):
            return image
        observation = next(iter(self.pipeline.find_faces(load_frame(image))), None)
        if observation is None or observation.face is None:
            raise KioskError("no face was found in the image")
        if observation.rejection_reason:
            raise KioskError(f"the face in the image is not usable: {observation.rejection_reason}")
        return observation.face

    def _apply_policy(self, results: list[TrackingResult], now: datetime | None) -> list[TrackingResult]:
        return [
            self.policy.evaluate_decision(result, now) if isinstance(result, Decision) else result
            for result in results
        ]

    def _redact_erased_person(self, result: TrackingResult) -> TrackingResult:
        """Remove from a departure the id of a person who was erased during the visit."""
        if isinstance(result, Departure) and result.person and not self.policy.get_person(result.person):
            return replace(result, person=None)
        return result


def _create_tracker(context: TrackingContext) -> Tracker:
    return DoorTracker(context) if context.pipeline.settings.mode is Mode.DOOR else MonitorTracker(context)
