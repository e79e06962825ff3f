"""Models that compute each result once, for tools that put one face into many galleries."""

import hashlib
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiosk.models import Models


def memoise_network(models: Models | None) -> Models:
    if models is None:
        raise SystemExit("the models directory is empty; see `kiosk models pull`")
    detector, network = copy(models.detector), copy(models.network)
    vars(detector)["predict_faces"] = _memoise_by_pixels(detector.predict_faces)
    vars(network)["embed_crop"] = _memoise_by_pixels(network.embed_crop)
    return Models(detector, network)


def _memoise_by_pixels(function: Callable[[NDArray[np.uint8]], Any]) -> Callable[[NDArray[np.uint8]], Any]:
    results: dict[bytes, Any] = {}

    def get_result(image: NDArray[np.uint8]) -> Any:
        key = hashlib.sha256(image.tobytes()).digest()
        if key not in results:
            results[key] = function(image)
        return results[key]

    return get_result
