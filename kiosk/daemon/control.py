"""The owner-only socket on which other processes request the daemon's health or latest frame.

A request is one word; `unlock` adds a JSON object.
 The reply is a JSON object, followed by the raw colour and depth for `frame`, and for
`view` also by the faces in that frame.
"""

import json
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import zmq
from pydantic import TypeAdapter, ValidationError

from kiosk.config import Config
from kiosk.daemon.unlock import UnlockReply, UnlockRequest
from kiosk.daemon.view import FaceInView
from kiosk.errors import KioskError
from kiosk.events.endpoint import AddressInUseError, IpcEndpoint
from kiosk.events.schema import Health, Origin, Presence, State
from kiosk.frames import Frame, Intrinsics
from kiosk.sources import open_source

MAX_REQUESTS_PER_ITERATION = 4  # so that clients cannot starve the frame loop
REQUEST_TIMEOUT_S = 10.0
MAX_REQUEST_BYTES = 8192  # fits an unlock's reason of the maximum length in UTF-8
_FACES_ADAPTER = TypeAdapter(list[FaceInView])


class ControlServer:
    """Binding its socket also ensures that a site has only one daemon."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as cleanup:
            context = cleanup.enter_context(zmq.Context())
            self._socket = cleanup.enter_context(context.socket(zmq.REP))
            # No low high-water mark: ZeroMQ's count lags, and it would drop replies to a fast client.
            self._socket.linger, self._socket.maxmsgsize = 0, MAX_REQUEST_BYTES
            try:
                self.restore_binding = IpcEndpoint(path).bind(self._socket, cleanup, mode=0o600)
            except AddressInUseError:
                raise KioskError(f"another daemon is already running on this site: it holds {path}") from None
            self._cleanup = cleanup.pop_all()

    def handle_requests(
        self,
        get_health: Callable[[], Health],
        latest_frame: Frame | None,
        get_faces: Callable[[], list[FaceInView]] = list,
        *,
        handle_unlock: Callable[[UnlockRequest], UnlockReply] = lambda _: UnlockReply(),
        get_presence: Callable[[], Presence] = lambda: Presence(visitors=None, last_seen={}),
    ) -> None:
        """Reply to pending requests without blocking."""
        for _ in range(MAX_REQUESTS_PER_ITERATION):
            try:
                request = self._socket.recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                return
            if request == [b"health"]:
                self._socket.send(get_health().model_dump_json().encode())
            elif request == [b"presence"]:
                self._socket.send(get_presence().model_dump_json().encode())
            elif request == [b"frame"] and latest_frame:
                self._socket.send_multipart(_encode_frame(latest_frame))
            elif request == [b"view"] and latest_frame:
                self._socket.send_multipart(
                    [*_encode_frame(latest_frame), _FACES_ADAPTER.dump_json(get_faces())], copy=False
                )
            elif unlock_request := _parse_unlock_request(request):
                self._socket.send(handle_unlock(unlock_request).model_dump_json(by_alias=True).encode())
            else:
                self._socket.send(b"{}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()


class ControlClient:
    def __init__(self, path: Path, timeout_s: float = REQUEST_TIMEOUT_S) -> None:
        self._path, self._timeout_s = path, timeout_s
        with ExitStack() as cleanup:
            context = cleanup.enter_context(zmq.Context())
            self._socket = cleanup.enter_context(context.socket(zmq.REQ))
            # After a timeout, allow a new request and discard the late reply.
            self._socket.linger, self._socket.req_relaxed, self._socket.req_correlate = 0, True, True
            IpcEndpoint(path).connect(self._socket, cleanup)
            self._cleanup = cleanup.pop_all()

    def health(self) -> Health:
        return Health.model_validate_json(self._send_request(b"health")[0])

    def frame(self) -> Frame | None:
        """Return the latest frame, or None while the daemon has no camera."""
        return _decode_frame(self._send_request(b"frame"))

    def get_view(self) -> tuple[Frame | None, list[FaceInView]]:
        """Return the latest frame and the faces in it."""
        parts = self._send_request(b"view")
        frame = _decode_frame(parts)
        return frame, _FACES_ADAPTER.validate_json(parts[3]) if frame else []

    def get_presence(self) -> Presence:
        return Presence.model_validate_json(self._send_request(b"presence")[0])

    def request_unlock(self, request: UnlockRequest) -> UnlockReply:
        parts = self._send_request(b"unlock", request.model_dump_json().encode())
        return UnlockReply.model_validate_json(parts[0])

    def read_frames(self) -> Generator[Frame]:
        """Yield each new frame, at the rate at which the caller consumes them."""
        last_time_s, last_frame_s = None, time.monotonic()
        while True:
            request_s = time.monotonic()
            frame = self.frame()
            if frame and frame.time_s != last_time_s:
                last_time_s = frame.time_s
                yield frame
                last_frame_s = time.monotonic()
            elif request_s - last_frame_s > self._timeout_s or (
                last_time_s is None and self.health().state is State.NO_CAMERA
            ):
                raise KioskError(f"the daemon has no frames: {self.health().detail}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _send_request(self, *request: bytes) -> list[bytes]:
        self._socket.send_multipart(request)
        if not self._socket.poll(round(self._timeout_s * 1000)):
            raise KioskError(
                f"the daemon does not answer on {self._path} within timeout_s={self._timeout_s:g}"
            )
        return self._socket.recv_multipart()


def is_daemon_running(config: Config) -> bool:
    return IpcEndpoint(config.daemon.control_socket).is_listening()


def read_live_frames(config: Config, *, allow_replay: bool = False) -> Generator[Frame]:
    """Yield the site's frames: through the daemon if it is running, else directly from the source.

    Unless `allow_replay`, raise KioskError if the daemon is playing a recording.
    """
    if is_daemon_running(config):
        with ControlClient(config.daemon.control_socket) as client:
            if client.health().origin is Origin.REPLAY and not allow_replay:
                raise KioskError(
                    "the daemon is playing a recording, not showing the camera;"
                    " stop it, or name the recording or a photo as the source"
                )
            yield from client.read_frames()
    else:
        with open_source(config.daemon.source, config.camera) as source:
            yield from source


def _parse_unlock_request(parts: list[bytes]) -> UnlockRequest | None:
    try:
        return UnlockRequest.model_validate_json(parts[-1]) if parts[0] == b"unlock" else None
    except ValidationError:
        return None


def _encode_frame(frame: Frame) -> list[bytes]:
    header = {
        "shape": frame.color.shape[:2],
        "time_s": frame.time_s,
        "intrinsics": frame.intrinsics and asdict(frame.intrinsics),
    }
    depth = b"" if frame.depth is None else frame.depth.tobytes()
    return [json.dumps(header, default=float).encode(), frame.color.tobytes(), depth]


def _decode_frame(parts: list[bytes]) -> Frame | None:
    header: dict[str, Any] = json.loads(parts[0])
    if not header:
        return None
    shape, color, depth = header["shape"], bytearray(parts[1]), bytearray(parts[2])
    return Frame(
        color=np.frombuffer(color, np.uint8).reshape(*shape, 3),
        depth=np.frombuffer(depth, np.uint16).reshape(shape) if depth else None,
        intrinsics=Intrinsics(**header["intrinsics"]) if header["intrinsics"] else None,
        time_s=header["time_s"],
    )
