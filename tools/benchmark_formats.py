"""Time each recording format at two lengths, and streams at two sizes: `python -m tools.benchmark_formats`.

The frames are simulated. Each file is read in a new process, so that its peak memory is its own.
"""

import json
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2

from kiosk import Frame
from kiosk.simulator import visit
from kiosk.sources import open_source
from kiosk.sources.folder import write_folder
from kiosk.sources.ros.mcap_writer import write_mcap
from tests.support.ros_bags import write_bag
from tests.support.streams import ENCODED_PASSWORD, USER, Feed, serve_mjpeg, serve_rtsp
from tests.support.video import write_video

FRAME_COUNTS = 60, 600
STREAM_SIZES = (640, 480), (2048, 1536)
STREAM_DURATION_S = 3


def write_ros_bag(storage: str, path: Path, frames: Iterator[Frame]) -> None:
    with write_bag(path, storage) as bag:
        bag.write_frames(frames)


def write_open3d(path: Path, frames: Iterator[Frame]) -> None:
    write_folder(path, frames)
    camera = json.loads((path / "intrinsics.json").read_text())
    matrix = [camera["fx"], 0, 0, 0, camera["fy"], 0, camera["cx"], camera["cy"], 1]
    (path / "intrinsic.json").write_text(json.dumps(camera | {"intrinsic_matrix": matrix}))
    (path / "rgb.txt").unlink()


WRITERS: dict[str, Callable[[Path, Iterator[Frame]], object]] = {
    "h264.mp4": lambda path, frames: write_video(path, (frame.color for frame in frames), fps=30),
    "kiosk.mcap": write_mcap,
    "ros1.bag": partial(write_ros_bag, "ros1"),
    "ros2-db3": partial(write_ros_bag, "sqlite3"),
    "ros2-mcap": partial(write_ros_bag, "mcap"),
    "tum": write_folder,
    "open3d": write_open3d,
}


def measure_reading(path: Path) -> tuple[float, float]:
    """Return the CPU seconds to open and read `path`, without imports, and the peak resident megabytes."""
    cv2.setNumThreads(1)
    with open_source(path) as source:
        _ = next(iter(source)).depth
    start_s = time.process_time()
    for frame in open_source(path):
        _ = frame.depth  # Registration is lazy.
    peak_kb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return time.process_time() - start_s, peak_kb / 1024


def benchmark_files(frames: list[Frame]) -> None:
    for name, write_frames in WRITERS.items():
        for frame_count in FRAME_COUNTS:
            with (
                tempfile.TemporaryDirectory() as directory,
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
            ):
                path = Path(directory, name)
                write_frames(
                    path,
                    (
                        replace(frames[index % len(frames)], time_s=1 + index / 30)
                        for index in range(frame_count)
                    ),
                )
                cpu_s, peak_mb = executor.submit(measure_reading, path).result()
            print(f"{name:12}{frame_count:5} frames{cpu_s:7.2f} s of CPU{peak_mb:6.0f} MB")


def get_child_cpu_s() -> float:
    """Return the CPU time of the capture process, which is this process's newest child."""
    pid = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()[-1]
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def benchmark_streams(frames: list[Frame]) -> None:
    for size in STREAM_SIZES:
        images = [cv2.resize(frame.color, size) for frame in frames]
        for scheme in ("rtsp", "http"):
            feed, directory = (
                Feed(lambda index, images=images: images[index % len(images)]),
                tempfile.mkdtemp(),
            )
            with (
                serve_rtsp(feed, Path(directory)) if scheme == "rtsp" else serve_mjpeg(feed) as address,
                open_source(f"{scheme}://{USER}:{ENCODED_PASSWORD}@{address}/door") as source,
            ):
                source.read(30)
                start_s, start_cpu_s, frame_count = (
                    time.monotonic(),
                    get_child_cpu_s(),
                    -source.status.dropped_frame_count,
                )
                while time.monotonic() < start_s + STREAM_DURATION_S:
                    frame_count += bool(source.read(1))
                frame_count += source.status.dropped_frame_count
                cpu_ms = 1000 * (get_child_cpu_s() - start_cpu_s) / frame_count
            shutil.rmtree(directory)
            print(f"{scheme:12}{size[0]:5}x{size[1]:<6}{cpu_ms:7.1f} ms of the capture process's CPU a frame")


if __name__ == "__main__":
    scene = visit(1)
    simulated_frames = [scene[index] for index in range(20, 50)]
    benchmark_files(simulated_frames)
    benchmark_streams(simulated_frames)
