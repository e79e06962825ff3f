"""Detect a face that is too near for the depth camera, whose missing depth is no evidence about liveness."""

from dataclasses import replace

import numpy as np

from kiosk.decisions import Reason
from kiosk.face.checks import Check
from kiosk.face.detector import BOX_MM, Box
from kiosk.face.observation import FaceObservation
from kiosk.frames import Frame

_MAX_MIN_RANGE_M = 0.52  # a D455's at 720p; assumed if the camera's is unknown
_DISTANCE_TOLERANCE = 1.25  # without depth at the nose, the distance is estimated from the size or the cheeks
_NOSE_FRACTION = 0.15  # of the box's side
_RANGE_MARGIN_M = 0.02  # noise removes the nose tip slightly before the minimum range


def check_min_range(observation: FaceObservation, frame: Frame) -> FaceObservation:
    """Return `observation`, with a failed `too_close` check first if the face is within the minimum range."""
    depth, camera, box = frame.depth, frame.intrinsics, observation.box
    if depth is None or camera is None or observation.face is None:
        return observation
    distance_m = observation.distance_m or BOX_MM / 1000 * camera.fx / box.width
    nose_depth = depth[Box.from_centre(box.centre, _NOSE_FRACTION * box.width).slices]
    if 2 * np.count_nonzero(nose_depth) >= nose_depth.size:
        limit_m = camera.min_range_m + _RANGE_MARGIN_M if camera.min_range_m else 0.0
    elif camera.min_range_m or depth.any():  # otherwise the depth stream may have failed
        limit_m = _DISTANCE_TOLERANCE * (camera.min_range_m or _MAX_MIN_RANGE_M)
    else:
        return observation
    check = Check("distance for depth (m)", float(distance_m), limit_m, True, Reason.TOO_CLOSE)
    return observation if check.has_passed else replace(observation, checks=(check, *observation.checks))
