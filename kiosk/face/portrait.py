"""An upright crop of the head, on which the network is more accurate than on a frontalised face."""

import cv2
import numpy as np
from numpy.typing import NDArray

from kiosk.face.pose import Array

SIDE_PX = 200
PITCH_MM = 1.2
# In head coordinates. It is inside the head, so that it moves little when the head rotates.
CENTRE_MM = np.array([0.0, 0.0, -35.0])
FACE_CENTRE_PX = np.array([99.5, 95.0])  # of a detection box


def crop_portrait(
    color: NDArray[np.uint8], centre_px: Array, px_per_mm: float, roll_deg: float
) -> NDArray[np.uint8]:
    return crop_upright(color, centre_px, px_per_mm * PITCH_MM, roll_deg, (SIDE_PX, SIDE_PX))


def crop_upright(
    image: NDArray[np.uint8],
    centre_px: Array,
    step_px: float,
    roll_deg: float,
    size: tuple[int, int],
    border: int = cv2.BORDER_REPLICATE,
) -> NDArray[np.uint8]:
    """Return a crop of `size` whose pixels are `step_px` apart in `image`, rotated to undo `roll_deg`."""
    oversampling = max(1, round(step_px))  # oversample, then average, to prevent aliasing
    width, height = size[0] * oversampling, size[1] * oversampling
    matrix = cv2.getRotationMatrix2D(
        (float(centre_px[0]), float(centre_px[1])), -roll_deg, oversampling / step_px
    )
    matrix[:, 2] += np.array([width - 1, height - 1]) / 2 - centre_px
    crop = cv2.warpAffine(image, matrix, (width, height), borderMode=border)
    return np.asarray(
        crop if oversampling == 1 else cv2.resize(crop, size, interpolation=cv2.INTER_AREA), np.uint8
    )
