"""APCER by kind of simulated print, and BPCER by group and range: `python -m tools.liveness_figures DATA`.

A print counts as granted whenever it passes liveness for the printed person, whether or not it would match.
Each cell is a count and its one-sided 95% upper bound. The bound assumes independent trials, so it is too low
for real faces, which are several shots of few people.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import binomtest

from kiosk.config.schema import RecognitionConfig
from kiosk.decisions import Decision, Liveness, Outcome, Reason
from kiosk.face.relief import Relief
from kiosk.frames import Frame, Intrinsics
from kiosk.liveness import LivenessEvidence, assess_liveness
from kiosk.pipeline import Pipeline, create_pipeline
from kiosk.simulator import FPS, Attack, Scene, Sensor
from kiosk.simulator.attacks import build_print
from kiosk.simulator.people import Figure
from kiosk.simulator.portrait import extract_portrait
from kiosk.simulator.scenes import create_sway_trajectory
from kiosk.sources.manifest import ManifestRow, read_manifest
from kiosk.visits.accumulator import MIN_FRAME_COUNT
from kiosk.visits.context import TrackingContext
from kiosk.visits.door import DoorTracker
from tests.support.models import load_models
from tests.support.scenes import create_visit_scene

CAMERA = Intrinsics(320, 352, 613, 613, 160, 184)  # the centre of a D435's colour image
FIRST_SEED = 20_000  # the limits were chosen on other seeds
VISIT_RANGES_M, PRINT_RANGES_M = (0.6, 0.9, 1.3), (0.5, 0.7, 0.9, 1.3)
NOISE_LEVELS_PX = (0.03, 0.08, Sensor().disparity_noise_px)
RECORDED_FOCAL_PX, RECORDED_BASELINE_MM = 390, 50
VISIT_DURATION_S = 2.7
ENROLMENTS = ("depth", "photo")

type Victim = tuple[Frame, Sequence[Relief]]
type Table = defaultdict[str, defaultdict[str, list[bool]]]  # the trials of each row and column


def create_table() -> Table:
    return defaultdict(lambda: defaultdict(list))


def print_table(title: str, table: Table) -> None:
    columns = list(next(iter(table.values())))
    print(f"\n| {title} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, row in table.items():
        print(f"| {name} | {' | '.join(format_rate(row[column]) for column in columns)} |", flush=True)


def format_rate(trials: Sequence[bool]) -> str:
    bound = binomtest(sum(trials), len(trials), alternative="less").proportion_ci().high
    return f"{sum(trials)}/{len(trials)} ({100 * bound:.2g}%)".replace("1e+02", "100")


def create_enrolled_pipelines(references: Sequence[ManifestRow]) -> dict[str, Pipeline]:
    """Return a pipeline for each of ENROLMENTS."""
    pipelines = {name: create_pipeline(RecognitionConfig(), load_models()) for name in ENROLMENTS}
    for row, (name, pipeline) in product(references, pipelines.items()):
        frame = row.load_frame()
        face = pipeline.find_faces(frame if name == "depth" else Frame(frame.color))[0].face
        pipeline.gallery.enrol_face(row.person, face)
    return pipelines


def add_recorded_error(frames: Iterable[Frame], errors_px: np.ndarray, seed: int) -> Iterator[Frame]:
    """Add another window of a real D435's disparity error to each of `frames`."""
    rng, scale = np.random.default_rng(seed), RECORDED_FOCAL_PX / CAMERA.fx
    for frame in frames:
        transform = np.array([[scale, 0, rng.uniform(0, 400)], [0, scale, rng.uniform(0, 670)]])
        error_px = cv2.warpAffine(
            rng.choice([-1, 1]) * errors_px[rng.integers(len(errors_px))].astype(np.float64),
            transform,
            (CAMERA.width, CAMERA.height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REFLECT,
        )
        depth_mm = frame.depth * (1 + error_px * frame.depth / (RECORDED_FOCAL_PX * RECORDED_BASELINE_MM))
        yield replace(frame, depth=np.rint(depth_mm).astype(np.uint16))


def decide_visit(
    pipeline: Pipeline, still: Frame, range_m: float, data_directory: Path, seed: int
) -> Decision:
    """Decide on a visit that shows the surface of `still` at `range_m`, with a real D435's error."""
    scene = create_visit_scene(still, stay_s=VISIT_DURATION_S, distance_m=range_m, seed=seed)
    errors_px = np.load(data_directory / "realsense" / "wall_disparity_error.npy")
    frames = add_recorded_error(scene.seen_by(CAMERA, Sensor(disparity_noise_px=0)), errors_px, seed)
    tracker = DoorTracker(TrackingContext(pipeline))
    results = (result for frame in frames for result in tracker.track_frame(frame))
    return next((result for result in results if isinstance(result, Decision)), Decision())


def add_decisions(table: Table, name: str, decisions: dict[str, Decision]) -> None:
    table[name]["called spoof"].append(any(each.reason is Reason.SPOOF for each in decisions.values()))
    for enrolment, decision in decisions.items():
        table[name][f"not live, {enrolment}"].append(decision.liveness is not Liveness.LIVE)
    for enrolment, decision in decisions.items():
        table[name][f"not granted, {enrolment}"].append(decision.outcome is not Outcome.GRANTED)


def measure_bpcer(data_directory: Path, set_name: str, pipelines: dict[str, Pipeline], table: Table) -> None:
    """Add a set's frontal stills, and visits of two facex stills a person or of every tenth other still."""
    rows = read_manifest(data_directory / set_name / "probes.csv")
    for index, row in enumerate(row for row in rows if row.fields["near_frontal"] == "1"):
        group, frame = f"{set_name} {row.fields.get('sex', '')}".strip(), row.load_frame()
        add_decisions(
            table, f"{group}, stills", {name: each.identify(frame) for name, each in pipelines.items()}
        )
        if index % 5 not in (2, 3) if set_name == "facex" else index % 10:
            continue
        for range_m in VISIT_RANGES_M:
            decisions = {
                name: decide_visit(pipeline, frame, range_m, data_directory, index)
                for name, pipeline in pipelines.items()
            }
            add_decisions(table, f"{group}, visits at {range_m} m", decisions)


def assess_attack(pipeline: Pipeline, frames: Sequence[Frame], reliefs: Sequence[Relief]) -> dict[str, bool]:
    """Return whether a still passes, or whether enough frames of a visit do, and whether it is a spoof."""
    evidence, results = LivenessEvidence(), defaultdict(list)
    for frame in frames:
        faces = [face for face in pipeline.find_faces(frame) if not face.rejection_reason]
        if faces:
            evidence = evidence.add_frame(pipeline.measure_depth(faces[0]))
            for name, references in zip(ENROLMENTS, (reliefs, ()), strict=True):
                results[name].append(assess_liveness(evidence, references).liveness)
    min_count = min(len(frames), MIN_FRAME_COUNT)
    outcome = {f"granted, {name}": results[name].count(Liveness.LIVE) >= min_count for name in ENROLMENTS}
    return outcome | {"not called spoof": results["photo"][-1:] != [Liveness.SPOOF]}


def measure_apcer(victims: Sequence[Victim], pipeline: Pipeline, scale: float) -> Table:
    """Print random `victims`. The wearer of a wrapped print is the previous one in the list."""
    table, frames = create_table(), [frame for frame, _ in victims]
    get_portrait = cache(lambda index: extract_portrait(frames[index]))
    plans = [(kind, 2000 if kind is Attack.WRAPPED else 150, 1) for kind in Attack]
    plans += [(kind, 60 if kind is Attack.WRAPPED else 12, FPS) for kind in (Attack.CRUMPLED, Attack.WRAPPED)]
    for kind, count, frame_count in plans:
        for seed in range(FIRST_SEED, FIRST_SEED + max(1, round(scale * count))):
            rng = np.random.default_rng([seed, frame_count])
            index = int(rng.integers(len(frames)))
            meshes, pose = build_print(get_portrait(index), kind, rng, frames[index - 1])
            reliefs = victims[index][1]
            is_held_still = kind is not Attack.WRAPPED and frame_count == 1
            for range_m in PRINT_RANGES_M if is_held_still else [PRINT_RANGES_M[seed // 3 % 3]]:
                trajectory = create_sway_trajectory(replace(pose, distance_m=range_m), [seed], 0.4)
                scene = Scene.from_layout(frame_count / FPS, _create_layout(meshes, trajectory))
                scene = scene.seen_by(CAMERA, Sensor(NOISE_LEVELS_PX[seed % 3]), seed)
                for column, result in assess_attack(pipeline, scene, reliefs).items():
                    table[f"{kind}, {'stills' if frame_count == 1 else 'visits'}"][column].append(result)
    return table


def _create_layout(meshes, trajectory):
    return lambda time_s: [(Figure(meshes, [], is_prelit=True), trajectory(time_s))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", choices=["apcer", "bpcer"])
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of attacks")
    arguments = parser.parse_args()
    bpcer, victims = create_table(), []
    for set_name, repeat_count in ("facex", 5), ("rap3df", 1):
        references = list(read_manifest(arguments.data_directory / set_name / "enroll.csv"))
        pipelines = create_enrolled_pipelines(references)
        gallery = pipelines["depth"].gallery
        victims += [(row.load_frame(), gallery.get_reliefs(row.person)) for row in references] * repeat_count
        if arguments.only != "apcer":
            measure_bpcer(arguments.data_directory, set_name, pipelines, bpcer)
    if bpcer:
        print_table("real faces (BPCER)", dict(sorted(bpcer.items())))
    if arguments.only != "bpcer":
        print_table("simulated prints (APCER)", measure_apcer(victims, pipelines["depth"], arguments.scale))


if __name__ == "__main__":
    main()
