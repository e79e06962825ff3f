"""The YuNet face detection network, on onnxruntime."""

import os
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it once, on import
import onnxruntime

_STRIDES_PX = (8, 16, 32)
_MIN_ANCHOR_SCORE = 0.2
_MAX_ANCHOR_OFFSET = 0.35  # between the boxes of one face, in box sides
# The mean of several anchors separates an upright face from an inverted one far better than the best anchor.
_AVERAGED_ANCHOR_COUNT = 6


class Prediction(NamedTuple):
    confidence: float
    centre_px: NDArray[np.float64]
    side_px: float  # the mean of the box's width and height
    landmarks_px: NDArray[np.float64]  # 5 x 2


class YuNet:
    def __init__(self, onnx_model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(onnx_model, options, providers=["CPUExecutionProvider"])

    def predict_faces(self, color: NDArray[np.uint8]) -> list[Prediction]:
        """Return the faces of about 16 to 200 pixels in an RGB image. The time grows with its area."""
        scores, centres, sides, landmarks = self._predict_anchors(color)
        predictions = []
        remaining = np.argsort(-scores, kind="stable")
        while len(remaining):
            best = remaining[0]
            is_same_face = (
                np.hypot(*(centres[remaining] - centres[best]).T) <= _MAX_ANCHOR_OFFSET * sides[best]
            )
            anchors, remaining = remaining[is_same_face][:_AVERAGED_ANCHOR_COUNT], remaining[~is_same_face]
            weights = scores[anchors] ** 8 / np.sum(scores[anchors] ** 8)
            predictions.append(
                Prediction(
                    float(scores[anchors].sum() / _AVERAGED_ANCHOR_COUNT),
                    weights @ centres[anchors],
                    float(weights @ sides[anchors]),
                    (weights @ landmarks[anchors]).reshape(5, 2),
                )
            )
        return predictions

    def _predict_anchors(self, color: NDArray[np.uint8]) -> list[NDArray[np.float64]]:
        """Return the scores, centres, sides and flat landmarks of the anchors that may be faces."""
        height, width = color.shape[:2]
        bgr_planes = np.zeros((1, 3, height + -height % 32, width + -width % 32), np.float32)
        bgr_planes[0, :, :height, :width] = color.transpose(2, 0, 1)[::-1]
        outputs = self._session.run(None, {"input": bgr_planes})
        class_scores, object_scores, boxes, landmarks = (
            np.concatenate(outputs[start : start + 3], axis=1)[0] for start in range(0, 12, 3)
        )
        scores = np.sqrt(class_scores[:, 0] * object_scores[:, 0], dtype=np.float64)
        anchors = np.flatnonzero(scores > _MIN_ANCHOR_SCORE)
        cells, strides_px = (values[anchors] for values in _list_anchors(*bgr_planes.shape[2:]))
        return [
            scores[anchors],
            (cells[:, :2] + boxes[anchors, :2]) * strides_px,
            (np.exp(boxes[anchors, 2:]) * strides_px).sum(1) / 2,
            (cells + landmarks[anchors]) * strides_px,
        ]


@lru_cache(maxsize=64)
def _list_anchors(height: int, width: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each anchor's cell as (x, y) repeated for five landmarks, and its stride, in output order."""
    grids = [
        np.indices((height // stride_px, width // stride_px))[::-1].reshape(2, -1).T
        for stride_px in _STRIDES_PX
    ]
    strides_px = np.repeat(_STRIDES_PX, [len(grid) for grid in grids])[:, None]
    return np.tile(np.concatenate(grids), 5).astype(np.float64), strides_px.astype(np.float64)
