"""The live source for a RealSense.

The driver (`kiosk.sources.realsense`) runs in a child process under a `CaptureSupervisor`.
"""

import math
from functools import lru_cache

import numpy as np

from kiosk.config.camera import CameraConfig
from kiosk.frames import Frame, Intrinsics
from kiosk.sources.capture.channel import Capture
from kiosk.sources.capture.source import LiveSource
from kiosk.sources.capture.supervisor import CaptureSupervisor
from kiosk.sources.realsense import build_capture_command
from kiosk.sources.realsense.devices import Device, list_cameras
from kiosk.sources.registration import Registration
from kiosk.sources.rig import Lens, Rig

__all__ = ["Camera", "Device", "list_cameras"]


class Camera(LiveSource):
    """A RealSense camera, with depth registered to colour."""

    has_depth = True

    def __init__(self, config: CameraConfig, stall_timeout_s: float = math.inf) -> None:
        command = build_capture_command(config.serial, config.width, config.height, config.fps)
        super().__init__(CaptureSupervisor(command), config.rotation_deg, stall_timeout_s)
        self._get_registration = lru_cache(maxsize=1)(Registration)
        _compile_registration()

    @property
    def problem(self) -> str | None:
        """Why no frames arrive: `status.error_message`."""
        return self.status.error_message

    def _convert_capture(self, capture: Capture) -> Frame:
        assert capture.rig
        registration = self._get_registration(capture.rig)
        return registration.register_frame(capture.color, capture.depth, capture.depth_unit_m, capture.time_s)


def _compile_registration() -> None:
    """Compile the kernel while the capture process starts, so that the first frame is not delayed."""
    lens = Lens(Intrinsics(1, 1, 1, 1, 0, 0))
    Registration(Rig(lens, lens)).register_depth(np.zeros((1, 1), np.uint16), 1)
