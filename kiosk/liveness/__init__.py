"""Presentation attack detection. Every liveness limit and rule is in this package."""

from kiosk.liveness.assessment import (
    LivenessAssessment,
    aggregate_liveness,
    assess_enrolment_liveness,
    assess_face_liveness,
    assess_liveness,
    get_denial_reason,
)
from kiosk.liveness.evidence import LivenessEvidence
from kiosk.liveness.measurements import DepthMeasurement, measure_depth

__all__ = [
    "DepthMeasurement",
    "LivenessAssessment",
    "LivenessEvidence",
    "aggregate_liveness",
    "assess_enrolment_liveness",
    "assess_face_liveness",
    "assess_liveness",
    "get_denial_reason",
    "measure_depth",
]
