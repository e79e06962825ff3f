import math
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from kiosk.sources.timeline import Timeline


def repair_times(times_s):
    """Return the repaired timestamps, and the number of warnings."""
    with capture_logs() as logs:
        items = list(
            Timeline(Path("a")).repair_timestamps((time_s, index) for index, time_s in enumerate(times_s))
        )
    assert [index for _, index in items] == list(range(len(times_s)))
    return [time_s for time_s, _ in items], len(logs)


@given(st.lists(st.floats(-2e9, 2e9) | st.floats(0, 1) | st.sampled_from([0, math.nan, math.inf])))
def test_any_timestamps_increase_strictly_and_no_item_is_lost(times_s):
    assert all(earlier < later for earlier, later in pairwise(repair_times(times_s)[0]))


@given(st.lists(st.floats(-2e9, 2e9), unique=True).map(sorted))
def test_increasing_timestamps_are_unchanged(times_s):
    assert repair_times(times_s) == (times_s, 0)


@pytest.mark.parametrize(
    ("times_s", "expected_s"),
    [
        ([0, 0.033, 0.026, 0.06], [0, 0.033, 0.034, 0.06]),
        ([0, 0.033, 0.033, 0.066], [0, 0.033, 0.034, 0.066]),
        ([50, 50.2, 0, 50.6], [50, 50.2, 50.4, 50.6]),
        ([50, 50.2, 1e9, 50.6], [50, 50.2, 50.4, 50.6]),
        ([0, 0.2, 0.4, 0, 0.2, 0.4, 0, 0.2], [0, 0.2, 0.4, 0.6, 0.8, 1, 1.2, 1.4]),
    ],
)
def test_jitter_repeats_outliers_and_steps_are_repaired_with_one_warning(times_s, expected_s):
    assert repair_times(times_s) == (pytest.approx(expected_s), 1)
