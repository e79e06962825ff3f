"""Video files, on their own timestamps."""

import math
from collections.abc import Iterator
from pathlib import Path

import av
import structlog
from av.container import InputContainer

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.sources.files import add_error_context
from kiosk.sources.recording import UnreadableFrame
from kiosk.sources.timeline import DEFAULT_INTERVAL_S, Timeline
from kiosk.sources.video.decoding import DECODER_OPTIONS, ImageConverter, select_video_stream

MIN_FPS, MAX_FPS = 1, 300
RATE_CHECK_FRAME_COUNT = 30
MAX_MISSING_DURATION_S = 0.25  # A file that ends earlier than this before its declared end is truncated.

# FFmpeg selects the demuxer by content. A playlist would make it open other files or the network.
_OPEN_OPTIONS = DECODER_OPTIONS | {
    "protocol_whitelist": "file",
    "format_whitelist": (
        "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,h264,hevc,mjpeg,jpeg_pipe,ogg,mp3,wav,flac,aac"
    ),
}


def read_video(path: Path) -> Iterator[Frame | UnreadableFrame]:
    with add_error_context(path):
        try:
            with _open_container(path) as container:
                yield from _convert_frames(path, container)
        except av.FFmpegError as error:
            raise KioskError(f"the video is truncated or damaged ({error.strerror})") from error


def _open_container(path: Path) -> InputContainer:
    try:
        return av.open(f"file:{path}", "r", options=_OPEN_OPTIONS)
    except av.FFmpegError as error:
        with path.open("rb") as file:
            is_mp4 = file.read(8).endswith(b"ftyp")
        if is_mp4:
            raise KioskError("the video is truncated or unfinished: it has no readable moov index") from error
        raise KioskError(f"not a video file, or truncated or damaged ({error.strerror})") from error


def _convert_frames(path: Path, container: InputContainer) -> Iterator[Frame | UnreadableFrame]:
    stream = select_video_stream(container)
    if stream.average_rate and stream.average_rate < MIN_FPS:
        structlog.get_logger().warning(
            "the frame rate is too low to track faces; visits may get no decision",
            file=str(path),
            fps=round(float(stream.average_rate), 3),
            min_fps=MIN_FPS,
        )
    converter, first_s = ImageConverter(stream), math.inf
    frames = Timeline(path).repair_timestamps(_decode_frames(path, container, stream))
    for frame_index, (time_s, frame) in enumerate(frames):
        if frame is None or frame.is_corrupt:
            yield UnreadableFrame(f"{path}: the frame at {time_s:.3f} s is truncated or damaged", time_s)
            continue
        first_s = min(first_s, time_s)
        if frame_index == RATE_CHECK_FRAME_COUNT and 0 < (time_s - first_s) * MAX_FPS < frame_index:
            raise KioskError(
                f"{frame_index / (time_s - first_s):.0f} frames a second exceeds the limit of {MAX_FPS}"
            )
        yield Frame(converter.convert_frame(frame), time_s=time_s)


def _decode_frames(
    path: Path, container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[float, av.VideoFrame | None]]:
    """Yield each frame with its timestamp, and None for a packet that does not decode."""
    is_avi = (
        container.format.name == "avi"
    )  # It stores no presentation timestamps, and FFmpeg's are unordered.
    interval_s = float(1 / stream.guessed_rate) if stream.guessed_rate else DEFAULT_INTERVAL_S
    tick_s, time_s, end_s = float(stream.time_base or 0), -interval_s, 0.0
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            end_s = max(end_s, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream is not stream:
            continue
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            time_s += 1e-6  # The packet's own timestamp is in decoding order.
            yield time_s, None
            continue
        for frame in frames:
            ticks = frame.dts if is_avi else frame.pts
            time_s = time_s + interval_s if ticks is None else ticks * tick_s
            yield time_s, frame
    declared_s = stream.frames * tick_s if is_avi else (container.duration or 0) / av.time_base
    if declared_s - max(end_s, time_s + interval_s) > MAX_MISSING_DURATION_S:
        structlog.get_logger().warning(
            "the video is truncated; read its complete frames",
            file=str(path),
            end_s=round(end_s, 3),
            declared_duration_s=round(declared_s, 3),
        )
