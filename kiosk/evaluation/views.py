"""The preprocessing of a still for each scheme. The face is found once, and each view computed on demand."""

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import griddata
from scipy.spatial import QhullError

from kiosk.enrolment.candidates import RefusalError, select_face_in_still
from kiosk.evaluation.framing import CropFraming
from kiosk.face.canonical import CanonicalFace
from kiosk.face.observation import FaceObservation
from kiosk.face.pose import estimate_pca_pose
from kiosk.face.surface import crop_surface
from kiosk.features.extractor import Image
from kiosk.features.wavelets import resize_image
from kiosk.frames import Frame
from kiosk.pipeline import Pipeline, create_detector

_LUMA_SIDE_PX = 200
_LUMA_WEIGHTS = np.array([65.481, 128.553, 24.966], np.float32) / 255  # ComFusFace's equation 1
_RADIUS_MM = 90.0
_X_MM, _Y_MM = np.meshgrid(np.arange(130) - 65, 75 - np.arange(150))

# The 2DHMM paper's face region on the canonical grid, without forehead, ears and chin. Depth omits the mouth,
# which expressions deform.
_INTENSITY_REGION, _DEPTH_REGION = np.s_[4:76, 6:66], np.s_[6:60, 9:63]


class StillAnalysis:
    """The cached intermediate results that the views of one still share."""

    def __init__(
        self,
        frame: Frame,
        pipeline: Pipeline,
        framing: CropFraming | None = None,
    ) -> None:
        """`pipeline` finds the face. With `framing`, `frame` is already a crop and its depth is ignored."""
        self.frame = Frame(frame.color) if framing else frame
        self.pipeline, self.framing = pipeline, framing

    @cached_property
    def grey(self) -> NDArray[np.uint8]:
        return np.asarray(cv2.cvtColor(self.frame.color, cv2.COLOR_RGB2GRAY), np.uint8)

    @cached_property
    def face_observation(self) -> FaceObservation | None:
        if not self.framing:
            return next(iter(self.pipeline.find_faces(self.frame)), None)
        return self.framing.analyze_crop(self.frame.color)

    @cached_property
    def enrolment_face(self) -> CanonicalFace | None:
        """The face that `kiosk enroll` would accept."""
        if self.framing:
            return self.face_observation.face if self.face_observation else None
        try:
            return select_face_in_still(self.frame, self.pipeline.detector)
        except RefusalError:
            return None


type View = Callable[[StillAnalysis], Image | None]


def get_whole_grey(still: StillAnalysis) -> Image:
    return still.grey.astype(np.float32)


def compute_adaboost_luma(still: StillAnalysis) -> Image | None:
    """Return the Y channel of the detector's box (ComFusFace, section 2.1)."""
    color = still.frame.color
    if not still.framing:
        if not (detections := create_detector(None).detect_in_photo(color)):
            return None
        color = color[detections[0].box.slices]
    return resize_image(np.asarray(16 + color @ _LUMA_WEIGHTS, np.float32), _LUMA_SIDE_PX, _LUMA_SIDE_PX)


def compute_pca_aligned_depth(still: StillAnalysis) -> Image | None:
    """Return the range image of the surface rotated to its principal axes (ComFusFace, section 2.2)."""
    observation, depth, camera = still.face_observation, still.frame.depth, still.frame.intrinsics
    if not observation or not observation.pose or depth is None or camera is None:
        return None
    nose_mm = observation.pose.nose_mm
    if not (surface := crop_surface(depth, camera, nose_mm)):
        return None
    points = surface.compute_points().reshape(-1, 3).astype(np.float64)
    points = points[np.linalg.norm(points - nose_mm, axis=1) < _RADIUS_MM]
    try:
        rotated = (points - points.mean(0)) @ estimate_pca_pose(points, nose_mm, _RADIUS_MM).rotation
        image = griddata(rotated[:, :2], rotated[:, 2], (_X_MM, _Y_MM), fill_value=rotated[:, 2].min())
    except QhullError, ValueError:  # too few points to span a surface
        return None
    return np.asarray(image, np.float32)


def get_intensity_region(still: StillAnalysis) -> Image | None:
    """Return the face region of the 2DHMM paper's section 2.2."""
    if still.framing:
        return get_whole_grey(still)
    observation = still.face_observation
    return observation.face.intensity[_INTENSITY_REGION] if observation and observation.face else None


def get_depth_region(still: StillAnalysis) -> Image | None:
    depth_mm = get_canonical_depth(still)
    return None if depth_mm is None else depth_mm[_DEPTH_REGION]


def get_canonical_depth(still: StillAnalysis) -> Image | None:
    observation = still.face_observation
    return observation.face.depth_mm if observation and observation.face else None
