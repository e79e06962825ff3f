"""Keep the gallery in memory equal to the faces in the store."""

import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

import structlog

from kiosk.features.templates import serialize_templates
from kiosk.gallery.gallery import Gallery
from kiosk.gallery.template_cache import TemplateCache
from kiosk.store import Store, StoreError

PROGRESS_INTERVAL_S = 2.0
_MAX_FACES_PER_FRAME = 8
_WRITE_BATCH_SIZE = 256

type RebuildCallback = Callable[[int, int], None]  # the numbers of loaded and of all faces
type _SerializedTemplates = dict[int, dict[str, bytes]]  # by face id, then by extractor tag


def log_rebuild_progress(loaded_count: int, face_count: int) -> None:
    with suppress(OSError):  # the log may be on a full disk
        structlog.get_logger().info("rebuilding templates", progress=f"{loaded_count}/{face_count} faces")


class GallerySynchronizer:
    """Writes to the store only during construction, to cache the templates that it had to extract."""

    def __init__(self, store: Store, gallery: Gallery, on_rebuild_progress: RebuildCallback) -> None:
        """While templates are extracted, call `on_rebuild_progress` every `PROGRESS_INTERVAL_S`."""
        self._faces = store.faces
        self._gallery = gallery
        self._cache = TemplateCache(store.faces, gallery.extractor)
        self._revision = 0
        self._pending_faces: OrderedDict[int, str] = OrderedDict()  # face id to person
        self._read_changes()
        face_count, last_report_s = len(self._pending_faces), time.monotonic()
        extracted: _SerializedTemplates = {}
        while self._pending_faces:
            extracted |= self._load_next_face()
            if extracted and time.monotonic() - last_report_s >= PROGRESS_INTERVAL_S:
                on_rebuild_progress(face_count - len(self._pending_faces), face_count)
                last_report_s = time.monotonic()
            if extracted and (len(extracted) == _WRITE_BATCH_SIZE or not self._pending_faces):
                # Templates are only a cache, so a full disk must not prevent startup.
                with suppress(StoreError):
                    self._faces.delete_templates(keep_tags=[gallery.extractor.tag])
                    self._faces.cache_templates(extracted)
                extracted = {}

    def apply_all_changes(self) -> None:
        self._read_changes()
        while self._pending_faces:
            self._load_next_face()

    def apply_change_batch(self) -> None:
        """Apply every removal, and as many additions as fit into one frame's time."""
        self._read_changes()
        for _ in range(min(len(self._pending_faces), _MAX_FACES_PER_FRAME)):
            if self._load_next_face():  # Extracting one face's templates takes a whole frame's time.
                return

    def _read_changes(self) -> None:
        changes = self._faces.get_changes(self._revision)
        self._revision = changes.revision
        self._pending_faces.update(changes.added)
        for face_id in changes.removed:
            self._pending_faces.pop(face_id, None)
            if face_id in self._gallery:
                self._gallery.remove(face_id)
                self._cache.remove_templates(face_id)

    def _load_next_face(self) -> _SerializedTemplates:
        """Add the oldest pending face, unless it was just erased. Return any newly extracted templates."""
        face_id, person = next(iter(self._pending_faces.items()))
        templates, extracted = self._cache.load_stored(face_id), {}
        if templates is None and (templates := self._cache.extract_stored(face_id)):
            extracted[face_id] = {self._gallery.extractor.tag: serialize_templates(templates)}
        if templates:
            self._gallery.add(face_id, person, self._cache.add_templates(face_id, templates))
        del self._pending_faces[face_id]
        return extracted
