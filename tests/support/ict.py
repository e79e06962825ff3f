"""Scan-derived ICT-FaceKit heads (USC ICT, MIT licence), seen by the simulated depth camera."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from kiosk.frames import Frame
from kiosk.simulator.mesh import build_ellipsoid, build_mesh, build_torso, create_solid_texture
from kiosk.simulator.render import Canvas, Pose
from kiosk.simulator.sensor import D435, D435_CAMERA

NOSE_TIP_INDEX = 30  # among the 68 landmarks
SKIN_RGB = (205, 160, 135)


@dataclass(frozen=True)
class IctSample:
    """In the camera's axes: `camera_point = rotation @ head_point + nose_tip_mm`."""

    frame: Frame
    nose_tip_mm: np.ndarray
    rotation: np.ndarray
    landmarks_mm: np.ndarray


@cache
def load_ict_model(data_directory):
    with np.load(data_directory / "ict-facekit" / "heads.npz") as arrays:
        return dict(arrays)


def build_ict_head(data_directory, seed):
    """Return vertices in head coordinates, triangles, and the indices of the 68 landmarks."""
    model = load_ict_model(data_directory)
    weights = np.random.default_rng(seed).standard_normal(100, np.float32)
    vertices = model["neutral_mm"] + np.tensordot(weights, model["identity_modes_mm"], 1)
    landmarks = model["landmarks68"]
    return (vertices - vertices[landmarks[NOSE_TIP_INDEX]]).astype(float), model["triangles"], landmarks


def render_ict_sample(
    data_directory, seed, pose=None, *, shoulders=True, hair=False, cap=False, sensor=D435, camera=D435_CAMERA
):
    """Render one untextured head. `seed` selects the head and the noise."""
    pose = pose or Pose()
    vertices, triangles, landmarks = build_ict_head(data_directory, seed)
    meshes = [build_mesh(vertices, triangles, np.zeros((len(vertices), 2)), create_solid_texture(SKIN_RGB))]
    brow = vertices[landmarks[17:27], 1].max()
    skull = vertices[vertices[:, 1] > brow]
    (left, _, back), (right, crown, front) = skull.min(axis=0), skull.max(axis=0)
    middle, half_width, half_length = (front + back) / 2, (right - left) / 2, (front - back) / 2
    if hair:
        _, y, z = vertices.T
        hairline = brow + np.interp(z, [front - 130, front - 80, front - 35], [-90, -10, 45])
        thickness = np.clip((y - hairline) / 2, -2, 16)
        shell = vertices + meshes[0].normals * thickness[:, None]
        scalp = triangles[(thickness[triangles] > 0).any(axis=1)]
        meshes.append(build_mesh(shell, scalp, meshes[0].texels, create_solid_texture((50, 35, 25))))
        meshes.append(build_ellipsoid((10, brow + 48, front - 30), (58, 28, 42), (50, 35, 25)))  # a fringe
    if cap:
        radii = (half_width + 10, crown - brow - 25, half_length + 8)
        meshes.append(build_ellipsoid((0, brow + 38, middle), radii, (30, 50, 110)))
        meshes.append(build_ellipsoid((0, brow + 26, front - 15), (78, 5, 85), (30, 50, 110)))  # its peak
    canvas = Canvas(camera)
    canvas.draw_meshes(meshes, pose)
    if shoulders:
        canvas.draw_meshes([build_torso((70, 90, 80))], pose.torso_pose)
    frame = sensor.capture_frame(canvas, np.random.default_rng(seed))
    return IctSample(
        frame, pose.position_mm, pose.rotation, vertices[landmarks] @ pose.rotation.T + pose.position_mm
    )
