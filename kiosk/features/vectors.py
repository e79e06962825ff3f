"""Dot products of int8 vectors, which keep a large gallery small and fast to search."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.features.extractor import Features


@njit(cache=True)
def compute_dot_products(left: Features, right: Features) -> NDArray[np.float32]:
    """Return the product of each row of `left` with each row of `right`, over their common length."""
    length = min(left.shape[1], right.shape[1])
    products = np.empty((len(left), len(right)), np.float32)
    for row in range(len(left)):
        for column in range(len(right)):
            total = np.int32(0)
            for index in range(length):
                total = np.int32(total + np.int32(left[row, index]) * np.int32(right[column, index]))
            products[row, column] = total
    return products
