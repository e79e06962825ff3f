"""Webcams and network streams, through a real capture process. No V4L2 device is available to the tests."""

import socket
import ssl
import subprocess
import time
from pathlib import Path

import av
import numpy as np
import pytest

from kiosk import KioskError
from kiosk.cli import main
from kiosk.config.camera import CameraConfig
from kiosk.runtime.redaction import redact_urls
from kiosk.sources import is_live_source, open_source
from kiosk.sources.video import camera as camera_module
from kiosk.sources.video.stream import VideoStream
from tests.support.streams import (
    ENCODED_PASSWORD,
    MEDIAMTX,
    USER,
    Feed,
    render_image,
    serve_mjpeg,
    serve_rtsp,
)
from tests.support.video import write_video
from tests.support.waiting import wait_until

CREDENTIALS, MODE, TIMEOUT_S = f"{USER}:{ENCODED_PASSWORD}", (640, 480, 30), 30


def wait_for_error(source):
    return wait_until(lambda: source.read(0.05) is None and source.status.error_message)


def is_rendered_image(image):
    return min(np.abs(image.astype(int) - render_image(index)).mean() for index in range(8)) < 5


@pytest.mark.skipif(not MEDIAMTX, reason="needs mediamtx; see tools/system-packages.sh")
def test_an_rtsp_stream_is_read_and_reconnected_after_a_stall(tmp_path):
    with (
        serve_rtsp(feed := Feed(), tmp_path) as address,
        open_source(f"RTSP://{CREDENTIALS}@{address}/door") as source,
    ):
        frame = source.read(TIMEOUT_S)
        assert (source.is_live, source.has_depth, frame.depth, is_rendered_image(frame.color)) == (
            True,
            False,
            None,
            True,
        )
        child_arguments = Path(f"/proc/{source._supervisor._child.process.pid}/cmdline").read_text()
        assert address not in child_arguments
        feed.is_stalled = True
        assert wait_for_error(source).startswith(f"rtsp://***@{address}/door: the stream has stopped")
        feed.is_stalled = False
        assert source.read(TIMEOUT_S)
        assert source.status.error_message is None


def test_the_newest_frame_of_an_http_stream_is_delivered_with_rotation():
    with (
        serve_mjpeg(feed := Feed()) as address,
        open_source(f"http://{CREDENTIALS}@{address}/video", CameraConfig(rotation_deg=90)) as source,
    ):
        assert is_rendered_image(np.rot90(source.read(TIMEOUT_S).color))
        sent_indices = []
        feed.get_image = lambda index: sent_indices.append(index) or render_image(index)
        wait_until(lambda: len(sent_indices) > 12)
        source.read(TIMEOUT_S)
        assert source.status.dropped_frame_count > 3
        feed.stop_event.set()
        assert "the stream has" in wait_for_error(source)


def test_a_frozen_stream_is_reconnected_once_and_then_accepted_as_a_static_scene(monkeypatch):
    monkeypatch.setattr(camera_module, "FREEZE_TIMEOUT_S", 0.2)
    with (
        serve_mjpeg(feed := Feed(lambda _: render_image(0))) as address,
        open_source(f"http://{address}/video?pwd={ENCODED_PASSWORD}") as source,
    ):
        assert "frozen" in wait_for_error(source)
        for _ in range(10):
            assert source.read(TIMEOUT_S)
        assert (source.status.error_message, feed.connection_count) == (None, 2)
        feed.get_image = lambda _: render_image(1)
        assert "frozen" in wait_for_error(source)


def test_a_tls_certificate_is_verified(tmp_path, monkeypatch):
    request = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=camera"
    options = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out camera.pem"
    subprocess.run(f"openssl {request} {options}".split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "camera.pem", tmp_path / "key.pem")
    with serve_mjpeg(Feed(), context) as address:
        with pytest.raises(KioskError, match="certificate"):
            VideoStream(f"https://{CREDENTIALS}@{address}/", MODE)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "camera.pem"))
        assert is_rendered_image(VideoStream(f"https://{CREDENTIALS}@{address}/", MODE).read_capture().color)


def test_the_error_names_the_cause_and_not_the_password():
    with serve_mjpeg(Feed()) as address, socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        for url, expected_message in [
            (f"http://{USER}:Kx9@{address}/", "401 Unauthorized.*check the user name and password"),
            (f"rtsp://{CREDENTIALS}@127.0.0.1:{closed_port.getsockname()[1]}/", "Connection refused"),
            ("/dev/video9999", "cannot open the webcam: No such file"),
        ]:
            with pytest.raises(KioskError, match=expected_message) as error_info:
                VideoStream(url, MODE)
            assert "Kx9" not in str(error_info.value)


def test_a_server_that_does_not_answer_is_reported_as_a_timeout(monkeypatch):
    monkeypatch.setattr("kiosk.sources.video.stream.CONNECT_TIMEOUT_S", 0.1)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        pytest.raises(KioskError, match="no answer within"),
    ):
        VideoStream(f"rtsp://127.0.0.1:{server.getsockname()[1]}/", MODE)


@pytest.mark.parametrize("command", ["run", "recording info", "recording recover", "record a.mcap --source"])
def test_no_command_prints_the_password_of_an_invalid_url(capsys, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main([*command.split(), "rtsp://viewer:Kx9/Kx9@127.0.0.1:x/door"])
    assert "Kx9" not in "".join(capsys.readouterr())


def test_a_webcam_is_asked_for_mjpeg_and_then_for_any_format(tmp_path, monkeypatch):
    path, open_container, requests = write_video(tmp_path / "a.mkv", map(render_image, range(3))), av.open, []

    def open_device(name, mode, format, options):
        requests.append(
            (name, format, options["video_size"], options["framerate"], options.get("input_format"))
        )
        return open_container(tmp_path / "missing" if "input_format" in options else path)

    monkeypatch.setattr(av, "open", open_device)
    stream = VideoStream("/dev/video0", MODE)
    assert requests == [("/dev/video0", "v4l2", "640x480", "30", name) for name in ("mjpeg", None)]
    assert stream.warm_up_frame_count == 30
    assert is_rendered_image(stream.read_capture().color)


def test_a_buffered_frame_is_dated_by_its_timestamp(tmp_path, monkeypatch):
    container = av.open(write_video(tmp_path / "a.mkv", map(render_image, range(3)), fps=10))
    monkeypatch.setattr(av, "open", lambda *_, **__: container)
    stream = VideoStream("rtsp://127.0.0.1/", MODE)
    first_time_s = stream.read_capture().time_s
    monkeypatch.setattr(time, "monotonic", lambda: first_time_s + 5)
    assert stream.read_capture().time_s == pytest.approx(first_time_s + 0.1, abs=1e-3)


def test_live_sources_are_recognised_without_being_opened(tmp_path):
    (tmp_path / "door").symlink_to("/dev/video9999")
    assert all(
        map(is_live_source, ["camera:1", "/dev/v4l/by-id/usb-a", tmp_path / "door", "https://a/b.mp4"])
    )
    assert not any(map(is_live_source, [Path("camera"), "sim:visit:1", "a.mp4", "video0"]))
    with pytest.raises(KioskError, match="scheme 'file' is not supported; use rtsp"):
        open_source("file://a.mp4")


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("rtsp://admin:Kx9@door:554/live", "rtsp://***@door:554/live"),
        ("rtsp://admin:K@x 9@[::1]/live", "rtsp://***@[::1]/live"),
        ("rtsp://admin:12 Kx9@door", "rtsp://***@door"),
        ("rtsp:/admin:Kx9@door: no such file", "rtsp:/***@door: no such file"),
        ("rtsp://admin:K/x#9@door/live", "rtsp://***"),
        ("'http://door/video.cgi?user=a&pwd=Kx9'", "'http://door/video.cgi?***'"),
        ("http://door/video.cgi?pwd=K@x9", "http://***"),
        ("rtsp://door/user=a_password=Kx9_channel=1.sdp", "rtsp://door/***"),
        ("tcp://127.0.0.1:5555: stop kiosk-bridge@mqtt", "tcp://127.0.0.1:5555: stop kiosk-bridge@mqtt"),
        ("ipc:///run/a=b, photos/a@2x.png", "ipc:///run/a=b, photos/a@2x.png"),
    ],
)
def test_credentials_are_redacted_once(text, expected_text):
    assert redact_urls(text) == redact_urls(expected_text) == expected_text
