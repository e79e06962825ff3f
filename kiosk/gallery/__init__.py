"""The gallery: from a probe's templates to calibrated scores."""
