"""Limited-memory BFGS with the EM step as its preconditioner (Jamshidian and Jennrich, 1997).

The EM step is close to the gradient times the inverse of the complete-data information. The usual two-loop recursion
(Nocedal and Wright, Numerical Optimization, algorithm 7.4) therefore needs only differences between *points*, each of
which is an array with these rows: the parameters, the gradient there, the EM step from there, and the curvature
−∂²ℓ/∂x² of each parameter for which that is known, or else 0.
"""

from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place_kernel

PARAMETERS, GRADIENT, EM_STEP, CURVATURE = range(4)
MEMORY = 16  # the differences that are kept


class Search(NamedTuple):
    """The state of one search for a maximum."""

    points: np.ndarray  # (2, 4, parameters): the best so far and the one on trial, in either order
    history: np.ndarray  # (MEMORY, 3, parameters): differences between points
    direction: np.ndarray  # (parameters,)
    scratch: np.ndarray  # (parameters + 2 × MEMORY,)

    @classmethod
    def of_size(cls, size: int) -> "Search":
        return cls(np.zeros((2, 4, size)), np.empty((MEMORY, 3, size)), np.empty(size), np.empty(size + 2 * MEMORY))


@in_place_kernel
def store_difference(old: np.ndarray, new: np.ndarray, history: np.ndarray, stored: int) -> float:
    """The curvature s'y of minus the log-likelihood between two points. If it is positive, `history` gains them."""
    curvature = 0.0
    for k in range(old.shape[1]):
        curvature += (new[PARAMETERS, k] - old[PARAMETERS, k]) * (old[GRADIENT, k] - new[GRADIENT, k])
    if curvature > 0:
        for row in range(3):
            for k in range(old.shape[1]):
                history[stored % MEMORY, row, k] = new[row, k] - old[row, k]
    return curvature


@in_place_kernel
def lbfgs_direction(point: np.ndarray, search: Search, stored: int, with_curvature: bool) -> float:
    """Fill the quasi-Newton `direction`, and return the gain that it promises: its product with the gradient.

    With nothing `stored`, it is the EM step. `with_curvature`, a parameter whose curvature is known is preconditioned
    by that instead.
    """
    _, history, direction, residual = search
    size = len(direction)
    alpha, curvatures = residual[size : size + MEMORY], residual[size + MEMORY :]
    for k in range(size):
        residual[k], direction[k] = point[GRADIENT, k], point[EM_STEP, k]
    oldest = max(0, stored - MEMORY)
    for age in range(stored - 1, oldest - 1, -1):
        i = age % MEMORY
        along, curvature = 0.0, 0.0
        for k in range(size):
            along += history[i, PARAMETERS, k] * residual[k]
            curvature += history[i, PARAMETERS, k] * history[i, GRADIENT, k]
        along /= curvature
        alpha[i], curvatures[i] = along, curvature
        for k in range(size):
            residual[k] -= along * history[i, GRADIENT, k]
            direction[k] -= along * history[i, EM_STEP, k]
    for k in range(size * with_curvature):
        if point[CURVATURE, k] > 0:
            direction[k] = residual[k] / point[CURVATURE, k]
    for age in range(oldest, stored):
        i = age % MEMORY
        along = 0.0
        for k in range(size):
            along += history[i, GRADIENT, k] * direction[k]
        along = alpha[i] + along / curvatures[i]
        for k in range(size):
            direction[k] -= along * history[i, PARAMETERS, k]
    gain = 0.0
    for k in range(size):
        gain += point[GRADIENT, k] * direction[k]
    return gain
