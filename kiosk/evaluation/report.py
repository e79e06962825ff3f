"""The report: one self-contained HTML page, without any face image."""

from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from kiosk.evaluation.catalogue import TABLES
from kiosk.evaluation.charts import assign_line_styles, plot_curves, plot_histogram
from kiosk.evaluation.experiment import SchemeResult
from kiosk.evaluation.protocol import EvaluationProtocol
from kiosk.evaluation.summary import build_tables

_MAX_LINES_PER_CHART = 7


def render_report(
    protocol: EvaluationProtocol, results: Sequence[SchemeResult], warnings: Sequence[str]
) -> str:
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(source)
    return template.render(
        version=version("kiosk"),
        person_count=len(protocol.people),
        sample_counts=Counter(sample.role for sample in (*protocol.references, *protocol.attempts)),
        warnings=warnings,
        tables=build_tables(results),
        chart_groups=[
            (title, assign_line_styles(group), plot_curves(group)) for title, group in _group_results(results)
        ],
        histograms=[plot_histogram(result) for result in results],
    )


def _group_results(results: Sequence[SchemeResult]) -> list[tuple[str, Sequence[SchemeResult]]]:
    """Split `results` into titled groups of comparable schemes, if they are too many for one chart."""
    if len(results) <= _MAX_LINES_PER_CHART:
        return [("Curves", results)]
    groups: dict[str, list[SchemeResult]] = {}
    for result in results:
        modality = next((name for name in ("intensity", "depth") if f":{name}" in result.scheme), "fused")
        if result.scheme in TABLES["comfusface"]:
            title = f"ComFusFace, {modality}"
        elif result.scheme in TABLES["wavelets"]:
            title = f"Wavelets, {modality}"
        else:
            title = "The 2DHMM paper" if result.scheme.startswith(("paper", "icp")) else "The door's schemes"
        groups.setdefault(title, []).append(result)
    return list(groups.items())
