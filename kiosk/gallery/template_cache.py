"""The templates of stored faces, of which only the most recently used are in memory."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from kiosk.face.canonical import CanonicalFace
from kiosk.features.extractor import Features
from kiosk.features.templates import TemplateExtractor, Templates, deserialize_templates
from kiosk.store.faces import FaceRepository

MAX_CACHED_FACE_COUNT = 2000  # about 50 kB each

type _Layout = tuple[tuple[str, tuple[int, ...], str], ...]  # each array's name, shape and dtype


class TemplateCache:
    def __init__(self, faces: FaceRepository, extractor: TemplateExtractor) -> None:
        self._faces, self._extractor = faces, extractor
        self._templates: OrderedDict[int, Templates] = OrderedDict()  # by face id, least recently used first

    def load_stored(self, face_id: int) -> Templates | None:
        """Return the templates that the store has cached for this extractor, if any."""
        data = self._faces.get_templates(face_id).get(self._extractor.tag)
        return deserialize_templates(data) if data else None

    def extract_stored(self, face_id: int) -> Templates | None:
        """Return new templates of the stored face, or None if it was deleted."""
        data = self._faces.get_data(face_id)
        return self._extractor.extract_reference(CanonicalFace.from_bytes(data)) if data else None

    def add_templates(self, face_id: int, templates: Templates) -> Templates:
        """Return a view of `templates` that reads them from the store again once they were evicted."""
        self._insert_templates(face_id, templates)
        layout = tuple((name, array.shape, array.dtype.str) for name, array in templates.items())
        return _TemplateView(self, face_id, _create_placeholder(layout))

    def remove_templates(self, face_id: int) -> None:
        self._templates.pop(face_id, None)

    def get_templates(self, face_id: int) -> Templates | None:
        templates = self._templates.get(face_id) or self.load_stored(face_id) or self.extract_stored(face_id)
        if templates:
            self._insert_templates(face_id, templates)
        return templates

    def _insert_templates(self, face_id: int, templates: Templates) -> None:
        self._templates[face_id] = templates
        self._templates.move_to_end(face_id)
        if len(self._templates) > MAX_CACHED_FACE_COUNT:
            self._templates.popitem(last=False)


@dataclass(frozen=True, slots=True, eq=False)
class _TemplateView(Mapping[str, Features]):
    cache: TemplateCache
    face_id: int
    placeholder: Templates  # stands in for a face that was deleted since the gallery last read the changes

    def __getitem__(self, name: str) -> Features:
        return (self.cache.get_templates(self.face_id) or self.placeholder)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.placeholder)

    def __len__(self) -> int:
        return len(self.placeholder)


@cache
def _create_placeholder(layout: _Layout) -> Templates:
    """Return constant templates, which match no face."""
    return {name: np.ones(shape, dtype) for name, shape, dtype in layout}
