"""Classify a head's recent motion on the floor plane: passing by, approaching or standing."""

from collections import deque
from typing import NamedTuple

_WINDOW_S = 0.21
_MIN_SAMPLE_COUNT = 3
_MIN_PASSING_SPEED_M_PER_S = 0.12  # twice the speed of postural sway
_DEPTH_NOISE_M, _DETECTOR_NOISE_M = 0.012, 0.04  # a smaller displacement is no evidence of motion
_MAX_EDGE_CROSSING_S = 1.0
_MIN_APPROACH_SPEED_M_PER_S = 0.4


class FloorPosition(NamedTuple):
    time_s: float
    right_m: float
    distance_m: float
    is_from_depth: bool  # otherwise from a detector's box
    is_at_edge: bool  # partly outside the image, which biases the position and its speed


class Trajectory:
    """Head and face positions are offset from each other, so each kind has its own window."""

    def __init__(self, position: FloorPosition) -> None:
        self.is_passing = position.is_at_edge  # moving across the view, faster than towards the camera
        self.is_approaching = False
        self._last_inside_s = position.time_s
        self._head_positions: deque[FloorPosition] = deque()
        self._face_positions: deque[FloorPosition] = deque()

    def add_head(self, position: FloorPosition) -> None:
        _append_position(self._head_positions, position)
        self._classify_motion(self._head_positions)

    def add_face(self, position: FloorPosition) -> None:
        """Add the position of an analysed face. It is used only while head positions are unavailable."""
        _append_position(self._face_positions, position)
        heads = self._head_positions
        if len(heads) < _MIN_SAMPLE_COUNT or heads[-1].time_s != position.time_s:
            self._classify_motion(self._face_positions)

    def _classify_motion(self, positions: deque[FloorPosition]) -> None:
        first, last = positions[0], positions[-1]
        if not last.is_at_edge:
            self._last_inside_s = last.time_s
        is_crossing_edge = last.is_at_edge and last.time_s - self._last_inside_s < _MAX_EDGE_CROSSING_S
        if len(positions) < _MIN_SAMPLE_COUNT or (is_crossing_edge and self.is_passing):
            return
        elapsed_s, approach_m = last.time_s - first.time_s, first.distance_m - last.distance_m
        noise_m = _DEPTH_NOISE_M if first.is_from_depth and last.is_from_depth else _DETECTOR_NOISE_M
        min_lateral_m = max(_MIN_PASSING_SPEED_M_PER_S * elapsed_s, noise_m)
        hysteresis = 0.5 if self.is_passing else 1.0
        self.is_passing = abs(last.right_m - first.right_m) > max(hysteresis * min_lateral_m, approach_m)
        self.is_approaching = approach_m > _MIN_APPROACH_SPEED_M_PER_S * elapsed_s


def _append_position(positions: deque[FloorPosition], position: FloorPosition) -> None:
    if positions and positions[-1].time_s == position.time_s:
        positions.pop()
    positions.append(position)
    while len(positions) > _MIN_SAMPLE_COUNT and position.time_s - positions[0].time_s > _WINDOW_S:
        positions.popleft()
