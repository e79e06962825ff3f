"""Deterministic replay, which makes a recording usable as a regression test."""

from kiosk.replay.player import replay, with_faults

__all__ = ["replay", "with_faults"]
