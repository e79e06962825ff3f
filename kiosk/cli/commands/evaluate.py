"""`kiosk evaluate`: measure schemes on labelled stills."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from kiosk.cli.options import ConfigOption, JsonOption, SetOption
from kiosk.cli.output import print_diagnostic, print_json, print_line, print_table, track_progress
from kiosk.runtime.outputs import OutputKind, write_output

ModelsOption = Annotated[
    Path | None, typer.Option("--models", metavar="DIR", help="The learned models. Default: the site's.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output of this kind.")]

_REPORT = OutputKind("an evaluation report", rb"<!doctype html>.*<title>Face recognition evaluation</title>")
_SCORES = OutputKind("a file of scores", rb'\xef\xbb\xbf"scheme","role","file","person",')


def evaluate_schemes(
    reference_manifest: Annotated[
        Path,
        typer.Option("--enroll", metavar="CSV", help="References: a manifest, or one directory per person."),
    ],
    probe_manifest: Annotated[
        Path, typer.Option("--probes", metavar="CSV", help="Other stills of the same people.")
    ],
    stranger_manifest: Annotated[
        Path | None, typer.Option("--strangers", metavar="CSV", help="People who are not enrolled.")
    ] = None,
    attack_manifest: Annotated[
        Path | None, typer.Option("--attacks", metavar="CSV", help="Spoofs, with a `kind` column.")
    ] = None,
    scheme_names: Annotated[
        list[str] | None,
        typer.Option(
            "--scheme",
            metavar="NAME",
            help="May be repeated. The door's: default, built-in, hmm2d, lbp. The papers': 2dpca, 2dfld, "
            "paper-lbp, lbp+2dpca, lbp+2dfld, paper-hmm (each also with :intensity or :depth), scalable, "
            "icp. Whole tables: comfusface, 2dhmm, all; and wavelets, which all leaves out.",
        ),
    ] = None,
    is_cropped: Annotated[bool, typer.Option("--cropped", help="The images are face crops already.")] = False,
    group_column: Annotated[
        str | None,
        typer.Option("--group-by", metavar="COLUMN", help="Group the metrics by it. Default: group."),
    ] = None,
    report_file: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Write an HTML report.")
    ] = None,
    scores_file: Annotated[
        Path | None, typer.Option("--scores", metavar="FILE", help="Save every score as CSV.")
    ] = None,
    overwrite: OverwriteOption = False,
    models_directory: ModelsOption = None,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure recognition on labelled stills. Needs no site."""
    from kiosk.daemon.setup import limit_thread_pools
    from kiosk.evaluation import summary
    from kiosk.evaluation.catalogue import PaperScheme, select_schemes
    from kiosk.evaluation.experiment import Experiment
    from kiosk.evaluation.protocol import read_protocol
    from kiosk.evaluation.settings import load_settings_and_models, override_scheme
    from kiosk.pipeline import create_pipeline

    limit_thread_pools()
    protocol = read_protocol(
        reference_manifest, probe_manifest, stranger_manifest, attack_manifest, group_column
    )
    selected = select_schemes(
        scheme_names or ["default"], is_cropped=is_cropped, has_depth=protocol.has_depth
    )
    settings, models = load_settings_and_models(config_file, overrides or (), models_directory)
    schemes = {
        name: scheme
        if isinstance(scheme, PaperScheme)
        else create_pipeline(override_scheme(settings, name), models)
        for name, scheme in selected.items()
    }
    experiment = Experiment(protocol, models, is_cropped, settings.max_distance_m, track_progress)
    with ExitStack() as output_files:
        # Created first, so that an invalid path fails before the evaluation runs.
        temporary_report, temporary_scores = (
            path and output_files.enter_context(write_output(path, replaces=kind if overwrite else None))
            for path, kind in ((report_file, _REPORT), (scores_file, _SCORES))
        )
        results = experiment.run_schemes(schemes)
        warnings = [*protocol.warnings, *summary.collect_warnings(results)]
        if experiment.read_errors:
            warnings.append(f"{len(experiment.read_errors)} of the stills could not be read")
        if temporary_scores:
            with temporary_scores.open("w", encoding="utf-8-sig", newline="") as stream:
                summary.write_scores(results, protocol.people, stream)
        if temporary_report:
            from kiosk.evaluation.report import render_report  # matplotlib is slow to import

            temporary_report.write_text(render_report(protocol, results, warnings), encoding="utf-8")

    if as_json:
        for result in results:
            print_json(summary.build_record(result))
    else:
        for table in summary.build_tables(results):
            print_line(table.title)
            print_table(table.headers, table.rows)
            print_line("")
        print_line("Brackets hold 95% confidence bounds.")
    for error_message in experiment.read_errors:
        print_diagnostic(f"error: {error_message}")
    for warning in warnings:
        print_diagnostic(f"note: {warning}")
    if experiment.read_errors:
        raise typer.Exit(1)


def register_commands(app: typer.Typer) -> None:
    app.command("evaluate")(evaluate_schemes)
