"""Recognition metrics on labelled faces, inspection of one decision, and site calibration."""
