"""Simulated people. An integer identifies a person, and always gives the same head and face."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import ndimage

from kiosk.errors import KioskError
from kiosk.face.anatomy import Field, HeadShape, compute_half_width_mm, compute_surface_mm
from kiosk.simulator.mesh import Mesh, build_ellipsoid, build_grid_mesh, build_neck, build_torso
from kiosk.simulator.render import AMBIENT_LIGHT, Canvas, Pose
from kiosk.simulator.skin import Skin, compute_skin_texels, paint_skin

# Standard deviations around the reference head.
SHAPE_STD = {
    "width_mm": 6.0,
    "crown_mm": 5.0,
    "eye_height_mm": 4.0,
    "eye_spacing_mm": 4.5,
    "eye_socket_mm": 1.2,
    "mouth_drop_mm": 4.0,
    "mouth_width_mm": 6.0,
    "lips_mm": 1.0,
    "chin_drop_mm": 4.0,
    "chin_mm": 3.0,
    "brow_mm": 2.0,
    "cheeks_mm": 1.5,
    "jaw_ratio": 0.05,
    "nose_mm": 2.0,
    "nose_width_mm": 4.0,
}
RELIEF_SPAN_MM = {"eye_socket_mm": 5.0, "brow_mm": 4.0, "nose_mm": 6.0}  # from the reference to a flat face
FIRST_VARIED_PERSON = 50  # lower numbers have average relief, so that examples and stored faces stay valid


@dataclass(frozen=True, slots=True, eq=False)
class Figure:
    """An object in front of the camera: a head that rotates, on a torso that stays upright."""

    head: list[Mesh]
    torso: list[Mesh]
    is_prelit: bool = False  # the texture includes its shading

    def draw_on_canvas(self, canvas: Canvas, pose: Pose) -> None:
        light = replace(AMBIENT_LIGHT, brightness=canvas.light.brightness) if self.is_prelit else canvas.light
        canvas.draw_meshes(self.head, pose, light)
        canvas.draw_meshes(self.torso, pose.torso_pose, light)


@lru_cache(maxsize=16)
def build_person_figure(person: int) -> Figure:
    if person < 0:
        raise KioskError(f"simulated people are numbered from 0, but person={person}")
    rng = np.random.default_rng(person)
    reference = HeadShape()
    shape = HeadShape(
        **{
            name: getattr(reference, name) + std * np.clip(rng.standard_normal(), -2, 2)
            for name, std in SHAPE_STD.items()
        }
    )
    skin = paint_skin(shape, rng)
    if person >= FIRST_VARIED_PERSON:
        shape = _vary_relief(shape, np.random.default_rng([person, 1]).uniform(-1, 0.5))
    ears = [
        build_ellipsoid(
            (side * (shape.width_mm / 2 + 2), shape.eye_height_mm - 16, -112), (9, 29, 15), 0.85 * skin.tone
        )
        for side in (-1, 1)
    ]
    head = _build_head(shape, skin, hair_mm=rng.uniform(3, 18))
    return Figure(
        [head, *ears, build_neck(0.72 * skin.tone)],
        [build_torso(rng.uniform(25, 190, 3), rng.uniform(190, 230))],
    )


def _vary_relief(shape: HeadShape, amount: float) -> HeadShape:
    """Return `shape` from flat (`amount` -1) to deep-set (0.5)."""
    changes = {name: getattr(shape, name) + amount * span for name, span in RELIEF_SPAN_MM.items()}
    return replace(shape, **changes)


def _build_head(shape: HeadShape, skin: Skin, hair_mm: float) -> Mesh:
    """Build horizontal rings: the anatomical face in front, and half an ellipse behind the ears."""
    heights = np.linspace(shape.crown_mm + 10, -shape.chin_drop_mm - 20, 2000)
    top, bottom = heights[compute_half_width_mm(shape, heights) > 0.5][[0, -1]]
    right_angle = np.pi / 2
    rear_angles = np.linspace(right_angle, np.pi, 8)[1:]
    azimuth, y = np.meshgrid(
        np.r_[-rear_angles[::-1], np.linspace(-right_angle, right_angle, 85), rear_angles],
        np.linspace(top, bottom, 110),
    )
    half_width = 0.9999 * compute_half_width_mm(shape, y)
    x = half_width * np.sin(azimuth)
    rear_z = compute_surface_mm(shape, half_width, y) + 1.25 * half_width * np.cos(azimuth)
    z = np.where(np.abs(azimuth) <= right_angle, compute_surface_mm(shape, x, y), rear_z)
    # The texture is a front view that unrolls where the head turns away.
    texture_x = np.where(np.abs(azimuth) <= right_angle, x, np.sign(azimuth) * half_width)
    unrolled = 0.6 * np.clip(-70 - z, 0, None) * (texture_x / half_width.max()) ** 3
    texels = compute_skin_texels(texture_x + unrolled, y)
    points: Field = np.dstack([x, y, z])
    outward = points - (0, shape.eye_height_mm, -110)
    outward /= np.linalg.norm(outward, axis=2, keepdims=True)
    hair = ndimage.map_coordinates(
        ndimage.gaussian_filter(skin.hair, 4), texels.T[::-1], order=1, mode="nearest"
    ).T
    return build_grid_mesh(points + outward * (hair_mm * hair**2)[..., None], texels, skin.texture)
