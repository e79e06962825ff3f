"""The samples of an evaluation: the references that it enrols, and the attempts that it scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.sources.manifest import normalize_header, read_manifest

MAX_GROUP_COUNT = 100


class Role(StrEnum):
    REFERENCE = "reference"
    PROBE = "probe"
    STRANGER = "stranger"
    ATTACK = "attack"


@dataclass(frozen=True, slots=True)
class Sample:
    role: Role
    person: str  # may be empty for a stranger or an attack
    file: str
    load_frame: Callable[[], Frame]
    has_depth: bool = False
    group: str = ""  # for an attack, its kind


@dataclass(frozen=True, slots=True)
class EvaluationProtocol:
    references: Sequence[Sample]
    attempts: Sequence[Sample]
    warnings: Sequence[str] = ()

    @property
    def people(self) -> list[str]:
        return list(dict.fromkeys(sample.person for sample in self.references))

    @property
    def true_indices(self) -> NDArray[np.intp]:
        """The index in `people` of each probe's person, and -1 for other attempts."""
        indices = {person: index for index, person in enumerate(self.people)}
        return np.array(
            [indices[sample.person] if sample.role is Role.PROBE else -1 for sample in self.attempts]
        )

    @property
    def has_depth(self) -> bool:
        return all(
            any(sample.has_depth for sample in samples) for samples in (self.references, self.attempts)
        )


def read_protocol(
    reference_manifest: Path,
    probe_manifest: Path,
    stranger_manifest: Path | None = None,
    attack_manifest: Path | None = None,
    group_column: str | None = None,
) -> EvaluationProtocol:
    references = _read_samples(reference_manifest, Role.REFERENCE)
    enrolled_people = {sample.person for sample in references}
    attempts, warnings = _read_samples(probe_manifest, Role.PROBE, group_column), []
    if unenrolled_probes := [sample for sample in attempts if sample.person not in enrolled_people]:
        if len(unenrolled_probes) == len(attempts):
            raise KioskError(f"{probe_manifest}: names no person who is in {reference_manifest}")
        warnings.append(
            f"{len(unenrolled_probes)} of the probes, such as {unenrolled_probes[0].person!r}, "
            "name a person who is not enrolled; they count as strangers"
        )
        attempts = [
            sample if sample.person in enrolled_people else replace(sample, role=Role.STRANGER)
            for sample in attempts
        ]
    if shared_paths := _resolve_paths(reference_manifest, references) & _resolve_paths(
        probe_manifest, attempts
    ):
        warnings.append(f"{len(shared_paths)} of the probes are also references, which inflates the accuracy")
    if group_column and not any(sample.group for sample in attempts):
        raise KioskError(f"{probe_manifest}: has no {group_column!r} column to group by")
    if stranger_manifest:
        strangers = _read_samples(stranger_manifest, Role.STRANGER, group_column)
        if enrolled := next((sample for sample in strangers if sample.person in enrolled_people), None):
            raise KioskError(f"{stranger_manifest}: {enrolled.person!r} is enrolled, so is not a stranger")
        attempts += strangers
    if attack_manifest:
        attacks = _read_samples(attack_manifest, Role.ATTACK, "kind")
        attempts += [replace(sample, group=sample.group or "unnamed") for sample in attacks]
    return EvaluationProtocol(references, attempts, warnings)


def _read_samples(manifest: Path, role: Role, group_column: str | None = None) -> list[Sample]:
    requires_person, column = role in (Role.REFERENCE, Role.PROBE), normalize_header(group_column or "group")
    rows = read_manifest(manifest, require_person=requires_person)
    if requires_person and (row := next((row for row in rows if not row.person), None)):
        raise KioskError(
            f"{manifest}, line {row.line_number}: the person of {row.fields['color']!r} is empty"
        )
    if role is not Role.REFERENCE and len({row.fields.get(column) for row in rows}) > MAX_GROUP_COUNT:
        raise KioskError(f"{manifest}: the {column!r} column exceeds the limit of {MAX_GROUP_COUNT} values")
    return [
        Sample(
            role,
            row.person,
            row.fields["color"],
            row.load_frame,
            has_depth=bool(row.fields.get("depth")),
            group=row.fields.get(column, ""),
        )
        for row in rows
    ]


def _resolve_paths(manifest: Path, samples: Sequence[Sample]) -> set[Path]:
    directory = (manifest if manifest.is_dir() else manifest.parent).resolve()
    return {directory / sample.file for sample in samples}
