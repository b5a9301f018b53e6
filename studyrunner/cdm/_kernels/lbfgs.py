"""Limited-memory BFGS with the EM step as its preconditioner (Jamshidian and Jennrich, 1997).

The EM step is close to the gradient times the inverse of the complete-data information. The usual two-loop recursion
(Nocedal and Wright, Numerical Optimization, algorithm 7.4) therefore needs only differences between *points*, each of
which is an array with three rows: the parameters, the gradient there, and the EM step from there.
"""

import numpy as np

from studyrunner.cdm._kernels.compiler import kernel

PARAMETERS, GRADIENT, EM_STEP = range(3)
MEMORY = 16  # the differences that are kept


@kernel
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


@kernel
def lbfgs_direction(
    point: np.ndarray, history: np.ndarray, stored: int, inverse_hessian: np.ndarray, direction: np.ndarray
) -> float:
    """Fill the quasi-Newton `direction`, and return the gain that it promises: its product with the gradient.

    With nothing `stored`, it is the EM step. An `inverse_hessian` (groups, classes, classes) that is not empty takes
    the place of the EM step as the preconditioner of the free class probabilities, which are the last parameters.
    """
    size = len(direction)
    residual = np.zeros(size + 2 * MEMORY)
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
    groups, classes, _ = inverse_hessian.shape
    for group in range(groups):
        first = size - (groups - group) * classes
        own = residual[first:]
        for c in range(classes):
            if abs(point[EM_STEP, first + c]) <= abs(point[PARAMETERS, first + c]):  # else the class is being refilled
                along = 0.0
                for other in range(classes):
                    along += inverse_hessian[group, c, other] * own[other]
                direction[first + c] = along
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
