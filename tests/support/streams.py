"""Video streams on loopback: MediaMTX for RTSP, and a motion JPEG server for HTTP."""

import base64
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import av
import numpy as np
from PIL import Image

from tests.support.waiting import wait_until

MEDIAMTX = shutil.which("mediamtx", path=f"{os.environ['PATH']}:{sys.prefix}/mediamtx/bin")
USER, PASSWORD, ENCODED_PASSWORD = "viewer", "Zq7@Kx9#v", "Zq7%40Kx9%23v"
FPS = 20


def render_image(index):
    """Return a grey image with a red bar, whose position depends on `index`."""
    image = np.full((120, 160, 3), 100, np.uint8)
    image[:, index % 8 * 20 :][:, :20] = 250, 0, 0
    return image


class Feed:
    """What a server sends. `get_image` may be replaced, and `is_stalled` stops data on open connections."""

    def __init__(self, get_image=render_image):
        self.get_image, self.is_stalled, self.connection_count = get_image, False, 0
        self.stop_event = threading.Event()

    def generate_images(self):
        for index in count():
            if self.stop_event.wait(1 / FPS):
                return
            if not self.is_stalled:
                yield index, self.get_image(index)


@contextmanager
def serve_mjpeg(feed, tls_context=None):
    """Yield the address of a server that requires the password, as basic authentication or in the query."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorization = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
            is_authorized = self.headers["Authorization"] == authorization or ENCODED_PASSWORD in self.path
            self.send_response(200 if is_authorized else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            feed.connection_count += is_authorized
            with suppress(OSError):
                for _, image in feed.generate_images() if is_authorized else ():
                    Image.fromarray(image).save(jpeg := io.BytesIO(), "JPEG")
                    header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
                    self.wfile.write(header.encode() + jpeg.getvalue() + b"\r\n")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            feed.stop_event.set()
            server.shutdown()


@contextmanager
def serve_rtsp(feed, directory):
    """Yield the address of a server whose path `/door` is H.264, and requires the password."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    users = [
        {"user": "any", "permissions": [{"action": "publish"}]},
        {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
    ]
    config = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "rtspAddress": address,
        "rtspTransports": ["tcp"],
        "authInternalUsers": users,
        "paths": {"door": {}},
    }
    (directory / "mediamtx.yml").write_text(json.dumps(config))
    log_path = directory / "mediamtx.log"
    publisher = threading.Thread(target=_publish_feed, args=(feed, f"rtsp://{address}/door"), daemon=True)
    with log_path.open("w") as log, subprocess.Popen([MEDIAMTX], cwd=directory, stdout=log) as process:
        try:
            wait_until(lambda: address in log_path.read_text(), get_diagnostics=log_path.read_text)
            publisher.start()
            wait_until(lambda: "is publishing" in log_path.read_text(), get_diagnostics=log_path.read_text)
            yield address
        finally:
            feed.stop_event.set()
            process.kill()


def _publish_feed(feed, url):
    with suppress(av.FFmpegError), av.open(url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as container:
        options = {"preset": "ultrafast", "tune": "zerolatency", "g": str(FPS // 2)}
        stream = container.add_stream("libx264", rate=FPS, options=options)
        stream.cctx.height, stream.cctx.width = feed.get_image(0).shape[:2]
        for index, image in feed.generate_images():
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, FPS)
            container.mux(stream.encode(frame))
