"""A 0.2.0 site calibration, saved OSDP key and recording."""

import pytest

from kiosk import Intrinsics
from kiosk.bridges.osdp_keys import KeyStore
from kiosk.calibration.profile import read_profile
from kiosk.config import load_config
from kiosk.sources import open_source

pytestmark = pytest.mark.parametrize("release", ["0.2.0"])


def test_calibration_keeps_its_extractors_and_parameters(release_directory):
    profile = read_profile(release_directory / "calibration.json")
    assert (profile.scheme, profile.least_stranger_rate) == ("default", 0.046)
    assert {name: fusion.network_share for name, fusion in profile.pairings.items()} == {
        "depth+network": 0.85,
        "mixed+network": 0.9,
        "photo+network": 0.97,
    }
    fusion = profile.pairings["photo+network"]
    assert fusion.extractors == {
        "hmm2d": "hmm2d(level=2)/4",
        "network": "mobilefacenet(weights=0cd2629f7111b821, landmarks=104ee26c71d5c270, preprocessing=1)",
    }
    assert fusion.weights["hmm2d"].model_dump() == {"share": 0.25, "mean": -0.018344, "spread": 0.039811}
    assert [tail.people for tail in fusion.tails] == [1, 2, 4, 8, 16]
    assert (fusion.tails[-1].offset, fusion.tails[-1].slope) == (0.25358, 1.1812)


def test_saved_osdp_key_replaces_the_configured_key(release_directory):
    assert KeyStore(load_config(release_directory / "osdp")).key.hex() == "f0e1d2c3b4a5968778695a4b3c2d1e0f"


def test_recording_keeps_the_minimum_range_of_each_frame(release_directory):
    with open_source(release_directory / "min-range.mcap") as source:
        frames = list(source)
    assert [(frame.time_s, frame.intrinsics) for frame in frames] == [
        (time_s, Intrinsics(width=32, height=24, fx=30, fy=30, cx=15.5, cy=11.5, min_range_m=min_range_m))
        for time_s, min_range_m in [(0.0, 0.195), (0.25, None)]
    ]
    assert [(frame.color.sum(), frame.depth.sum()) for frame in frames] == [(338_736, 1_943_007)] * 2
