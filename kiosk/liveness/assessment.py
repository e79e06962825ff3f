"""The liveness rules: for a face after matching, for a visit, and for enrolment."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kiosk.decisions import Liveness, Mode, Reason
from kiosk.face.checks import Check
from kiosk.face.observation import FaceObservation
from kiosk.face.relief import Relief
from kiosk.liveness.evidence import LivenessEvidence
from kiosk.liveness.measurements import (
    compute_similarity,
    fit_sheet,
    measure_coverage,
    measure_depth,
    measure_noise_mm,
)
from kiosk.liveness.profile import SHIPPED_PROFILE, LivenessProfile

_MIN_LIVE_WEIGHT_FRACTION = 0.7
_MAX_FRONTAL_TURN_DEG = 20.0


@dataclass(frozen=True, slots=True)
class LivenessAssessment:
    liveness: Liveness
    checks: tuple[Check, ...] = ()  # empty if no depth was measured
    hint: Reason | None = None  # what would improve an inconclusive or marginal result
    is_marginal: bool = False  # live, but by too small a margin for a door that is under attack


def assess_liveness(
    evidence: LivenessEvidence, references: Sequence[Relief] = (), profile: LivenessProfile = SHIPPED_PROFILE
) -> LivenessAssessment:
    """Classify the surface that `evidence` describes. `references` are the matched person's enrolled reliefs.

    `live` and `spoof` each need positive evidence. With neither, or with both, the result is inconclusive.
    """
    if evidence.newest is None or evidence.patch is None:
        return LivenessAssessment(Liveness.UNCHECKED)
    coverage = float(evidence.patch[..., 1].mean())
    is_turned = evidence.newest.turn_deg > _MAX_FRONTAL_TURN_DEG
    paper_checks = _check_paper(
        evidence.patch,
        profile,
        is_registered=evidence.relief is not None,
        may_be_cheek=is_turned and evidence.newest.relief is None,
    )
    face_checks = _check_face(evidence, references, profile)
    is_paper, is_face = not _have_all_passed(paper_checks), _have_all_passed(face_checks)
    checks = (*paper_checks, *face_checks)
    if is_paper and not is_face:
        return LivenessAssessment(Liveness.SPOOF, checks)
    if is_turned:
        hint = Reason.TURN_TO_CAMERA
    else:
        hint = Reason.FACE_COVERED if coverage < profile.min_coverage else Reason.TOO_FAR
    if is_paper or not is_face:
        return LivenessAssessment(Liveness.INCONCLUSIVE, checks, hint)
    is_marginal = face_checks[-1].value < face_checks[-1].limit + profile.conclusive_margin
    return LivenessAssessment(Liveness.LIVE, checks, hint if is_marginal else None, is_marginal)


def assess_face_liveness(observation: FaceObservation) -> Liveness:
    """Classify one frame by its shape alone, without a gallery."""
    return assess_liveness(LivenessEvidence().add_frame(measure_depth(observation))).liveness


def assess_enrolment_liveness(observation: FaceObservation) -> Liveness:
    """Accept any registered depth that is not clearly paper, because an operator supervises enrolment."""
    liveness = assess_face_liveness(observation)
    return Liveness.LIVE if liveness is Liveness.INCONCLUSIVE and observation.pose else liveness


def aggregate_liveness(weights: Counter[Liveness]) -> Liveness:
    """Return the liveness of a visit, given the total weight of its frames with each result.

    Inconclusive frames, such as those of the approach, do not count against live frames.
    """
    total = weights.total()
    if weights[Liveness.LIVE] >= _MIN_LIVE_WEIGHT_FRACTION * (total - weights[Liveness.INCONCLUSIVE]) > 0:
        return Liveness.LIVE
    if 2 * weights[Liveness.SPOOF] > total:
        return Liveness.SPOOF
    return Liveness.UNCHECKED if 2 * weights[Liveness.UNCHECKED] >= total else Liveness.INCONCLUSIVE


def get_denial_reason(liveness: Liveness, mode: Mode, *, is_required: bool) -> Reason | None:
    """Return the reason that overrides the match result, or None if `liveness` is acceptable."""
    if not is_required or liveness is Liveness.LIVE:
        return None
    if liveness is Liveness.SPOOF:
        return Reason.SPOOF
    if mode is Mode.MONITOR:
        return None
    return Reason.NO_DEPTH if liveness is Liveness.UNCHECKED else Reason.INCONCLUSIVE


def _check_paper(
    patch: Relief, profile: LivenessProfile, *, is_registered: bool, may_be_cheek: bool
) -> tuple[Check, ...]:
    """A failure is evidence of paper. Both values rise with noise, so noise does not cause one.

    A cheek has no more curvature than paper, so if the patch `may_be_cheek`, only a close fit counts.
    """
    if patch[..., 1].mean() < profile.min_coverage:
        return ()
    fit = fit_sheet(patch)
    max_residual_mm = (
        profile.max_sheet_residual_mm
        if is_registered or may_be_cheek
        else profile.max_unregistered_residual_mm
    )
    max_sag_mm = fit.sag_mm + profile.sag_per_residual_mm * fit.quadric_residual_mm
    curvature = Check("curvature (mm)", max_sag_mm, profile.max_flat_sag_mm, True, Reason.SPOOF)
    misfit = Check("misfit to a sheet (mm)", fit.sheet_residual_mm, max_residual_mm, True, Reason.SPOOF)
    return (misfit,) if may_be_cheek else (curvature, misfit)


def _check_face(
    evidence: LivenessEvidence, references: Sequence[Relief], profile: LivenessProfile
) -> tuple[Check, ...]:
    """A failure is no evidence of paper. The last check is that of the accumulated score."""
    newest, relief, reason = evidence.newest, evidence.relief, Reason.INCONCLUSIVE
    if newest is None or newest.relief is None or relief is None:
        return (Check("depth registered", 0, 1, True, reason),)
    excess_error = max(0.0, evidence.registration_error - profile.max_good_registration_error)
    noise_mm, adjustment = measure_noise_mm(relief), -profile.score_per_registration_error * excess_error
    if references:
        similarity = compute_similarity(relief, references)
        adjustment += profile.score_per_similarity * (similarity - profile.neutral_similarity)
    min_score = profile.min_score + profile.score_per_noise_mm * noise_mm
    return (
        Check(
            "share of the relief seen", measure_coverage(relief), profile.min_relief_coverage, True, reason
        ),
        Check("depth noise (mm)", noise_mm, profile.max_noise_mm, False, reason),
        Check("liveness of this frame", newest.score + adjustment, profile.min_frame_score, True, reason),
        Check("liveness score", evidence.score + adjustment, min_score, True, reason),
    )


def _have_all_passed(checks: Sequence[Check]) -> bool:
    return all(check.has_passed for check in checks)
