"""Normal equations that are so small that a library call would cost more than the solution."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.face.pose import Array


@njit(cache=True, fastmath=True)
def accumulate_normal_equations(rows: NDArray[np.floating], system: Array) -> None:
    """Fill the upper triangle of `system` from weighted `rows`: one per unknown, then the targets."""
    for i in range(len(system)):
        for j in range(i, len(rows)):
            total = rows.dtype.type(0)
            for k in range(rows.shape[1]):
                total += rows[i, k] * rows[j, k]
            system[i, j] = total


@njit(cache=True, fastmath=True)
def solve_normal_equations(system: Array) -> None:
    """Solve a symmetric `system`, given by its upper triangle, in place into its last column."""
    size = len(system)
    for i in range(size):
        for j in range(i + 1, size):
            factor = system[i, j] / system[i, i]
            for k in range(j, size + 1):
                system[j, k] -= factor * system[i, k]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            system[i, size] -= system[i, j] * system[j, size]
        system[i, size] /= system[i, i]
