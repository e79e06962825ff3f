"""Tracking, and the state machine that turns each visit's observations into one decision."""
