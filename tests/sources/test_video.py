"""Video files. Each frame's grey level encodes its index."""

from fractions import Fraction

import av
import numpy as np
import pytest
from structlog.testing import capture_logs

from kiosk import KioskError
from kiosk.sources import open_source
from tests.support.recordings import get_frame_contents, make_noise_frames
from tests.support.video import write_video

GREY_IMAGES = [np.full((48, 64, 3), 20 + 10 * index, np.uint8) for index in range(12)]
NOISE_IMAGES = [frame.color for frame in make_noise_frames(60)]
B_FRAMES = {"preset": "medium", "x264-params": "bframes=3:b-adapt=0:scenecut=0"}


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", B_FRAMES),
        ("http:방문 #1.MOV", "libx264", None),
        ("a.mkv", "libx264", B_FRAMES),
        ("a.avi", "libx264", B_FRAMES),
        ("a.avi", "mjpeg", None),
        ("a.webm", "libvpx-vp9", None),
        ("a.ts", "libx264", None),
        ("a.h264", "libx264", B_FRAMES),
    ],
)
def test_every_frame_is_read_in_order_and_identically_each_time(tmp_path, monkeypatch, name, codec, options):
    write_video(tmp_path / name, GREY_IMAGES, codec=codec, options=options)
    monkeypatch.chdir(tmp_path)
    with capture_logs() as logs, open_source(name) as source:
        frames = list(source)
        assert (source.is_live, source.has_depth) == (False, False)
        assert get_frame_contents(source) == get_frame_contents(frames)
    assert [frame.color.mean() for frame in frames] == pytest.approx(20 + 10 * np.arange(12), abs=4)
    assert np.diff([frame.time_s for frame in frames]) == pytest.approx(1 / 15, abs=0.001)
    assert logs == []


def test_every_frame_of_an_mjpeg_elementary_stream_is_read(tmp_path):
    frames = open_source(write_video(tmp_path / "a.mjpeg", GREY_IMAGES, codec="mjpeg"))
    assert [frame.color.mean() for frame in frames] == pytest.approx(20 + 10 * np.arange(12), abs=4)


def test_a_frame_rate_below_the_minimum_gives_a_warning(tmp_path):
    with capture_logs() as logs:
        frames = list(open_source(write_video(tmp_path / "a.mp4", GREY_IMAGES, fps=Fraction(1, 5))))
    assert (len(frames), {log["fps"] for log in logs}) == (12, {0.2})


def test_a_variable_frame_rate_keeps_its_timestamps(tmp_path):
    times_ms = [0, 40, 50, 900, 1000]
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", width=64, height=48, time_base=Fraction(1, 1000))
        for time_ms, image in zip(times_ms, GREY_IMAGES, strict=False):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            container.mux(stream.encode(frame))
    assert [round(frame.time_s * 1000) for frame in open_source(tmp_path / "a.mkv")] == times_ms


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize(
    ("quarter_turns", "is_mirrored"), [(0, True), (1, False), (2, False), (3, False), (1, True)]
)
def test_the_display_matrix_is_applied(tmp_path, suffix, quarter_turns, is_mirrored):
    """FFmpeg's convention: rotate counterclockwise, and then mirror."""
    image = np.zeros((48, 64, 3), np.uint8)
    image[:16, :32] = 200, 40, 40
    path = write_video(
        tmp_path / f"a.{suffix}",
        [image],
        configure_stream=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    (frame,) = open_source(path)
    expected_image = np.rot90(image, quarter_turns)[:, :: -1 if is_mirrored else 1]
    assert np.abs(frame.color.astype(int) - expected_image).mean() < 4


def test_non_square_pixels_are_resampled(tmp_path):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    (frame,) = open_source(
        write_video(tmp_path / "a.mp4", GREY_IMAGES[:1], configure_stream=set_aspect_ratio)
    )
    assert frame.color.shape == (48, 96, 3)


@pytest.mark.parametrize(
    ("name", "open_options"),
    [("a.mkv", {}), ("a.avi", {}), ("a.mp4", {"container_options": {"movflags": "faststart"}})],
)
def test_a_truncated_video_gives_its_complete_frames_and_a_warning(tmp_path, name, open_options):
    path = write_video(tmp_path / name, NOISE_IMAGES, **open_options)
    expected_contents = get_frame_contents(open_source(path))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with capture_logs() as logs:
        contents = get_frame_contents(open_source(path))
    assert 20 < len(contents) < 60
    assert contents == expected_contents[: len(contents)]
    assert any("video is truncated" in log["event"] for log in logs)


def test_a_damaged_packet_is_skipped_and_counted(tmp_path):
    path = write_video(tmp_path / "a.mp4", NOISE_IMAGES, options={"g": "1"})
    with av.open(path) as container:
        offset = list(container.demux())[30].pos
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 8)
    with open_source(path) as source:
        assert (len(list(source)), source.status.dropped_frame_count) == (59, 1)


def write_audio(path):
    with av.open(path, "w") as container:
        stream = container.add_stream(
            "pcm_s16le" if path.suffix == ".wav" else "aac", rate=8000, layout="mono"
        )
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])


def write_playlist(path):
    write_video(path.with_name("other.mkv"), GREY_IMAGES)
    path.write_text("ffconcat version 1.0\nfile other.mkv\n")


INVALID_VIDEOS = [
    ("a.mp4", write_audio, "has audio but no video"),
    ("a.wav", write_audio, "has audio but no video"),
    (
        "a.mp4",
        lambda path: path.write_bytes(write_video(path, NOISE_IMAGES).read_bytes()[:5000]),
        "truncated .* moov",
    ),
    ("a.mkv", lambda path: path.write_text("text"), "not a video file"),
    ("a.avi", lambda path: path.touch(), "not a video file"),
    ("a.avi", write_playlist, "not a video file"),
    (
        "a.mp4",
        lambda path: write_video(path, [np.zeros((16, 8208, 3), np.uint8)]),
        "8208x16 exceeds the limit",
    ),
    (
        "a.mp4",
        lambda path: write_video(path, NOISE_IMAGES, fps=1000),
        "1000 frames a second exceeds the limit",
    ),
]


@pytest.mark.parametrize(("name", "write_file", "expected_message"), INVALID_VIDEOS)
def test_the_error_names_the_file_and_the_cause(tmp_path, name, write_file, expected_message):
    write_file(tmp_path / name)
    with pytest.raises(KioskError, match=f"{name}: .*{expected_message}"):
        list(open_source(tmp_path / name))
