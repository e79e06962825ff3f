"""Every fitted liveness limit. `tools/liveness_figures.py` reports their error rates on other seeds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class LivenessProfile:
    """Scores are the classifier's log odds, so they are valid only for the shipped classifier.npz."""

    # A face is live if its mean score reaches `min_score + score_per_noise_mm * noise_mm`.
    min_score: float = 0.3
    score_per_noise_mm: float = 2.0
    max_noise_mm: float = 2.6
    min_relief_coverage: float = 0.65
    min_frame_score: float = -3.0  # of the newest frame, so that a print cannot use a face's earlier frames
    conclusive_margin: float = 2.0
    # Correlation with the enrolled relief adds `score_per_similarity * (similarity - neutral_similarity)`.
    score_per_similarity: float = 12.0
    neutral_similarity: float = 0.8
    # Poorly registered relief is mostly that of creased paper, so error above this limit lowers the score.
    max_good_registration_error: float = 0.5
    score_per_registration_error: float = 25.0
    # Paper: no head is as flat from side to side, and no nose fits a bent or folded sheet as closely.
    max_flat_sag_mm: float = 12.5
    sag_per_residual_mm: float = 1.5
    max_sheet_residual_mm: float = 2.2
    max_unregistered_residual_mm: float = 3.0  # if no frame fitted a head either
    min_coverage: float = 0.8  # the fraction of the patch that must be measured to call it paper


SHIPPED_PROFILE = LivenessProfile()
