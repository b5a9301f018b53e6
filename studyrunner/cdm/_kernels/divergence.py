"""Read and Cressie's (1988) power divergence between an item's counts and its probabilities."""

import math

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel


@inner
def _inverse_cube_root(x: float) -> float:
    """To rounding error, in arithmetic that vectorises: a third of the exponent's bits, then Newton's method."""
    third = (np.float64(x).view(np.uint64) >> np.uint64(32)) * np.uint64(0x55555556) & np.uint64(0xFFFFFFFF00000000)
    y = np.uint64(np.uint64(0x553EF0FF00000000) - third).view(np.float64)
    for _ in range(4):
        y += y * (1 - x * y * y * y) * (1 / 3)
    return y


@inner
def _term(observed: float, expected: float, power: float) -> float:
    if expected == 0:
        return 0.0
    if observed == 0:
        return 2 * expected / (power + 1) if power > -1 else math.inf
    log_ratio = math.log(observed / expected)
    if power == 0:
        return 2 * (observed * log_ratio + expected - observed)
    if power == -1:
        return 2 * (observed - expected - expected * log_ratio)
    return 2 * (observed * math.expm1(power * log_ratio) / power + expected - observed) / (power + 1)


@kernel
def divergence(counts: np.ndarray, success: np.ndarray, power: float, out: np.ndarray) -> None:
    """Each item's statistic, from counts (2 × items, classes) and success (items, classes). Empty classes add 0.

    Q1 is the power 1 and G² is 0. The two powers that a sampler computes at every draw have their own loops.
    """
    for item in range(len(out)):
        wrong, right, p = counts[2 * item], counts[2 * item + 1], success[item]
        value = 0.0
        if power == 1:
            for c in range(len(p)):
                expected = (wrong[c] + right[c]) * p[c]
                value += (right[c] - expected) ** 2 / (expected * (1 - p[c]) + 1e-300)
        elif power == 2 / 3:
            for c in range(len(p)):
                asked = wrong[c] + right[c]
                up = right[c] ** 2 * _inverse_cube_root(right[c] * (asked * p[c]) ** 2 + 1e-200)
                down = wrong[c] ** 2 * _inverse_cube_root(wrong[c] * (asked * (1 - p[c])) ** 2 + 1e-200)
                value += 1.8 * (up + down - asked)
        else:
            for c in range(len(p)):
                asked = wrong[c] + right[c]
                value += _term(right[c], asked * p[c], power) + _term(wrong[c], asked * (1 - p[c]), power)
        out[item] = max(value, 0)
