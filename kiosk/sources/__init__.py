"""Frame sources: a camera, a stream, a recording, a video, a photo or the simulator.

Each implementation is imported on demand, because each depends on a large library.
"""

import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from kiosk.errors import KioskError
from kiosk.runtime.redaction import redact_urls
from kiosk.sources.base import Source, SourceStatus
from kiosk.sources.files import add_error_context, require_file
from kiosk.sources.recording import Recording

if TYPE_CHECKING:
    from kiosk.config.camera import CameraConfig

__all__ = [
    "ROS_SUFFIXES",
    "VIDEO_SUFFIXES",
    "Source",
    "SourceStatus",
    "is_live_source",
    "is_recording_directory",
    "open_source",
]

ROS_SUFFIXES = (".bag", ".db3", ".mcap")
VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ts .webm .wmv "  # noqa: SIM905
    ".264 .265 .h264 .h265 .hevc .mjpeg .mjpg".split()  # elementary streams, without a container
)
_AUDIO_SUFFIXES = frozenset(".aac .flac .m4a .mka .mp3 .ogg .opus .wav".split())  # noqa: SIM905


def is_live_source(text: str | Path) -> bool:
    """Return whether `text` names a RealSense, a webcam or a stream, without opening it."""
    return _is_realsense(text) or _is_url(text) or _is_webcam(text)


def is_recording_directory(path: Path) -> bool:
    """Return whether `path` is a TUM, Open3D or ROS 2 directory, and so not a directory of photos."""
    from kiosk.sources.open3d import CAMERA_FILES

    return any((path / name).exists() for name in ("rgb.txt", *CAMERA_FILES)) or _is_bag_directory(path)


def open_source(
    text: str | Path, camera_config: CameraConfig | None = None, *, stall_timeout_s: float = math.inf
) -> Source:
    """Open `camera`, `camera:SERIAL`, `/dev/videoN`, a URL, `sim:SCENE`, a recording, a video or a photo.

    A `Path` is always a path. `camera_config` and `stall_timeout_s` apply only to a live source.
    """
    if is_live_source(text):
        return _open_live_source(text, camera_config, stall_timeout_s)
    if isinstance(text, str) and text.startswith("sim:"):
        from kiosk.simulator import parse_scene

        scene = parse_scene(text.removeprefix("sim:"))
        return Recording(text, lambda: scene)
    path, namespace = Path(text), None
    if not path.exists() and "#" in str(text):
        name, _, namespace = str(text).rpartition("#")
        path = Path(name)
    if not path.exists():
        raise KioskError(
            f"{redact_urls(str(text))}: no such file or directory; "
            "a source is a path, 'camera', /dev/videoN, a stream's URL or 'sim:SCENE'"
        )
    return _open_path(path, namespace)


def _is_realsense(text: str | Path) -> bool:
    return isinstance(text, str) and text.partition(":")[0] == "camera"


def _is_url(text: str | Path) -> bool:
    return isinstance(text, str) and bool(re.match(r"[a-zA-Z][\w+]*://", text))


def _is_webcam(text: str | Path) -> bool:
    return bool(re.fullmatch(r"/dev/(video\d+|v4l/.+)", os.path.realpath(text)))


def _is_bag_directory(path: Path) -> bool:
    return any(any(path.glob(pattern)) for pattern in ("metadata.yaml", "*_0.db3*", "*_0.mcap*"))


def _open_live_source(text: str | Path, config: CameraConfig | None, stall_timeout_s: float) -> Source:
    from kiosk.config.camera import CameraConfig
    from kiosk.sources.camera import Camera

    config = config or CameraConfig()
    if _is_realsense(text):
        serial = str(text).partition(":")[2] or config.serial
        return Camera(config.model_copy(update={"serial": serial}), stall_timeout_s)
    from kiosk.sources.video.camera import VideoCamera

    return VideoCamera(str(text if _is_url(text) else Path(text).absolute()), config, stall_timeout_s)


def _open_path(path: Path, namespace: str | None) -> Source:
    """`namespace` selects one camera of a ROS bag."""
    with add_error_context(path):
        if path.is_dir():
            is_ros = _is_bag_directory(path) and not (path / "rgb.txt").exists()
        else:
            require_file(path)
            is_ros = path.suffix.lower() in ROS_SUFFIXES
    if is_ros:
        from kiosk.sources.ros.dispatch import open_ros_recording

        return open_ros_recording(path, namespace)
    if namespace is not None:
        raise KioskError(f"{path}: not a ROS bag, so #{namespace} cannot select a camera")
    if path.is_dir():
        from kiosk.sources.folder import open_directory

        return open_directory(path)
    if path.suffix.lower() in VIDEO_SUFFIXES | _AUDIO_SUFFIXES:
        from kiosk.sources.video.file import read_video

        return Recording(str(path), lambda: read_video(path), has_depth=False)
    from kiosk.sources.stills import read_photo

    return Recording(str(path), lambda: [read_photo(path)], has_depth=False)
