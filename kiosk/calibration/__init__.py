"""The calibration profile, and the procedure that fits it."""
