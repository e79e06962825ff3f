"""The measurements of one head in one frame, before matching."""

from dataclasses import dataclass

from kiosk.decisions import Reason
from kiosk.face.canonical import CanonicalFace
from kiosk.face.checks import Check
from kiosk.face.detector import Box
from kiosk.face.frontal import FrontalView
from kiosk.face.grid import Plane
from kiosk.face.pose import Pose


@dataclass(frozen=True, slots=True, eq=False)
class FaceObservation:
    box: Box
    distance_m: float | None = None  # None without depth
    face: CanonicalFace | None = None  # None if no face is visible
    checks: tuple[Check, ...] = ()  # the quality checks
    pose: Pose | None = None  # None unless the depth was registered to the reference head
    frontal_view: FrontalView | None = None  # set with `pose`: the measured cells, before hole filling
    registration_error: float = 1.0  # from 0, an exact fit of the reference head, to 1
    depth_patch_mm: Plane | None = None  # the raw depth at the centre of `box`, registered or not
    is_turned: bool = False  # by the landmarks, for a face whose depth failed registration

    @property
    def rejection_reason(self) -> Reason | None:
        """The reason why this observation cannot be used for a decision, or None if it can."""
        if self.face is None:
            return Reason.NO_FACE
        return next((check.reason for check in self.checks if not check.has_passed), None)
