import json
import shutil
import signal
import struct
import subprocess
import sys
import tracemalloc
from compression import zstd
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from structlog.testing import capture_logs

from kiosk import Frame, KioskError
from kiosk.sources import open_source
from kiosk.sources.recovery import recover_frames
from kiosk.sources.ros import mcap_writer, messages
from kiosk.sources.ros.mcap_writer import write_mcap
from tests.support.recordings import CAMERA, get_frame_contents, make_noise_frames

FRAMES = make_noise_frames(6)


@pytest.fixture(scope="module")
def valid_mcap(tmp_path_factory):
    """Return a recording's bytes, and the start and end offsets of each frame's chunk."""
    write_mcap(path := tmp_path_factory.mktemp("valid") / "a.mcap", FRAMES)
    with path.open("rb") as file:
        chunks = make_reader(file).get_summary().chunk_indexes
    return path.read_bytes(), [
        (item.chunk_start_offset, item.chunk_start_offset + item.chunk_length) for item in chunks
    ]


@pytest.fixture(scope="module")
def corrupt_path(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch") / "corrupt.mcap"


def read_until_error(path):
    """Return the readable frames, and the error that ended the file or caused a frame to be skipped."""
    frames = []
    try:
        with capture_logs() as logs:
            frames.extend(open_source(path))
    except KioskError as error:
        return frames, str(error)
    return frames, next((log["error"] for log in logs if "error" in log), None)


@pytest.mark.parametrize("start_s", [0, -5, 1 / 3, 1305031102.175304, 1e12])
def test_frames_round_trip_exactly(tmp_path, start_s):
    frames = make_noise_frames(3, start_s=start_s)
    frames[1] = replace(frames[1], depth=None)
    frames.append(Frame(frames[0].color[::2, ::-1], time_s=start_s + 1))
    write_mcap(tmp_path / "a.mcap", frames)
    assert get_frame_contents(open_source(tmp_path / "a.mcap")) == get_frame_contents(frames)
    assert (tmp_path / "a.mcap").stat().st_mode & 0o077 == 0


def test_another_reader_finds_standard_images_and_calibration(tmp_path):
    write_mcap(tmp_path / "a.mcap", FRAMES)
    with AnyReader([tmp_path / "a.mcap"]) as reader:
        last_messages = {
            item.topic: reader.deserialize(data, item.msgtype) for item, _, data in reader.messages()
        }
    assert last_messages["/camera/color/image_raw"].data.tobytes() == FRAMES[-1].color.tobytes()
    assert last_messages["/camera/depth/image_raw"].encoding == "16UC1"
    assert last_messages["/camera/color/camera_info"].k[[0, 4, 2, 5]].tolist() == [
        CAMERA.fx,
        CAMERA.fy,
        CAMERA.cx,
        CAMERA.cy,
    ]


def test_a_killed_writer_loses_no_frame_that_it_had_written(tmp_path):
    script = """
import os, sys
from kiosk.sources.ros.mcap_writer import write_mcap
from tests.support.recordings import make_noise_frames
def generate_frames():
    yield from make_noise_frames(6)
    os.kill(os.getpid(), 9)
write_mcap(sys.argv[1], generate_frames())
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a.mcap"]).returncode == -signal.SIGKILL
    assert get_frame_contents(open_source(tmp_path / "a.mcap")) == get_frame_contents(FRAMES)


def test_writing_stops_with_a_finished_file_before_the_disk_is_full(tmp_path, monkeypatch):
    free_bytes, usage = iter([2**32, 2**31, 2**29]), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(total=2**40, free=next(free_bytes)))
    assert write_mcap(tmp_path / "a.mcap", FRAMES) == mcap_writer.WriteResult(2, is_disk_full=True)
    with (tmp_path / "a.mcap").open("rb") as file:
        assert make_reader(file).get_summary().statistics.chunk_count == 2


def test_frames_that_could_not_be_read_back_are_not_written(tmp_path):
    with pytest.raises(KioskError, match="frame 1 runs backwards"):
        write_mcap(tmp_path / "a.mcap", FRAMES[::-1])
    assert get_frame_contents(open_source(tmp_path / "a.mcap")) == get_frame_contents(FRAMES[-1:])


def test_a_newer_format_is_rejected_even_by_recovery(tmp_path, monkeypatch):
    monkeypatch.setattr(mcap_writer, "FORMAT_VERSION", 2)
    write_mcap(tmp_path / "a.mcap", FRAMES)
    monkeypatch.undo()
    for read in (open_source, recover_frames):
        with pytest.raises(KioskError, match="format 2 is newer"):
            list(read(tmp_path / "a.mcap"))


@given(st.floats(0, 1))
def test_a_truncated_file_gives_every_complete_frame(valid_mcap, corrupt_path, fraction):
    data, chunks = valid_mcap
    size = int(len(data) * fraction)
    corrupt_path.write_bytes(data[:size])
    expected_frames = get_frame_contents(FRAMES[: sum(end <= size for _, end in chunks)])
    frames, error = read_until_error(corrupt_path)
    assert get_frame_contents(frames) == get_frame_contents(recover_frames(corrupt_path)) == expected_frames
    assert (error is None) == bool(expected_frames)


@given(st.integers(0, 5), st.integers(-80, 60) | st.integers(0, 4000), st.binary(min_size=1, max_size=30))
def test_corruption_never_changes_a_frame_and_recovery_keeps_the_others(
    valid_mcap, corrupt_path, chunk_index, offset, garbage
):
    data, chunks = valid_mcap
    position = max(0, chunks[chunk_index][0] + offset)
    corrupt_path.write_bytes(data[:position] + garbage + data[position + len(garbage) :])
    all_frames = get_frame_contents(FRAMES)
    frames, error = read_until_error(corrupt_path)
    assert get_frame_contents(frames) == [
        frame for frame in all_frames if frame in get_frame_contents(frames)
    ]
    assert len(frames) == len(FRAMES) or ("corrupt.mcap: " in error and "\n" not in error)
    recovered_frames = get_frame_contents(recover_frames(corrupt_path))
    assert recovered_frames == [frame for frame in all_frames if frame in recovered_frames]
    for frame, (start, end) in zip(all_frames, chunks, strict=True):
        assert frame in recovered_frames or (start < position + len(garbage) and position < end)


@pytest.mark.parametrize("opcode", range(17))
@pytest.mark.parametrize("frame", [0, 5])
def test_a_chunk_with_a_wrong_opcode_raises_an_error(valid_mcap, corrupt_path, frame, opcode):
    data, chunks = valid_mcap
    position = chunks[frame][0]
    corrupt_path.write_bytes(data[:position] + bytes([opcode]) + data[position + 1 :])
    assert (read_until_error(corrupt_path)[1] is None) == (opcode == data[position])


@pytest.mark.parametrize("zstd_frame_count", [1, 64])
@pytest.mark.parametrize("declared_size", [100, 2**29, 2**63])
def test_a_chunk_that_decompresses_to_512_mb_is_rejected_in_bounded_memory(
    valid_mcap, corrupt_path, declared_size, zstd_frame_count
):
    compressed = zstd.compress(np.zeros(2**29 // zstd_frame_count, np.uint8).data) * zstd_frame_count
    body = struct.pack("<QQQII4sQ", 0, 0, declared_size, 0, 4, b"zstd", len(compressed)) + compressed
    corrupt_path.write_bytes(valid_mcap[0][:8] + struct.pack("<BQ", 6, len(body)) + body)
    tracemalloc.start()
    error = read_until_error(corrupt_path)[1]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "over the limit" in error
    assert peak_bytes < 100e6


def test_a_truncated_zstd_frame_is_corruption_and_not_an_unfinished_recording():
    with pytest.raises(KioskError, match="zstd frame is truncated"):
        messages.decompress_record(zstd.compress(FRAMES[0].color.data)[:-1], "zstd")


def test_concatenated_zstd_frames_are_decoded_up_to_the_frame_limit():
    zstd_frame, max_frames = zstd.compress(b"ab"), messages.MAX_ZSTD_FRAMES
    assert messages.decompress_record(zstd_frame * max_frames, "zstd") == b"ab" * max_frames
    with pytest.raises(KioskError, match="more than 16 zstd frames"):
        messages.decompress_record(zstd_frame * (max_frames + 1), "zstd")


def test_the_minimum_range_round_trips_outside_the_intrinsics_of_version_1(tmp_path):
    write_mcap(tmp_path / "a.mcap", frames := make_noise_frames(1, replace(CAMERA, min_range_m=0.34)))
    assert get_frame_contents(open_source(tmp_path / "a.mcap")) == get_frame_contents(frames)
    with AnyReader([tmp_path / "a.mcap"]) as reader:
        *_, (item, _, data) = reader.messages()
        metadata = json.loads(reader.deserialize(data, item.msgtype).data)
    assert (metadata["version"], "min_range_m" in metadata["intrinsics"]) == (1, False)


def test_repeated_timestamps_lose_no_frame(tmp_path):
    write_mcap(tmp_path / "a.mcap", [replace(frame, time_s=0) for frame in FRAMES])
    assert len({frame.time_s for frame in open_source(tmp_path / "a.mcap")}) == len(FRAMES)
