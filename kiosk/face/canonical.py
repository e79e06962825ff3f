"""The canonical face: the only input of the feature extractors, and the only image data in the store."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.face.grid import COLUMNS, ROWS, Plane

_VERSION = 1
_HEADER = struct.Struct("<BI")  # format version, size of the compressed planes


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class CanonicalFace:
    """The first three fields are planes on the canonical grid, with occluded cells inpainted."""

    intensity: Plane
    depth_mm: Plane | None  # None for a photo without depth
    visibility: Plane  # 0 for an inpainted cell, 1 for a cell that faces the camera
    portrait: NDArray[np.uint8]  # an upright RGB crop of the head, not frontalised

    def to_bytes(self) -> bytes:
        planes = [self.intensity, self.visibility] + ([] if self.depth_mm is None else [self.depth_mm])
        compressed = zlib.compress(np.array(planes, "<f2").tobytes())
        _, jpeg = cv2.imencode(".jpg", self.portrait[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 97])
        return _HEADER.pack(_VERSION, len(compressed)) + compressed + jpeg.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> CanonicalFace:
        version, compressed_size = _HEADER.unpack_from(data)
        if version != _VERSION:
            raise KioskError(f"a stored face has format version {version}, which needs a newer kiosk")
        compressed, jpeg = data[_HEADER.size :][:compressed_size], data[_HEADER.size + compressed_size :]
        planes = (
            np.frombuffer(zlib.decompress(compressed), "<f2").reshape(-1, ROWS, COLUMNS).astype(np.float32)
        )
        portrait = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB), np.uint8)
        return cls(planes[0], planes[2] if len(planes) > 2 else None, planes[1], portrait)


def average_faces(faces: Sequence[CanonicalFace]) -> CanonicalFace:
    """Average one person's `faces` to reduce sensor noise, weighting each cell by its visibility."""
    newest = faces[-1]
    if len(faces) == 1:
        return newest
    visibility = np.array([face.visibility for face in faces])
    weights = visibility**2 + np.float32(0.01)
    weights /= weights.sum(0)
    depths = [face.depth_mm for face in faces if face.depth_mm is not None]
    return replace(
        newest,
        intensity=(weights * [face.intensity for face in faces]).sum(0, dtype=np.float32),
        depth_mm=(weights * depths).sum(0, dtype=np.float32) if len(depths) == len(faces) else None,
        visibility=(weights * visibility).sum(0),
    )
