"""Compare kiosk with its peers, and ablate its parts: `python -m tools.compare_accuracy DATA [PART...]`.

The models are read from the directory `models` beside DATA. face_recognition takes most of the time.
"""

import argparse
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kiosk.cli.output import print_table, track_progress
from kiosk.config.schema import RecognitionConfig
from kiosk.daemon.setup import limit_thread_pools
from kiosk.evaluation.catalogue import PaperScheme, select_schemes
from kiosk.evaluation.experiment import Experiment
from kiosk.evaluation.metrics import Trials
from kiosk.evaluation.protocol import EvaluationProtocol, Role, Sample, read_protocol
from kiosk.features.schemes import TERMS
from kiosk.frames import Frame
from kiosk.gallery.fusion import Fusion
from kiosk.gallery.gallery import Gallery
from kiosk.models import Models
from kiosk.pipeline import Pipeline, create_pipeline
from tools import datasets, open_set, peers
from tools.memoisation import memoise_network

# Metric names by column header. A leading "-" selects the complement of the metric.
_RANK1_COLUMNS = {"rank-1": "rank1"}
_ERROR_COLUMNS = {"wrong at rank 1": "-rank1", "missed at FMR 1e-3": "-recognised_at_fmr_0.001"}
_DOOR_COLUMNS = {"named": "named", "granted": "granted", "named as another": "misnamed"}


@dataclass(frozen=True)
class Comparison:
    data_directory: Path
    models: Models
    peers: Mapping[str, peers.EmbeddingPeer]

    def compare_on_rap3df(self) -> None:
        protocol = self._read_dataset("rap3df", "near_frontal")
        rows = {}
        for name, models in ("kiosk", self.models), ("no models", None):
            pipelines = {name: create_pipeline(RecognitionConfig(), models)}
            rows |= _run_experiment(Experiment(protocol, models), pipelines)
        rows |= {name: peer.run_protocol(protocol) for name, peer in self.peers.items()}
        _print_metrics("rap3df, all probes", _ERROR_COLUMNS, rows)
        _print_metrics("rap3df, near-frontal probes", _DOOR_COLUMNS, rows, group="1")
        held_out = set(protocol.people[1::2])
        attempts = [replace(sample, group=str(sample.person in held_out)) for sample in protocol.attempts]
        rows = {name: replace(trials, attempts=attempts) for name, trials in rows.items()}
        _print_metrics("rap3df, the held-out people's probes", _ERROR_COLUMNS, rows, group="True")

    def compare_on_crops(self) -> None:
        for name in ("orl", "yaleb"):
            protocol = self._read_dataset(name)
            schemes = select_schemes(["hmm2d", "paper-hmm"], is_cropped=True, has_depth=False)
            rows = _run_experiment(Experiment(protocol, is_cropped=True), schemes)
            rows |= {peer: peers.run_opencv_recogniser(peer, protocol) for peer in peers.OPENCV_FACTORIES}
            _print_metrics(name, _RANK1_COLUMNS, rows)

    def run_paper_hmm(self) -> None:
        """On facex's frontal pose, three expressions of each person are enrolled and three are probes."""
        rows = datasets.read_rows(self.data_directory / "facex", "enroll", "probes")
        references, probes = (
            [
                Sample(role, row.person, row.fields["color"], row.load_frame, has_depth=True)
                for row in rows
                if row.fields["pose"] == "4" and row.fields["expression"] in expressions
            ]
            for role, expressions in ((Role.REFERENCE, "012"), (Role.PROBE, "345"))
        )
        schemes = select_schemes(
            ["paper-hmm:intensity", "paper-hmm:depth", "paper-hmm"], is_cropped=False, has_depth=True
        )
        trials = _run_experiment(Experiment(EvaluationProtocol(references, probes), self.models), schemes)
        _print_metrics("facex, frontal", _RANK1_COLUMNS, trials)

    def run_ablation(self) -> None:
        """Each variant sets some shares of the shipped profile to 0. These figures need no threshold."""
        omitted_terms = {
            "everything": (),
            "no 2DHMM": ("hmm2d", "hmm2d-depth"),
            "depth for the pose alone": ("gradients-depth", "hmm2d-depth"),
            "the network alone": TERMS,
        }
        for name in "rap3df", "facex", "yaleb":
            protocol = self._read_dataset(name)
            pipelines = {label: self._create_variant(terms) for label, terms in omitted_terms.items()}
            rows = _run_experiment(Experiment(protocol, self.models, is_cropped=name == "yaleb"), pipelines)
            if protocol.has_depth:
                references, probes = (
                    [*map(_remove_depth, s)] for s in (protocol.references, protocol.attempts)
                )
                experiment = Experiment(EvaluationProtocol(references, probes), self.models)
                rows |= _run_experiment(experiment, {"no depth at all": self._create_variant(())})
            # facex has too few pairs for a false match rate of 1e-3.
            columns = {"wrong at rank 1": "-rank1", "missed at FMR 1e-2": "-recognised_at_fmr_0.01"}
            _print_metrics(f"ablation on {name}", columns if name == "facex" else _ERROR_COLUMNS, rows)

    def _create_variant(self, omitted_terms: Collection[str]) -> Pipeline:
        pipeline = create_pipeline(RecognitionConfig(), self.models)
        fusions = {
            name: _omit_terms(fusion, omitted_terms) for name, fusion in pipeline.gallery.fusions.items()
        }
        return replace(pipeline, gallery=Gallery(pipeline.gallery.extractor, fusions))

    def create_systems(self) -> dict[str, open_set.System]:
        return {"kiosk": open_set.KioskSystem(self.models), **self.peers}

    def _read_dataset(self, name: str, group_column: str | None = None) -> EvaluationProtocol:
        directory = self.data_directory / name
        return read_protocol(directory / "enroll.csv", directory / "probes.csv", None, None, group_column)


def _omit_terms(fusion: Fusion, terms: Collection[str]) -> Fusion:
    weights = {name: weight for name, weight in fusion.weights.items() if name not in terms}
    return fusion.model_copy(update={"weights": weights} if weights else {"network_share": 1.0})


def _remove_depth(sample: Sample) -> Sample:
    return replace(sample, load_frame=lambda: Frame(sample.load_frame().color))


def _run_experiment(
    experiment: Experiment, schemes: Mapping[str, Pipeline | PaperScheme]
) -> dict[str, Trials]:
    results = replace(experiment, track_progress=track_progress).run_schemes(schemes)
    return {result.scheme: result.trials for result in results}


def _print_metrics(
    title: str, columns: Mapping[str, str], rows: Mapping[str, Trials], group: str | None = None
) -> None:
    table_rows = []
    for name, trials in rows.items():
        metrics = trials.compute_metrics(group)
        rates = [metrics[key[1:]].complement if key[0] == "-" else metrics[key] for key in columns.values()]
        table_rows.append([name, *(f"{rate.count}/{rate.total}: {rate}" for rate in rates)])
    print_table([title, *columns], table_rows)
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help="rap3df lfw fairface facex light crops paper-hmm ablation")
    parser.add_argument("--no-dlib", action="store_true", help="omit face_recognition")
    arguments = parser.parse_args()
    limit_thread_pools()
    data_directory = arguments.data.resolve()
    models_directory = data_directory.parent / "models"
    peer_systems = {"plain cosine": peers.create_stock_peer(models_directory)}
    if not arguments.no_dlib:
        peer_systems["face_recognition"] = peers.create_face_recognition_peer()
    comparison = Comparison(data_directory, memoise_network(Models.load(models_directory)), peer_systems)
    facex_systems = comparison.create_systems() | {"no models": open_set.KioskSystem(None)}
    parts = {
        "rap3df": comparison.compare_on_rap3df,
        "lfw": lambda: open_set.compare_on_lfw(data_directory, comparison.create_systems()),
        "fairface": lambda: open_set.compare_on_fairface(data_directory, comparison.create_systems()),
        "facex": partial(open_set.compare_on_facex, data_directory, facex_systems),
        "light": partial(open_set.compare_in_one_light, data_directory, comparison.models),
        "crops": comparison.compare_on_crops,
        "paper-hmm": comparison.run_paper_hmm,
        "ablation": comparison.run_ablation,
    }
    for run_part in [parts[name] for name in arguments.parts or parts]:
        run_part()
    print(
        "Brackets hold 95% confidence bounds. docs/accuracy.md says which people the profile was fitted on."
    )


if __name__ == "__main__":
    main()
