"""Format results as JSON records, as tables and as a CSV file of scores."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TextIO

import numpy as np

from kiosk.evaluation.bounds import Rate
from kiosk.evaluation.experiment import SchemeResult
from kiosk.evaluation.metrics import FALSE_MATCH_RATES, STRANGER_RATES
from kiosk.evaluation.papers.channels import DEPTH_WEIGHTS
from kiosk.store.export import escape_formula

# Column headers, by metric name.
_MATCHING_COLUMNS = {
    "rank1": "rank-1",
    "eer": "EER",
    **{f"recognised_at_fmr_{rate}": f"at FMR {100 * rate:g}%" for rate in FALSE_MATCH_RATES},
    **{f"recognised_at_strangers_{rate}": f"at {100 * rate:g}% of strangers" for rate in STRANGER_RATES},
    "failed_to_acquire": "failed to acquire",
}
_DECISION_COLUMNS = {
    "named": "named",
    "granted": "granted",
    "misnamed": "wrong person",
    "strangers_accepted": "strangers accepted",
}
_METRICS_WITH_COUNTS = {"misnamed", "strangers_accepted", "failed_to_acquire", "attacks_granted"}


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


def build_record(result: SchemeResult) -> dict[str, object]:
    trials = result.trials
    curve = {"weight_curve": dict(zip(DEPTH_WEIGHTS, result.weight_curve, strict=False))}
    return {
        "scheme": result.scheme,
        **_serialize_metrics(trials.compute_metrics()),
        "people": trials.scores.shape[1],
        "failed_to_enrol": result.unenrolled_count,
        **result.settings,
        **(curve if result.weight_curve else {}),
        "groups": {
            group: _serialize_metrics(metrics) for group, metrics in trials.compute_group_metrics().items()
        },
        "attacks": {
            kind: _serialize_metrics({"granted": rate})
            for kind, rate in trials.compute_attack_rates().items()
        },
    }


def build_tables(results: Sequence[SchemeResult]) -> list[Table]:
    overall_rows = [([result.scheme], result.trials.compute_metrics()) for result in results]
    group_rows = [
        ([result.scheme, group], metrics)
        for result in results
        for group, metrics in result.trials.compute_group_metrics().items()
    ]
    attack_rows = [
        ([result.scheme, kind], {"attacks_granted": rate})
        for result in results
        for kind, rate in result.trials.compute_attack_rates().items()
    ]
    fusion_headers = ["scheme", "channels", "used", *map(str, DEPTH_WEIGHTS)]
    fusion_rows = [_format_fusion_row(result) for result in results if result.weight_curve]
    tables = [
        _build_table("Matching", ["scheme"], _MATCHING_COLUMNS, overall_rows),
        _build_table("Decisions at the door's own threshold", ["scheme"], _DECISION_COLUMNS, overall_rows),
        _build_table("Attacks", ["scheme", "kind"], {"attacks_granted": "granted"}, attack_rows),
        _build_table("Matching by group", ["scheme", "group"], _MATCHING_COLUMNS, group_rows),
        _build_table("Decisions by group", ["scheme", "group"], _DECISION_COLUMNS, group_rows),
        Table("Rank-1 (%) by the weight of depth", fusion_headers, fusion_rows),
    ]
    return [table for table in tables if table.rows]


def collect_warnings(results: Sequence[SchemeResult]) -> list[str]:
    """Return the conditions that affect the interpretation of the metrics."""
    warnings = []
    for count in sorted({result.unenrolled_count for result in results} - {0}):
        schemes = ", ".join(result.scheme for result in results if result.unenrolled_count == count)
        warnings.append(
            f"{count} of the people could not be enrolled, and their probes are misses ({schemes})"
        )
    if any(result.scheme == "default" and not result.settings["network"] for result in results):
        warnings.append("default ran without the learned models; give --models DIR, or a site that has them")
    return warnings


def write_scores(results: Iterable[SchemeResult], people: Sequence[str], stream: TextIO) -> None:
    """Write a CSV row for each scheme and attempt, with a column for each person."""
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["scheme", "role", "file", "person", "group", "reason", *map(escape_formula, people)])
    for result in results:
        trials = result.trials
        for index, sample in enumerate(trials.attempts):
            reason = trials.decisions[index].reason if trials.decisions else ""
            labels = result.scheme, sample.role, sample.file, sample.person, sample.group, reason
            # The conversion through text gives the shortest decimal that round-trips to the same float32.
            scores = trials.scores[index].astype(str).astype(float).tolist()
            writer.writerow(
                [*map(escape_formula, labels), *(score if score > -np.inf else "" for score in scores)]
            )


def _serialize_metrics(metrics: Mapping[str, Rate]) -> dict[str, object]:
    return {
        **{name: rate.value for name, rate in metrics.items()},
        "bounds": {
            name: [round(rate.lower_bound, 6), round(rate.upper_bound, 6)] for name, rate in metrics.items()
        },
        "counts": {name: [rate.count, rate.total] for name, rate in metrics.items() if name != "eer"},
    }


def _build_table(
    title: str,
    label_headers: Sequence[str],
    columns: Mapping[str, str],
    rows: Sequence[tuple[Sequence[str], Mapping[str, Rate]]],
) -> Table:
    """Return a table without the `columns` and `rows` that would be empty."""
    names = [name for name in columns if any(name in metrics for _, metrics in rows)]
    cells = [
        [*labels, *(_format_cell(name, metrics.get(name)) for name in names)]
        for labels, metrics in rows
        if any(name in metrics for name in names)
    ]
    return Table(title, [*label_headers, *(columns[name] for name in names)], cells)


def _format_cell(name: str, rate: Rate | None) -> str:
    if rate is None:
        return "-"
    return f"{rate.count}/{rate.total}: {rate}" if name in _METRICS_WITH_COUNTS else str(rate)


def _format_fusion_row(result: SchemeResult) -> list[str]:
    settings = result.settings
    weight = f"{settings['depth_weight']} ({'tuned' if settings['tuned'] else 'fixed'})"
    percentages = (f"{100 * rank1:.1f}" for rank1 in result.weight_curve)
    return [result.scheme, str(settings["channels"]), weight, *percentages]
