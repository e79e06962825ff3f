"""The report's charts, as SVG images."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator
from scipy.special import ndtr, ndtri

from kiosk.evaluation.experiment import SchemeResult
from kiosk.evaluation.papers.channels import DEPTH_WEIGHTS

# Okabe and Ito's palette, which remains distinguishable with colour blindness.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_DASH_PATTERNS = ("-", "--")  # alternated, so that two schemes with identical curves are both visible
_PERCENT_FORMATTER = FuncFormatter(lambda value, _: f"{100 * value:g}%")
_DET_TICKS = (0.0001, 0.001, 0.01, 0.05, 0.2, 0.5, 0.9)


class Chart(NamedTuple):
    title: str
    uri: str


class LineStyle(NamedTuple):
    color: str
    linestyle: str


def assign_line_styles(results: Sequence[SchemeResult]) -> dict[str, LineStyle]:
    return {
        result.scheme: LineStyle(_COLORS[index % len(_COLORS)], _DASH_PATTERNS[index % len(_DASH_PATTERNS)])
        for index, result in enumerate(results)
    }


def plot_curves(results: Sequence[SchemeResult]) -> list[Chart]:
    """Return the ROC, DET and CMC of a few schemes, and the weight curve of those that have one."""
    styles = assign_line_styles(results)
    roc, det = _create_axes("false match rate", "recognised"), _create_axes("false match rate", "missed")
    cmc = _create_axes("rank", "found within that rank")
    min_rate = 1 / max(100, *(len(result.trials.impostor_scores) for result in results))
    for result in results:
        trials, style = result.trials, styles[result.scheme]._asdict()
        _, match_rates, miss_rates = trials.compute_error_curve()
        if len(miss_rates):
            # Start at the threshold that accepts every score.
            match_rates, miss_rates = np.append(1, match_rates), np.append(miss_rates[0], miss_rates)
            roc.step(match_rates.clip(min_rate / 2), 1 - miss_rates, where="pre", **style)
            det.step(match_rates.clip(1e-6, 0.999), miss_rates.clip(1e-6, 0.999), where="pre", **style)
        ranks = np.arange(1, min(trials.scores.shape[1], 20) + 1)
        cmc.plot(ranks, (trials.ranks[trials.true_indices >= 0, None] <= ranks).mean(0), **style)
        cmc.set_xticks([rank for rank in ranks if rank == 1 or rank % 5 == 0])
    roc.set(xscale="log", xlim=(min_rate, 1), ylim=(0, 1.02))
    det.set(xlim=(_DET_TICKS[0], 0.5), ylim=(_DET_TICKS[1], _DET_TICKS[-1]))
    det.set_xscale("function", functions=(ndtri, ndtr))
    det.set_yscale("function", functions=(ndtri, ndtr))
    det.set(xticks=_DET_TICKS[:-1], yticks=_DET_TICKS[1:])
    det.set_xlim(left=max(min_rate, _DET_TICKS[0]))  # The sample cannot resolve a lower rate.
    cmc.set_ylim(top=min(1.005, cmc.get_ylim()[1]))
    for axis in (roc.xaxis, roc.yaxis, det.xaxis, det.yaxis, cmc.yaxis):
        axis.set_major_formatter(_PERCENT_FORMATTER)
        axis.set_minor_locator(NullLocator())
    charts = [_render_chart("ROC", roc), _render_chart("DET", det), _render_chart("CMC", cmc)]
    fused_results = [result for result in results if result.weight_curve]
    return [*charts, _plot_weight_curves(fused_results, styles)] if fused_results else charts


def plot_histogram(result: SchemeResult) -> Chart:
    trials, axes = result.trials, _create_axes("score", "proportion", height=2.3)
    all_scores = {
        "other people": trials.impostor_scores,
        "the same person": trials.genuine_scores[trials.true_indices >= 0],
    }
    series = {
        label: finite for label, scores in all_scores.items() if len(finite := scores[np.isfinite(scores)])
    }
    if series:
        edges = np.histogram_bin_edges(np.concatenate(list(series.values())).astype(float), 50)
        for (label, scores), color in zip(series.items(), ("#888888", _COLORS[0]), strict=False):
            proportions = np.histogram(scores, edges)[0] / len(scores)
            axes.stairs(proportions, edges, fill=True, alpha=0.6, color=color, label=label)
        if "threshold" in result.settings:
            axes.axvline(float(result.settings["threshold"]), color=_COLORS[1], label="threshold")
        axes.legend(frameon=False, fontsize=8)
    axes.yaxis.set_major_formatter(_PERCENT_FORMATTER)
    axes.locator_params("x", nbins=4)
    return _render_chart(result.scheme, axes)


def _plot_weight_curves(results: Sequence[SchemeResult], styles: Mapping[str, LineStyle]) -> Chart:
    axes = _create_axes("weight of depth (the dot is the one used)", "rank-1")
    for result in results:
        used_index = DEPTH_WEIGHTS.index(float(result.settings["depth_weight"]))
        style = styles[result.scheme]._asdict()
        axes.plot(DEPTH_WEIGHTS, result.weight_curve, marker="o", markevery=[used_index], **style)
    axes.yaxis.set_major_formatter(_PERCENT_FORMATTER)
    return _render_chart("Fusion weight", axes)


def _create_axes(x_label: str, y_label: str, height: float = 3.4) -> Axes:
    axes = Figure(figsize=(4.6, height)).add_axes((0.16, 0.5 / height, 0.8, 1 - 0.58 / height))
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")
    return axes


def _render_chart(title: str, axes: Axes) -> Chart:
    stream, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    with matplotlib.rc_context({"svg.hashsalt": "kiosk"}):  # makes the output deterministic
        figure.savefig(stream, format="svg", metadata={"Date": None})
    return Chart(title, f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}")
