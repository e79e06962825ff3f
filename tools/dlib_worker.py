"""dlib's pipeline, timed for tools.benchmark. It needs only dlib and numpy, so any Python can run it.

Each line of standard input is the path of an RGB image in a .npy file. The response is a line of JSON.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import dlib  # type: ignore[import-untyped]
import numpy as np


def load_dlib_models(directory: Path) -> tuple[Any, Any, Any]:
    """Return the detector, the landmark predictor and the network."""
    return (
        dlib.get_frontal_face_detector(),
        dlib.shape_predictor(str(directory / "shape_predictor_5_face_landmarks.dat")),
        dlib.face_recognition_model_v1(str(directory / "dlib_face_recognition_resnet_model_v1.dat")),
    )


def main(models_directory: Path, upsampling: int, gallery_size: int) -> None:
    detector, landmark_predictor, network = load_dlib_models(models_directory)
    references = np.random.default_rng(0).random((gallery_size, 128))
    print(json.dumps({"version": dlib.__version__, "blas": dlib.DLIB_USE_BLAS}), flush=True)
    for line in sys.stdin:
        color = np.load(line.rstrip("\n"))
        timestamps_s = [time.process_time()]
        boxes = detector(color, upsampling)
        timestamps_s.append(time.process_time())
        if boxes:
            landmarks = landmark_predictor(color, boxes[0])
            timestamps_s.append(time.process_time())
            np.linalg.norm(references - network.compute_face_descriptor(color, landmarks, 1), axis=1).argmin()
            timestamps_s.append(time.process_time())
        stages = zip(("detector", "landmarks", "network"), 1000 * np.diff(timestamps_s), strict=False)
        print(json.dumps(dict(stages)), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
