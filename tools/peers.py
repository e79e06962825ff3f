"""Run the alternative libraries on an evaluation protocol, so that the same metrics apply to all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from kiosk.decisions import Decision
from kiosk.evaluation.metrics import Scores, Trials
from kiosk.evaluation.protocol import EvaluationProtocol, Sample, read_protocol
from tools import dlib_worker
from tools.stock_pipeline import MIN_COSINE, StockPipeline

# Located and not imported: its import needs pkg_resources.
DLIB_MODEL_DIRECTORY = Path(
    distribution("face-recognition-models").locate_file("face_recognition_models/models")
)
TOLERANCE = 0.6  # face_recognition's default
OPENCV_FACTORIES: dict[str, Callable[[], Any]] = {
    "OpenCV Eigenfaces": cv2.face.EigenFaceRecognizer.create,
    "OpenCV Fisherfaces": cv2.face.FisherFaceRecognizer.create,
    "OpenCV LBPH": cv2.face.LBPHFaceRecognizer.create,
}


@dataclass
class EmbeddingPeer:
    """Accepts the nearest reference within `max_distance`. It implements `tools.open_set.System`."""

    embed_image: Callable[[NDArray[np.uint8]], NDArray[np.floating] | None]
    max_distance: float
    _embeddings: dict[Sample, NDArray[np.floating] | None] = field(default_factory=dict)

    def has_face(self, sample: Sample) -> bool:
        return self._embed_sample(sample) is not None

    def name_probes(
        self, references: Sequence[Sample], probes: Sequence[Sample], rate: float
    ) -> list[str | None]:
        return [
            decision.person for decision in self._decide_probes(EvaluationProtocol(references, probes))[1]
        ]

    def run_protocol(self, protocol: EvaluationProtocol) -> Trials:
        return Trials(protocol.attempts, protocol.true_indices, *self._decide_probes(protocol))

    def _decide_probes(self, protocol: EvaluationProtocol) -> tuple[Scores, list[Decision]]:
        references, probes = (
            [*map(self._embed_sample, each)] for each in (protocol.references, protocol.attempts)
        )
        rows, columns = (
            [i for i, vector in enumerate(each) if vector is not None] for each in (probes, references)
        )
        distances = np.full((len(probes), len(references)), np.nan)
        if rows and columns:
            distances[np.ix_(rows, columns)] = cdist(
                [probes[i] for i in rows], [references[i] for i in columns]
            )
        scores, people = _reduce_by_person(protocol, distances), protocol.people
        return scores, [
            Decision(person=people[row.argmax()] if -row.max() <= self.max_distance else None)
            for row in scores
        ]

    def _embed_sample(self, sample: Sample) -> NDArray[np.floating] | None:
        if sample not in self._embeddings:
            self._embeddings[sample] = self.embed_image(sample.load_frame().color)
        return self._embeddings[sample]


def create_face_recognition_peer() -> EmbeddingPeer:
    """Return face_recognition's defaults: dlib's HOG detector upsampled once, five landmarks, and one jitter.

    Two deviations favour it: if it finds no face it retries upsampled twice, and of several faces it uses
    the one nearest the centre, which is the subject in these data sets.
    """
    detector, landmark_predictor, network = dlib_worker.load_dlib_models(DLIB_MODEL_DIRECTORY)

    def embed_image(color: NDArray[np.uint8]) -> NDArray[np.float64] | None:
        if not (boxes := detector(color, 1) or detector(color, 2)):
            return None
        y, x = np.array(color.shape[:2]) / 2
        box = min(boxes, key=lambda box: np.hypot(box.center().x - x, box.center().y - y))
        return np.array(network.compute_face_descriptor(color, landmark_predictor(color, box), 1))

    return EmbeddingPeer(embed_image, TOLERANCE)


def create_stock_peer(models_directory: Path) -> EmbeddingPeer:
    return EmbeddingPeer(StockPipeline(models_directory).embed_image, math.sqrt(2 - 2 * MIN_COSINE))


def measure_rank1_error_rate(dataset_directory: Path) -> float:
    """Return face_recognition's rank-1 error rate on `enroll.csv` and `probes.csv`. No face is an error."""
    protocol = read_protocol(dataset_directory / "enroll.csv", dataset_directory / "probes.csv")
    return create_face_recognition_peer().run_protocol(protocol).compute_metrics()["rank1"].complement.value


def run_opencv_recogniser(name: str, protocol: EvaluationProtocol) -> Trials:
    """Run one of `OPENCV_FACTORIES` with its defaults, on crops of one size."""

    def load_grey(sample: Sample) -> cv2.typing.MatLike:
        return cv2.cvtColor(sample.load_frame().color, cv2.COLOR_RGB2GRAY)

    people, recogniser = protocol.people, OPENCV_FACTORIES[name]()
    labels = np.array([people.index(sample.person) for sample in protocol.references])
    recogniser.train([load_grey(sample) for sample in protocol.references], labels)
    distances = []
    for sample in protocol.attempts:
        collector = cv2.face.StandardCollector.create()
        recogniser.predict_collect(load_grey(sample), collector)
        distances.append([distance for _, distance in collector.getResults(False)])
    return Trials(protocol.attempts, protocol.true_indices, _reduce_by_person(protocol, distances))


def _reduce_by_person(protocol: EvaluationProtocol, distances: Sequence[Any]) -> Scores:
    """Return each person's best score. `distances` is attempts x references, NaN if either has no face."""
    people = {person: index for index, person in enumerate(protocol.people)}
    scores = np.full((len(people), len(distances)), -np.inf, np.float32)
    person_indices = [people[sample.person] for sample in protocol.references]
    np.fmax.at(scores, person_indices, -np.array(distances, np.float32).T)
    return scores.T
