"""Selects the frames of one track that add evidence, and so are analysed or searched for in the gallery."""

import math

import numpy as np
from numpy.typing import NDArray

from kiosk.face.detector import Box
from kiosk.visits.appearance import STEADY_SIMILARITY, AppearanceDescriptor
from kiosk.visits.patch import FacePatch

NEW_VIEW_SCALE = 1.25  # a face that has grown by this factor has new detail
_DENSE_ANALYSIS_S = 0.2  # every frame of a new view is analysed for this long
_RECHECK_INTERVAL_S = 0.2  # the minimum between analyses while no decision is pending
_MAX_ANALYSIS_INTERVAL_S = 1.5
_MAX_SEARCH_INTERVAL_S = 1.0
_TIME_TOLERANCE_S = 0.005


class AnalysisSchedule:
    def __init__(self) -> None:
        self.last_analyzed_s = -math.inf
        self._patch: FacePatch | None = None  # of the last analysed frame
        self._view_started_s = self._searched_s = -math.inf
        self._searched_width_px = 0
        self._searched_descriptor: AppearanceDescriptor | None = None

    def record_analysis(self, color: NDArray[np.uint8], box: Box, time_s: float) -> None:
        self.last_analyzed_s, self._patch = time_s, FacePatch(color, box)

    def record_search(self, descriptor: AppearanceDescriptor, box: Box, time_s: float) -> None:
        if self._is_new_view(descriptor, box):
            self._view_started_s = time_s
        self._searched_descriptor, self._searched_width_px, self._searched_s = descriptor, box.width, time_s

    def is_recheck_due(self, color: NDArray[np.uint8], box: Box, time_s: float) -> bool:
        """For a face that needs no more evidence: return whether it may have been replaced by another."""
        elapsed_s = time_s - self.last_analyzed_s
        return elapsed_s >= _MAX_ANALYSIS_INTERVAL_S or (
            elapsed_s >= _RECHECK_INTERVAL_S and self.has_changed(color, box)
        )

    def is_analysis_due(self, color: NDArray[np.uint8], box: Box, time_s: float, *, is_moving: bool) -> bool:
        """For a face far below the threshold: analyse it densely once it stops, for an early rejection."""
        if is_moving:
            self._view_started_s = time_s
        backoff_start_s = -math.inf if is_moving else self._view_started_s + _DENSE_ANALYSIS_S
        return self.is_backoff_due(color, box, time_s, backoff_start_s)

    def is_backoff_due(self, color: NDArray[np.uint8], box: Box, time_s: float, start_s: float) -> bool:
        """Select each new view, and a constant one at intervals that double from `start_s`."""
        return (
            time_s - self.last_analyzed_s >= (time_s - start_s) / 2 - _TIME_TOLERANCE_S
            or box.width > NEW_VIEW_SCALE * self._searched_width_px
            or self.has_changed(color, box)
        )

    def is_search_due(self, descriptor: AppearanceDescriptor, box: Box, time_s: float) -> bool:
        """For a face whose last scores were far below the threshold."""
        return time_s - self._searched_s >= _MAX_SEARCH_INTERVAL_S or self._is_new_view(descriptor, box)

    def has_changed(self, color: NDArray[np.uint8], box: Box) -> bool:
        return self._patch is None or not self._patch.is_unchanged(color, box)

    def _is_new_view(self, descriptor: AppearanceDescriptor, box: Box) -> bool:
        return (
            self._searched_descriptor is None
            or box.width > NEW_VIEW_SCALE * self._searched_width_px
            or descriptor.compute_similarities([self._searched_descriptor])[0] <= STEADY_SIMILARITY
        )
