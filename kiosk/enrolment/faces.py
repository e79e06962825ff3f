"""Extracts the faces of a batch on every core, then accepts or refuses them in order."""

import os
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING

from kiosk.enrolment.plan import FaceOptions, RefusalError, RequestItem
from kiosk.errors import KioskError
from kiosk.store import MAX_FACES_PER_PERSON, NewFace, Store

if TYPE_CHECKING:
    from kiosk.enrolment.identity import IdentityChecker, TemplatesByTag
    from kiosk.face.canonical import CanonicalFace
    from kiosk.features.templates import Templates
    from kiosk.recognizer import Recognizer

_DIRECTORY_REFERENCE_COUNT = 3  # each face of a directory is compared with this many of the others
# A face that fails a quality check scores low for its own person too, so only a far lower score counts.
_MIN_UNUSABLE_FACE_SCORE = 0.0


@dataclass(frozen=True, slots=True)
class ExtractedFace:
    probe: Templates
    record: NewFace


@dataclass(frozen=True, slots=True)
class Extraction:
    """The new faces of one `RequestItem`."""

    faces: Sequence[ExtractedFace] = ()
    refusal: RefusalError | None = None
    origin: str = ""  # of its photo, if that was decoded
    unusable_probe: Templates | None = None  # of a face that failed a quality check


@dataclass(slots=True)
class FaceSelection:
    """The faces accepted for one person, with each item's outcome."""

    faces: list[NewFace] = field(default_factory=list)
    outcomes: list[int | RefusalError] = field(default_factory=list)  # a face count for each item
    replaces_faces: bool = False
    is_new_holder: bool = False


class FacePlanner:
    """Loads the recogniser at the first new face, so that a list without one needs no model or gallery."""

    def __init__(
        self, store: Store, create_recognizer: Callable[[], Recognizer], options: FaceOptions
    ) -> None:
        self._store = store
        self._create_recognizer = create_recognizer
        self._options = options
        self._recognizer: Recognizer | None = None
        self._recognizer_lock = threading.Lock()
        self._replaced_ids: set[str] = set()
        self._unused_keys = count(-1, -1)  # a stored face's key is positive
        self._pending_keys: list[int] = []

    def is_replacing(self, person_id: str) -> bool:
        """Return whether the person's next faces replace the stored ones: only the first accepted do."""
        return self._options.replace and person_id not in self._replaced_ids

    def get_retained_origins(self, person_id: str) -> Collection[str]:
        return () if self.is_replacing(person_id) else set(self._store.faces.get_origins(person_id).values())

    def extract_faces(self, jobs: Iterable[tuple[str, RequestItem]]) -> Generator[Extraction]:
        """Yield the extraction of each (person id, item) in order. Close the iterator to cancel the rest."""
        worker_count = os.process_cpu_count() or 1
        with ThreadPoolExecutor(worker_count) as executor:
            # The origins are read as each job is submitted, which is before the person's faces are selected.
            submissions = ((item, self.get_retained_origins(person_id)) for person_id, item in jobs)
            yield from executor.map(
                lambda job: self._extract_item(*job), submissions, buffersize=4 * worker_count
            )

    def select_faces(
        self,
        person_id: str,
        items: Sequence[RequestItem],
        extractions: Sequence[Extraction],
        *,
        is_renamed: bool,
    ) -> FaceSelection:
        """Check each item's faces against the gallery, and against the faces selected before them."""
        selection = FaceSelection(outcomes=[extraction.refusal or 0 for extraction in extractions])
        if not any(extraction.faces for extraction in extractions):
            return selection
        self._get_recognizer()  # It caches any stored templates that are missing.
        stored_ids = list(self._store.faces.get_origins(person_id))
        stored_templates = [self._store.faces.get_templates(face_id) for face_id in stored_ids]
        is_replacing = self.is_replacing(person_id)
        references: list[TemplatesByTag] = [] if is_replacing else list(stored_templates)
        pairs = list(zip(items, extractions, strict=True))
        is_mixed = self._are_several_people([e for item, e in pairs if item.is_from_directory])
        origins: set[str] = set()
        for index, (item, extraction) in enumerate(pairs):
            if not (faces := [face for face in extraction.faces if face.record.origin not in origins]):
                continue
            try:
                if is_mixed and item.is_from_directory:
                    raise RefusalError(
                        "several_people",
                        f"the photos of {person_id} do not all match each other, so none is enrolled;"
                        " remove other people's, or if it is one person, use --allow-different",
                    )
                self._check_faces(person_id, faces, references, is_renamed)
            except RefusalError as refusal:
                selection.outcomes[index] = refusal
                continue
            if is_replacing and not selection.faces:
                selection.replaces_faces = True
                selection.is_new_holder = self._is_other_person(faces, stored_templates)
                self._replaced_ids.add(person_id)
                self._remove_from_gallery(stored_ids)
            for face in faces:
                self._add_to_gallery(person_id, face.record)
                selection.faces.append(face.record)
                references.append(face.record.templates)
                origins.add(face.record.origin)
            selection.outcomes[index] = len(faces)
        return selection

    def discard_pending_faces(self) -> None:
        """Remove the selected faces from the gallery. It loads those that were written from the store."""
        self._remove_from_gallery(self._pending_keys)
        self._pending_keys.clear()

    def _get_recognizer(self) -> Recognizer:
        with self._recognizer_lock:
            self._recognizer = self._recognizer or self._create_recognizer()
            return self._recognizer

    @cached_property
    def _identity_checker(self) -> IdentityChecker:
        from kiosk.enrolment.identity import IdentityChecker

        return IdentityChecker(
            self._get_recognizer(),
            allow_similar=self._options.allow_similar,
            allow_different=self._options.allow_different,
        )

    def _extract_item(self, item: RequestItem, retained_origins: Collection[str]) -> Extraction:
        from kiosk.enrolment.candidates import (
            Candidate,
            UnusableFaceError,
            compute_origin,
            select_face_in_still,
        )

        candidates, origin = item.candidates, ""
        if item.photo:
            try:
                frame = item.photo.load_frame()
            except KioskError as error:
                return Extraction(refusal=RefusalError("unreadable", str(error)))
            if (origin := compute_origin(frame)) not in retained_origins:
                try:
                    candidates = [
                        Candidate(
                            select_face_in_still(frame, self._get_recognizer().pipeline.detector), origin
                        )
                    ]
                except UnusableFaceError as error:
                    probe = self._get_recognizer().gallery.extractor.extract_probe(error.face)
                    return Extraction(refusal=RefusalError(error.reason, str(error)), unusable_probe=probe)
                except RefusalError as refusal:
                    # The traceback would keep the frame in memory for the rest of the batch.
                    return Extraction(refusal=refusal.with_traceback(None))
        faces = [
            self._extract_templates(face, face_origin)
            for face_origin, face in {candidate.origin: candidate.face for candidate in candidates}.items()
            if face_origin not in retained_origins
        ]
        return Extraction(faces, origin=origin)

    def _extract_templates(self, face: CanonicalFace, origin: str) -> ExtractedFace:
        from kiosk.face.canonical import CanonicalFace
        from kiosk.features.templates import serialize_templates

        extractor, data = self._get_recognizer().gallery.extractor, face.to_bytes()
        # Serialisation is lossy. Extract from the stored form, so that a rebuilt template is identical.
        reference, probe = extractor.extract_reference_and_probe(CanonicalFace.from_bytes(data))
        return ExtractedFace(probe, NewFace(data, {extractor.tag: serialize_templates(reference)}, origin))

    def _check_faces(
        self,
        person_id: str,
        faces: Sequence[ExtractedFace],
        references: Sequence[TemplatesByTag],
        is_renamed: bool,
    ) -> None:
        if len(references) + len(faces) > MAX_FACES_PER_PERSON:
            raise RefusalError(
                "not_stored",
                f"at most {MAX_FACES_PER_PERSON} faces are stored per person;"
                " use --replace to delete the existing ones",
            )
        probes = [face.probe for face in faces]
        self._identity_checker.check_identity(person_id, probes, references, is_renamed=is_renamed)

    def _is_other_person(self, faces: Sequence[ExtractedFace], references: Sequence[TemplatesByTag]) -> bool:
        if self._options.allow_different or not references:
            return False
        return not any(self._identity_checker.is_same_person(face.probe, references) for face in faces)

    def _are_several_people(self, extractions: Sequence[Extraction]) -> bool:
        """Return whether any face differs from at least half of its references.

        A vote, unlike a chain of matches, does not join two people through one false match.
        """
        faces = [face for extraction in extractions for face in extraction.faces]
        if self._options.allow_different or not faces:
            return False
        for face in faces:
            others = [other for other in faces[: _DIRECTORY_REFERENCE_COUNT + 1] if other is not face]
            votes = [
                self._is_other_person([face], [other.record.templates])
                for other in others[:_DIRECTORY_REFERENCE_COUNT]
            ]
            if votes and 2 * sum(votes) >= len(votes):
                return True
        references = [face.record.templates for face in faces[:_DIRECTORY_REFERENCE_COUNT]]
        return any(
            self._identity_checker.compute_score(extraction.unusable_probe, references)
            < _MIN_UNUSABLE_FACE_SCORE
            for extraction in extractions
            if extraction.unusable_probe
        )

    def _add_to_gallery(self, person_id: str, face: NewFace) -> None:
        from kiosk.features.templates import deserialize_templates

        gallery = self._get_recognizer().gallery
        self._pending_keys.append(key := next(self._unused_keys))
        gallery.add(key, person_id, deserialize_templates(face.templates[gallery.extractor.tag]))

    def _remove_from_gallery(self, keys: Iterable[int]) -> None:
        for key in keys:
            if key in (gallery := self._get_recognizer().gallery):
                gallery.remove(key)
