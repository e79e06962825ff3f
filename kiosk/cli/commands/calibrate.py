"""`kiosk calibrate`: fit the fusion and its threshold to a site's own people and camera."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.cli.commands.evaluate import ModelsOption, OverwriteOption
from kiosk.cli.options import ConfigOption, JsonOption, SetOption
from kiosk.cli.output import print_diagnostic, print_result, track_progress

if TYPE_CHECKING:
    from kiosk.evaluation.refit import RefitResult


def calibrate_site(
    sample_path: Annotated[
        Path,
        typer.Argument(
            metavar="SAMPLE", help="Stills or recordings: a manifest, or one directory per person."
        ),
    ],
    output_file: Annotated[Path, typer.Option("--out", metavar="FILE", help="The file to write.")] = Path(
        "calibration.json"
    ),
    overwrite: OverwriteOption = False,
    models_directory: ModelsOption = None,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Refit weights and threshold on a site's labelled visits, for `recognition.calibration`."""
    from kiosk.daemon.setup import limit_thread_pools
    from kiosk.evaluation.refit import RULE_OF_THREE, build_profile, refit_pairings
    from kiosk.evaluation.settings import load_settings_and_models
    from kiosk.evaluation.site_sample import list_visit_inputs, load_usable_visits
    from kiosk.pipeline import create_pipeline
    from kiosk.runtime.outputs import OutputKind, write_output

    limit_thread_pools()
    settings, models = load_settings_and_models(config_file, overrides or (), models_directory)
    # The site's current calibration is ignored: it may be missing, or be the invalid file to replace.
    pipeline = create_pipeline(settings.model_copy(update={"calibration": None}), models)
    inputs = list_visit_inputs(sample_path)
    kind = OutputKind("a calibration", rb'\{\s*"version": \d+,.*"scheme": .*"pairings": ')
    # It contains no biometric data, and the service's user must read it.
    with write_output(output_file, replaces=kind if overwrite else None, mode=0o644) as temporary_file:
        visits = load_usable_visits(track_progress(inputs, "Finding faces", len(inputs)), pipeline)
        results = refit_pairings(pipeline.gallery.extractor, visits)
        profile = build_profile(settings.scheme, results)
        temporary_file.write_text(profile.model_dump_json(indent=1) + "\n", encoding="utf-8")

    for result in results:
        _print_refit_result(result, output_file, as_json)
    if skipped_count := len(inputs) - len(visits):
        print_diagnostic(f"{skipped_count} of {len(inputs)} visits had no usable face, or were duplicates")
    print_diagnostic(
        f"wrote {output_file}; to use it, set recognition.calibration to {output_file.absolute()}"
    )
    if settings.stranger_rate < profile.least_stranger_rate:
        print_diagnostic(
            f"this sample cannot support recognition.stranger_rate {settings.stranger_rate:g}, which needs "
            f"{math.ceil(RULE_OF_THREE / settings.stranger_rate):,} visits: kiosk refuses the file at rates "
            f"below {profile.least_stranger_rate:g}, so keep the shipped calibration or collect more visits"
        )
        raise typer.Exit(1)


def _print_refit_result(result: RefitResult, output_file: Path, as_json: bool) -> None:
    shares = result.fusion.shares
    if result.fusion.network_share:
        shares["network"] = result.fusion.network_share
    record = {
        "pairing": result.pairing,
        "people": result.person_count,
        "visits": result.visit_count,
        "new_shares": result.has_new_shares,
        "held_out_visits": result.held_out_visit_count,
        "held_out_accepted": result.false_accept_count,
        "shares": shares,
        "least_stranger_rate": result.min_stranger_rate,
        "file": output_file,
    }
    text = (
        f"{result.pairing}: {result.person_count} people and {result.visit_count} further visits support a "
        f"stranger rate of {result.min_stranger_rate:g}. On the held-out people, "
        f"{'new' if result.has_new_shares else 'the shipped'} shares did best, and "
        f"{result.false_accept_count} of {result.held_out_visit_count} visits were false accepts"
    )
    print_result(record, text, as_json)


def register_commands(app: typer.Typer) -> None:
    app.command("calibrate")(calibrate_site)
