"""Time kiosk and its peers, interleaved on one thread: `python -m tools.benchmark DATA --peer-python PYTHON`.

The faces are rap3df's real probes, rendered with the simulator's model of a D435 in front of a real room.
Times are CPU time. docs/speed.md describes how to install the peer.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kiosk import Decision, Frame, Recognizer
from kiosk.daemon.setup import limit_thread_pools
from kiosk.simulator import Scene
from tests.support.door import load_samples
from tests.support.models import MODEL_DIRECTORY
from tests.support.scenes import create_visit_scene
from tools.peers import DLIB_MODEL_DIRECTORY
from tools.real_room import load_real_room, replace_background
from tools.sites import create_enrolled_site, list_staff
from tools.stock_pipeline import StockPipeline
from tools.timing import measure_ms, profile_stages

GALLERY_SIZE, VISIT_S = 300, 3
STAGES = {
    "find heads in depth": [
        "kiosk.face.heads.CoarseDepthMap.__init__",
        "kiosk.face.heads.CoarseDepthMap.find_heads",
    ],
    "screen heads and search the colour": [
        "kiosk.face.finder._screen_head",
        "kiosk.face.finder.search_color",
    ],
    "nose and pose": ["kiosk.face.analyzer.crop_surface", "kiosk.face.analyzer.register_face"],
    "frontal view": ["kiosk.face.analyzer.compute_frontal_view", "kiosk.face.analyzer.build_canonical_face"],
    "landmarks": ["kiosk.face.yunet.YuNetDetector.detect_in_portrait"],
    "network": ["kiosk.features.network.NetworkExtractor.extract_probe"],
    "2DHMM's and other features": ["kiosk.features.templates.TemplateExtractor.extract_probe"],
    "compare and fuse": ["kiosk.gallery.gallery.Gallery.search"],
    "liveness": ["kiosk.pipeline.Pipeline.measure_depth", "kiosk.pipeline.Pipeline.add_liveness"],
    "the rest": ["kiosk.recognizer.Recognizer.identify"],
}

type ColorImage = NDArray[np.uint8]
type Peer = Callable[[ColorImage], dict[str, float]]  # milliseconds by stage; without a face, only "detector"


@contextmanager
def start_peer(python: str, upsampling: int, image_file: Path) -> Iterator[Peer]:
    script = Path(__file__).with_name("dlib_worker.py")
    command = list(map(str, [python, "-P", script, DLIB_MODEL_DIRECTORY, upsampling, GALLERY_SIZE]))
    env = os.environ | dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as worker:
        assert worker.stdout is not None
        read_line = worker.stdout.readline

        def time_image(color: ColorImage) -> dict[str, float]:
            np.save(image_file, color)
            print(image_file, file=worker.stdin, flush=True)
            return dict(json.loads(read_line()))

        print(f"dlib {read_line().strip()}, upsampling {upsampling}")
        yield time_image


def print_times(title: str, times_ms: dict[str, list[float]]) -> None:
    print(f"\n{title:<52}{'median':>9}{'95%':>9}{'mean':>9}")
    for name, times in times_ms.items():
        print(f"  {name:<50}{np.median(times):9.3f}{np.percentile(times, 95):9.3f}{np.mean(times):9.3f}")


def describe_processor() -> str:
    fields = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = re.findall(
        r"\b(?:avx2|avx512f|avx512_vnni|avx_vnni|asimd)\b", fields.get("flags") or fields["Features"]
    )
    return f"{fields.get('model name', 'unnamed processor')}, with {', '.join(flags)}"


def benchmark_frames(
    recognizer: Recognizer, frames: Sequence[Frame], rooms: Sequence[Frame], stock: StockPipeline, dlib: Peer
) -> float:
    """Count the frames in which kiosk and dlib both find the face. Return the stock pipeline's median."""
    totals_ms, stages_ms = defaultdict(list), defaultdict(list)
    for frame, room in zip(frames, cycle(rooms)):
        dlib_ms = dlib(frame.color)
        frame_ms = {
            "kiosk": measure_ms(partial(recognizer.identify, frame)),
            "stock pipeline": measure_ms(partial(stock.embed_image, frame.color)),
            "dlib": sum(dlib_ms.values()),
            "kiosk, empty room": measure_ms(partial(recognizer.identify, room)),
            "stock pipeline, empty room": measure_ms(partial(stock.embed_image, room.color)),
        }
        with profile_stages(STAGES) as stage_totals_ns:
            decision = recognizer.identify(frame)
        if decision.score is not None and "network" in dlib_ms:
            for name, time_ms in frame_ms.items():
                totals_ms[name].append(time_ms)
            for stage in STAGES:
                stages_ms[stage].append(stage_totals_ns[stage] / 1e6)
    print_times(f"{len(totals_ms['kiosk'])} of {len(frames)} frames (ms)", totals_ms)
    for slower, faster in (
        ("dlib", "kiosk"),
        ("stock pipeline", "kiosk"),
        ("stock pipeline", "kiosk, empty room"),
    ):
        print(f"  {slower} / {faster}: {np.median(totals_ms[slower]) / np.median(totals_ms[faster]):.2f}")
    print_times("kiosk's stages (ms)", stages_ms)
    return float(np.median(totals_ms["stock pipeline"]))


def benchmark_visits(
    recognizer: Recognizer, title: str, scenes: Sequence[Scene], rooms: Sequence[Frame], stock_frame_ms: float
) -> None:
    """Time `Recognizer.step`, which is the daemon's work on a frame, over every frame of each visit."""
    visit_ms, frame_counts, reasons = [], [], Counter[str]()
    for scene in scenes:
        recognizer.finish()
        frames = list(map(replace_background, scene, cycle(rooms)))
        results: list[Sequence[object]] = []
        visit_ms.append(measure_ms(partial(results.extend, map(recognizer.step, frames))))
        for frame_count, frame_results in enumerate(results, 1):
            for decision in (result for result in frame_results if isinstance(result, Decision)):
                frame_counts.append(frame_count)
                reasons[str(decision.reason)] += 1
    print_times(
        f"{len(scenes)} visits of {title}, {VISIT_S} s",
        {"ms": visit_ms, "frames to the decision": frame_counts},
    )
    print(f"  reasons: {dict(reasons)}")
    speedup = stock_frame_ms * len(scenes[0]) / np.median(visit_ms)
    print(f"  stock pipeline on every frame / kiosk: {speedup:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with rap3df, lfw and realsense")
    parser.add_argument("--peer-python", required=True, help="a Python that has conda-forge's dlib")
    parser.add_argument("--faces", type=int, default=128, help="the number of near-frontal probes")
    parser.add_argument(
        "--visits", type=int, default=24, help="the number of them that also stay for a visit"
    )
    arguments = parser.parse_args()
    limit_thread_pools()
    samples = [sample for sample in load_samples(arguments.data, "probes") if sample.is_near_frontal]
    samples, rooms = samples[: arguments.faces], load_real_room(arguments.data)
    distances_m = np.random.default_rng(0).uniform(0.6, 0.9, len(samples))
    scenes = [
        create_visit_scene(sample.frame, stay_s=VISIT_S, gap_s=0, distance_m=distance_m, seed=seed).seen_by(
            rooms[0].intrinsics
        )
        for seed, (sample, distance_m) in enumerate(zip(samples, distances_m, strict=True))
    ]
    staff = list_staff(arguments.data, GALLERY_SIZE)
    with (
        tempfile.TemporaryDirectory() as directory,
        Recognizer.open(create_enrolled_site(Path(directory, "site"), arguments.data, staff)) as recognizer,
        start_peer(arguments.peer_python, 0, Path(directory, "image.npy")) as dlib,
    ):
        print(f"{describe_processor()}; {len(recognizer.gallery)} enrolled")
        recognizer.warm_up()
        frames = [replace_background(scene[0], rooms[0]) for scene in scenes]
        stock_frame_ms = benchmark_frames(recognizer, frames, rooms, StockPipeline(MODEL_DIRECTORY), dlib)
        scenes = scenes[:: max(1, len(scenes) // arguments.visits)][: arguments.visits]
        benchmark_visits(recognizer, "staff", scenes, rooms, stock_frame_ms)
        for person in {sample.person for sample in samples}:
            recognizer.store.erase_person(person)
        recognizer.refresh()
        benchmark_visits(recognizer, "strangers", scenes, rooms, stock_frame_ms)


if __name__ == "__main__":
    main()
