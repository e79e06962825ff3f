"""The procedure that fits a fusion: for the shipped profile, and for a site's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from kiosk.calibration.sample import ScoreSample
from kiosk.features.templates import get_extractor_ids
from kiosk.gallery.fusion import Fusion, Tail, Weight, interpolate_tail
from kiosk.gallery.gallery import MIN_COMPARISON_COUNT, compute_threshold

# People whose impostor scores are pooled. Each sample compares people of one group, camera or light.
type Population = Sequence[ScoreSample]

_SHARE_FACTORS, _NETWORK_SHARE_STEPS = (0.5, 2.0), (-0.1, 0.1)
_MIN_OBJECTIVE_GAIN = 0.005  # a smaller change is noise
_ENVELOPE_STRANGER_RATES = (0.05, 0.001)
# With the network, the worst group's false accept rate at the first of those is up to 4 times the pooled one.
_WORST_GROUP_MARGIN = math.log10(4)


def fit_fusion(
    shares: Mapping[str, float],
    network_share: float,
    sample: ScoreSample,
    other_populations: Sequence[Population] = (),
    adverse_populations: Sequence[Population] = (),
) -> Fusion:
    """Return a fusion with these shares, and the strictest of the populations' tails at each gallery size.

    `sample` gives the terms' statistics. Each population counts up to the size that it can measure, and the
    last tail extends to any size. A small gallery's threshold has a margin for an unusual camera or light.
    `adverse_populations` are such cases, so their rate must hold without that margin being added again.
    """
    fusion = fit_weights(shares, network_share, sample)
    measured = [_measure_tails(fusion, population) for population in ([sample], *other_populations)]
    if not sample.network_similarities:
        # The cohort has a fixed size, so only the network's neighbourhoods make a larger gallery safer.
        measured[0].append(
            measured[0][-1].model_copy(update={"people": max(tails[-1].people for tails in measured)})
        )
    measured += [[*map(_remove_margin, _measure_tails(fusion, each))] for each in adverse_populations]
    margin = _WORST_GROUP_MARGIN if sample.network_similarities else 0.0
    envelope = [
        _compute_envelope(
            [interpolate_tail(tails, size) for tails in measured if tails[-1].people >= size], margin
        )
        for size in sorted({tail.people for tails in measured for tail in tails})
    ]
    return fusion.model_copy(update={"tails": tuple(envelope)})


def fit_weights(shares: Mapping[str, float], network_share: float, sample: ScoreSample) -> Fusion:
    """Return a fusion with these shares, the impostor statistics of `sample`, and no tails."""
    impostor_scores = {name: scores[~sample.is_genuine] for name, scores in sample.term_scores.items()}
    has_network = sample.network_similarities is not None
    return Fusion(
        extractors=get_extractor_ids(impostor_scores, network=has_network),
        weights={
            name: Weight(share=shares[name], mean=float(scores.mean()), spread=float(scores.std()))
            for name, scores in impostor_scores.items()
        },
        network_share=network_share if has_network else 0.0,
    )


def select_shares(start: Fusion, fitting_sample: ScoreSample, held_out_sample: ScoreSample) -> Fusion:
    """Search the shares on `fitting_sample`. Return `start` unless they are better on `held_out_sample`.

    One share changes at a time, in steps too few and too coarse to fit noise.
    """
    fusion = start
    for _ in start.weights:
        best = max(_generate_neighbours(fusion), key=lambda each: _compute_objective(each, fitting_sample))
        if not _is_better(best, fusion, fitting_sample):
            break
        fusion = best
    return fusion if _is_better(fusion, start, held_out_sample) else start


def _measure_tails(fusion: Fusion, population: Population) -> list[Tail]:
    """Fit an exponential tail to the highest impostor scores at each gallery size.

    It decays more slowly than a Gaussian tail, so that rates extrapolated beyond the sample are conservative.
    """
    max_size = min(sample.max_gallery_size for sample in population)
    tails = []
    for size in [2**power for power in range(32) if 2**power < 0.8 * max_size] + [max_size]:
        impostor_scores = np.concatenate(
            [
                scores[~is_genuine.any(1)].ravel()
                for sample in population
                for scores, is_genuine in sample.generate_trials(fusion, size)
            ]
        )
        tail_fraction = min(0.01, 0.25 / size)
        tail_start = float(np.quantile(impostor_scores, 1 - tail_fraction))
        slope = 1 / (
            math.log(10) * float(np.mean(impostor_scores[impostor_scores >= tail_start] - tail_start))
        )
        tails.append(Tail(people=size, offset=-math.log10(tail_fraction) - slope * tail_start, slope=slope))
    return tails


def _remove_margin(tail: Tail) -> Tail:
    margin = math.log10(max(1, MIN_COMPARISON_COUNT / tail.people))
    return tail.model_copy(update={"offset": tail.offset + margin})


def _compute_envelope(tails: Sequence[Tail], low_margin: float) -> Tail:
    """Return a tail at least as strict as each of `tails`, between the _ENVELOPE_STRANGER_RATES.

    At the lower threshold of the two, it is stricter by `low_margin` log10 units.
    """
    size = tails[0].people
    low, high = (compute_threshold(size, rate) for rate in _ENVELOPE_STRANGER_RATES)
    fused_low, fused_high = (
        max((score - t.offset) / t.slope for t in tails) for score in (low + low_margin, high)
    )
    slope = (high - low) / (fused_high - fused_low)
    return Tail(people=size, offset=low - slope * fused_low, slope=slope)


def _generate_neighbours(fusion: Fusion) -> Iterator[Fusion]:
    for (name, weight), factor in product(fusion.weights.items(), _SHARE_FACTORS):
        changed = weight.model_copy(update={"share": weight.share * factor})
        yield fusion.model_copy(update={"weights": {**fusion.weights, name: changed}})
    for step in _NETWORK_SHARE_STEPS if fusion.network_share else ():
        if 0 < (share := round(fusion.network_share + step, 2)) < 1:
            yield fusion.model_copy(update={"network_share": share})


def _is_better(fusion: Fusion, baseline: Fusion, sample: ScoreSample) -> bool:
    return _compute_objective(fusion, sample) > _compute_objective(baseline, sample) + _MIN_OBJECTIVE_GAIN


def _compute_objective(fusion: Fusion, sample: ScoreSample) -> float:
    """Return the share of genuine scores above 99% of impostor scores, smoothed so that near misses count."""
    scores, is_genuine = sample.fuse_scores(fusion, np.arange(sample.person_count)), sample.is_genuine
    impostor_scores = scores[~is_genuine]
    margins = (scores[is_genuine] - np.quantile(impostor_scores, 0.99)) / impostor_scores.std()
    return float(np.mean(1 + np.tanh(margins)) / 2)
