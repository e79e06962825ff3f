"""Find the faces in a frame. Depth locates heads; the detector locates what depth cannot, such as prints."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from kiosk.face.analyzer import FaceAnalyzer, analyze_color, has_confident_registration
from kiosk.face.detector import BOX_MM, Box, Detector
from kiosk.face.heads import CoarseDepthMap
from kiosk.face.min_range import check_min_range
from kiosk.face.observation import FaceObservation
from kiosk.face.pose import Array
from kiosk.frames import Frame, Intrinsics

_EXTRA_CANDIDATE_COUNT = 3  # analysed beyond `limit`, in case the nearest candidates have no face
_MIN_OCCLUDER_GAP_MM = 200.0  # how much nearer than a face an object without one must be to take precedence


def find_faces(
    frame: Frame, detector: Detector, limit: int = 1, max_distance_m: float = 1.5
) -> list[FaceObservation]:
    """Return at most `limit` observations by ascending distance or, in a photo, by descending prominence."""
    color, depth, camera = frame.color, frame.depth, frame.intrinsics
    if depth is None or camera is None:
        detections = detector.detect_in_photo(color)[:limit]
        return [analyze_color(color, detection, None, max_distance_m) for detection in detections]

    depth_map = CoarseDepthMap(depth, camera)
    analyzer = FaceAnalyzer(color, depth, camera, detector, max_distance_m)
    get_distance_mm = partial(_estimate_distance_mm, camera=camera)
    max_distance_mm, candidate_limit = 1000 * max_distance_m, limit + _EXTRA_CANDIDATE_COUNT
    # Clutter gives many unconfident heads. `search_color` finds their faces sooner than registration rejects
    # the rest, if the detector misses few.
    candidates = depth_map.find_heads(confident_only=detector.has_high_recall)
    heads = [head for head in candidates if head.is_confident or head.centre_mm[2] < max_distance_mm][
        :candidate_limit
    ]
    observations: list[FaceObservation] = []
    screened_heads = []
    for head in heads:
        if sum(map(has_confident_registration, observations)) >= limit:
            break
        if _screen_head(analyzer, head.centre_mm):
            screened_heads.append(head)
            observation = analyzer.analyze_head(head.centre_mm)
        else:
            observation = analyzer.project_head(head.centre_mm)
        if observation.face or head.is_confident:
            observations.append(observation)

    registered = list(filter(has_confident_registration, observations))
    # Once `limit` faces are registered, only a clearly larger face could be nearer.
    search_mm = 0.85 * get_distance_mm(registered[-1]) if len(registered) == limit else max_distance_mm
    for detected in search_color(depth_map, analyzer, search_mm, registered, candidate_limit):
        observations = [other for other in observations if not detected.box.overlaps_with(other.box)]
        observations.append(detected)

    if (
        screened_heads
        and screened_heads[0].centre_mm[2] < search_mm
        and not any(other.face for other in observations)
    ):
        detected = analyzer.search_head_region(screened_heads[0].centre_mm)
        observations = [detected] if detected.face else observations

    nearest_face_mm = min((get_distance_mm(other) for other in observations if other.face), default=np.inf)
    observations = [
        observation
        for observation in observations
        if observation.face or get_distance_mm(observation) < nearest_face_mm - _MIN_OCCLUDER_GAP_MM
    ]
    if nearest_face_mm < np.inf and (body_mm := depth_map.find_foreground_body(nearest_face_mm)) is not None:
        observations.append(analyzer.project_head(body_mm))
    return [check_min_range(nearest, frame) for nearest in sorted(observations, key=get_distance_mm)[:limit]]


def search_color(
    depth_map: CoarseDepthMap,
    analyzer: FaceAnalyzer,
    max_distance_mm: float,
    known_observations: Sequence[FaceObservation],
    limit: int,
) -> list[FaceObservation]:
    """Return faces whose size puts them within `max_distance_mm`, except `known_observations`."""
    if (region := depth_map.find_search_region(max_distance_mm)) is None:
        return []
    min_width_px = 0.9 * BOX_MM * analyzer.camera.fx / max_distance_mm
    detections = [
        detection.translate_by(region.x, region.y)
        for detection in analyzer.detector.detect_in_region(analyzer.color[region.slices], min_width_px)
    ]
    new_detections = [
        detection
        for detection in detections
        if not any(detection.box.overlaps_with(known.box) for known in known_observations)
    ]
    return [analyzer.analyze_detection(detection) for detection in new_detections[:limit]]


def _screen_head(analyzer: FaceAnalyzer, head_mm: Array) -> bool:
    """Return whether the colour around a head may show a face, at a tenth of a failed registration's cost."""
    box = analyzer.project_head(head_mm).box
    return analyzer.detector.may_have_face(
        analyzer.color[Box.from_centre(box.centre, 1.5 * box.width).slices]
    )


def _estimate_distance_mm(observation: FaceObservation, camera: Intrinsics) -> float:
    """Return the measured distance or, for a face without depth, the distance that its size implies."""
    if observation.distance_m:
        return 1000 * observation.distance_m
    return BOX_MM * camera.fx / observation.box.width
