"""The sums over persons in the propensity test of DIF.

In NumPy each would take a dozen temporary arrays of (items, persons), and making those costs more than the arithmetic.
"""

import numpy as np

from studyrunner.cdm._kernels.compiler import kernel


@kernel
def item_scores(
    answers: np.ndarray, predicted: np.ndarray, weight: np.ndarray, bound: float, terms: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """The mean m̄ and the standard deviation of each item's `predicted` m, (2, items), with persons' `weight`.

    Fills `terms` (items, 2, persons) with the centred x − m times 1 and m − m̄, and `scores` with those over
    m (1 − m), where m stays `bound` from 0 and 1. Both are 0 where the item was not answered.
    """
    items, persons = answers.shape
    moments = np.zeros((2, items))
    for j in range(items):
        x, m = answers[j], predicted[j]
        total, right, first, second = 1e-300, 0.0, 0.0, 0.0
        for i in range(persons):
            w = weight[i] * (x[i] >= 0)
            total, right, first, second = total + w, right + w * x[i], first + w * m[i], second + w * m[i] ** 2
        centre, bias = first / total, (right - first) / total
        moments[0, j], moments[1, j] = centre, np.sqrt(max(second / total - centre**2, 1e-18))
        uniform, nonuniform, of_a, of_b = terms[j, 0], terms[j, 1], scores[j, 0], scores[j, 1]
        for i in range(persons):
            bounded = min(max(m[i], bound), 1 - bound)
            uniform[i] = (x[i] - m[i] - bias) * (x[i] >= 0)
            nonuniform[i] = uniform[i] * (m[i] - centre)
            of_a[i] = uniform[i] / (bounded * (1 - bounded))
            of_b[i] = of_a[i] * (m[i] - centre)
    return moments


@kernel
def score_moments(scores: np.ndarray, residuals: np.ndarray, variance: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """(7, items, groups): the two totals U, their covariance row by row, and the third cumulant of the first.

    `scores` are (items, 2, persons). The others are (groups, persons): group − π, π (1 − π) and π.
    """
    sums = np.zeros((7, len(scores), len(residuals)))
    for j in range(len(scores)):
        uniform, nonuniform = scores[j, 0], scores[j, 1]
        for g in range(len(residuals)):
            r, v, p = residuals[g], variance[g], fitted[g]
            u_a = u_b = v_aa = v_ab = v_bb = third = 0.0
            for i in range(len(r)):
                a, b = uniform[i], nonuniform[i]
                u_a, u_b = u_a + r[i] * a, u_b + r[i] * b
                v_aa, v_ab, v_bb = v_aa + v[i] * a * a, v_ab + v[i] * a * b, v_bb + v[i] * b * b
                third += v[i] * a * a * a * (1 - 2 * p[i])
            for place, value in enumerate((u_a, u_b, v_aa, v_ab, v_ab, v_bb, third)):
                sums[place, j, g] = value
    return sums
