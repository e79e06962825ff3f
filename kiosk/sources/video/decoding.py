"""Decoding that video files and live streams share."""

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideDataType
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.frames import MAX_SIDE_PX
from kiosk.sources.rig import MAX_PIXELS

# FFmpeg refuses to allocate a larger frame. The margin covers its padding, and lets `check_frame_size`
# report the usual oversized formats by name.
DECODER_OPTIONS = {"max_pixels": str(4 * MAX_PIXELS)}


def select_video_stream(container: InputContainer) -> av.VideoStream:
    """Return the first video stream that is not cover art, configured for deterministic decoding."""
    streams = [item for item in container.streams.video if not item.disposition & Disposition.attached_pic]
    if not streams:
        raise KioskError("has audio but no video" if container.streams.audio else "has no video stream")
    stream = streams[0]
    if stream.cctx is None:
        raise KioskError("has a video codec that FFmpeg cannot decode")
    check_frame_size(stream.cctx.width, stream.codec_context.height)
    stream.cctx.options = dict(DECODER_OPTIONS)
    stream.cctx.thread_count = 1  # With threads, the concealment of an error differs between runs.
    return stream


def check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE_PX:
        raise KioskError(
            f"{width}x{height} exceeds the limit of {MAX_PIXELS} pixels (4096x2160), or {MAX_SIDE_PX} a side"
        )


class ImageConverter:
    """Converts one stream's frames to upright RGB with square pixels, at the size of its first frame."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        self._reformatter = VideoReformatter()
        self._size: tuple[int, int] | None = None

    def convert_frame(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        if self._size is None:
            check_frame_size(width := max(1, round(frame.width * self._pixel_aspect_ratio)), frame.height)
            self._size = width, frame.height
        rgb_frame = self._reformatter.reformat(frame, *self._size, format="rgb24", threads=1)
        image = np.asarray(rgb_frame.to_ndarray(), np.uint8)
        if display_matrix := frame.side_data.get(SideDataType.DISPLAYMATRIX):
            # The matrix maps (x, y) to (a * x + c * y, b * x + d * y).
            a, b, _, c, d = np.frombuffer(bytes(display_matrix), np.int32)[:5].tolist()
            if abs(b) > abs(a):
                image, a, d = image.transpose(1, 0, 2), c, b
            image = image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return np.ascontiguousarray(image)
