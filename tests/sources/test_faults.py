from dataclasses import replace

import pytest

from kiosk import KioskError
from kiosk.sources.faults import inject
from tests.support.recordings import get_frame_contents, make_noise_frames

FRAMES = make_noise_frames(6)


def test_faults_combine_and_use_the_original_frame_indices():
    faulty_frames = inject(FRAMES, ["drop:0-1", "no-depth:2", "freeze:4-"])
    frozen_frames = [replace(FRAMES[3], time_s=frame.time_s) for frame in FRAMES[4:]]
    assert get_frame_contents(faulty_frames) == get_frame_contents(
        [replace(FRAMES[2], depth=None), FRAMES[3], *frozen_frames]
    )


def test_a_fault_without_a_selector_applies_to_every_frame():
    assert [frame.depth for frame in inject(FRAMES, ["no-depth"])] == [None] * 6


def test_a_percentage_selects_the_same_frames_on_every_run():
    frames = make_noise_frames(400)
    remaining_frames = get_frame_contents(inject(frames, ["drop:25%"]))
    assert remaining_frames == get_frame_contents(inject(frames, ["drop:25%"]))
    assert 270 < len(remaining_frames) < 330


@pytest.mark.parametrize("text", ["", "melt:1", "drop:x", "drop:5-2", "drop:101%", "drop:-3"])
def test_invalid_text_is_rejected_before_any_frame_is_read(text):
    with pytest.raises(KioskError, match="is not a fault"):
        inject(FRAMES, [text])
