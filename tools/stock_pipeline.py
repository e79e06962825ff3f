"""What a user would write from the same two networks: YuNet on the whole frame, then one float32 pass of
MobileFaceNet on onnxruntime. It is a peer in the benchmarks, and the oracle of kiosk's integer convolutions.
"""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from kiosk.face.landmarks import fit_similarity
from kiosk.models import files
from kiosk.models.espdl import parse_espdl
from kiosk.models.mobilefacenet import CROP_LANDMARKS_PX, CROP_SIDE_PX
from kiosk.models.yunet import YuNet, onnxruntime

MIN_COSINE = 0.4
_MIN_CONFIDENCE = 0.5


class StockPipeline:
    def __init__(self, models_directory: Path) -> None:
        self._detector = YuNet(files.DETECTOR.read(models_directory))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        model = convert_to_onnx(files.NETWORK.read(models_directory))
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def embed_image(self, color: NDArray[np.uint8]) -> NDArray[np.float32] | None:
        """Return the unit embedding of the face nearest the centre, or None if there is no face."""
        faces = [face for face in self._detector.predict_faces(color) if face.confidence >= _MIN_CONFIDENCE]
        if not faces:
            return None
        face = min(faces, key=lambda face: np.hypot(*(face.centre_px - np.divide(color.shape[1::-1], 2))))
        matrix = fit_similarity(face.landmarks_px, CROP_LANDMARKS_PX)
        embedding = self.embed_crop(cv2.warpAffine(color, matrix, (CROP_SIDE_PX, CROP_SIDE_PX)))
        return embedding / np.linalg.norm(embedding)

    def embed_crop(self, crop: NDArray[np.uint8]) -> NDArray[np.float32]:
        planes = (crop.transpose(2, 0, 1)[None].astype(np.float32) - 127.5) / 127.5
        return self._session.run(None, {self._session.get_inputs()[0].name: planes})[0][0]


def convert_to_onnx(espdl: bytes) -> bytes:
    """Translate each layer as it is, with dequantised weights in ONNX's channel order."""
    model = parse_espdl(espdl)
    constants = {name: tensor.integers * tensor.scale for name, tensor in model.tensors.items()}
    nodes = []
    for layer in model.layers:
        operator, attributes = layer.operator.replace("Transpose", "Identity"), {}
        if operator in ("Conv", "Gemm"):
            weights, filter_count = constants[layer.inputs[1]], constants[layer.inputs[2]].size
            blocks = weights.reshape(filter_count // 16, *weights.shape[:2], -1, 16)
            weights = blocks.transpose(0, 4, 3, 1, 2).reshape(filter_count, -1, *weights.shape[:2])
            if operator == "Conv":
                attributes = {name: layer.attributes[name] for name in ("pads", "strides")}
                attributes["group"] = layer.attributes["group"][0]
            constants[layer.inputs[1]] = weights if operator == "Conv" else weights[..., 0, 0].T
        nodes.append(helper.make_node(operator, layer.inputs, [layer.output], **attributes))
    input_shape = 1, 3, CROP_SIDE_PX, CROP_SIDE_PX
    graph = helper.make_graph(
        nodes,
        "mobilefacenet",
        [helper.make_tensor_value_info(model.layers[0].inputs[0], TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(model.layers[-1].output, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in constants.items()],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()
