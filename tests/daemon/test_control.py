import threading
from contextlib import contextmanager

import numpy as np
import pytest

from kiosk import Frame, KioskError
from kiosk.daemon.control import ControlClient, ControlServer
from kiosk.events.schema import Health


@contextmanager
def open_client(directory, health, frame, **options):
    path, stop_event = directory / "control.sock", threading.Event()

    def serve_until_stopped():
        while not stop_event.is_set():
            server.handle_requests(lambda: health, frame)

    with ControlServer(path) as server, ControlClient(path, **options) as client:
        (thread := threading.Thread(target=serve_until_stopped)).start()
        try:
            yield client
        finally:
            stop_event.set()
            thread.join()


def test_no_reply_is_lost_between_consecutive_requests(tmp_path):
    with open_client(tmp_path, None, Frame(np.full((2, 2, 3), 7, np.uint8))) as client:
        assert all(client.frame().color.min() == 7 for _ in range(1000))


def test_read_frames_fails_without_waiting_if_the_daemon_has_no_camera(tmp_path):
    zero_fields = {name: 0 for name, field in Health.model_fields.items() if field.is_required()}
    health = Health(**zero_fields | {"state": "no_camera", "detail": "unplugged", "mode": "door"})
    with (
        open_client(tmp_path, health, None, timeout_s=1e6) as client,
        pytest.raises(KioskError, match="unplugged"),
    ):
        next(client.read_frames())
