"""Render an inspection as one image. It shows the probe, and never an enrolled face."""

from collections.abc import Sequence

import cv2
import numpy as np
from cv2.typing import MatLike
from PIL import Image, ImageDraw, ImageFont

from kiosk.evaluation.inspection import Inspection, TableRow
from kiosk.face.canonical import CanonicalFace
from kiosk.face.observation import FaceObservation
from kiosk.features.lbp import compute_lbp_codes
from kiosk.frames import Frame

_WIDTH_PX, _MARGIN_PX, _GAP_PX, _ROW_HEIGHT_PX = 1200, 24, 16, 24
_FRAME_PANEL_SIZE, _STAGE_PANEL_SIZE = (568, 360), (216, 240)
_AXES_MM = np.vstack([np.zeros(3), 60 * np.eye(3)])
_AXIS_COLORS = ("#ff5050", "#40d060", "#40a0ff")
_TEXT_COLORS = {None: "#1c2430", True: "#00714f", False: "#c0281c"}  # by `TableRow.has_passed`
_MAX_CELL_LENGTH = 32

type Panel = tuple[str, Image.Image]  # a caption and its image


def draw_inspection(inspection: Inspection) -> Image.Image:
    page = Image.new("RGB", (_WIDTH_PX, 2000), "white")
    canvas, font = ImageDraw.Draw(page), ImageFont.load_default(16)
    (headline,), is_granted = inspection.format_headline()
    canvas.text((_MARGIN_PX, 16), headline, _TEXT_COLORS[is_granted], ImageFont.load_default(28))
    top = 60
    for finding in inspection.format_findings():
        canvas.text((_MARGIN_PX, top), finding, _TEXT_COLORS[None], font)
        top += _ROW_HEIGHT_PX
    observation = inspection.face_observation
    stage_panels = _create_stage_panels(observation.face) if observation and observation.face else []
    for panels in (_create_frame_panels(inspection.frame, observation), stage_panels):
        left, top = _MARGIN_PX, top + _GAP_PX
        for caption, image in panels:
            canvas.text((left, top), caption, _TEXT_COLORS[None], font)
            page.paste(image, (left, top + _ROW_HEIGHT_PX))
            left += max(image.width, round(canvas.textlength(caption, font))) + _GAP_PX
        top += max((image.height + _ROW_HEIGHT_PX for _, image in panels), default=0)
    for table in inspection.build_tables():
        top = _draw_table(canvas, font, table, top + _GAP_PX + 8)
    return page.crop((0, 0, _WIDTH_PX, top + _MARGIN_PX))


def _draw_table(
    canvas: ImageDraw.ImageDraw,
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
    rows: Sequence[TableRow],
    top: int,
) -> int:
    """Draw `rows` from `top`, and return the y coordinate below them."""
    left = float(_MARGIN_PX)
    for column in zip(*(row.cells for row in rows), strict=True):
        cells = [cell[:_MAX_CELL_LENGTH] for cell in column]
        for index, (cell, row) in enumerate(zip(cells, rows, strict=True)):
            canvas.text((left, top + index * _ROW_HEIGHT_PX), cell, _TEXT_COLORS[row.has_passed], font)
        left += max(canvas.textlength(cell, font) for cell in cells) + 2 * _GAP_PX
    underline_y = top + _ROW_HEIGHT_PX - 2
    canvas.line([(_MARGIN_PX, underline_y), (left - 2 * _GAP_PX, underline_y)], "#8a93a0")
    return top + len(rows) * _ROW_HEIGHT_PX


def _create_frame_panels(frame: Frame, observation: FaceObservation | None) -> list[Panel]:
    """Return the colour and depth images, annotated with the box, the nose tip and the head's axes."""
    planes: dict[str, MatLike] = {"colour": frame.color}
    if frame.depth is not None and frame.intrinsics:
        depth_m = frame.depth * frame.intrinsics.depth_unit_m
        distance_m = observation.distance_m if observation else None
        near_m, range_m = (distance_m - 0.05, 0.3) if distance_m else (0.2, 2.5)
        colored_depth = _apply_color_map(1 - (depth_m - near_m) / range_m)
        planes["depth; black has no reading"] = colored_depth * (depth_m > 0)[..., None]
    height, width = frame.color.shape[:2]
    scale = min(_FRAME_PANEL_SIZE[0] / width, _FRAME_PANEL_SIZE[1] / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    panels = [(caption, Image.fromarray(plane).resize(size)) for caption, plane in planes.items()]
    if not observation:
        return panels
    x, y, box_width, box_height = np.array(observation.box) * scale
    for _, image in panels:
        canvas = ImageDraw.Draw(image)
        canvas.rectangle((x, y, x + box_width, y + box_height), outline="#ffd000", width=2)
        if observation.pose and frame.intrinsics:
            axes_px = observation.pose.project_points(_AXES_MM, frame.intrinsics) * scale
            nose_tip, *axis_ends = map(tuple, axes_px.tolist())
            for axis_end, color in zip(axis_ends, _AXIS_COLORS, strict=True):
                canvas.line([nose_tip, axis_end], color, 3)
            canvas.circle(nose_tip, 4, "white", "black")
    return panels


def _create_stage_panels(face: CanonicalFace) -> list[Panel]:
    planes: dict[str, MatLike] = {
        "canonical intensity": face.intensity.clip(0, 255),
        "LBP of intensity": compute_lbp_codes(face.intensity),
    }
    if face.depth_mm is not None:
        planes["canonical depth"] = _apply_color_map(1 + face.depth_mm / 80)
        planes["LBP of depth"] = compute_lbp_codes(face.depth_mm)
        planes["visibility; black is filled in"] = 255 * face.visibility.clip(0, 1)
    return [
        (caption, Image.fromarray(plane.astype(np.uint8)).resize(_STAGE_PANEL_SIZE, Image.Resampling.NEAREST))
        for caption, plane in planes.items()
    ]


def _apply_color_map(values: MatLike) -> MatLike:
    """Return `values`, clipped to the range 0 to 1, as an RGB image."""
    levels = (255 * values.clip(0, 1)).astype(np.uint8)
    return np.asarray(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS))[..., ::-1]
