"""One V4L2 device or network stream, read through FFmpeg. Use only in a process that can be killed.

The text of an `FFmpegError` contains the URL, so only its `strerror` may be reported.
"""

import errno
import ssl
import time
from collections import deque
from contextlib import suppress

import av
from av.container import InputContainer

from kiosk.errors import KioskError
from kiosk.runtime.redaction import redact_urls
from kiosk.sources.capture.channel import Capture
from kiosk.sources.capture.worker import WARM_UP_FRAME_COUNT, StreamClosedError, Timeouts
from kiosk.sources.files import add_error_context
from kiosk.sources.video.decoding import DECODER_OPTIONS, ImageConverter, select_video_stream

CONNECT_TIMEOUT_S = 5.0
READ_TIMEOUT_S = 3.0
MIN_BLOCKING_READ_S = 0.002  # A longer read has waited for the camera, so nothing is buffered.
# Opening connects and then probes. The first frame may be a whole key-frame interval away.
# Cameras lock an account after frequent failed logins.
STREAM_TIMEOUTS = Timeouts(
    open_s=2 * CONNECT_TIMEOUT_S + 3, retry_interval_s=2, first_frame_s=10, read_s=READ_TIMEOUT_S + 1
)

_NETWORK_OPTIONS = DECODER_OPTIONS | {
    "protocol_whitelist": "http,https,tcp,tls,rtp,udp,crypto",
    "format_whitelist": "rtsp,mpjpeg,mjpeg,mpegts,hls,mov,matroska,flv,avi,h264,hevc",
    "rtsp_transport": "tcp",  # Lost UDP packets smear the image until the next key frame.
    "allowed_media_types": "video",
    "analyzeduration": "500000",  # Microseconds.
    "tls_verify": "1",
}


class VideoStream:
    notice: str | None = None

    def __init__(self, address: str, mode: tuple[int, int, int]) -> None:
        """`mode` is the width, height and frame rate to request from a webcam."""
        is_webcam = address.startswith("/")
        self.warm_up_frame_count = WARM_UP_FRAME_COUNT if is_webcam else 0
        self._name, start_s = redact_urls(address), time.monotonic()
        with add_error_context(self._name):
            try:
                self._container = _open_webcam(address, *mode) if is_webcam else _open_url(address)
            except av.FFmpegError as error:
                # After a timeout, FFmpeg's RTSP client reports invalid data.
                is_timeout = time.monotonic() - start_s >= CONNECT_TIMEOUT_S
                cause = f"no answer within {CONNECT_TIMEOUT_S:g} s" if is_timeout else _describe_error(error)
                raise KioskError(f"cannot open the {'webcam' if is_webcam else 'stream'}: {cause}") from None
            self._stream = select_video_stream(self._container)
        self._packets = self._container.demux(self._stream)
        self._converter = ImageConverter(self._stream)
        self._decoded_frames: deque[av.VideoFrame] = deque()
        # A file or an HLS segment downloads faster than it plays.
        self._is_paced = bool(self._container.duration) or self._container.format.name == "hls"
        self._has_blocked = False
        self._frame_number, self._stream_time_s, self._capture_time_s = 0, 0.0, 0.0

    def read_capture(self) -> Capture:
        if not self._decoded_frames:
            self._decode_packet()
        if not self._decoded_frames or (frame := self._decoded_frames.popleft()).is_corrupt:
            raise KioskError(f"{self._name}: the stream has no decodable frames")
        self._frame_number += 1
        time_s = self._estimate_capture_time(frame)
        with add_error_context(self._name):
            return Capture(self._converter.convert_frame(frame), self._frame_number, time_s)

    def reset_device(self) -> None:
        """Do nothing: the process's exit closes the connection."""

    def _decode_packet(self) -> None:
        start_s = time.monotonic()
        try:
            packet = next(self._packets, None)
        except av.FFmpegError as error:
            raise StreamClosedError(
                f"{self._name}: the stream has stopped: {_describe_error(error)}"
            ) from None
        if packet is None:
            raise StreamClosedError(f"{self._name}: the stream has ended")
        self._has_blocked |= time.monotonic() - start_s > MIN_BLOCKING_READ_S
        with suppress(av.FFmpegError):  # Decoding resumes at the next key frame.
            self._decoded_frames.extend(self._stream.decode(packet))

    def _estimate_capture_time(self, frame: av.VideoFrame) -> float:
        """Date a buffered frame by its timestamp, so that a backlog counts as stale and is not delivered."""
        stream_time_s = self._stream_time_s if frame.time is None else frame.time
        interval_s, self._stream_time_s = stream_time_s - self._stream_time_s, stream_time_s
        due_s, is_continuous = (
            self._capture_time_s + interval_s,
            self._frame_number > 1 and 0 < interval_s < READ_TIMEOUT_S,
        )
        if self._is_paced and is_continuous:
            time.sleep(max(0, due_s - time.monotonic()))
        now_s = time.monotonic()
        is_buffered = is_continuous and not self._has_blocked
        self._capture_time_s, self._has_blocked = min(due_s, now_s) if is_buffered else now_s, False
        return self._capture_time_s


def _open_url(url: str) -> InputContainer:
    ca_file = ssl.get_default_verify_paths().cafile  # The bundled TLS library does not know the system's.
    options = _NETWORK_OPTIONS | ({"ca_file": ca_file} if ca_file else {})
    return av.open(url, "r", options=options, timeout=(CONNECT_TIMEOUT_S, READ_TIMEOUT_S))


def _open_webcam(path: str, width: int, height: int, fps: int) -> InputContainer:
    """The driver substitutes its nearest mode. USB 2 carries large images at full rate only as MJPEG."""
    options = DECODER_OPTIONS | {"video_size": f"{width}x{height}", "framerate": str(fps)}
    with suppress(av.FFmpegError):
        return av.open(path, "r", format="v4l2", options=options | {"input_format": "mjpeg"})
    return av.open(path, "r", format="v4l2", options=options)


def _describe_error(error: av.FFmpegError) -> str:
    if isinstance(error, av.ExitError):  # PyAV's timeout.
        return "no data arrived before the timeout"
    if isinstance(error, av.InvalidDataError) or error.errno == errno.EINVAL:
        return "the data is not a supported video format"
    remedies: dict[int | None, str] = {
        errno.EIO: "check the host name and, with TLS, the certificate",
        errno.EACCES: "join the video group",
        errno.EBUSY: "another program is using it",
    }
    remedy = (
        "check the user name and password"
        if isinstance(error, av.HTTPUnauthorizedError)
        else remedies.get(error.errno)
    )
    return f"{error.strerror}; {remedy}" if remedy else str(error.strerror)
