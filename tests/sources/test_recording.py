"""A recording as a `Source`, on a mocked clock."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from kiosk import KioskError
from kiosk.sources import SourceStatus, recording
from kiosk.sources.recording import Recording, UnreadableFrame
from tests.support.recordings import make_noise_frames

FRAMES = [replace(frame, time_s=50.0 + index) for index, frame in enumerate(make_noise_frames(3))]


@pytest.fixture
def mock_clock(monkeypatch):
    clock = SimpleNamespace(now_s=1000.0)
    clock.monotonic = lambda: clock.now_s
    clock.sleep = lambda duration_s: setattr(clock, "now_s", clock.now_s + duration_s)
    monkeypatch.setattr(recording, "time", clock)
    return clock


def test_read_returns_each_frame_when_it_is_due_and_respects_the_timeout(mock_clock):
    source = Recording("frames", lambda: FRAMES)
    mock_clock.sleep(10)  # Playback starts at the first read, not at construction.
    assert (source.read(0), mock_clock.now_s) == (FRAMES[0], 1010)
    assert (source.read(0.25), mock_clock.now_s) == (None, 1010.25)
    assert source.status == SourceStatus(has_started=True)
    assert (source.read(5), mock_clock.now_s) == (FRAMES[1], 1011)


def test_a_slow_reader_skips_no_frame_and_then_sees_the_end(mock_clock):
    source = Recording("frames", lambda: FRAMES)
    source.read(0)
    mock_clock.sleep(10)
    assert [source.read(0), source.read(0)] == FRAMES[1:]
    assert source.get_frame_age_s(FRAMES[2]) == 8
    assert source.read(0) is None
    assert source.status == SourceStatus(has_started=True, has_ended=True)


def test_iteration_is_not_paced_and_is_independent_of_read(mock_clock):
    source = Recording("frames", lambda: FRAMES)
    source.read(0)
    assert (list(source), mock_clock.now_s) == (FRAMES, 1000)
    assert source.read(5) is FRAMES[1]


def test_has_depth_is_true_if_any_frame_has_depth():
    color_frame = replace(FRAMES[0], depth=None)
    assert Recording("frames", lambda: [color_frame, FRAMES[1]]).has_depth
    assert not Recording("frames", lambda: [color_frame]).has_depth


def test_a_run_of_unreadable_frames_is_an_error_status_until_the_next_readable_frame(mock_clock):
    unreadable_frames = [UnreadableFrame(f"{index}.png: truncated", 50.1 + index / 10) for index in range(6)]
    source = Recording("frames", lambda: [FRAMES[0], *unreadable_frames, FRAMES[1]])
    assert (source.read(0), source.read(0.25)) == (FRAMES[0], None)
    assert source.status == SourceStatus(has_started=True, dropped_frame_count=2)
    assert source.read(0.5) is None
    assert source.status.error_message == "consecutive frames are unreadable: 4.png: truncated"
    assert source.read(1) is FRAMES[1]
    assert source.status == SourceStatus(has_started=True, dropped_frame_count=6)


def test_damage_that_ends_the_recording_is_a_status_for_read_and_an_exception_for_iteration(mock_clock):
    def read_frames():
        yield FRAMES[0]
        raise KioskError("damaged")

    source = Recording("frames", read_frames)
    assert [source.read(0), source.read(0)] == [FRAMES[0], None]
    assert source.status == SourceStatus(has_started=True, has_ended=True, error_message="damaged")
    with pytest.raises(KioskError, match="damaged"):
        list(source)


def test_read_does_not_wait_once_pacing_is_disabled(mock_clock):
    source = Recording("frames", lambda: FRAMES)
    source.disable_pacing()
    assert ([source.read(0) for _ in FRAMES], mock_clock.now_s) == (FRAMES, 1000)


def test_read_shortens_a_long_gap(mock_clock):
    frames = [FRAMES[0], replace(FRAMES[1], time_s=1e9), replace(FRAMES[2], time_s=1e9 + 1)]
    source = Recording("frames", lambda: frames)
    assert ([source.read(60) for _ in frames], mock_clock.now_s) == (frames, 1011)


def test_an_empty_recording_is_rejected_when_it_is_opened():
    with pytest.raises(KioskError, match="visit: contains no frames"):
        Recording("visit", list)
