import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiosk.errors import KioskError
from kiosk.frames import Intrinsics
from kiosk.simulator import (
    Attack,
    Pose,
    Scene,
    Sensor,
    crowd,
    empty,
    enrolment,
    parse_scene,
    print_visit,
    queue,
    swap,
    visit,
)

SMALL_CAMERA = Intrinsics(160, 120, 153, 153, 80, 60)


def get_min_depth_m(frame):
    return frame.depth[frame.depth > 0].min() / 1000


def are_frames_equal(first, second):
    return np.array_equal(first.color, second.color) and np.array_equal(first.depth, second.depth)


def test_a_visitor_walks_up_stands_and_leaves():
    scene = visit(3, stay_s=1, pose=Pose(0.8)).seen_by(SMALL_CAMERA)
    distances = np.array([get_min_depth_m(frame) for frame in scene])
    assert distances[0] > 1.9
    assert distances[30:60] == pytest.approx(0.8, abs=0.03)
    assert distances[-30:].min() > 2.5


def test_added_scenes_share_one_clock_and_repeat_exactly():
    scene = (empty(0.1) + enrolment(3) + empty(0.1)).seen_by(SMALL_CAMERA)
    frames = list(scene)
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(66) / 30)
    assert scene.duration_s == pytest.approx(2.2)
    assert all(map(are_frames_equal, frames, scene, strict=True))
    assert are_frames_equal(scene[20], frames[20])
    assert are_frames_equal(scene[-1], frames[-1])
    assert not are_frames_equal(scene.seen_by(SMALL_CAMERA, seed=1)[20], frames[20])


@pytest.mark.parametrize("kind", Attack)
def test_a_print_is_carried_to_the_door(kind):
    assert int(print_visit(3, kind)[60].depth[235:260, 310:330].max()) == pytest.approx(710, abs=50)


def test_in_a_queue_both_faces_are_in_view():
    depth = queue(3, 8)[60].depth
    assert np.median(depth[220:250, 230:260]) == pytest.approx(670, abs=35)
    assert np.median(depth[195:215, 432:452]) == pytest.approx(1020, abs=35)


def test_a_swap_changes_the_face_and_not_the_position():
    before, last, after = (swap(0, 8)[index] for index in (88, 89, 90))
    face = np.s_[200:280, 290:350]

    def compute_color_difference(first, second):
        return np.abs(first.color[face].astype(int) - second.color[face]).mean()

    assert compute_color_difference(last, after) > 3 * compute_color_difference(before, last)
    assert np.median(after.depth[face]) == pytest.approx(np.median(last.depth[face]), abs=8)


def test_everyone_in_a_crowd_is_seen():
    scene = crowd(range(8)).seen_by(SMALL_CAMERA)
    nose_rows = [60 - 153 * (0.05 * lane - 0.12) / (0.8 + 0.16 * lane) for lane in range(8)]
    depths = np.array([scene[index].depth for index in range(0, 180, 6)])
    for lane, row in enumerate(nose_rows):
        assert (np.abs(depths[:, round(row)] - (820.0 + 160 * lane)) < 30).sum() > 20


def test_text_gives_the_same_scene_as_python():
    parsed, built = parse_scene("visit:3, Print : 3,empty:0.5"), visit(3) + print_visit(3) + empty(0.5)
    assert len(parsed) == len(built)
    assert all(are_frames_equal(parsed[index], built[index]) for index in (60, 200, -1))


def test_a_long_scene_renders_frames_only_on_access(monkeypatch):
    rendered_times_s = []
    monkeypatch.setattr(
        Sensor, "capture_frame", lambda _, canvas, rng, time_s, seed: rendered_times_s.append(time_s)
    )
    scene = parse_scene(",".join(f"visit:{person}" for person in range(1000)))
    assert (scene.duration_s, rendered_times_s) == (4800, [])
    scene[3000]
    assert rendered_times_s == [100]


@pytest.mark.parametrize(
    "text", ["", "visit", "visit:x", "visit:-1", "visit:1.5", "visit:1+2", "queue:1", "dance:3", "empty:1+2"]
)
def test_the_error_names_an_invalid_step(text):
    with pytest.raises(KioskError, match="is not a valid step") as error:
        parse_scene(f"visit:1,{text}")
    assert repr(text) in str(error.value)


@pytest.mark.parametrize(
    "text", ["empty:999999", "crowd:" + "+".join("123456789"), "visit:1," * 10_001], ids=len
)
def test_the_error_states_an_exceeded_limit(text):
    with pytest.raises(KioskError, match=r"\d, not \d|(seconds|people|steps), not"):
        parse_scene(text)


@given(
    st.lists(st.sampled_from(["visit:", "empty:", "swap:", "crowd:", "ball:", *"0123+.,- \n²"])).map("".join)
)
def test_any_text_gives_a_scene_or_a_one_line_error(text):
    try:
        result = parse_scene(text)
    except KioskError as error:
        result = str(error)
    assert isinstance(result, Scene) or "\n" not in result
