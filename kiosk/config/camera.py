"""The `camera` section: the RealSense device, the stream format of it or of a webcam, and the mounting."""

from typing import Literal

from pydantic import Field

from kiosk.config.base import Section


class CameraConfig(Section):
    serial: str | None = Field(
        default=None,
        description="The camera's serial number. Required when several cameras are connected.",
    )
    width: int = Field(default=640, ge=160, le=1920, description="Colour width in pixels, before rotation.")
    height: int = Field(default=480, ge=120, le=1200, description="Colour height in pixels, before rotation.")
    fps: int = Field(default=30, ge=5, le=90, description="Frames per second.")
    rotation_deg: Literal[0, 90, 180, 270] = Field(
        default=0, description="The clockwise rotation that makes the image upright."
    )
