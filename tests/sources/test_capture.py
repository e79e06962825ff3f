"""The frame slot and the supervisor, without the RealSense driver."""

import os
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from kiosk.sources.capture import channel
from kiosk.sources.capture.supervisor import CaptureSupervisor
from kiosk.sources.rig import Lens, Rig
from tests.support.recordings import CAMERA, make_noise_frames

(FRAME,) = make_noise_frames(1)
CAPTURE = channel.Capture(FRAME.color, 7, 5.0, FRAME.depth, Rig(Lens(CAMERA), Lens(CAMERA), baseline_m=0.05))
DRIVER_SCRIPT = """
import time
from dataclasses import replace
from kiosk.sources.capture.worker import Timeouts, run_capture_process
from tests.sources.test_capture import CAPTURE

class ConstantStream:
    warm_up_frame_count, notice = 1, "constant image"

    def read_capture(self):
        time.sleep(0.02)
        return replace(CAPTURE, time_s=time.monotonic())

run_capture_process(ConstantStream, Timeouts())
"""


def test_the_slot_is_an_unnamed_private_file_in_shared_memory():
    with channel.create_slot() as slot:
        file_status = os.fstat(slot.fileno())
    assert file_status.st_dev == Path("/dev/shm").stat().st_dev
    assert (file_status.st_nlink, file_status.st_mode & 0o077) == (0, 0)


def test_the_slot_returns_a_capture_only_if_it_is_newer_than_after_s():
    with channel.create_slot() as slot:
        assert channel.read_slot(slot.fileno(), after_s=0) is None
        channel.write_slot(slot.fileno(), CAPTURE)
        assert channel.read_slot(slot.fileno(), after_s=5.0) is None
        capture = channel.read_slot(slot.fileno(), after_s=4.9)
    assert (capture.rig, capture.frame_number, capture.time_s) == (CAPTURE.rig, 7, 5.0)
    assert np.array_equal(capture.color, FRAME.color)
    assert np.array_equal(capture.depth, FRAME.depth)


def test_a_short_write_raises_and_leaves_the_slot_empty(monkeypatch):
    with channel.create_slot() as slot:
        channel.write_slot(slot.fileno(), CAPTURE)
        monkeypatch.setattr(os, "pwritev", lambda fd, buffers, offset: os.pwrite(fd, buffers[0], offset))
        with pytest.raises(OSError, match=r"No space left.*/dev/shm"):
            channel.write_slot(slot.fileno(), CAPTURE)
        assert channel.read_slot(slot.fileno(), after_s=0) is None


def test_the_supervisor_reports_a_missing_slot_directory_and_then_runs_any_driver(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    monkeypatch.setattr(channel, "SLOT_DIRECTORY", str(tmp_path / "shm"))
    with closing(CaptureSupervisor([sys.executable, "-c", DRIVER_SCRIPT])) as supervisor:
        assert supervisor.read(0) is None
        assert "cannot start the capture process" in supervisor.error_message
        (tmp_path / "shm").mkdir()
        assert np.array_equal(supervisor.read(30).color, FRAME.color)
        assert (supervisor.error_message, supervisor.notice) == (None, "constant image")
