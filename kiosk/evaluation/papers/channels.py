"""The papers' scoring: an extractor fitted on the references, and the fusion of two channels' scores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kiosk.evaluation.catalogue import Channel, PaperScheme
from kiosk.evaluation.metrics import Scores, compute_ranks
from kiosk.evaluation.views import View
from kiosk.features.extractor import Image, TrainableExtractor

DEPTH_WEIGHTS = [tenths / 10 for tenths in range(11)]  # in ComFusFace's equation 17
_MIN_HELD_OUT_COUNT = 10


@dataclass(frozen=True, slots=True)
class ReferenceImages:
    person_index: int
    images: Mapping[View, Image | None]


class ChannelScorer:
    """Scores each person as the maximum over their references."""

    def __init__(self, channel: Channel, references: Sequence[ReferenceImages], person_count: int) -> None:
        usable = [
            (reference.person_index, image)
            for reference in references
            if (image := reference.images[channel.view]) is not None
        ]
        self.person_indices = np.array([index for index, _ in usable], np.intp)
        self._view, self._person_count = channel.view, person_count
        self._extractor = channel.create_extractor()
        if usable:
            if isinstance(self._extractor, TrainableExtractor):
                self._extractor.fit([image for _, image in usable], [str(index) for index, _ in usable])
            self._templates = np.array([self._extractor.extract_reference(image) for _, image in usable])

    def compute_scores(self, images: Mapping[View, Image | None]) -> Scores:
        best_scores = np.full(self._person_count, -np.inf, np.float32)
        if len(self.person_indices) and (image := images[self._view]) is not None:
            scores = self._extractor.compare(self._extractor.extract_probe(image), self._templates)
            np.fmax.at(best_scores, self.person_indices, scores)
        return best_scores


@dataclass(frozen=True, slots=True)
class FusionPlan:
    """The channels and the weight that were selected for a `PaperScheme`."""

    channels: tuple[Channel, ...]  # one, or intensity and depth
    depth_weight: float | None  # None unless the channels are fused by min-max
    is_tuned: bool  # on held-out references; otherwise the paper's channels have equal weights

    @property
    def settings(self) -> dict[str, str | float | bool]:
        weight = {} if self.depth_weight is None else {"depth_weight": self.depth_weight}
        names = " and ".join(channel.name for channel in self.channels)
        return {"channels": names, **weight, "tuned": self.is_tuned} if weight or self.is_tuned else {}

    def fuse_scores(self, channel_scores: Sequence[Scores]) -> Scores:
        if len(channel_scores) == 1:
            return channel_scores[0]
        intensity, depth = channel_scores
        if self.depth_weight is None:
            return fuse_by_sum(intensity, depth)
        return fuse_min_max(intensity, depth, self.depth_weight)


class FusionPlanner:
    """Tunes a scheme without the probes: each person's last reference is held out for validation."""

    def __init__(self, references: Sequence[ReferenceImages], person_count: int) -> None:
        counts = Counter(reference.person_index for reference in references)
        last_references = {
            reference.person_index: reference
            for reference in references
            if counts[reference.person_index] > 1
        }
        self._held_out_references = list(last_references.values())
        self._training_references = [
            reference
            for reference in references
            if last_references.get(reference.person_index) is not reference
        ]
        self._person_count = person_count
        self._cached_scores: dict[Channel, Scores] = {}

    def create_plan(self, scheme: PaperScheme) -> FusionPlan:
        modalities = [channels for channels in (scheme.intensity, scheme.depth) if channels]
        is_weighted = len(modalities) == 2 and scheme.uses_min_max
        is_tunable = is_weighted or len(modalities[0]) > 1
        if len(self._held_out_references) < _MIN_HELD_OUT_COUNT or not is_tunable:
            default_channels = tuple(channels[0] for channels in modalities)
            return FusionPlan(default_channels, 0.5 if is_weighted else None, is_tuned=False)
        best_channels = tuple(
            max(channels, key=lambda channel: self._count_rank1_hits(self._score_held_out(channel)))
            for channels in modalities
        )
        if not is_weighted:
            return FusionPlan(best_channels, None, is_tuned=True)
        intensity, depth = map(self._score_held_out, best_channels)
        weights = sorted(DEPTH_WEIGHTS, key=lambda weight: abs(weight - 0.5))  # breaks ties towards 0.5
        weight = max(
            weights, key=lambda weight: self._count_rank1_hits(fuse_min_max(intensity, depth, weight))
        )
        return FusionPlan(best_channels, weight, is_tuned=True)

    def _score_held_out(self, channel: Channel) -> Scores:
        if channel not in self._cached_scores:
            scorer = ChannelScorer(channel, self._training_references, self._person_count)
            self._cached_scores[channel] = np.array(
                [scorer.compute_scores(reference.images) for reference in self._held_out_references]
            )
        return self._cached_scores[channel]

    def _count_rank1_hits(self, scores: Scores) -> int:
        true_indices = np.array([reference.person_index for reference in self._held_out_references])
        return int(np.sum(compute_ranks(scores, true_indices) == 1))


def fuse_min_max(intensity: Scores, depth: Scores, depth_weight: float) -> Scores:
    """Apply equations 16 and 17 to each probe's scores. A channel without a face contributes zero."""
    total, is_scored = np.zeros_like(intensity), np.zeros(intensity.shape, np.bool_)
    for scores, weight in ((intensity, 1 - depth_weight), (depth, depth_weight)):
        filled = _fill_missing_scores(scores)
        score_range = np.ptp(filled, axis=1, keepdims=True)
        total += weight * (filled - filled.min(1, keepdims=True)) / np.where(score_range > 0, score_range, 1)
        is_scored |= np.isfinite(scores) & (weight > 0)
    return np.where(is_scored, total, np.float32(-np.inf))


def fuse_by_sum(intensity: Scores, depth: Scores) -> Scores:
    is_scored = np.isfinite(intensity) | np.isfinite(depth)
    total = _fill_missing_scores(intensity) + _fill_missing_scores(depth)
    return np.where(is_scored, total, np.float32(-np.inf))


def _fill_missing_scores(scores: Scores) -> Scores:
    """Replace each missing score with the probe's minimum, or with 0 if the probe has no score."""
    min_scores = np.where(np.isfinite(scores), scores, np.inf).min(1, keepdims=True)
    return np.asarray(np.maximum(scores, np.where(np.isfinite(min_scores), min_scores, 0)), np.float32)
