"""kiosk record, and kiosk recording info, convert and recover."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kiosk.cli import output
from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config
from kiosk.errors import KioskError

if TYPE_CHECKING:
    from kiosk.config.camera import CameraConfig
    from kiosk.frames import Frame
    from kiosk.sources import Source

RecordingArgument = Annotated[
    str, typer.Argument(metavar="RECORDING", help="A directory, .mcap, .bag, .db3, video file or sim:SCENE.")
]
OutputArgument = Annotated[Path, typer.Argument(metavar="OUT.mcap", help="A file that does not exist yet.")]


def register_commands(app: typer.Typer) -> None:
    app.command("record")(record_source)
    group = typer.Typer(no_args_is_help=True, help="Describe, convert and repair recordings.")
    group.command("info")(describe_recording)
    group.command("convert")(convert_recording)
    group.command("recover")(recover_recording)
    app.add_typer(group, name="recording")


def record_source(
    output_file: OutputArgument,
    source: Annotated[
        str, typer.Option(help="camera, camera:SERIAL, /dev/videoN, a URL, or any other source.")
    ] = "camera",
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record colour and depth without loss, until Ctrl-C."""
    from itertools import takewhile

    from kiosk.sources import open_source

    with (
        open_source(source, _load_camera_config(config, overrides)) as frames,
        _catch_stop_signals() as received_signals,
    ):
        _save_recording(
            output_file, takewhile(lambda _: not received_signals, _limit_duration(frames, seconds)), as_json
        )
        if dropped_frame_count := frames.status.dropped_frame_count:
            output.print_diagnostic(f"{dropped_frame_count} camera frames were dropped.")


def describe_recording(recording: RecordingArgument, as_json: JsonOption = False) -> None:
    """Read a recording to its end, and describe its content. Exit 1 if a frame is unreadable."""
    from dataclasses import asdict

    with _open_recording(recording) as source:
        frames = iter(source)
        first_frame = last_frame = next(frames)
        frame_count, depth_frame_count, longest_gap_s = 1, int(first_frame.depth is not None), 0.0
        for frame in output.track_progress(frames, "Reading"):
            frame_count += 1
            depth_frame_count += frame.depth is not None
            longest_gap_s = max(longest_gap_s, frame.time_s - last_frame.time_s)
            last_frame = frame
    duration_s = last_frame.time_s - first_frame.time_s
    summary = {
        "frames": frame_count,
        "frames_with_depth": depth_frame_count,
        "unreadable_frames": source.status.dropped_frame_count,
        "duration_s": round(duration_s, 6),
        "fps": round((frame_count - 1) / duration_s, 2) if duration_s else None,
        "longest_gap_s": round(longest_gap_s, 6),
        "width": first_frame.color.shape[1],
        "height": first_frame.color.shape[0],
        "depth_unit_m": None,
    } | (asdict(first_frame.intrinsics) if first_frame.intrinsics else {})
    if as_json:
        output.print_json(summary)
    else:
        output.print_table(["recording", output.escape_unprintable(recording)], summary.items())
    if source.status.dropped_frame_count:
        raise typer.Exit(1)


def convert_recording(
    recording: RecordingArgument, output_file: OutputArgument, as_json: JsonOption = False
) -> None:
    """Copy any recording to MCAP, preserving every pixel and timestamp."""

    def read_frames() -> Iterator[Frame]:
        with _open_recording(recording) as source:
            yield from source
        if skipped_frame_count := source.status.dropped_frame_count:
            raise KioskError(
                f"{recording}: has unreadable frames ({skipped_frame_count}); "
                "`kiosk recording recover` saves the others"
            )

    _copy_recording(output_file, output.track_progress(read_frames(), "Converting"), as_json)


def recover_recording(
    recording: Annotated[Path, typer.Argument(metavar="RECORDING", help="It is not modified.")],
    output_file: Annotated[
        Path | None, typer.Argument(metavar="[OUT.mcap]", help="Default: NAME.recovered.mcap beside it.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the readable frames of a damaged or unfinished recording to a valid MCAP file."""
    from kiosk.sources.recovery import recover_frames

    def read_frames() -> Iterator[Frame]:
        remaining = recover_frames(recording)
        if (first_frame := next(remaining, None)) is None:
            raise KioskError(f"{recording}: no frame is readable")
        yield first_frame
        yield from remaining

    output_file = output_file or recording.resolve().with_suffix(".recovered.mcap")
    _copy_recording(output_file, output.track_progress(read_frames(), "Recovering"), as_json)


def _open_recording(recording: str) -> Source:
    from kiosk.sources import is_live_source, open_source

    if is_live_source(recording):
        raise KioskError("a camera or a stream is not a recording; `kiosk record` makes one from it")
    return open_source(recording)


def _save_recording(output_file: Path, frames: Iterable[Frame], as_json: bool) -> None:
    from kiosk.sources.ros.mcap_writer import write_mcap

    result = write_mcap(output_file, frames)
    if result.is_disk_full:
        output.print_diagnostic(
            f"{output_file}: stopped after {result.frame_count} frames, as the disk is nearly full"
        )
        raise typer.Exit(1)
    _report_recording(output_file, result.frame_count, as_json)


def _copy_recording(output_file: Path, frames: Iterable[Frame], as_json: bool) -> None:
    """Write all of `frames` or nothing: a partial copy could be mistaken for a complete one."""
    from kiosk.sources.ros.mcap_writer import DiskFullError, write_complete_mcap

    try:
        frame_count = write_complete_mcap(output_file, frames)
    except DiskFullError as error:
        output.print_diagnostic(str(error))
        raise typer.Exit(1) from None
    _report_recording(output_file, frame_count, as_json)


def _report_recording(output_file: Path, frame_count: int, as_json: bool) -> None:
    output.print_result(
        {"file": str(output_file), "frames": frame_count}, f"{output_file}: {frame_count} frames", as_json
    )
    output.print_diagnostic(
        "A recording holds people's faces, unencrypted: keep it private and delete it when done."
    )


def _load_camera_config(path: Path | None, overrides: list[str] | None) -> CameraConfig | None:
    """Return the site's camera settings, or None if there is no site: recording does not need one."""
    from kiosk.config import find_config_file

    try:
        find_config_file(path)
    except KioskError:
        if not overrides:
            return None
    return load_config(path, overrides).camera


def _limit_duration(frames: Iterable[Frame], seconds: float | None) -> Iterator[Frame]:
    """Yield the first `seconds` of `frames`. Print the recording notice only when a frame has arrived."""
    start_s = None
    for frame in frames:
        if start_s is None:
            start_s = frame.time_s
            output.print_diagnostic("Recording; Ctrl-C stops. Everyone in view should know and agree.")
        if seconds is not None and frame.time_s - start_s >= seconds:
            return
        yield frame


@contextmanager
def _catch_stop_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM instead of raising, so that no frame is partially written."""
    received_signals: list[int] = []
    previous_handlers = {
        signal_number: signal.signal(
            signal_number, lambda signal_number, _: received_signals.append(signal_number)
        )
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
