"""Fit the calibration profiles that ship with kiosk: `python -m tools.calibrate DATA MODELS [SCHEME...]`.

They contain only the means, standard deviations and tails of impostor scores, and no biometric data.
"""

import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kiosk.calibration.fitting import Population, fit_fusion
from kiosk.calibration.profile import SHIPPED_PROFILE_DIRECTORY, CalibrationProfile
from kiosk.calibration.sample import ScoreSample
from kiosk.daemon.setup import limit_thread_pools
from kiosk.features.schemes import SCHEMES, get_scheme
from kiosk.features.templates import TemplateExtractor
from kiosk.gallery.fusion import Fusion
from kiosk.models import Models
from kiosk.pipeline import create_detector
from tools import datasets
from tools.datasets import LabelledFace, find_usable_faces, read_rows
from tools.memoisation import memoise_network

# Without depth for pose normalisation, the extractors on the canonical grid add little to the network.
NETWORK_SHARES = {"depth": 0.85, "mixed": 0.9, "photo": 0.97}
_MAX_GALLERY_SIZE = 1000


class Populations(NamedTuple):
    """The arguments of `fit_fusion` for one pairing."""

    main: ScoreSample
    others: Sequence[Population]
    adverse: Sequence[Population]


def score_faces(
    extractor: TemplateExtractor, references: Sequence[LabelledFace], probes: Sequence[LabelledFace]
) -> ScoreSample:
    labelled_references, labelled_probes = (
        [(f.person, f.face) for f in faces] for faces in (references, probes)
    )
    return ScoreSample.from_faces(extractor, labelled_references, labelled_probes)


def score_groups(extractor: TemplateExtractor, faces: Sequence[LabelledFace]) -> Population:
    return [score_faces(extractor, group, group) for group in datasets.split_by_group(faces).values()]


@cache
def load_rgbd_faces(directory: Path, models: Models | None, with_depth: bool) -> list[LabelledFace]:
    rows = read_rows(directory, "enroll", "probes")
    if models and directory.name == "rap3df":
        rows = datasets.select_half(rows, is_held_out=False)
    detector = create_detector(models)
    # A photo has no measured pose, so the photos are facex's frontal pose and rap3df's enrolment stills.
    rows = [r for r in rows if with_depth or r.fields.get("pose") == "4" or "near_frontal" not in r.fields]
    return find_usable_faces(rows, detector, with_depth=with_depth)


@cache
def load_lfw_faces(directory: Path, *manifest_names: str) -> list[LabelledFace]:
    return find_usable_faces(read_rows(directory, *manifest_names), create_detector(None), with_depth=False)


def score_rgbd_set(extractor: TemplateExtractor, directory: Path, pairing: str) -> ScoreSample:
    """Frontal pairs have the highest impostor scores, so the references are probes too."""
    references = load_rgbd_faces(directory, extractor.models, pairing == "depth")
    probes = load_rgbd_faces(directory, extractor.models, pairing != "photo")
    return score_faces(extractor, [face for face in references if face.is_frontal], probes)


def score_populations(extractor: TemplateExtractor, data_directory: Path) -> dict[str, Populations]:
    """Photos also bound the pairings with depth, whose own sets have few people and few groups."""
    facex = {name: [score_rgbd_set(extractor, data_directory / "facex", name)] for name in NETWORK_SHARES}
    rap3df = {name: score_rgbd_set(extractor, data_directory / "rap3df", name) for name in ("depth", "mixed")}
    if not (network := extractor.network):
        lfw = data_directory / "lfw"
        photos = score_faces(
            extractor, load_lfw_faces(lfw, "enroll"), load_lfw_faces(lfw, "probes", "strangers")
        )
        same_light = score_groups(extractor, datasets.align_yaleb_crops(data_directory / "yaleb"))
        return {
            "photo": Populations(photos, [], [facex["photo"], same_light]),
            "mixed": Populations(rap3df["mixed"], [[photos]], [facex["mixed"]]),
            "depth": Populations(rap3df["depth"], [], [facex["depth"]]),
        }
    rows = datasets.select_half(read_rows(data_directory / "fairface", "faces"), is_held_out=False)
    faces = find_usable_faces(rows, create_detector(extractor.models), with_depth=False)
    faces = sorted(
        datasets.remove_repeats(faces, network), key=lambda face: face.person[::-1]
    )  # mix the groups
    photos = score_faces(extractor, faces[:_MAX_GALLERY_SIZE], faces[_MAX_GALLERY_SIZE:])
    groups = score_groups(extractor, faces)
    return {
        "photo": Populations(photos, [groups], [facex["photo"]]),
        "mixed": Populations(photos, [groups, [rap3df["mixed"]]], [facex["mixed"]]),
        # A face with depth has a wide margin, so the stricter tail of a uniform group extends to any size.
        "depth": Populations(rap3df["depth"], [groups], [facex["depth"]]),
    }


def fit_pairings(extractor: TemplateExtractor, data_directory: Path) -> dict[str, Fusion]:
    suffix = "+network" if extractor.network else ""
    return {
        name + suffix: fit_fusion(extractor.term_weights, NETWORK_SHARES[name], *populations)
        for name, populations in score_populations(extractor, data_directory).items()
    }


def main(data_directory: Path, models_directory: Path, scheme_names: list[str]) -> None:
    limit_thread_pools()
    for scheme in map(get_scheme, scheme_names or SCHEMES):
        pairings = fit_pairings(TemplateExtractor(scheme), data_directory)
        if scheme.network_weights:
            models = memoise_network(Models.load(models_directory))
            pairings |= fit_pairings(TemplateExtractor(scheme, models), data_directory)
        text = CalibrationProfile(scheme=scheme.name, pairings=pairings).model_dump_json(indent=1)
        (SHIPPED_PROFILE_DIRECTORY / f"{scheme.name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
