"""The depth evidence that a visit accumulates."""

from dataclasses import dataclass, replace

from kiosk.face.relief import Relief
from kiosk.liveness.measurements import DepthMeasurement, measure_noise_mm

_DECAY = 0.92  # of the earlier frames' weight, at each frame: the means cover about a second
_MIN_NOISE_MM = 0.3  # a face's own asymmetry; it also bounds one frame's weight


@dataclass(frozen=True, slots=True, eq=False)
class LivenessEvidence:
    """Running means over consecutive frames of one face. The default has no frame."""

    newest: DepthMeasurement | None = None
    patch: Relief | None = None
    patch_weight: float = 0.0
    # These are over the registered frames, each weighted by the inverse of its noise variance.
    relief: Relief | None = None
    score: float = 0.0
    registration_error: float = 0.0
    relief_weight: float = 0.0

    def add_frame(self, measurement: DepthMeasurement | None) -> LivenessEvidence:
        """Return the evidence after one more frame. A frame without a `measurement` discards all of it."""
        if measurement is None:
            return LivenessEvidence()
        patch_weight, relief_weight = _DECAY * self.patch_weight + 1, _DECAY * self.relief_weight
        patch = _update_mean(self.patch, measurement.patch, 1 / patch_weight)
        evidence = replace(
            self, newest=measurement, patch=patch, patch_weight=patch_weight, relief_weight=relief_weight
        )
        if measurement.relief is None:
            return evidence
        weight = 1 / (measure_noise_mm(measurement.relief) ** 2 + _MIN_NOISE_MM**2)
        fraction = weight / (relief_weight + weight)
        return replace(
            evidence,
            relief=_update_mean(self.relief, measurement.relief, fraction),
            score=(1 - fraction) * self.score + fraction * measurement.score,
            registration_error=(1 - fraction) * self.registration_error
            + fraction * measurement.registration_error,
            relief_weight=relief_weight + weight,
        )


def _update_mean(mean: Relief | None, sample: Relief, fraction: float) -> Relief:
    return sample if mean is None else mean + fraction * (sample - mean)
