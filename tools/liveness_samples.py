"""Synthetic training samples for the liveness classifier: ICT-FaceKit heads, simulated heads and prints."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from kiosk.face.frontal import compute_frontal_view
from kiosk.face.grid import X_MM, Y_MM, get_reference_depth_mm
from kiosk.face.registration import register_face
from kiosk.face.relief import Relief, extract_relief
from kiosk.face.surface import crop_surface
from kiosk.frames import Intrinsics
from kiosk.simulator import Attack, Pose, Sensor, still
from kiosk.simulator.attacks import build_print, build_wrapped_print
from kiosk.simulator.mesh import Mesh, build_grid_mesh, build_mesh, create_solid_texture
from kiosk.simulator.people import build_person_figure
from kiosk.simulator.portrait import extract_portrait
from kiosk.simulator.render import HEAD_TO_CAMERA_AXES, WALL_MM, Canvas
from tests.support.ict import NOSE_TIP_INDEX, SKIN_RGB, build_ict_head, load_ict_model

FIRST_SEED = 100_000  # tests and figures use lower seeds
HELD_KINDS = (Attack.CRUMPLED, Attack.FOLDED, Attack.CRUMPLED, Attack.BALL, Attack.CRUMPLED, Attack.CURVED)
CAMERAS = (Intrinsics(280, 320, 613, 613, 140, 170), Intrinsics(160, 190, 300, 300, 80, 100, 0.003))
MAX_REGISTRATION_ERROR = 0.62
MAX_FACE_OFFSET_MM = 12.0  # a face that is registered further from its true nose tip is not a sample

type Generator = np.random.Generator


def generate_samples(data_directory: Path, head_count: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield the stacked frontal depth and visibility of each registered frame, and whether it is a face."""
    portrait = extract_portrait(still(0))
    for seed in range(FIRST_SEED, FIRST_SEED + head_count):
        rng = np.random.default_rng([seed, 1])
        head = _build_varied_head(data_directory, seed, rng) if seed % 6 else build_person_figure(seed).head
        surface = _render_front_surface(head)
        subjects = [(head, True)] * 3
        subjects += [([build_wrapped_print(portrait, surface, rng), *head], False) for _ in range(2)]
        subjects.append((build_print(portrait, HELD_KINDS[rng.integers(len(HELD_KINDS))], rng)[0], False))
        for meshes, is_face in subjects:
            for planes, offset_mm in _capture_views(meshes, rng):
                if not is_face or offset_mm < MAX_FACE_OFFSET_MM:
                    yield planes, is_face


def generate_held_prints(print_count: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield more folded and crumpled prints, of which only a few pass registration."""
    portrait = extract_portrait(still(0))
    for seed in range(FIRST_SEED, FIRST_SEED + print_count):
        rng = np.random.default_rng([seed, 2])
        meshes, _ = build_print(portrait, Attack.CRUMPLED if seed % 2 else Attack.FOLDED, rng)
        yield from ((planes, False) for planes, _ in _capture_views(meshes, rng))


def compute_mean_difference(planes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean face's depth minus the mean print's, without fine detail."""
    face_mm, print_mm = (planes[mask, 0].mean(axis=0, dtype=np.float32) for mask in (labels, ~labels))
    return cv2.GaussianBlur(face_mm - print_mm, (0, 0), 2)


def augment_sample(
    planes: np.ndarray, is_face: bool, mean_difference_mm: np.ndarray, rng: Generator
) -> Relief:
    """Return the relief of a sample after random changes of shape, noise, resolution and occlusion.

    Part of `mean_difference_mm`, of faces from prints, is removed from faces: it is a population's trait.
    """
    (depth_mm, visibility), uniform = planes.astype(np.float32), rng.uniform
    reference_mm = get_reference_depth_mm()
    deviation_mm = depth_mm - reference_mm + _sample_symmetric_field(rng, 14) * uniform(0, 2)
    if is_face:
        # Infrared depth cameras add a bulge at the eyes. Real skin also has more detail than the models.
        eyes = _evaluate_gaussian(np.abs(X_MM) - uniform(28, 36), Y_MM - uniform(26, 38), *uniform(5, 9, 2))
        deviation_mm += uniform(-1, 3) * eyes + uniform(0, 1) * _sample_symmetric_field(rng, 4.5)
        deviation_mm -= max(0, uniform(-0.3, 0.8)) * mean_difference_mm
    deviation_mm += 1.5 * uniform() ** 2 * _sample_field(rng, 8)
    deviation_mm += 3 * uniform() ** 2 * _sample_field(rng, rng.choice([1.5, 2.5, 2.5, 4]))
    if rng.random() < 0.25:  # a fringe
        hair = np.clip((Y_MM - uniform(45, 70) + 6 * _sample_field(rng, 14)) / 6, 0, 1)
        deviation_mm += hair * (uniform(3, 14) + 2 * _sample_field(rng, 4))
    if rng.random() < 0.12:  # spectacles, which return no depth or the depth of their frame
        radius = np.hypot((np.abs(X_MM) - 32) / uniform(22, 28), (Y_MM - uniform(26, 34)) / uniform(13, 19))
        deviation_mm += uniform(0, 8) * np.exp(-(((radius - 1) / 0.15) ** 2))
        visibility *= (radius > 1.1) | (_sample_field(rng, 4) < uniform(-1, 2))
    if rng.random() < 0.15:
        visibility *= _sample_field(rng, 8) < uniform(1, 2.5)
    depth_mm = (reference_mm + deviation_mm).astype(np.float32)
    if rng.random() < 0.35:
        depth_mm = cv2.GaussianBlur(depth_mm, (0, 0), uniform(0.5, 1.8))
    relief = extract_relief(depth_mm, visibility)
    (rows, columns, _), (x_scale, y_scale) = relief.shape, uniform(0.92, 1.08, 2)
    x_shift, y_shift = (1 - x_scale) * columns / 2 + uniform(-0.4, 0.4), (1 - y_scale) * 17 + uniform(-1, 1)
    transform = np.array([[x_scale, 0, x_shift], [0, y_scale, y_shift]])
    relief = cv2.warpAffine(relief, transform, (columns, rows), borderMode=cv2.BORDER_REPLICATE)
    relief[..., 0] *= uniform(0.75, 1.15)
    return relief[:, :: rng.choice([-1, 1])]


def _build_varied_head(data_directory: Path, seed: int, rng: Generator) -> list[Mesh]:
    """Build an ICT head with an expression. Most are flattened, so that deep-set eyes predict nothing."""
    vertices, triangles, landmarks = build_ict_head(data_directory, seed)
    expressions = load_ict_model(data_directory)["expressions_mm"]
    weights = rng.random(len(expressions)) * (rng.random(len(expressions)) < 0.15)
    vertices = vertices + np.tensordot(weights, expressions, 1)
    x, y, z = vertices.T
    eye_x, eye_y, _ = np.abs(vertices[landmarks[36:42]].mean(axis=0))
    changes_mm = [
        4.5 * _evaluate_gaussian(np.abs(x) - eye_x + 2, y - eye_y - 3, 15, 10),  # eye sockets
        -3 * _evaluate_gaussian(x, y - eye_y - 20, 35, 12),  # brow
        -5 * _evaluate_gaussian(x, y - eye_y + 6, 9, 16),  # nasal bridge
        3 * _evaluate_gaussian(np.abs(x) - 38, y - 8, 18, 18),  # cheeks
        -0.2 * _evaluate_gaussian(x, y - 3, 16, 18) * np.maximum(z + 26, 0),  # nose tip
    ]
    flatness = max(0, rng.uniform(-0.4, 1.8)) * rng.uniform(0.5, 1.3, len(changes_mm))
    vertices[:, 2] += np.clip((z + 90) / 30, 0, 1) * (flatness @ changes_mm)
    vertices -= vertices[landmarks[NOSE_TIP_INDEX]]
    return [build_mesh(vertices, triangles, np.zeros((len(vertices), 2)), create_solid_texture(SKIN_RGB))]


def _render_front_surface(head: list[Mesh]) -> Mesh:
    """Return the part of `head` that is visible from the front."""
    camera, pose = Intrinsics(90, 120, 1500, 1500, 45, 65), Pose(distance_m=3.0)
    canvas = Canvas(camera)
    canvas.draw_meshes(head, pose)
    z = np.where(canvas.depth_mm < WALL_MM, canvas.depth_mm, np.nan)
    rows, columns = np.indices(z.shape)
    points = np.dstack([(columns - camera.cx) / camera.fx * z, (rows - camera.cy) / camera.fy * z, z])
    return build_grid_mesh((points - pose.position_mm) @ HEAD_TO_CAMERA_AXES, points[..., :2], canvas.color)


def _capture_views(meshes: list[Mesh], rng: Generator) -> Iterator[tuple[np.ndarray, float]]:
    """Yield one pose at a low and at a high noise level, each with its registration's offset in mm."""
    camera = CAMERAS[int(rng.random() < 0.3)]
    yaw, pitch, roll = rng.uniform(-1, 1, 3) * (32, 22, 8) * rng.choice([0.3, 1])
    canvas, pose = Canvas(camera), Pose(0.7, 0, 0, yaw, pitch, roll)
    canvas.draw_meshes(meshes, pose)
    for noise_px in rng.uniform(0, 0.08), rng.uniform(0.08, 0.3):
        frame = Sensor(noise_px, holes=0.03 * rng.random() ** 4).capture_frame(canvas, rng)
        surface = crop_surface(frame.depth, camera, pose.position_mm)
        registration = register_face(surface, pose.position_mm)
        if registration and registration.error < MAX_REGISTRATION_ERROR:
            view = compute_frontal_view(np.maximum(frame.color, 1), camera, surface, registration)
            offset_mm = float(np.linalg.norm(registration.pose.nose_mm - pose.position_mm))
            yield np.array([view.depth_mm, view.visibility], np.float16), offset_mm


def _evaluate_gaussian(dx: np.ndarray, dy: np.ndarray, width_mm: float, height_mm: float) -> np.ndarray:
    return np.exp(-0.5 * ((dx / width_mm) ** 2 + (dy / height_mm) ** 2))


def _sample_symmetric_field(rng: Generator, sigma_mm: float) -> np.ndarray:
    field = _sample_field(rng, sigma_mm)
    return (field + field[:, ::-1]) / 2


def _sample_field(rng: Generator, sigma_mm: float) -> np.ndarray:
    """Return correlated unit normal noise on the canonical grid."""
    (top, left), (rows, columns) = rng.integers(900, size=2), X_MM.shape
    return _get_noise_field(sigma_mm)[top : top + rows, left : left + columns]


@cache
def _get_noise_field(sigma_mm: float) -> np.ndarray:
    noise = np.random.default_rng(round(10 * sigma_mm)).standard_normal((1000, 1000), np.float32)
    blurred = cv2.GaussianBlur(noise, (0, 0), sigma_mm / 2)
    return blurred / blurred.std()
