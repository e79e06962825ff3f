"""Selection of the faces to enrol from a photo or a recording."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from kiosk.decisions import Liveness, Reason
from kiosk.enrolment.plan import RefusalError
from kiosk.enrolment.poses import ABSENCE_TIMEOUT_S, MIN_SAME_PERSON_SIMILARITY, PoseCollector
from kiosk.face.canonical import CanonicalFace
from kiosk.face.detector import Box, Detector
from kiosk.face.finder import find_faces
from kiosk.frames import Frame
from kiosk.liveness import assess_enrolment_liveness
from kiosk.visits.appearance import AppearanceDescriptor

__all__ = [
    "Candidate",
    "RefusalError",
    "UnusableFaceError",
    "collect_candidates",
    "compute_origin",
    "select_face_in_still",
]

# Minimum ratios of the main face's width to another face's width.
MIN_WIDTH_RATIO = 1.5
MIN_CENTRED_WIDTH_RATIO = 1.15
MAX_CENTRE_OFFSET = 0.25  # in face widths
MAX_BYSTANDER_CUT_FRACTION = 0.1  # beyond the main face's
LIVE_TIMEOUT_S = 45.0
# For a source without depth:
MAX_COLOR_FACES = 5
COLOR_SAMPLE_INTERVAL_S = 0.5  # Between stored faces, and between searches until the first one.
COLOR_TRACKING_INTERVAL_S = 0.09


class UnusableFaceError(RefusalError):
    """A face was found, but fails a quality check."""

    def __init__(self, reason: Reason, face: CanonicalFace) -> None:
        super().__init__(reason, f"the face is not usable: {reason.replace('_', ' ')}")
        self.face = face


@dataclass(frozen=True, slots=True)
class Candidate:
    face: CanonicalFace
    origin: str


def compute_origin(frame: Frame) -> str:
    """Return a digest of the pixels of `frame`, which is independent of its file name."""
    digest = hashlib.sha256(frame.color.tobytes())
    if frame.depth is not None:
        digest.update(frame.depth.tobytes())
    return digest.hexdigest()[:32]


def select_face_in_still(frame: Frame, detector: Detector) -> CanonicalFace:
    """Return the main face in `frame`, or raise RefusalError if it is missing, ambiguous or unusable."""
    observations = find_faces(frame, detector, limit=3)
    if not observations or observations[0].face is None:
        raise RefusalError(Reason.NO_FACE, "no face was found")
    main, *others = observations
    height, width = frame.color.shape[:2]
    if not is_dominant(main.box, [other.box for other in others if other.face], width, height):
        raise RefusalError("several_faces", "no face is clearly the main one; crop the photo to one person")
    if assess_enrolment_liveness(main) is Liveness.SPOOF:
        raise RefusalError(Reason.SPOOF, "the depth is not that of a real face")
    if reason := main.rejection_reason:
        raise UnusableFaceError(reason, observations[0].face)
    return observations[0].face


def collect_candidates(
    frames: Iterable[Frame], detector: Detector, show_hint: Callable[[str], None], *, is_live: bool
) -> list[Candidate]:
    """Return one person's face in up to five views, or raise RefusalError if none is usable."""
    collector: PoseCollector | _ColorCollector | None = None
    last_hint = None
    deadline_s = time.monotonic() + LIVE_TIMEOUT_S
    for frame in frames:
        collector = collector or (PoseCollector if frame.intrinsics else _ColorCollector)(detector)
        hint = collector.add_frame(frame)
        if collector.is_complete or (is_live and time.monotonic() > deadline_s):
            break
        if hint and hint != last_hint:
            last_hint = hint
            if is_live:
                show_hint(hint)
    if not collector or not collector.faces:
        raise RefusalError(
            Reason.NO_FACE, "no usable face was seen" + (f" ({last_hint})" if last_hint else "")
        )
    return [Candidate(face, hashlib.sha256(face.to_bytes()).hexdigest()[:32]) for face in collector.faces]


class _ColorCollector:
    """Collects faces from a video or a webcam, where no pose is measured. Each is checked as a photo is.

    Complete when it has `MAX_COLOR_FACES`, or when the first person leaves or is replaced.
    """

    def __init__(self, detector: Detector) -> None:
        self.is_complete = False
        self.faces: list[CanonicalFace] = []
        self._detector = detector
        self._appearance: AppearanceDescriptor | None = None
        self._next_search_s = self._next_sample_s = -math.inf
        self._last_seen_s = math.inf

    def add_frame(self, frame: Frame) -> str | None:
        """Process `frame`, and return the hint to show, if any."""
        self.is_complete |= frame.time_s - self._last_seen_s > ABSENCE_TIMEOUT_S
        if self.is_complete or frame.time_s < self._next_search_s:
            return None
        self._next_search_s = frame.time_s + COLOR_SAMPLE_INTERVAL_S
        try:
            appearance = AppearanceDescriptor(select_face_in_still(frame, self._detector))
        except RefusalError as refusal:
            return str(refusal)
        if (
            self._appearance
            and appearance.compute_similarities([self._appearance])[0] < MIN_SAME_PERSON_SIMILARITY
        ):
            return "only one person, please"
        self._appearance, self._last_seen_s = appearance, frame.time_s
        self._next_search_s = frame.time_s + COLOR_TRACKING_INTERVAL_S
        if frame.time_s >= self._next_sample_s:
            self.faces.append(appearance.face)
            self._next_sample_s = frame.time_s + COLOR_SAMPLE_INTERVAL_S
        self.is_complete = len(self.faces) == MAX_COLOR_FACES
        return "look at the camera, and turn your head a little"


def is_dominant(box: Box, other_boxes: Sequence[Box], image_width: int, image_height: int) -> bool:
    """Return whether `box` is much the widest, or is centred and wider than a single bystander's.

    A face in a group photo is never dominant. Beside a centred face, those that the border cuts do not count.
    """
    similar_boxes = [other for other in other_boxes if box.width < MIN_WIDTH_RATIO * other.width]
    if abs(box.centre[0] - image_width / 2) >= MAX_CENTRE_OFFSET * box.width:
        return not similar_boxes
    max_cut_fraction = box.compute_cut_fraction(image_width, image_height) + MAX_BYSTANDER_CUT_FRACTION
    widths = [
        other.width
        for other in similar_boxes
        if other.compute_cut_fraction(image_width, image_height) < max_cut_fraction
    ]
    return not widths or (len(widths) == 1 and box.width >= MIN_CENTRED_WIDTH_RATIO * widths[0])
