"""Rotation of the frames of a camera that is mounted sideways or upside down."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.frames import Frame
from kiosk.sources.deferred import create_deferred_frame

_ROTATE_CODES = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


def rotate_frame(frame: Frame, clockwise_deg: int) -> Frame:
    if not clockwise_deg:
        return frame
    rotate_code = _ROTATE_CODES[clockwise_deg]
    color = np.asarray(cv2.rotate(frame.color, rotate_code), np.uint8)
    if (intrinsics := frame.intrinsics) is None:
        return Frame(color, time_s=frame.time_s)
    for _ in range(clockwise_deg // 90):
        intrinsics = replace(
            intrinsics,
            width=intrinsics.height,
            height=intrinsics.width,
            fx=intrinsics.fy,
            fy=intrinsics.fx,
            cx=intrinsics.height - 1 - intrinsics.cy,
            cy=intrinsics.cx,
        )

    def rotate_depth() -> NDArray[np.uint16]:
        assert frame.depth is not None
        return np.asarray(cv2.rotate(frame.depth, rotate_code), np.uint16)

    return create_deferred_frame(color, rotate_depth, intrinsics, frame.time_s)
