"""A z-buffer renderer: the output of a noise-free RGB-D camera."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from kiosk.face.anatomy import Field
from kiosk.frames import Intrinsics
from kiosk.simulator.mesh import OPAQUE, Image, Mesh

HEAD_TO_CAMERA_AXES = np.diag([1.0, -1.0, -1.0])
NECK_BASE_MM = (0.0, -120.0, -135.0)
NEAR_PLANE_MM = 50.0
WALL_MM = 3200.0


@dataclass(frozen=True, slots=True)
class Pose:
    """The nose tip's position and the head's orientation. Directions are as seen in the image."""

    distance_m: float = 0.7
    right_m: float = 0.0
    up_m: float = 0.0
    yaw_deg: float = 0.0  # looking to the right
    pitch_deg: float = 0.0  # looking up
    roll_deg: float = 0.0  # leaning anticlockwise

    @property
    def position_mm(self) -> Field:
        """In the camera's axes."""
        return np.multiply(1000.0, [self.right_m, -self.up_m, self.distance_m], dtype=float)

    @property
    def rotation(self) -> Field:
        """From head to camera: `camera_point = rotation @ head_point + position_mm`."""
        head_rotation = Rotation.from_euler(
            "YXZ", [self.yaw_deg, -self.pitch_deg, self.roll_deg], degrees=True
        )
        return np.asarray(HEAD_TO_CAMERA_AXES @ head_rotation.as_matrix())

    @property
    def torso_pose(self) -> Pose:
        """The pose of an upright torso under this head's neck."""
        offset_mm = (self.rotation - HEAD_TO_CAMERA_AXES) @ NECK_BASE_MM
        right_m, down_m, distance_m = (self.position_mm + offset_mm) / 1000
        return Pose(distance_m, right_m, -down_m)


@dataclass(frozen=True, slots=True)
class Light:
    """One directional light, with angles as seen from the camera, and ambient light."""

    brightness: float = 1.0
    right_deg: float = 0.0
    up_deg: float = 25.0
    ambient: float = 0.5  # the non-directional fraction

    @property
    def direction(self) -> Field:
        """The unit vector towards the light, in the camera's axes."""
        right, up = math.radians(self.right_deg), math.radians(self.up_deg)
        return np.array([math.sin(right) * math.cos(up), -math.sin(up), -math.cos(right) * math.cos(up)])


ROOM_LIGHT = Light()
AMBIENT_LIGHT = Light(ambient=1.0)  # for textures that include their shading


class Canvas:
    """Colour and depth buffers, initialised to an empty room."""

    def __init__(self, camera: Intrinsics, light: Light = ROOM_LIGHT) -> None:
        self.camera = camera
        self.light = light
        self.color = _render_wall(camera.width, camera.height, light.brightness).copy()
        self.depth_mm = np.full((camera.height, camera.width), WALL_MM, np.float32)

    def draw_meshes(self, meshes: Iterable[Mesh], pose: Pose, light: Light | None = None) -> None:
        camera, light, rotation = self.camera, light or self.light, pose.rotation
        pinhole = np.array([camera.fx, camera.fy, camera.cx, camera.cy], float)
        light_vector = light.brightness * (1 - light.ambient) * (rotation.T @ light.direction)
        ambient = float(light.brightness * light.ambient)
        for mesh in meshes:
            projected = _project_vertices(
                mesh.vertices_mm, mesh.normals, rotation, pose.position_mm, pinhole, light_vector, ambient
            )
            _rasterise_triangles(
                projected, mesh.triangles, mesh.texels, mesh.texture, self.color, self.depth_mm
            )


@lru_cache(maxsize=4)
def _render_wall(width: int, height: int, brightness: float) -> Image:
    """Render a painted wall, lit from above, with a door frame on one side."""
    shade = np.linspace(1.0, 0.8, height)[:, None] * np.ones(width)
    shade[height // 8 :, width // 16 : width // 5] *= 0.72
    return np.asarray(np.clip(brightness * shade[..., None] * (176, 182, 186), 0, 255), np.uint8)


@njit(cache=True)
def _project_vertices(
    vertices: NDArray[np.float32],
    normals: NDArray[np.float32],
    rotation: Field,
    position: Field,
    pinhole: Field,
    light_vector: Field,
    ambient: float,
) -> Field:
    """Return each vertex's column, row, inverse depth (0 before the near plane) and illumination."""
    projected = np.zeros((len(vertices), 4))
    for i in range(len(vertices)):
        x, y, z, illumination = position[0], position[1], position[2], 0.0
        for k in range(3):
            x += rotation[0, k] * vertices[i, k]
            y += rotation[1, k] * vertices[i, k]
            z += rotation[2, k] * vertices[i, k]
            illumination += light_vector[k] * normals[i, k]
        if z > NEAR_PLANE_MM:
            projected[i, 0] = pinhole[0] * x / z + pinhole[2]
            projected[i, 1] = pinhole[1] * y / z + pinhole[3]
            projected[i, 2] = 1 / z
            projected[i, 3] = ambient + max(illumination, 0.0)
    return projected


@njit(cache=True, error_model="numpy")
def _rasterise_triangles(
    projected: Field,
    triangles: NDArray[np.int32],
    texels: NDArray[np.float32],
    texture: Image,
    color: Image,
    depth: NDArray[np.float32],
) -> None:
    height, width = depth.shape
    last_row, last_column = texture.shape[0] - 1.001, texture.shape[1] - 1.001
    edge_tolerance = -1e-9  # a pixel on a shared edge is in both triangles, never in neither
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        ax, ay, aw = projected[a, 0], projected[a, 1], projected[a, 2]
        bx, by, bw = projected[b, 0], projected[b, 1], projected[b, 2]
        cx, cy, cw = projected[c, 0], projected[c, 1], projected[c, 2]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if area >= 0 or min(aw, bw, cw) == 0:
            continue
        scale = 1 / area
        left, right = max(math.ceil(min(ax, bx, cx)), 0), min(math.floor(max(ax, bx, cx)), width - 1)
        top, bottom = max(math.ceil(min(ay, by, cy)), 0), min(math.floor(max(ay, by, cy)), height - 1)
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                q = ((x - ax) * (cy - ay) - (y - ay) * (cx - ax)) * scale
                r = ((bx - ax) * (y - ay) - (by - ay) * (x - ax)) * scale
                p = 1 - q - r
                if min(p, q, r) < edge_tolerance:
                    continue
                z = 1 / (p * aw + q * bw + r * cw)
                if z >= depth[y, x]:
                    continue
                p, q, r = p * aw * z, q * bw * z, r * cw * z
                u = min(max(p * texels[a, 0] + q * texels[b, 0] + r * texels[c, 0], 0.0), last_column)
                v = min(max(p * texels[a, 1] + q * texels[b, 1] + r * texels[c, 1], 0.0), last_row)
                if texture[np.uint32(v + 0.5), np.uint32(u + 0.5), 3] != OPAQUE:
                    continue
                i, j = np.uint32(v), np.uint32(u)
                u, v = u - j, v - i
                illumination = p * projected[a, 3] + q * projected[b, 3] + r * projected[c, 3]
                depth[y, x] = z
                for k in range(3):
                    upper = texture[i, j, k] * (1 - u) + texture[i, j + 1, k] * u
                    lower = texture[i + 1, j, k] * (1 - u) + texture[i + 1, j + 1, k] * u
                    color[y, x, k] = min(illumination * (upper * (1 - v) + lower * v) + 0.5, 255.0)
