"""Time the sources: `python -m tools.benchmark_sources` from the project's root, on an idle machine.

The frames are simulated, and the camera is the SDK's software device.
"""

import os
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from PIL import Image

from kiosk import Frame
from kiosk.config.camera import CameraConfig
from kiosk.simulator import crowd, visit
from kiosk.sources import open_source
from kiosk.sources.camera import Camera
from kiosk.sources.manifest import read_manifest
from kiosk.sources.ros.mcap_writer import write_mcap
from kiosk.sources.stills import read_photo
from tests.support.realsense import SoftwareCamera
from tools.timing import measure_ms


def print_cpu_time(name: str, function: Callable[[], object], item_count: int = 1) -> None:
    print(f"{name:45}{measure_ms(function) / item_count:8.1f} ms of CPU")


def benchmark_files(directory: Path, frames: list[Frame]) -> None:
    mcap_file, photo_file, manifest = directory / "a.mcap", directory / "large.jpg", directory / "a.csv"
    write_mcap(directory / "warm-up.mcap", frames[:1])
    print_cpu_time("write a frame to MCAP", partial(write_mcap, mcap_file, frames), len(frames))
    bytes_per_second = mcap_file.stat().st_size / len(frames) * 30
    print(f"{'MCAP at 30 frames a second':45}{bytes_per_second / 1e6:8.1f} MB/s")
    Image.fromarray(frames[-1].color).resize((8000, 6000)).save(photo_file, quality=92)
    print_cpu_time("read a 48-megapixel JPEG", partial(read_photo, photo_file))
    manifest.write_text(
        "person,color\n" + "".join(f"staff-{index},{index}.jpg\n" for index in range(100_000))
    )
    print_cpu_time("read a manifest of 100,000 rows", partial(read_manifest, manifest))


def benchmark_recovery(directory: Path, frames: list[Frame]) -> None:
    device = SoftwareCamera(directory, frames, is_plugged=False)
    os.environ |= device.env
    faults = {
        "absent at start": device.unplug_device,
        "hung": device.suspend_process,
        "killed": device.kill_process,
        "unplugged": device.unplug_device,
    }
    with Camera(CameraConfig()) as camera:
        for name, inject_fault in faults.items():
            inject_fault()
            start_s = time.monotonic()
            while not camera.status.error_message:
                camera.read(0.01)
            if inject_fault == device.unplug_device:
                device.plug_device()
                start_s = time.monotonic()
            if not camera.read(30):
                raise SystemExit(camera.status.error_message)
            print(f"{f'recovery time: camera {name}':45}{time.monotonic() - start_s:8.1f} s")


def benchmark_simulator() -> None:
    for name, scene in ("a visit", visit(1)), ("a crowd of 8", crowd(range(8))):
        scene[0]  # The first frame builds and caches the meshes.
        print_cpu_time(f"simulate a frame of {name}", partial(deque, scene, 0), len(scene))


def main() -> None:
    frames = list(islice(open_source("sim:visit:1"), 20, 50))
    with tempfile.TemporaryDirectory() as directory:
        benchmark_files(Path(directory), frames)
        benchmark_simulator()
        benchmark_recovery(Path(directory), frames)


if __name__ == "__main__":
    main()
