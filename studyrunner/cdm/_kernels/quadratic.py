"""A Newton step that keeps to linear constraints."""

import math

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place, in_place_kernel


@in_place
def invert_in_place(matrix: np.ndarray, size: int) -> None:
    """The first `size` rows and columns, by Gauss–Jordan elimination. A positive definite matrix needs no pivoting."""
    for k in range(size):
        pivot, matrix[k, k] = 1 / matrix[k, k], 1
        for j in range(size):
            matrix[k, j] *= pivot
        for i in range(size):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]


@in_place_kernel
def constrained_step(
    hessian: np.ndarray,
    gradient: np.ndarray,
    constraints: np.ndarray,
    slack: np.ndarray,
    step: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Maximise g'd − d'Hd / 2 subject to `constraints` d + `slack` ≥ 0, where d = 0 is allowed, into `step`.

    A primal active-set method (Nocedal and Wright, Numerical Optimization, section 16.5). Each active constraint is
    swept out of H⁻¹ by a rank-one update, so that H⁻¹ g moves along the active face. Overwrites `hessian` and `slack`.
    For n parameters, `hessian` is at least (n, n) and `scratch` at least (2n + 3, n).
    """
    size = len(gradient)
    invert_in_place(hessian, size)
    for k in range(size):
        step[k] = 0
    # Row a of `swept` is H⁻¹ times active constraint a, made conjugate to those before it; `mix` undoes that.
    swept, mix = scratch[:size], scratch[size : 2 * size]
    move, multiplier, active = scratch[2 * size], scratch[2 * size + 1], scratch[2 * size + 2]
    count, ready = 0, 0
    for _ in range(4 * size + 4):
        for a in range(ready, count):
            constraint = int(active[a])
            for i in range(size):
                swept[a, i] = _dot(hessian, i, constraints, constraint, size)
            whole = _dot(swept, a, constraints, constraint, size)
            for b in range(a):
                mix[a, b] = _dot(swept, b, constraints, constraint, size)
                for i in range(size):
                    swept[a, i] -= mix[a, b] * swept[b, i]
            left = _dot(swept, a, constraints, constraint, size)
            if left < 1e-13 * whole:  # the others imply it, so that it blocked only through rounding
                slack[constraint], count = max(slack[constraint], 0) + 1e-9, a
                break
            mix[a, a] = math.sqrt(left)
            for i in range(size):
                swept[a, i] /= mix[a, a]
        ready = count
        for i in range(size):  # from `step` to the free maximum, then back onto the active face
            move[i] = -step[i]
            for j in range(size):
                move[i] += hessian[i, j] * gradient[j]
        for a in range(count):
            multiplier[a] = -_dot(scratch, 2 * size, constraints, int(active[a]), size) / mix[a, a]
            for i in range(size):
                move[i] += multiplier[a] * swept[a, i]
        share, blocking = 1.0, -1
        for constraint in range(len(slack)):
            rate = _dot(scratch, 2 * size, constraints, constraint, size)
            if rate < -1e-9 and slack[constraint] < -rate * share:
                share, blocking = max(slack[constraint], 0) / -rate, constraint
        for i in range(size):
            step[i] += share * move[i]
        if blocking < 0 and count == 0:
            return
        for constraint in range(len(slack)):
            slack[constraint] += share * _dot(scratch, 2 * size, constraints, constraint, size)
        if blocking >= 0:
            if count == size:
                return
            active[count] = blocking
            count += 1
            continue
        worst = count - 1
        for a in range(count - 1, -1, -1):  # the Lagrange multipliers, by back substitution
            for b in range(a + 1, count):
                multiplier[a] -= mix[b, a] * multiplier[b]
            multiplier[a] /= mix[a, a]
            if multiplier[a] < multiplier[worst]:
                worst = a
        if multiplier[worst] > -1e-10:
            return
        count -= 1
        active[worst], ready = active[count], worst


@in_place
def _dot(left: np.ndarray, i: int, right: np.ndarray, j: int, size: int) -> float:
    value = 0.0
    for k in range(size):
        value += left[i, k] * right[j, k]
    return value
