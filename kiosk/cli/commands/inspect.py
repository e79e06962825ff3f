"""`kiosk inspect`: explain the decision on one frame."""

from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.cli.commands.evaluate import OverwriteOption
from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config
from kiosk.cli.output import print_diagnostic, print_json, print_line, print_table
from kiosk.errors import KioskError

if TYPE_CHECKING:
    from kiosk.config import Config
    from kiosk.frames import Frame


def inspect_decision(
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help="A photo or a recording. Default: the camera.")
    ] = None,
    manifest: Annotated[Path | None, typer.Option(metavar="CSV", help="Stills, with depth if any.")] = None,
    frame_number: Annotated[
        int,
        typer.Option(
            "--frame", metavar="N", min=1, max=10**9, help="Which frame, or which still of the manifest."
        ),
    ] = 1,
    output_file: Annotated[Path, typer.Option("--out", metavar="FILE", help="The PNG to write.")] = Path(
        "inspect.png"
    ),
    overwrite: OverwriteOption = False,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show every stage of the decision on one frame. Nothing is published or audited."""
    if source and manifest:
        raise KioskError("give a SOURCE or --manifest, not both")
    config = load_config(config_file, overrides)
    from PIL.PngImagePlugin import PngInfo

    from kiosk.evaluation.inspection import inspect_frame
    from kiosk.evaluation.inspection_image import draw_inspection
    from kiosk.recognizer import Recognizer
    from kiosk.runtime.outputs import OutputKind, write_output

    metadata = PngInfo()
    metadata.add_text("Software", "kiosk inspect")
    kind = OutputKind("an image of `kiosk inspect`", rb"\x89PNG.*tEXtSoftware\x00kiosk inspect")
    with write_output(output_file, replaces=kind if overwrite else None) as temporary_file:
        frame = _load_still(manifest, frame_number) if manifest else _read_frame(source, frame_number, config)
        with Recognizer.open(config) as recognizer:
            inspection = inspect_frame(recognizer, frame)
        draw_inspection(inspection).save(temporary_file, "PNG", pnginfo=metadata)
    if as_json:
        print_json(inspection.to_record() | {"picture": output_file})
    else:
        for line in (*inspection.format_headline().cells, *inspection.format_findings()):
            print_line(line)
        for header, *rows in inspection.build_tables():
            print_line("")
            print_table(header.cells, (row.cells for row in rows))
    print_diagnostic(f"wrote {output_file}, readable only by its owner: it contains any face in the frame")


def _load_still(manifest: Path, frame_number: int) -> Frame:
    from kiosk.sources.manifest import read_manifest

    rows = read_manifest(manifest)
    if frame_number > len(rows):
        raise KioskError(f"--frame {frame_number}: {manifest} lists only {len(rows)} stills")
    return rows[frame_number - 1].load_frame()


def _read_frame(source: str | None, frame_number: int, config: Config) -> Frame:
    from kiosk.daemon.control import read_live_frames
    from kiosk.sources import open_source

    with closing(
        open_source(source, config.camera) if source else read_live_frames(config, allow_replay=True)
    ) as frames:
        if frame := next(islice(frames, frame_number - 1, None), None):
            return frame
    raise KioskError(f"--frame {frame_number}: {source or 'the source'} has fewer frames")


def register_commands(app: typer.Typer) -> None:
    app.command("inspect")(inspect_decision)
