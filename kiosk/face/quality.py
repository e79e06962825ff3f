"""Quality checks that exclude poor frames from decisions. Each reason is one that the visitor can correct."""

import numpy as np

from kiosk.decisions import Reason
from kiosk.face import grid
from kiosk.face.canonical import CanonicalFace
from kiosk.face.checks import Check
from kiosk.face.pose import Pose

_EYE_DISTANCE_MM = 63


def check_quality(
    face: CanonicalFace, px_per_mm: float, distance_m: float | None, pose: Pose | None, max_distance_m: float
) -> tuple[Check, ...]:
    """Return the applicable checks, in the order in which a visitor should correct failures."""
    # Exposure is measured at percentiles of the intensity, so that skin tone has little effect.
    intensities = np.sort(face.intensity[grid.INNER_MASK])
    visible_fraction = np.mean(face.visibility[grid.INNER_MASK] > 0)
    measurements = (
        ("pixels between the eyes", _EYE_DISTANCE_MM * px_per_mm, 14, True, Reason.TOO_FAR),
        ("distance (m)", distance_m, max_distance_m, False, Reason.TOO_FAR),
        ("distance (m)", distance_m, 0.25, True, Reason.TOO_CLOSE),
        ("turn (degrees)", pose.turn_deg if pose else None, 38, False, Reason.TURN_TO_CAMERA),
        ("highlights", intensities[len(intensities) * 9 // 10], 24, True, Reason.TOO_DARK),
        ("shadows", intensities[len(intensities) // 3], 245, False, Reason.TOO_BRIGHT),
        ("share of the face seen", visible_fraction, 0.7, True, Reason.FACE_COVERED),
    )
    return tuple(
        Check(name, float(value), limit, is_minimum, reason)
        for name, value, limit, is_minimum, reason in measurements
        if value is not None
    )
