"""Recordings stored as directories of images, in the layout of the TUM RGB-D benchmark or of Open3D."""

import json
import math
import statistics
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import structlog

from kiosk.errors import KioskError
from kiosk.frames import Frame, Intrinsics
from kiosk.sources import open3d
from kiosk.sources.files import INTRINSICS_FILE, add_error_context, read_intrinsics, read_text
from kiosk.sources.pairing import pair_by_timestamp
from kiosk.sources.recording import MAX_GAP_S, Recording, UnreadableFrame
from kiosk.sources.stills import read_depth, read_rgbd_frame
from kiosk.sources.timeline import Timeline

MAX_SKEW_S = 0.02  # As in the benchmark's own tools; slightly over half a frame interval at 30 fps.
TIME_UNITS = {"nanoseconds": 1e9, "microseconds": 1e6, "milliseconds": 1e3}
SAMPLE_IMAGE_COUNT = 5
MIN_DISTANCE_M = 0.065  # No RealSense measures nearer.
MIN_SCENE_DEPTH_M = 0.35  # A head and its background extend beyond this.
MAX_NEAREST_DISTANCE_M = 10


def open_directory(directory: Path) -> Recording:
    """Validate the image lists now, and each image when it is read."""
    intrinsics: Intrinsics | None
    if (directory / "rgb.txt").exists() or not (color_directory := open3d.find_color_directory(directory)):
        pairs = _list_tum_pairs(directory)
        is_calibrated = any(depth for _, _, depth in pairs) or (directory / INTRINSICS_FILE).exists()
        intrinsics = read_intrinsics(directory) if is_calibrated else None
    else:
        intrinsics, fps = open3d.read_camera_file(directory)
        pairs = open3d.list_image_pairs(color_directory, fps)
    depth_paths = [depth for _, _, depth in pairs if depth]
    if intrinsics:
        _check_depth_unit(directory, depth_paths, intrinsics)

    def read_frames() -> Iterator[Frame | UnreadableFrame]:
        for time_s, color, depth in pairs:
            try:
                yield read_rgbd_frame(
                    directory / color, directory / depth if depth else None, intrinsics, time_s
                )
            except KioskError as error:
                yield UnreadableFrame(str(error), time_s)

    return Recording(str(directory), read_frames, has_depth=bool(depth_paths))


def write_folder(path: Path | str, frames: Iterable[Frame]) -> Path:
    """Write `frames`, with exact timestamps, to a directory that does not contain a recording yet."""
    directory = Path(path)
    with add_error_context(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for kind in ("rgb", "depth"):
            (directory / kind).mkdir(mode=0o700)
        intrinsics = None
        with (directory / "rgb.txt").open("x") as colors, (directory / "depth.txt").open("x") as depths:
            for index, frame in enumerate(frames):
                if frame.intrinsics and not intrinsics:
                    intrinsics = frame.intrinsics
                    (directory / INTRINSICS_FILE).write_text(json.dumps(asdict(intrinsics), default=float))
                if frame.intrinsics not in (None, intrinsics):
                    raise KioskError(f"frame {index} has different intrinsics; a recording has only one set")
                bgr = cv2.cvtColor(frame.color, cv2.COLOR_RGB2BGR)
                for kind, list_file, pixels in (("rgb", colors, bgr), ("depth", depths, frame.depth)):
                    if pixels is not None:
                        name = f"{kind}/{index:06}.png"
                        # OpenCV's PNGs are faster than Pillow's, both to write and to read.
                        (directory / name).write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
                        print(float(frame.time_s), name, file=list_file)
    return directory


def _check_depth_unit(directory: Path, depth_paths: list[str], intrinsics: Intrinsics) -> None:
    """Reject a depth unit that puts the whole scene at an implausible distance in every sampled image."""
    ranges_m = []
    for name in depth_paths[:: math.ceil(len(depth_paths) / SAMPLE_IMAGE_COUNT) or 1]:
        with suppress(KioskError):  # The frame is skipped when it is read.
            if (depth := read_depth(directory / name, intrinsics)).any():
                ranges_m.append(np.percentile(depth[depth > 0], (1, 99)) * intrinsics.depth_unit_m)
    if not ranges_m:
        return
    near_m, far_m = np.min(ranges_m), np.max(ranges_m)
    is_too_near = far_m < MIN_SCENE_DEPTH_M or (near_m < MIN_DISTANCE_M and far_m < 2 * MIN_SCENE_DEPTH_M)
    is_declared_range = intrinsics.min_range_m is not None and near_m > intrinsics.min_range_m / 2
    if (is_too_near and not is_declared_range) or near_m > MAX_NEAREST_DISTANCE_M:
        raise KioskError(
            f"{directory}: depth_unit_m is {intrinsics.depth_unit_m:g}, which is not plausible: "
            f"it puts the scene {near_m:.3g} to {far_m:.3g} m from the camera; for millimetres it is 0.001"
        )


def _list_tum_pairs(directory: Path) -> list[open3d.ImagePair]:
    colors = _read_image_list(directory / "rgb.txt")
    if not colors:
        raise KioskError(f"{directory / 'rgb.txt'}: lists no images")
    depths = _read_image_list(directory / "depth.txt") if (directory / "depth.txt").exists() else []
    units_per_second, timeline = (
        _detect_time_unit(directory / "rgb.txt", [time for time, _ in colors]),
        Timeline(directory),
    )
    repaired_colors, repaired_depths = (
        timeline.repair_timestamps((time / units_per_second, name) for time, name in entries)
        for entries in (colors, depths)
    )
    pairs = list(pair_by_timestamp(repaired_colors, repaired_depths, MAX_SKEW_S))
    if depths and not any(depth for _, _, depth in pairs):
        raise KioskError(
            f"{directory / 'depth.txt'}: no timestamp is within {MAX_SKEW_S} s of one in rgb.txt"
        )
    return pairs


def _detect_time_unit(path: Path, times: list[float]) -> float:
    """Return the units per second: 1, unless the timestamps can only be in a smaller unit."""
    intervals = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    interval = statistics.median_low(intervals or [math.inf])
    for name, units_per_second in TIME_UNITS.items():
        is_unix_time = 1e8 < times[0] / units_per_second < 1e11 and interval >= 1
        # A time-lapse in seconds has the same intervals as a video in milliseconds.
        is_video_rate = 1 / 300 < interval / units_per_second < 1 and name != "milliseconds"
        if is_unix_time or is_video_rate:
            structlog.get_logger().warning(
                f"the timestamps are in {name}; converting them to seconds", file=str(path)
            )
            return units_per_second
    if len(intervals) > 1 and interval > MAX_GAP_S:
        raise KioskError(
            f"{path}: the timestamps are {interval:g} apart; "
            f"they must be in seconds, and at most {MAX_GAP_S:g} apart"
        )
    return 1


def _read_image_list(path: Path) -> list[tuple[float, str]]:
    entries: list[tuple[float, str]] = []
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        try:
            seconds, name = line.split(maxsplit=1)
            time_s = float(seconds)
        except ValueError:
            time_s = math.nan
        if not math.isfinite(time_s):
            raise KioskError(f"{path}, line {line_number}: expected 'seconds path', not {line[:60]!r}")
        entries.append((time_s, name.replace("\\", "/")))
    return entries
