"""Presentation attacks: life-size prints of a face, presented to the camera."""

from dataclasses import replace
from enum import StrEnum
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import griddata
from scipy.ndimage import gaussian_filter, maximum_filter
from scipy.spatial import ConvexHull

from kiosk.errors import KioskError
from kiosk.face.anatomy import Field, HeadShape, compute_surface_mm
from kiosk.frames import Frame, Intrinsics
from kiosk.simulator.mesh import OPAQUE, Image, Mesh, build_grid_mesh, build_neck, build_torso
from kiosk.simulator.portrait import EYES_BEHIND_NOSE_MM, Portrait, extract_portrait, extract_surface_mesh
from kiosk.simulator.render import AMBIENT_LIGHT, Canvas, Pose
from kiosk.simulator.sensor import D435, D435_CAMERA, Sensor

CURVE_RADII_MM = (60.0, 200.0)
BALL_RADII_MM = (80.0, 130.0)
FOLD_SLOPES = (0.15, 0.8)
CRUMPLE_RMS_MM = (1.5, 6.0)
MAX_SLACK_MM = 12.0
MAX_SKIN_OFFSET_MM = 16.0  # in front of the reference head
HOLDER_SKIN = (150, 112, 92)


class Attack(StrEnum):
    FLAT = "flat"
    TILTED = "tilted"
    CURVED = "curved"
    BALL = "ball"
    FOLDED = "folded"
    CRUMPLED = "crumpled"
    WRAPPED = "wrapped"  # on a real head, with its nose through a hole

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise KioskError(f"{value!r} is not a valid kind of print; choose from {', '.join(cls)}")


def print_attack(
    victim: Frame,
    kind: Attack | str = Attack.FLAT,
    seed: int = 0,
    *,
    wearer: Frame | None = None,
    camera: Intrinsics | None = None,
    distance_m: float | None = None,
    sensor: Sensor = D435,
) -> Frame:
    """Render one frame of a print of `victim`. `seed` selects its size, bend, cut, angle and noise.

    `camera` and `distance_m` default to those with which `victim` was captured.
    """
    rng = np.random.default_rng(seed)
    portrait = extract_portrait(victim)
    meshes, pose = build_print(portrait, Attack(kind), rng, wearer)
    camera = camera or victim.intrinsics or D435_CAMERA
    if distance_m is None:
        distance_m = pose.distance_m if victim.depth is None else portrait.mm_per_px * camera.fx / 1000
    canvas = Canvas(camera, AMBIENT_LIGHT)
    canvas.draw_meshes(meshes, replace(pose, distance_m=distance_m))
    return sensor.capture_frame(canvas, rng)


def build_print(
    portrait: Portrait, kind: Attack, rng: np.random.Generator, wearer: Frame | None = None
) -> tuple[list[Mesh], Pose]:
    """Return the meshes of the print and of its holder or wearer, and the pose of the presentation."""
    yaw, pitch, roll = rng.uniform(-5, 5, 3)
    if kind is Attack.TILTED:
        tilt, tilt_direction = rng.uniform(15, 40), rng.uniform(0, 2 * np.pi)
        yaw, pitch = tilt * np.cos(tilt_direction), tilt * np.sin(tilt_direction)
    pose = Pose(up_m=-0.015, yaw_deg=yaw, pitch_deg=pitch, roll_deg=roll)
    portrait = replace(portrait, mm_per_px=portrait.mm_per_px * rng.uniform(0.97, 1.03))
    if kind is Attack.WRAPPED:
        if wearer is None:
            raise KioskError("a wrapped print needs a wearer: a frame of another head, with depth")
        head, _ = extract_surface_mesh(wearer, is_frontal=True)
        return [build_wrapped_print(portrait, head, rng), head], pose
    return [
        _build_held_print(portrait, kind, rng),
        build_neck(HOLDER_SKIN),
        build_torso(rng.uniform(20, 160, 3)),
    ], pose


def _build_held_print(portrait: Portrait, kind: Attack, rng: np.random.Generator) -> Mesh:
    x, y = _create_sheet_grid(half_width_mm=rng.uniform(100, 125), step_mm=4)
    points = np.dstack([x, y, np.zeros_like(x)])
    if kind is Attack.CURVED:
        bend_axis = np.array([1.0, 0.0] if rng.random() < 0.7 else [0.0, 1.0])
        points = _bend_sheet(points, points[..., :2] * bend_axis, rng.uniform(*CURVE_RADII_MM))
    elif kind is Attack.BALL:
        points = _bend_sheet(points, points[..., :2] - (0, 15), rng.uniform(*BALL_RADII_MM))
    elif kind is Attack.FOLDED:
        points[..., 2] = _compute_fold_mm(x, y, rng)
    elif kind is Attack.CRUMPLED:
        points[..., 2] = rng.uniform(*CRUMPLE_RMS_MM) * _sample_creases(x, y, rng)
        points = _bend_sheet(points, points[..., :2] * (1, 0), rng.uniform(80, 400))
    if rng.random() < 0.5:
        # Pre-distort the image, so that it appears undistorted once it is bent.
        x, y = np.nan_to_num(points[..., 0]), np.nan_to_num(points[..., 1])
    paper_mask = np.ones_like(portrait.silhouette)
    if kind is not Attack.BALL and rng.random() < 0.5:
        x_mm, y_mm = _get_photo_coordinates_mm(portrait)
        paper_mask = portrait.silhouette & (np.hypot(x_mm / 100, (y_mm - 35) / 135) < 1)
    return build_grid_mesh(points, portrait.compute_texels(x, y), _build_masked_texture(portrait, paper_mask))


def _bend_sheet(points: Field, arc_mm: Field, radius_mm: float) -> Field:
    """Bend each point back along its arc from the apex, preserving arc length; NaN once it faces away."""
    angle = np.linalg.norm(arc_mm, axis=2, keepdims=True) / radius_mm
    bent = np.dstack([arc_mm * (np.sinc(angle / np.pi) - 1), radius_mm * (np.cos(angle) - 1)])
    return np.where(angle < 0.55 * np.pi, points + bent, np.nan)


def _compute_fold_mm(x: Field, y: Field, rng: np.random.Generator) -> Field:
    """Fold the sheet back from the nose's midline: as a whole, or as a pleat that imitates the nose."""
    distance_mm = np.abs(x - rng.uniform(-6, 6) - rng.uniform(-0.1, 0.1) * y)
    pleat_mm = rng.uniform(0.4, 1.0) * np.minimum(distance_mm, rng.uniform(12, 25))
    slope = rng.uniform(*FOLD_SLOPES)
    return np.asarray(-slope * distance_mm if rng.random() < 0.5 else -pleat_mm - slope * x**2 / 150)


def _sample_creases(x: Field, y: Field, rng: np.random.Generator) -> Field:
    """Return flat facets between random creases, with a standard deviation of about 1."""
    vertices = rng.uniform((-170, -200), (170, 240), (rng.integers(80, 300), 2))
    return np.asarray(griddata(vertices, rng.normal(0, 1.4, len(vertices)), (x, y), fill_value=0))


def build_wrapped_print(portrait: Portrait, head: Mesh, rng: np.random.Generator) -> Mesh:
    """Build paper on the convex hull of the face without its nose, then press it in and crease it."""
    hole_half_width_mm, hole_half_height_mm = rng.uniform(17, 26), rng.uniform(20, 32)

    def compute_hole_radius(x: Field, y: Field) -> Field:
        """Return a value below 1 inside the hole, which narrows towards the bridge of the nose."""
        narrowing = np.clip(1 - y / 80, 0.5, 1)
        return np.hypot(x / (hole_half_width_mm * narrowing), (y - 9) / hole_half_height_mm)

    def compute_face_radius(x: Field, y: Field) -> Field:
        return np.hypot(x / 82, (y - 12) / 105)

    skin_points = head.vertices_mm[np.unique(head.triangles)].astype(float)
    x, y, z = skin_points.T
    # Hair and stray readings are excluded: they would lift the paper off the face and hide the nose.
    is_skin = (z - compute_surface_mm(HeadShape(width_mm=160), x, y) < MAX_SKIN_OFFSET_MM) & (z > -100)
    support_points = skin_points[is_skin & (compute_hole_radius(x, y) > 1) & (np.abs(y) < 70)]
    if len(support_points) < 100:
        raise KioskError("the wearer's frame shows too little of a face to wrap a print on")
    planes = ConvexHull(support_points).equations
    a, b, c, d = planes[planes[:, 2] > 0.05].T
    x, y = _create_sheet_grid(half_width_mm=84, step_mm=3)
    hull_z = (-(a * x[..., None] + b * y[..., None] + d) / c).min(axis=2)
    skin_z = griddata(skin_points[:, :2], skin_points[:, 2], (x, y), method="nearest")
    # Pushing the nose through pulls the paper some of the way down to the skin around it.
    rim_gap_mm = np.median((hull_z - skin_z)[np.abs(compute_hole_radius(x, y) - 1.1) < 0.1])
    paper_z = hull_z - rng.uniform(0, 1) * rim_gap_mm * np.exp(-((np.hypot(x, y) / 45) ** 2))
    # Paper does not stretch, so pressing it moves it only into wide concavities, and creases it.
    slack_mm = gaussian_filter(np.clip(paper_z - skin_z, 0, MAX_SLACK_MM), 4)
    paper_z += rng.uniform(0, 1) * _sample_creases(x, y, rng) - rng.uniform(0, 0.5) * slack_mm
    z = np.where(
        compute_hole_radius(x, y) > 1, np.maximum(paper_z, maximum_filter(skin_z, 2)), paper_z
    ) + rng.uniform(1, 2.5)
    points = np.dstack([x, y, np.where((compute_face_radius(x, y) < 1) & (z > -100), z, np.nan)])
    # In a frontal view, the texture has the same layout as in the photograph.
    perspective = 1 + (z.clip(-100) + EYES_BEHIND_NOSE_MM) / 800
    paper_mask = compute_hole_radius(*_get_photo_coordinates_mm(portrait)) > 1
    return build_grid_mesh(
        points,
        portrait.compute_texels(x * perspective, y * perspective),
        _build_masked_texture(portrait, paper_mask),
    )


def _create_sheet_grid(half_width_mm: float, step_mm: float) -> tuple[Field, Field]:
    """Return a grid of A4 height, with the nose slightly below its centre."""
    x, y = np.meshgrid(
        np.arange(-half_width_mm, half_width_mm + 1, step_mm), np.arange(170.0, -128, -step_mm)
    )
    return x, y


def _get_photo_coordinates_mm(portrait: Portrait) -> tuple[Field, Field]:
    rows, columns = np.indices(portrait.silhouette.shape, float)
    return (columns - portrait.nose_px[0]) * portrait.mm_per_px, (
        portrait.nose_px[1] - rows
    ) * portrait.mm_per_px


def _build_masked_texture(portrait: Portrait, paper_mask: NDArray[np.bool_]) -> Image:
    return np.dstack([portrait.color, np.where(paper_mask, OPAQUE, 0).astype(np.uint8)])
