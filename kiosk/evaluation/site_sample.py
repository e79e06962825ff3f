"""A site's labelled stills and recordings, grouped into visits. Each visit counts as one trial."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kiosk.decisions import Liveness
from kiosk.enrolment.candidates import compute_origin
from kiosk.errors import KioskError
from kiosk.face.canonical import CanonicalFace
from kiosk.face.observation import FaceObservation
from kiosk.frames import Frame
from kiosk.liveness import assess_face_liveness
from kiosk.pipeline import Pipeline
from kiosk.sources import ROS_SUFFIXES, VIDEO_SUFFIXES, is_recording_directory, open_source
from kiosk.sources.manifest import read_manifest
from kiosk.sources.stills import PHOTO_SUFFIXES

FACES_PER_VISIT = 3

type FrameReader = Callable[[], Iterable[Frame]]


@dataclass(frozen=True, slots=True)
class VisitInput:
    """The readers of all the files of one visit."""

    person: str
    readers: Sequence[FrameReader]


@dataclass(frozen=True, slots=True)
class LabelledVisit:
    person: str
    faces: Sequence[CanonicalFace]  # the most frontal first; either all have depth or none has

    @property
    def has_depth(self) -> bool:
        return self.faces[0].depth_mm is not None


def list_visit_inputs(path: Path) -> list[VisitInput]:
    """Return one visit for each file. Manifest rows with the same `person` and `visit` are one visit."""
    if path.is_dir():
        return [
            VisitInput(unicodedata.normalize("NFC", directory.name).strip(), [partial(_read_frames, entry)])
            for directory in sorted(path.glob("[!.]*/"))
            for entry in sorted(directory.glob("[!.]*"))
            if _is_recording(entry) or entry.suffix.lower() in PHOTO_SUFFIXES
        ]
    readers_by_visit: dict[tuple[str, str | int], list[FrameReader]] = {}
    for row in read_manifest(path, require_person=True):
        if not row.person:
            raise KioskError(
                f"{path}, line {row.line_number}: the person of {row.fields['color']!r} is empty"
            )
        file = path.parent / row.fields["color"].replace("\\", "/")
        reader = partial(_read_frames, file) if _is_recording(file) else partial(_read_still, row.load_frame)
        visit_key = row.person, row.fields.get("visit", "").casefold() or row.line_number
        readers_by_visit.setdefault(visit_key, []).append(reader)
    return [VisitInput(person, readers) for (person, _), readers in readers_by_visit.items()]


def load_usable_visits(inputs: Iterable[VisitInput], pipeline: Pipeline) -> list[LabelledVisit]:
    """Return the visits with a face that passes the quality checks and is no spoof. Skip duplicate frames."""
    visits, frame_digests = [], set()
    for visit_input in inputs:
        observations: list[FaceObservation] = []
        stride, frame_count = 1, 0
        for frame in (frame for read_frames in visit_input.readers for frame in read_frames()):
            nearest = next(iter(pipeline.find_faces(frame)), None)
            if not nearest or nearest.rejection_reason or assess_face_liveness(nearest) is Liveness.SPOOF:
                continue
            if (digest := compute_origin(frame)) not in frame_digests:
                frame_digests.add(digest)
                if frame_count % stride == 0:
                    observations.append(nearest)
                frame_count += 1
            if len(observations) > 8 * FACES_PER_VISIT:  # Decimate, to bound the memory of a long recording.
                observations, stride = observations[::2], 2 * stride
        if observations := [observation for observation in observations if observation.pose] or observations:
            selected = observations[:: max(1, len(observations) // FACES_PER_VISIT)][:FACES_PER_VISIT]
            selected.sort(key=lambda observation: observation.pose.turn_deg if observation.pose else 0)
            faces = [observation.face for observation in selected if observation.face]
            visits.append(LabelledVisit(visit_input.person, faces))
    return visits


def _is_recording(path: Path) -> bool:
    return path.suffix.lower() in {*ROS_SUFFIXES, *VIDEO_SUFFIXES} or is_recording_directory(path)


def _read_frames(path: Path) -> Iterator[Frame]:
    with open_source(path) as source:
        yield from source


def _read_still(load_frame: Callable[[], Frame]) -> list[Frame]:
    return [load_frame()]
