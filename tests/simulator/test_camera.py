from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiosk.frames import Intrinsics
from kiosk.simulator import D435_CAMERA, Light, Pose, Sensor, empty
from kiosk.simulator.mesh import build_grid_mesh, create_solid_texture
from kiosk.simulator.render import WALL_MM, Canvas
from tests.support.ict import render_ict_sample

SMALL_CAMERA = Intrinsics(80, 60, 77, 77, 40, 30)
ANGLES = st.floats(-50, 50)


def build_board(half_mm, rgb=(200, 100, 50)):
    x, y = np.meshgrid([-half_mm, 0.0, half_mm], [half_mm, 0.0, -half_mm])
    return build_grid_mesh(np.dstack([x, y, 0 * x]), np.zeros((3, 3, 2)), create_solid_texture(rgb))


def render_board(half_mm, pose, camera=D435_CAMERA):
    canvas = Canvas(camera)
    canvas.draw_meshes([build_board(half_mm)], pose)
    return canvas


def capture_frame(canvas, seed=0, **sensor):
    return Sensor(**sensor).capture_frame(canvas, np.random.default_rng(seed))


@given(ANGLES, ANGLES, ANGLES)
def test_every_drawn_pixel_lies_on_the_surface(yaw, pitch, roll):
    pose = Pose(0.7, 0.03, -0.02, yaw, pitch, roll)
    depth = render_board(150, pose, SMALL_CAMERA).depth_mm
    rows, columns = np.nonzero(depth < WALL_MM)
    rays = np.column_stack([(columns - 40) / 77, (rows - 30) / 77, np.ones(len(rows))])
    on_board = (rays * depth[rows, columns, None] - pose.position_mm) @ pose.rotation
    assert np.abs(on_board[:, 2]).max() < 0.01
    assert 130 < np.abs(on_board[:, :2]).max() < 150.01


def test_angles_have_the_documented_signs():
    forward, up = np.array([0, 0, 1]), np.array([0, 1, 0])
    assert (Pose(yaw_deg=20).rotation @ forward)[0] > 0
    assert (Pose(pitch_deg=20).rotation @ forward)[1] < 0
    assert (Pose(roll_deg=20).rotation @ up)[0] < 0


@pytest.mark.parametrize("order", [1, -1])
def test_the_nearer_surface_occludes_the_other(order):
    canvas = Canvas(SMALL_CAMERA, Light(ambient=1))
    for rgb, distance_m in [((255, 0, 0), 0.5), ((0, 255, 0), 0.9)][::order]:
        canvas.draw_meshes([build_board(100, rgb)], Pose(distance_m))
    assert tuple(canvas.color[30, 40]) == (255, 0, 0)


@pytest.mark.parametrize(("distance_m", "noise_mm"), [(0.5, 2.0), (1.0, 7.9), (1.5, 17.9)])
def test_depth_noise_matches_a_d435_and_is_spatially_correlated(distance_m, noise_mm):
    error = capture_frame(render_board(2000, Pose(distance_m)), holes=0).depth - 1000 * distance_m
    assert error.std() == pytest.approx(noise_mm, rel=0.1)
    assert abs(error.mean()) < 0.1 * noise_mm
    assert np.corrcoef(error[:, 1:].ravel(), error[:, :-1].ravel())[0, 1] > 0.7


@pytest.mark.parametrize("fixed_noise", [0, 0.25, 1])
def test_the_frames_of_a_scene_share_the_fixed_noise(fixed_noise):
    first, second, *_ = empty(0.1).seen_by(sensor=Sensor(holes=0, fixed_noise=fixed_noise))
    correlation = np.corrcoef(first.depth.ravel(), second.depth.ravel())[0, 1]
    assert correlation == pytest.approx(fixed_noise, abs=0.1)


def test_the_default_noise_has_the_recorded_amplitude_and_correlation(data_directory):
    recorded_px = np.load(data_directory / "realsense" / "wall_disparity_error.npy")[0].astype(float)
    canvas = render_board(2000, Pose(1.0), Intrinsics(640, 480, 390, 390, 320, 240))
    simulated_px = 390 * 50 * (1 / capture_frame(canvas, holes=0).depth - 1 / 1000)
    statistics = [
        (error.var(), np.mean(error[:, 9:] * error[:, :-9]), np.mean(error[6:] * error[:-6]))
        for error in (simulated_px, recorded_px)
    ]
    assert statistics[0] == pytest.approx(statistics[1], rel=0.2)


def test_depth_is_lost_left_of_an_object_and_at_grazing_angles():
    row = capture_frame(render_board(100, Pose(0.7)), holes=0).depth[240]
    assert not row[205:232].any()
    assert row[240:400].all()
    assert row[415:].all()
    grazing = render_board(100, Pose(0.7, pitch_deg=83))
    assert (capture_frame(grazing, holes=0).depth[grazing.depth_mm < WALL_MM] == 0).mean() > 0.9


def test_holes_and_spikes_occur_at_the_configured_rates():
    depth = capture_frame(render_board(2000, Pose(0.7)), holes=0.05, spikes=0.01, disparity_noise_px=0).depth
    assert (depth == 0).mean() == pytest.approx(0.05, rel=0.2)
    assert (np.abs(depth[depth > 0] - 700.0) > 10).mean() == pytest.approx(0.01, rel=0.2)


def test_depth_is_in_the_cameras_unit_and_never_wraps():
    fine_unit_camera = replace(SMALL_CAMERA, depth_unit_m=0.00002)
    depth = capture_frame(render_board(100, Pose(0.7), fine_unit_camera), disparity_noise_px=0).depth
    assert int(depth[30, 40]) == pytest.approx(35_000, rel=0.01)
    assert depth[0, -1] == 0


def test_an_ict_nose_tip_matches_its_ground_truth(data_directory):
    sample = render_ict_sample(
        data_directory, 1, Pose(right_m=0.05, yaw_deg=15, pitch_deg=-10), hair=True, cap=True
    )
    x, y, z = sample.nose_tip_mm
    measured = sample.frame.depth[round(240 + 613 * y / z), round(320 + 613 * x / z)]
    assert int(measured) == pytest.approx(z, abs=6)
