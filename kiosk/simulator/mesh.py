"""Textured surfaces, in millimetres from the nose tip: x to the viewer's right, y up, z out of the face."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kiosk.face.anatomy import Field

Image = NDArray[np.uint8]
OPAQUE = 255


@dataclass(frozen=True, slots=True, eq=False)
class Mesh:
    """Triangles are anticlockwise seen from outside. Transparent RGBA texels are not drawn."""

    vertices_mm: NDArray[np.float32]
    normals: NDArray[np.float32]
    triangles: NDArray[np.int32]
    texels: NDArray[np.float32]  # each vertex's column and row in the texture
    texture: Image


def build_mesh(vertices_mm: Field, triangles: NDArray[np.integer], texels: Field, texture: Image) -> Mesh:
    a, b, c = vertices_mm[triangles.T]
    face_normals = np.cross(b - a, c - a)
    normals = np.column_stack(
        [np.bincount(triangles.ravel(), np.repeat(axis, 3), len(vertices_mm)) for axis in face_normals.T]
    )
    normals = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)
    if texture.shape[2] == 3:
        texture = np.dstack([texture, np.full(texture.shape[:2], OPAQUE, np.uint8)])
    return Mesh(
        np.ascontiguousarray(vertices_mm, np.float32),
        np.ascontiguousarray(normals, np.float32),
        np.ascontiguousarray(triangles, np.int32),
        np.ascontiguousarray(texels, np.float32),
        np.ascontiguousarray(texture),
    )


def build_grid_mesh(points_mm: Field, texels: Field, texture: Image, max_edge_mm: float = np.inf) -> Mesh:
    """Triangulate a grid (rows down, columns right), omitting NaN points and edges from `max_edge_mm`."""
    indices = np.arange(points_mm[..., 0].size).reshape(points_mm.shape[:2])
    a, b, c, d = indices[:-1, :-1], indices[1:, :-1], indices[1:, 1:], indices[:-1, 1:]
    triangles = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    vertices = points_mm.reshape(-1, 3)
    corners = vertices[triangles.T]
    longest_edges = np.linalg.norm(corners - np.roll(corners, 1, axis=0), axis=2).max(axis=0)
    return build_mesh(
        np.nan_to_num(vertices), triangles[longest_edges < max_edge_mm], texels.reshape(-1, 2), texture
    )


def create_solid_texture(rgb: ArrayLike) -> Image:
    """Return a texture of the single colour `rgb`."""
    return np.full((2, 2, 3), np.clip(rgb, 0, 255), np.uint8)


def build_column(sections_mm: ArrayLike, rgb: ArrayLike) -> Mesh:
    """Build an upright solid of elliptical sections: (y, half width, half depth, centre z), top first."""
    y, half_width, half_depth, centre = np.asarray(sections_mm, float).T[..., None]
    azimuth = np.linspace(-np.pi, np.pi, 33)
    points = np.dstack(
        np.broadcast_arrays(half_width * np.sin(azimuth), y, centre + half_depth * np.cos(azimuth))
    )
    return build_grid_mesh(points, np.zeros_like(points[..., :2]), create_solid_texture(rgb))


def build_ellipsoid(centre_mm: ArrayLike, radii_mm: ArrayLike, rgb: ArrayLike) -> Mesh:
    polar_angle, azimuth = np.meshgrid(
        np.linspace(0, np.pi, 17), np.linspace(-np.pi, np.pi, 33), indexing="ij"
    )
    sphere = np.dstack(
        [np.sin(polar_angle) * np.sin(azimuth), np.cos(polar_angle), np.sin(polar_angle) * np.cos(azimuth)]
    )
    points = np.asarray(centre_mm, float) + sphere * np.asarray(radii_mm, float)
    return build_grid_mesh(points, np.zeros_like(points[..., :2]), create_solid_texture(rgb))


def build_neck(rgb: ArrayLike) -> Mesh:
    return build_column([(-20, 50, 55, -135), (-90, 51, 54, -130), (-150, 58, 58, -135)], rgb)


def build_torso(rgb: ArrayLike, half_width_mm: float = 215.0) -> Mesh:
    """Build clothed shoulders and a trunk, from the collar down."""
    sections = [
        (-118, 50, 50, -135),
        (-126, 68, 64, -133),
        (-150, 0.6 * half_width_mm, 80, -135),
        (-175, 0.88 * half_width_mm, 94, -135),
        (-215, half_width_mm, 108, -132),
        (-320, 1.05 * half_width_mm, 122, -125),
        (-700, 0.92 * half_width_mm, 115, -125),
        (-1550, 0.6 * half_width_mm, 70, -135),
    ]
    return build_column(sections, rgb)
