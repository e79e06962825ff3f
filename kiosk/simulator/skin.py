"""A procedural face texture, painted at one texel per millimetre in head coordinates."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from kiosk.face.anatomy import Field, HeadShape
from kiosk.simulator.mesh import Image

HALF_WIDTH_MM, TOP_MM, BOTTOM_MM = 120, 160, -105
SKIN_TONES = np.array([(246, 208, 186), (226, 178, 142), (188, 136, 100), (146, 98, 70), (108, 72, 54)])
HAIR_COLORS = np.array(
    [(22, 19, 18), (48, 33, 25), (92, 60, 36), (132, 66, 34), (176, 142, 88), (150, 148, 146)]
)
IRIS_COLORS = np.array([(44, 28, 20), (78, 50, 28), (70, 88, 62), (72, 100, 128)])


@dataclass(frozen=True, slots=True, eq=False)
class Skin:
    texture: Image
    hair: Field  # 0 to 1, on the texture's grid
    tone: Field


def compute_skin_texels(x_mm: Field, y_mm: Field) -> Field:
    return np.dstack([x_mm + HALF_WIDTH_MM, TOP_MM - y_mm])


def paint_skin(shape: HeadShape, rng: np.random.Generator) -> Skin:
    painter = _SkinPainter(shape, rng)
    painter.paint_complexion()
    painter.paint_creases()
    painter.paint_beard()
    painter.paint_nose()
    painter.paint_mouth()
    painter.paint_eyes()
    painter.paint_brows()
    painter.paint_marks()
    hair = painter.paint_scalp()
    texture = cv2.GaussianBlur(np.clip(painter.rgb, 0, 255).astype(np.uint8), (0, 0), 0.6)
    return Skin(np.asarray(texture, np.uint8), hair, painter.tone)


class _SkinPainter:
    """Composites features in layers. Every size is in millimetres, sampled from the adult range."""

    def __init__(self, shape: HeadShape, rng: np.random.Generator) -> None:
        self.shape, self.rng, self.sample_uniform = shape, rng, rng.uniform
        x, y = np.meshgrid(np.arange(-HALF_WIDTH_MM, HALF_WIDTH_MM + 1.0), np.arange(TOP_MM, BOTTOM_MM, -1.0))
        self.size = x.shape
        # Warping gives each feature an individual outline, and makes the face slightly asymmetric.
        self.x = x + 2.0 * self.sample_symmetric_noise(12, sign=-1) + 0.9 * self.sample_noise(14)
        self.y = (
            y
            + 2.0 * self.sample_symmetric_noise(12) * np.minimum(np.hypot(x, y) / 35, 1)
            + 0.9 * self.sample_noise(14)
        )
        self.abs_x = np.abs(self.x)
        darkness = self.sample_uniform(0, len(SKIN_TONES) - 1)
        self.tone = np.array([np.interp(darkness, range(len(SKIN_TONES)), tones) for tones in SKIN_TONES.T])
        is_fair = darkness < 1.8
        self.hair_color = rng.choice(HAIR_COLORS if is_fair else HAIR_COLORS[:2]) * self.sample_uniform(
            0.8, 1.15
        )
        self.iris_color = rng.choice(IRIS_COLORS if is_fair else IRIS_COLORS[:2])
        self.rgb = np.ones((*self.size, 3)) * self.tone

    def sample_noise(self, width_mm: float, height_mm: float | None = None) -> Field:
        """Return a smooth random field with unit standard deviation."""
        margin = 40  # the blur is uneven near its borders
        white_noise = self.rng.standard_normal(np.add(self.size, 2 * margin), np.float32)
        field = cv2.GaussianBlur(white_noise, (0, 0), width_mm, sigmaY=height_mm or width_mm)
        return np.asarray(field[margin:-margin, margin:-margin] / field.std(), float)

    def sample_symmetric_noise(self, width_mm: float, sign: int = 1) -> Field:
        field = self.sample_noise(width_mm)
        return (field + sign * field[:, ::-1]) / 1.5

    def apply_shading(self, amount: Field) -> None:
        self.rgb *= np.exp(-amount)[..., None]

    def blend_color(self, opacity: Field, rgb: ArrayLike) -> None:
        self.rgb += opacity[..., None] * (np.asarray(rgb) - self.rgb)

    def paint_complexion(self) -> None:
        # More mottled than real skin, to compensate for the detail that a procedural face lacks.
        self.apply_shading(
            0.05 * self.sample_noise(1.8) + 0.085 * self.sample_noise(3.2) + 0.04 * self.sample_noise(8)
        )
        self.apply_shading(0.07 * self.sample_symmetric_noise(5) + 0.07 * self.sample_symmetric_noise(11))
        self.blend_color(
            self.sample_uniform(0.1, 0.5) * _evaluate_gaussian(self.abs_x - 42, self.y, 15, 14),
            self.tone * (1, 0.78, 0.78),
        )
        self.apply_shading(
            self.sample_uniform(0.05, 0.25)
            * _evaluate_gaussian(self.abs_x - 58, self.y + self.sample_uniform(10, 35), 12, 22)
        )

    def paint_creases(self) -> None:
        eye_y, mouth_y = self.shape.eye_height_mm, -self.shape.mouth_drop_mm
        age = self.sample_uniform(0, 1.5)
        for _ in range(self.rng.integers(1, 5)):
            line = (
                self.y - eye_y - self.sample_uniform(30, 62) + self.sample_uniform(-0.003, 0.006) * self.x**2
            )
            self.apply_shading(
                0.2
                * age
                * _evaluate_gaussian(
                    self.x - self.sample_uniform(-15, 15), line, self.sample_uniform(15, 35), 1.2
                )
            )
        for sign in (-1, 1):
            drop = np.clip(4 - self.y, 0, None)
            fold = (
                sign * self.x - 0.55 * self.shape.nose_width_mm - self.sample_uniform(1.6, 3) * np.sqrt(drop)
            )
            self.apply_shading(
                0.35 * age * _evaluate_gaussian(fold, self.y - mouth_y / 2, self.sample_uniform(1.5, 2.5), 14)
            )
            frown = self.x - sign * self.sample_uniform(3, 8)
            self.apply_shading(
                self.sample_uniform(0, 0.25) * _evaluate_gaussian(frown, self.y - eye_y - 18, 1.2, 7)
            )
        chin_fold = self.y - mouth_y + self.sample_uniform(14, 20) + 0.012 * self.x**2
        self.apply_shading(self.sample_uniform(0.12, 0.35) * _evaluate_gaussian(self.x, chin_fold, 13, 3))

    def paint_beard(self) -> None:
        mouth_y = -self.shape.mouth_drop_mm
        upper_lip = self.y - mouth_y - 12 + 0.012 * self.x**2
        moustache = _compute_soft_mask(
            np.hypot(self.x / self.sample_uniform(24, 32), upper_lip / self.sample_uniform(4, 7)), 0.4
        )
        goatee = _compute_soft_mask(
            np.hypot(
                self.x / self.sample_uniform(14, 28), (self.y - mouth_y + 36) / self.sample_uniform(14, 22)
            ),
            0.4,
        )
        jaw = np.clip((mouth_y - 16 + self.sample_uniform(0.006, 0.012) * self.x**2 - self.y) / 12, 0, 1)
        is_present = self.rng.random(3) < (0.35, 0.3, 0.25)
        density = np.max(np.array([moustache, goatee, jaw]) * is_present[:, None, None], axis=0)
        self.blend_color(
            np.clip(density * (self.sample_uniform(0.4, 1.0) + 0.12 * self.sample_noise(0.8, 2)), 0, 1),
            self.hair_color,
        )

    def paint_nose(self) -> None:
        width = self.shape.nose_width_mm
        self.apply_shading(-0.14 * _evaluate_gaussian(self.x, self.y - 14, 5, 22))
        self.apply_shading(0.25 * _evaluate_gaussian(self.x, self.y + 11, 0.4 * width, 3.5))
        wing = np.hypot((self.abs_x - 0.3 * width) / 8, (self.y + 2) / self.sample_uniform(7, 10))
        self.apply_shading(0.3 * _evaluate_gaussian(wing - 1, self.abs_x - 0.55 * width, 0.18, 4))
        dx = self.abs_x - self.sample_uniform(0.22, 0.3) * width
        self.apply_shading(
            self.sample_uniform(0.4, 1.5)
            * _evaluate_gaussian(
                dx, self.y + 8 - self.sample_uniform(-0.1, 0.4) * dx, self.sample_uniform(2.8, 4.2), 1.9
            )
        )

    def paint_mouth(self) -> None:
        relative_x = self.x / (self.shape.mouth_width_mm / 2)
        dy = self.y + self.shape.mouth_drop_mm - self.sample_uniform(-3.5, 4.5) * (relative_x**2 - 0.3)
        upper = self.sample_uniform(2.5, 11.5) * (1 - 0.25 * np.exp(-((self.x / 4) ** 2)))
        fullness = np.where(dy > 0, upper, self.sample_uniform(4, 15))
        lips = _compute_soft_mask(relative_x**2 + np.abs(dy) / fullness, 0.25)
        self.blend_color(
            lips, self.tone * self.sample_uniform(0.75, 1.0) * (1, self.sample_uniform(0.65, 0.9), 0.85)
        )
        self.apply_shading(
            0.2 * lips * (dy > 0) + _evaluate_gaussian(relative_x**4, dy, 0.8, self.sample_uniform(0.8, 1.4))
        )

    def paint_eyes(self) -> None:
        dx = self.abs_x - self.shape.eye_spacing_mm / 2
        dy = self.y - self.shape.eye_height_mm
        self.apply_shading(
            self.sample_uniform(0.1, 0.6)
            * _evaluate_gaussian(dx + 3, dy - 3, 16, self.sample_uniform(7.5, 10))
        )
        bag = dy + self.sample_uniform(9, 15) - 0.02 * dx**2
        self.apply_shading(self.sample_uniform(0, 0.25) * _evaluate_gaussian(dx, bag, 10, 1.8))
        slanted = dy - self.sample_uniform(-0.1, 0.2) * dx
        half_width, half_height = self.sample_uniform(11, 17), self.sample_uniform(2.8, 7)
        lid = slanted - half_height * (1 - (dx / half_width) ** 2)
        self.apply_shading(
            self.sample_uniform(0.1, 0.5) * _evaluate_gaussian(dx, lid - self.sample_uniform(2.5, 5.5), 10, 1)
        )
        opening = _compute_soft_mask((dx / half_width) ** 2 + np.abs(slanted) / half_height, 0.25)
        self.blend_color(opening, 0.35 * self.tone + (105, 105, 108))
        radius = np.hypot(dx, dy - 0.7)
        self.blend_color(opening * _compute_soft_mask(radius / 6.2, 0.15), self.iris_color)
        self.blend_color(opening * _compute_soft_mask(radius / 2.6, 0.3), (10, 9, 9))
        self.apply_shading(
            self.sample_uniform(0.5, 1.8)
            * _evaluate_gaussian((dx / half_width) ** 3, lid, 0.7, self.sample_uniform(0.9, 1.6))
        )

    def paint_brows(self) -> None:
        relative_x = (
            self.abs_x - self.shape.eye_spacing_mm / 2 - self.sample_uniform(0, 4)
        ) / self.sample_uniform(20, 27)
        arch = (
            self.sample_uniform(11, 26)
            - self.sample_uniform(1, 7) * relative_x**2
            + self.sample_uniform(-2.5, 4) * relative_x
        )
        thickness = self.sample_uniform(1.8, 7) * (1 - 0.3 * np.clip(relative_x, -1, 1))
        brow = _compute_soft_mask(
            relative_x**4 + ((self.y - self.shape.eye_height_mm - arch) / thickness) ** 2, 0.9
        )
        self.blend_color(
            np.clip(brow * (self.sample_uniform(0.3, 0.95) + 0.1 * self.sample_noise(1)), 0, 1),
            0.65 * self.hair_color,
        )

    def paint_marks(self) -> None:
        """Paint moles and faint scars."""
        for _ in range(self.rng.integers(4, 10)):
            x, y = self.x - self.sample_uniform(-55, 55), self.y - self.sample_uniform(-65, 85)
            lean, length = self.sample_uniform(-1, 1), float(self.rng.choice([1.5, 2.0, 7.0]))
            self.apply_shading(
                self.sample_uniform(-0.3, 0.9)
                / length
                * 1.3
                * _evaluate_gaussian(x + lean * y / 2, y, 1.6, length)
            )

    def paint_scalp(self) -> Field:
        hairline = (
            self.shape.eye_height_mm + self.sample_uniform(52, 85) + self.sample_uniform(-0.2, 0.2) * self.x
        )
        hairline -= self.sample_uniform(0, 0.006) * self.x**2 + self.sample_uniform(1, 4) * self.sample_noise(
            4, 20
        )
        temple = self.abs_x - self.shape.width_mm / 2 - np.interp(self.y, [-20, 20, 75], [38, 8, -8])
        hair = np.clip(np.maximum(self.y - hairline, temple) / 5, 0, 1)
        self.blend_color(hair, self.hair_color * np.exp(0.18 * self.sample_noise(0.9, 7))[..., None])
        return np.asarray(hair)


def _evaluate_gaussian(dx: Field, dy: Field, width: float, height: float) -> Field:
    return np.exp(-0.5 * np.minimum((dx / width) ** 2 + (dy / height) ** 2, 50))


def _compute_soft_mask(radius: Field, softness: float) -> Field:
    """Return 1 well inside the unit radius and 0 well outside, with a ramp of width `softness`."""
    return np.clip((1 - radius) / softness + 0.5, 0, 1)
