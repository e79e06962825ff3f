"""A 1280x720 colour stream in which real photos of faces move over a plain background."""

import cv2
import numpy as np

from kiosk.frames import Frame
from kiosk.sources.manifest import read_manifest
from tests.support.door import create_enrolled_pipeline

FPS, WIDTH_PX, HEIGHT_PX = 15, 1280, 720


def load_photos(data_directory, manifest_name, start, stop):
    """Return the colour images of rows `start` to `stop` of an lfw-colour manifest, by person."""
    rows = read_manifest(data_directory / "lfw-colour" / f"{manifest_name}.csv")[start:stop]
    return {row.person: row.load_frame().color for row in rows}


def create_photo_pipeline(photos, models, mode):
    pipeline = create_enrolled_pipeline([], models, mode)
    for person, color in photos.items():
        pipeline.gallery.enrol_face(person, pipeline.find_faces(Frame(color))[0].face)
    return pipeline


def render_photo_video(photos, *, group_size=3, seconds=3.0, is_crossing=False):
    """Yield frames that show `photos` in groups. Each replaces the last at once."""
    frame_index = 0
    for start in range(0, len(photos), group_size):
        for index in range(round(seconds * FPS)):
            color, progress = np.full((HEIGHT_PX, WIDTH_PX, 3), 110, np.uint8), index / FPS / seconds
            for lane, photo in enumerate(photos[start : start + group_size]):
                phase = 2 * np.pi * progress + lane
                x_fraction = (lane + 0.5) / group_size + 0.02 * np.sin(phase)
                if is_crossing:
                    x_fraction += (1 - 2 * x_fraction) * progress
                y_px = 200 + 160 * (lane % 3) + 30 * np.cos(phase)
                _paste_photo(
                    color, photo, (x_fraction * WIDTH_PX, y_px), side_px=round(250 + 20 * np.sin(phase))
                )
            yield Frame(color, time_s=frame_index / FPS)
            frame_index += 1


def _paste_photo(color, photo, centre_px, side_px):
    left, top = (round(value - side_px / 2) for value in centre_px)
    color[top : top + side_px, left : left + side_px] = cv2.resize(photo, (side_px, side_px))
