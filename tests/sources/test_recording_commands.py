import json
import os
import signal
import subprocess
import sys
from itertools import islice

import pytest
from mcap.reader import make_reader

from kiosk import Intrinsics
from kiosk.cli import main
from kiosk.sources import open_source
from kiosk.sources.folder import write_folder
from tests.support.realsense import SoftwareCamera
from tests.support.recordings import get_frame_contents, make_noise_frames
from tests.support.waiting import wait_until

FRAMES = make_noise_frames(6, start_s=1305031102.175304)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command beside the recording `visit`: (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    write_folder("visit", FRAMES)

    def run_line(command_line):
        with pytest.raises(SystemExit) as exit_info:
            main(command_line.split())
        return exit_info.value.code, *capsys.readouterr()

    return run_line


def test_converting_keeps_everything_and_info_agrees(run_command):
    exit_code, _, stderr = run_command("recording convert visit a.mcap")
    assert (exit_code, "people's faces" in stderr) == (0, True)
    assert get_frame_contents(open_source("a.mcap")) == get_frame_contents(FRAMES)
    summary = json.loads(run_command("recording info a.mcap --json")[1])
    assert summary == json.loads(run_command("recording info visit --json")[1])
    assert [summary[key] for key in ("frames", "width", "height", "depth_unit_m", "fps")] == [
        6,
        32,
        24,
        0.0002,
        30,
    ]


@pytest.mark.parametrize(
    "command_line", ["recording convert visit", "recording recover visit", "record --source visit"]
)
def test_no_file_is_overwritten(run_command, tmp_path, command_line):
    (tmp_path / "a.mcap").write_text("existing content")
    exit_code, _, stderr = run_command(f"{command_line} a.mcap")
    assert (exit_code, stderr.startswith("error: a.mcap: "), "exists" in stderr) == (2, True, True)
    assert (tmp_path / "a.mcap").read_text() == "existing content"


def test_a_failed_conversion_leaves_no_file_and_recovery_keeps_the_other_frames(run_command, tmp_path):
    (tmp_path / "visit/rgb/000004.png").unlink()
    exit_code, _, stderr = run_command("recording convert visit a.mcap")
    assert (exit_code, "visit/rgb/000004.png: no such file" in stderr) == (2, True)
    assert not (tmp_path / "a.mcap").exists()
    assert run_command("recording recover visit")[0] == 0
    assert get_frame_contents(open_source("visit.recovered.mcap")) == get_frame_contents(
        FRAMES[:4] + FRAMES[5:]
    )


def test_recovery_skips_the_corrupt_frame(run_command, tmp_path):
    run_command("recording convert visit a.mcap")
    with (tmp_path / "a.mcap").open("r+b") as file:
        file.seek(make_reader(file).get_summary().chunk_indexes[0].chunk_start_offset + 200)
        file.write(bytes(50))
    exit_code, stdout, stderr = run_command("recording info a.mcap --json")
    assert (exit_code, "kiosk recording recover" in stderr) == (1, True)
    assert [json.loads(stdout)[key] for key in ("frames", "unreadable_frames")] == [5, 1]
    assert json.loads(run_command("recording recover a.mcap b.mcap --json")[1])["frames"] == 5
    assert get_frame_contents(open_source("b.mcap")) == get_frame_contents(FRAMES[1:])


def test_recovering_nothing_is_an_error(run_command, tmp_path):
    (tmp_path / "a.mcap").write_text("not a recording")
    assert run_command("recording recover a.mcap b.mcap") == (2, "", "error: a.mcap: no frame is readable\n")
    assert not (tmp_path / "b.mcap").exists()


def test_recording_stops_after_the_seconds_given(run_command):
    assert run_command("record a.mcap --source visit --seconds 0.11")[0] == 0
    assert get_frame_contents(open_source("a.mcap")) == get_frame_contents(FRAMES[:4])


def test_a_simulated_scene_is_not_live_and_converts_exactly(run_command):
    assert run_command("record a.mcap --source sim:visit:1 --seconds 0.09")[0] == 0
    with open_source("sim:visit:1") as source:
        assert not source.is_live
        assert get_frame_contents(open_source("a.mcap")) == get_frame_contents(islice(source, 3))


def test_recording_the_camera_ends_in_a_finished_file_on_sigterm(tmp_path):
    device = SoftwareCamera(tmp_path, make_noise_frames(2, Intrinsics(640, 480, 600, 600, 320, 240)))
    command, output_file = (
        [sys.executable, "-c", "from kiosk.cli import main; main()", "record"],
        tmp_path / "a.mcap",
    )
    with subprocess.Popen([*command, output_file], env=os.environ | device.env, cwd=tmp_path) as process:
        try:
            wait_until(
                lambda: (
                    process.poll() is not None or (output_file.exists() and output_file.stat().st_size > 4e6)
                ),
                120,
            )
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    with output_file.open("rb") as file:
        assert (
            make_reader(file).get_summary().statistics.chunk_count == len(list(open_source(output_file))) >= 3
        )
