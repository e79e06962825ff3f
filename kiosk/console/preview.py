"""Preview images for browsers, encoded on demand and shared between concurrent requests.

Nothing is pushed or queued: a client requests the next preview after it has rendered the previous one.
A stalled client therefore costs nothing, and without clients no frame is requested from the daemon.
"""

import asyncio
import base64
import os
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

import cv2
import numpy as np
from cv2.typing import MatLike

from kiosk.config import Config
from kiosk.console.control_connection import ControlConnection
from kiosk.daemon.control import ControlClient
from kiosk.daemon.view import FaceInView
from kiosk.frames import Frame

MAX_FPS = 15
MAX_COLOR_SIDE_PX, MAX_DEPTH_SIDE_PX = 640, 320
_NO_FRAME_INTERVAL_S = 0.25
_NICE_INCREMENT = 10  # relative to the process: on Linux the nice value is per thread

type Channel = Literal["color", "depth"]


@dataclass(frozen=True, slots=True)
class Preview:
    frame_size: tuple[int, int] | None = None  # (width, height); None if there is no frame
    faces: Sequence[FaceInView] = ()
    images: Mapping[Channel, str] = field(default_factory=dict)  # base64 JPEG


class PreviewEncoder:
    def __init__(self, config: Config) -> None:
        self.encoded_image_count = 0
        self._connection = ControlConnection(config)
        self._executor = ThreadPoolExecutor(1, "preview", os.nice, (_NICE_INCREMENT,))
        self._pending_task: asyncio.Task[Preview] | None = None
        self._requested_channels: set[Channel] = set()
        self._next_start_s = 0.0

    async def get_next_preview(self, *channels: Channel) -> Preview:
        self._requested_channels.update(channels)
        self._pending_task = self._pending_task or asyncio.create_task(self._schedule_preview())
        return await asyncio.shield(self._pending_task)

    def close(self) -> None:
        self._executor.submit(self._connection.close)
        self._executor.shutdown()

    async def _schedule_preview(self) -> Preview:
        await asyncio.sleep(self._next_start_s - time.monotonic())
        channels, self._requested_channels, self._pending_task = self._requested_channels, set(), None
        self._next_start_s = time.monotonic() + 1 / MAX_FPS
        preview = await asyncio.wrap_future(self._executor.submit(self._encode_preview, channels))
        if not preview.frame_size:
            self._next_start_s = time.monotonic() + _NO_FRAME_INTERVAL_S
        return preview

    def _encode_preview(self, channels: Collection[Channel]) -> Preview:
        frame, faces = self._connection.send_request(ControlClient.get_view) or (None, ())
        if frame is None:
            return Preview()
        images: dict[Channel, str] = {}
        if "color" in channels:
            rgb_image = _downscale_image(frame.color, MAX_COLOR_SIDE_PX)
            images["color"] = _encode_jpeg(cv2.cvtColor(rgb_image, cv2.COLOR_RGB2BGR))
        if "depth" in channels and (depth_image := _colorize_depth(frame, faces)) is not None:
            images["depth"] = _encode_jpeg(depth_image)
        self.encoded_image_count += len(images)
        height, width = frame.color.shape[:2]
        return Preview((width, height), faces, images)


def _colorize_depth(frame: Frame, faces: Sequence[FaceInView]) -> MatLike | None:
    """Map depth to brightness: nearer is brighter, and a missing reading is black.

    Half of the intensity range covers the nearest face, so that a print is visibly flat.
    """
    if frame.depth is None or frame.intrinsics is None:
        return None
    # Area interpolation would create false depths at edges and holes.
    raw_depth = _downscale_image(frame.depth, MAX_DEPTH_SIDE_PX, cv2.INTER_NEAREST)
    depth_m = raw_depth * frame.intrinsics.depth_unit_m
    face_distance_m = min((face.distance_m for face in faces if face.distance_m), default=None)
    if face_distance_m is None:
        intensity = np.interp(depth_m, [0.3, 4.0], [255, 40])
    else:
        intensity = np.interp(depth_m - face_distance_m, [-0.02, 0.08, 3.0], [255, 135, 40])
    return cv2.applyColorMap(np.where(depth_m > 0, intensity, 0).astype(np.uint8), cv2.COLORMAP_BONE)


def _downscale_image(image: MatLike, max_side_px: int, interpolation: int = cv2.INTER_AREA) -> MatLike:
    scale = max_side_px / max(image.shape[:2])
    return image if scale >= 1 else cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)


def _encode_jpeg(bgr_image: MatLike) -> str:
    _, jpeg = cv2.imencode(".jpg", bgr_image, [cv2.IMWRITE_JPEG_QUALITY, 75])
    return base64.b64encode(jpeg.data).decode()
