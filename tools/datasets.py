"""The public face sets as labelled faces, split into the people who are fitted on and those held out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np

from kiosk.evaluation.framing import CropFraming
from kiosk.evaluation.protocol import Sample, read_protocol
from kiosk.face.canonical import CanonicalFace
from kiosk.face.detector import Detector
from kiosk.face.finder import find_faces
from kiosk.features.network import NetworkExtractor
from kiosk.frames import Frame
from kiosk.sources.manifest import ManifestRow, read_manifest

# FairFace has no identities, and about 3 pairs in 10,000 of a group are one person twice. Each pair above
# this similarity loses one face. That also removes true look-alikes above it, so the tail is a little short.
_MIN_REPEAT_SIMILARITY = 0.5
_MAX_FRONTAL_TURN_DEG = 15


@dataclass(frozen=True, slots=True)
class LabelledFace:
    person: str
    face: CanonicalFace
    group: str  # the demographic group, or the direction of the light
    is_frontal: bool


def read_rows(directory: Path, *manifest_names: str) -> list[ManifestRow]:
    return [row for name in manifest_names for row in read_manifest(directory / f"{name}.csv")]


def select_half(rows: Sequence[ManifestRow], *, is_held_out: bool) -> list[ManifestRow]:
    """Return the rows of every second person. A row without a person counts as one."""
    people = set(list(dict.fromkeys(map(get_person, rows)))[is_held_out::2])
    return [row for row in rows if get_person(row) in people]


def get_person(row: ManifestRow) -> str:
    return row.person or row.fields["color"]


def find_usable_faces(
    rows: Iterable[ManifestRow], detector: Detector, *, with_depth: bool
) -> list[LabelledFace]:
    """Return the faces that pass the quality checks and, `with_depth`, were registered."""
    return [
        LabelledFace(
            get_person(row),
            observation.face,
            row.fields.get("group", ""),
            observation.pose is None or observation.pose.turn_deg < _MAX_FRONTAL_TURN_DEG,
        )
        for row in rows
        for frame in [row.load_frame()]
        for observation in find_faces(frame if with_depth else Frame(frame.color), detector)
        if observation.face
        and not observation.rejection_reason
        and (observation.pose is not None) == with_depth
    ]


@cache
def align_yaleb_crops(directory: Path) -> list[LabelledFace]:
    """Return every crop as `kiosk evaluate --cropped` aligns it, grouped by the direction of its light."""
    protocol = read_protocol(directory / "enroll.csv", directory / "probes.csv", None)
    framing = CropFraming.from_references(protocol.references)
    return [
        LabelledFace(sample.person, face, Path(sample.file).stem, is_frontal=True)
        for sample in (*protocol.references, *protocol.attempts)
        if (face := framing.analyze_crop(sample.load_frame().color).face)
    ]


def remove_repeats(faces: Sequence[LabelledFace], network: NetworkExtractor) -> list[LabelledFace]:
    embeddings = np.array([network.extract_probe(each.face) for each in faces])
    is_repeat = (
        np.triu(network.compute_similarities(embeddings, embeddings), 1) > _MIN_REPEAT_SIMILARITY
    ).any(0)
    return [face for face, is_excluded in zip(faces, is_repeat, strict=True) if not is_excluded]


def split_by_group[T: (LabelledFace, Sample)](faces: Iterable[T]) -> dict[str, list[T]]:
    ordered_faces = sorted(faces, key=lambda face: face.group)
    return {group: list(members) for group, members in groupby(ordered_faces, lambda face: face.group)}
