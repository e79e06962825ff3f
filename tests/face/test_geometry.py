import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from kiosk import Frame, KioskError
from kiosk.face import grid
from kiosk.face.canonical import CanonicalFace, average_faces
from kiosk.face.cascade import CascadeDetector
from kiosk.face.finder import find_faces
from kiosk.face.least_squares import accumulate_normal_equations, solve_normal_equations
from kiosk.face.pose import compute_frontal_rotation, estimate_pca_pose
from kiosk.simulator import Pose, Sensor, still, visit

ANGLES = st.floats(-40, 40)


def extract_face(frame):
    return find_faces(frame, CascadeDetector())[0].face


@given(ANGLES, ANGLES, ANGLES)
def test_principal_axes_recover_a_proper_rotation(yaw, pitch, roll):
    nose_mm = np.array([40.0, -20.0, 700.0])
    rotation = (
        compute_frontal_rotation(nose_mm)
        @ Rotation.from_euler("YXZ", [yaw, pitch, roll], degrees=True).as_matrix()
    )
    x, y = np.mgrid[-40:41:4, -60:61:4].reshape(2, -1)
    shell = np.stack([x, y, -(x**2 + y**2) / 200], axis=1)
    np.testing.assert_allclose(
        estimate_pca_pose(shell @ rotation.T + nose_mm, nose_mm).rotation, rotation, atol=1e-6
    )


@given(st.integers(1, 19), st.integers(0, 1000))
def test_least_squares_agree_with_lapack(unknown_count, seed):
    rows, system = (
        np.random.default_rng(seed).normal(size=(unknown_count + 1, 60)),
        np.zeros((unknown_count, unknown_count + 1)),
    )
    accumulate_normal_equations(rows, system)
    solve_normal_equations(system)
    np.testing.assert_allclose(system[:, -1], np.linalg.lstsq(rows[:-1].T, rows[-1])[0], atol=1e-9)


def test_the_canonical_face_is_nearly_invariant_to_pose_and_distance():
    front, turned = (
        extract_face(visit(1, pose=pose).seen_by(sensor=Sensor(disparity_noise_px=0.04))[45])
        for pose in (Pose(), Pose(distance_m=0.55, yaw_deg=25, roll_deg=10))
    )
    assert np.median(np.abs(front.depth_mm - turned.depth_mm)[grid.INNER_MASK]) < 2
    assert np.corrcoef(front.intensity[grid.INNER_MASK], turned.intensity[grid.INNER_MASK])[0, 1] > 0.7


def test_averaging_frames_reduces_depth_noise():
    faces = [extract_face(still(1, Pose(distance_m=0.7), seed=seed)) for seed in range(8)]

    def compute_depth_difference(first, second):
        return np.std((first.depth_mm - second.depth_mm)[grid.INNER_MASK])

    assert compute_depth_difference(
        average_faces(faces[:4]), average_faces(faces[4:])
    ) < 0.7 * compute_depth_difference(faces[0], faces[4])


@pytest.mark.parametrize("with_depth", [True, False])
def test_a_face_round_trips_through_bytes(with_depth):
    face = extract_face(still(1) if with_depth else Frame(still(1).color))
    decoded = CanonicalFace.from_bytes(face.to_bytes())
    np.testing.assert_allclose(decoded.intensity, face.intensity, atol=0.1)
    assert np.abs(decoded.portrait.astype(int) - face.portrait).mean() < 2
    if with_depth:
        np.testing.assert_allclose(decoded.depth_mm, face.depth_mm, atol=0.1)
    else:
        assert decoded.depth_mm is None


def test_a_newer_format_version_is_rejected():
    with pytest.raises(KioskError, match="newer kiosk"):
        CanonicalFace.from_bytes(b"\x02" + extract_face(still(1)).to_bytes()[1:])
