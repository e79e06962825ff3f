"""False accepts beside false rejects, by group and gallery size: parts of tools.compare_accuracy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from kiosk.cli.output import print_table
from kiosk.config.schema import RecognitionConfig
from kiosk.enrolment.candidates import RefusalError, select_face_in_still
from kiosk.enrolment.identity import DUPLICATE_STRANGER_RATE
from kiosk.evaluation.bounds import compute_rate
from kiosk.evaluation.framing import CropFraming
from kiosk.evaluation.protocol import Role, Sample, read_protocol
from kiosk.face.canonical import CanonicalFace
from kiosk.face.detector import Detector
from kiosk.face.observation import FaceObservation
from kiosk.frames import Frame
from kiosk.models import Models
from kiosk.pipeline import create_pipeline
from tools import datasets

type Trial = tuple[Sequence[Sample], Sequence[Sample]]  # references and probes
DEFAULT_RATE = RecognitionConfig().stranger_rate


class System(Protocol):
    def has_face(self, sample: Sample) -> bool: ...

    def name_probes(
        self, references: Sequence[Sample], probes: Sequence[Sample], rate: float
    ) -> list[str | None]:
        """Return the person whom each probe is accepted as. A peer has one threshold, whatever `rate`."""


@dataclass
class KioskSystem(System):
    models: Models | None
    framing: CropFraming | None = None
    _observations: dict[Sample, FaceObservation | None] = field(default_factory=dict)
    _references: dict[Sample, CanonicalFace | None] = field(default_factory=dict)

    def has_face(self, sample: Sample) -> bool:
        return bool((observation := self._observe_face(sample)) and observation.face)

    def name_probes(
        self, references: Sequence[Sample], probes: Sequence[Sample], rate: float
    ) -> list[str | None]:
        pipeline = create_pipeline(RecognitionConfig(stranger_rate=rate), self.models)
        for sample in references:
            if sample not in self._references:
                self._references[sample] = self._select_reference(sample, pipeline.detector)
            if face := self._references[sample]:
                pipeline.gallery.enrol_face(sample.person, face)
        observations = map(self._observe_face, probes)
        return [pipeline.decide_still(each and pipeline.analyze_face(each)).person for each in observations]

    def _select_reference(self, sample: Sample, detector: Detector) -> CanonicalFace | None:
        """Return None for a still that `kiosk enroll` refuses."""
        if self.framing:
            observation = self._observe_face(sample)
            return observation.face if observation and not observation.rejection_reason else None
        try:
            return select_face_in_still(sample.load_frame(), detector)
        except RefusalError:
            return None

    def _observe_face(self, sample: Sample) -> FaceObservation | None:
        if sample not in self._observations:
            frame = sample.load_frame()
            self._observations[sample] = (
                self.framing.analyze_crop(frame.color)
                if self.framing
                else next(iter(create_pipeline(RecognitionConfig(), self.models).find_faces(frame)), None)
            )
        return self._observations[sample]


def compare_on_fairface(data_directory: Path, systems: Mapping[str, System]) -> None:
    """Use the half that was not fitted on. FairFace has no second photos, so it gives no false rejects."""
    rows = datasets.select_half(datasets.read_rows(data_directory / "fairface", "faces"), is_held_out=True)
    samples = [_create_sample(row, "group") for row in rows]
    groups = datasets.split_by_group(samples)
    _print_rates(
        "fairface: no face found",
        {
            group: [
                _format_rate([not system.has_face(s) for s in members], members)
                for system in systems.values()
            ]
            for group, members in groups.items()
        },
        systems,
    )
    for size, gallery_count in (1, 6), (10, 3), (100, 2):
        trials = {
            group: list(_draw_trials(members, size, gallery_count)) for group, members in groups.items()
        }
        _print_trials(f"fairface: {size} of one group enrolled, stranger_rate 0.05", trials, systems, 0.05)
    mixed = sorted(samples, key=lambda sample: sample.file[::-1])
    for name, system in systems.items():
        names = dict(zip(mixed[1000:], system.name_probes(mixed[:1000], mixed[1000:], 0.05), strict=True))
        rates = {
            group: [_format_rate([names[sample] is not None for sample in members], members)]
            for group, members in datasets.split_by_group(names).items()
        }
        _print_rates(
            "fairface: 1,000 of all groups enrolled, stranger_rate 0.05: strangers named", rates, [name]
        )


def compare_on_facex(data_directory: Path, systems: Mapping[str, System]) -> None:
    """Enrol every subset of 1, 3 and 5 people. Staff are tried near-frontal, and strangers in every pose."""
    reference_rows, rows = (
        datasets.read_rows(data_directory / "facex", name) for name in ("enroll", "probes")
    )
    references = [_create_sample(row, "sex") for row in reference_rows]
    is_near_frontal = {_create_sample(row, "sex"): row.fields["near_frontal"] == "1" for row in rows}
    trials = {
        f"{sex}, {size} enrolled": [
            (subset, [s for s in members if is_near_frontal[s] or all(s.person != r.person for r in subset)])
            for subset in combinations(references, size)
        ]
        for sex, members in datasets.split_by_group(is_near_frontal).items()
        for size in (1, 3, 5)
    }
    _print_trials("facex", trials, systems)


def compare_in_one_light(data_directory: Path, models: Models) -> None:
    """Enrol one yaleb person from one crop. The strangers are lit from the same direction."""
    directory = data_directory / "yaleb"
    protocol = read_protocol(directory / "enroll.csv", directory / "probes.csv", None)
    lights = datasets.split_by_group(
        replace(s, group=Path(s.file).stem) for s in protocol.references
    ).values()
    trials = [
        (
            [reference],
            [s for s in members if s is not reference]
            + [s for s in following if s.person == reference.person],
        )
        for members, following in zip(lights, [*lights][1:] + [*lights][:1], strict=True)
        for reference in members
    ]
    framing = CropFraming.from_references(protocol.references)
    systems = {"kiosk": KioskSystem(models, framing), "no models": KioskSystem(None, framing)}
    _print_trials("yaleb, one light", {"1 enrolled": trials}, systems)


def compare_on_lfw(data_directory: Path, systems: Mapping[str, System]) -> None:
    directory = data_directory / "lfw-colour"
    protocol = read_protocol(*(directory / f"{name}.csv" for name in ("enroll", "probes", "strangers")))
    references, probes = protocol.references, protocol.attempts
    trials = {
        f"{len(references)} enrolled": [(references, probes)],
        "250 enrolled": [(references[:250], probes[:250])],
        "250 enrolled, probes tilted 30 degrees": [(references[:250], [*map(_tilt_sample, probes[:250])])],
        "10 enrolled": [(references[i : i + 10], probes[i : i + 20]) for i in range(0, 250, 10)],
        "1 enrolled": [(references[i : i + 1], probes[i : i + 4]) for i in range(250)],
    }
    _print_trials("lfw-colour", trials, systems)
    duplicates = {"200 offered under a second id; named means refused": [(references, probes[:200])]}
    _print_trials("lfw-colour", duplicates, {"kiosk": systems["kiosk"]}, DUPLICATE_STRANGER_RATE)


def _create_sample(row: datasets.ManifestRow, group_column: str) -> Sample:
    return Sample(
        Role.PROBE,
        datasets.get_person(row),
        row.fields["color"],
        row.load_frame,
        group=row.fields[group_column],
    )


def _tilt_sample(sample: Sample) -> Sample:
    def load_frame() -> Frame:
        color = sample.load_frame().color
        matrix = cv2.getRotationMatrix2D((color.shape[1] / 2, color.shape[0] / 2), 30, 1)
        return Frame(cv2.warpAffine(color, matrix, color.shape[1::-1]))

    return replace(sample, load_frame=load_frame)


def _draw_trials(samples: Sequence[Sample], size: int, gallery_count: int) -> Iterator[Trial]:
    for start in range(0, gallery_count * size, size):
        rotated = [*samples[start:], *samples[:start]]
        yield rotated[:size], rotated[size : size + 100]


def _print_trials(
    title: str,
    trials: Mapping[str, Sequence[Trial]],
    systems: Mapping[str, System],
    rate: float = DEFAULT_RATE,
) -> None:
    rows: dict[str, list[str]] = {}
    for label, group_trials in trials.items():
        for system in systems.values():
            results: dict[bool, list[tuple[bool, Sample]]] = {True: [], False: []}
            for references, probes in group_trials:
                enrolled = {sample.person for sample in references}
                for probe, name in zip(probes, system.name_probes(references, probes, rate), strict=True):
                    is_staff = probe.person in enrolled
                    results[is_staff].append((name == probe.person if is_staff else name is not None, probe))
            for is_staff, pairs in results.items():
                if pairs:
                    row = rows.setdefault(f"{label}: {'staff' if is_staff else 'strangers'} named", [])
                    row.append(_format_rate(*zip(*pairs, strict=True)))
    _print_rates(title, rows, systems)


def _format_rate(hits: Sequence[bool], samples: Sequence[Sample]) -> str:
    person_ids = np.unique([sample.person or sample.file for sample in samples], return_inverse=True)[1]
    rate = compute_rate(np.array(hits), person_ids)
    return f"{rate.count}/{rate.total}: {rate}"


def _print_rates(title: str, rows: Mapping[str, Sequence[str]], system_names: Iterable[str]) -> None:
    print_table([title, *system_names], [[label, *cells] for label, cells in rows.items()])
    print(flush=True)
