from dataclasses import replace

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kiosk import Intrinsics
from kiosk.sources.deferred import create_deferred_frame
from kiosk.sources.mounting import rotate_frame
from kiosk.sources.registration import OVERLAP_PX, Registration
from kiosk.sources.rig import Lens, Rig
from tests.support.recordings import get_frame_contents, make_noise_frames


def compute_min_covering_depth(depth, rig, margin_px):
    """Return, for each colour pixel, the minimum distance of the depth pixels that cover it."""
    source, target, (v, u) = rig.depth.pinhole, rig.color.pinhole, np.nonzero(depth)
    rays = np.stack([(u - source.cx) / source.fx, (v - source.cy) / source.fy, np.ones(len(u))])
    rotation = np.reshape(rig.rotation, (3, 3), order="F")
    x, y, z = rotation @ (rays * depth[v, u]) + 1000 * np.array(rig.translation_m)[:, None]
    radius_px = rig.focal_ratio[0] / 2 + OVERLAP_PX + margin_px
    covers_column = np.abs(np.arange(target.width)[:, None] - (target.fx * x / z + target.cx)) <= radius_px
    covers_row = np.abs(np.arange(target.height)[:, None] - (target.fy * y / z + target.cy)) <= radius_px
    return np.where(covers_row[:, None] & covers_column, z, np.inf).min(axis=2)


@given(focal_ratio=st.floats(0.5, 5), seed=st.integers(0, 1000))
def test_each_colour_pixel_gets_the_nearest_depth_that_covers_it(focal_ratio, seed):
    rng = np.random.default_rng(seed)
    depth = (rng.integers(300, 60000, (12, 16)) * (rng.random((12, 16)) > 0.3)).astype(np.uint16)
    rig = Rig(
        Lens(Intrinsics(16, 12, 20, 20, 8, 6)),
        Lens(Intrinsics(21, 15, 20 * focal_ratio, 20 * focal_ratio, 10, 7)),
        tuple(cv2.Rodrigues(rng.normal(0, 0.03, 3))[0].ravel("F")),
        tuple(rng.normal(0, 0.02, 3)),
    )
    registered = Registration(rig).register_frame(np.zeros((15, 21, 3), np.uint8), depth, 0.001, 0).depth
    registered = np.where(registered > 0, registered, np.inf)
    assert (registered >= compute_min_covering_depth(depth, rig, 0.001) - 0.52).all()
    assert (registered <= compute_min_covering_depth(depth, rig, -0.001) + 0.52).all()


def test_deferred_depth_is_computed_once_and_only_on_access():
    (eager_frame,), calls = make_noise_frames(1), []

    def compute_depth():
        calls.append(eager_frame.depth)
        return eager_frame.depth

    frame = create_deferred_frame(
        eager_frame.color, compute_depth, eager_frame.intrinsics, eager_frame.time_s
    )
    rotated_frame = rotate_frame(frame, 180)
    assert not calls
    assert get_frame_contents([rotated_frame, frame]) == get_frame_contents(
        [rotate_frame(eager_frame, 180), eager_frame]
    )
    assert get_frame_contents([replace(frame, time_s=1.0)]) == get_frame_contents(
        [replace(eager_frame, time_s=1.0)]
    )
    assert replace(frame, depth=None).depth is None
    assert len(calls) == 1


def test_a_frame_that_is_read_late_has_its_own_depth():
    first, second = make_noise_frames(2)
    registration = Registration(Rig(Lens(first.intrinsics), Lens(first.intrinsics)))
    early, late = (
        registration.register_frame(frame.color, frame.depth, 0.001, 0) for frame in (first, second)
    )
    assert np.array_equal(late.depth, second.depth)
    assert np.array_equal(early.depth, first.depth)
