"""How well other rows of the Q-matrix would explain each item's expected counts."""

import math

import numpy as np

from studyrunner.cdm.kernel import kernel

VARIANCE, SATURATED, ALL, ANY = range(4)


@kernel
def _loglik(wrong: float, right: float) -> float:
    if wrong <= 0 or right <= 0:
        return 0.0
    return wrong * math.log(wrong / (wrong + right)) + right * math.log(right / (wrong + right))


@kernel
def explain(counts: np.ndarray, profiles: np.ndarray, rows: np.ndarray, attributes: int) -> np.ndarray:
    """(4, items, candidates), from `counts` (items, 2, profiles) and `rows` (items, candidates), as binary numbers.

    First the variance of success between a row's patterns; then the expected log-likelihood with a probability for
    each pattern, with one for those who master all of the row and one for the rest, and the same for any of it.
    """
    result = np.zeros((4, rows.shape[0], rows.shape[1]))
    pooled = np.zeros((2**attributes, 2))  # by the profile's own bits under the row, so that no index need be packed
    for item in range(len(rows)):
        wrong = right = 0.0
        for c in range(len(profiles)):
            wrong, right = wrong + counts[item, 0, c], right + counts[item, 1, c]
        for k, row in enumerate(rows[item]):
            for c, profile in enumerate(profiles):
                pooled[profile & row, 0] += counts[item, 0, c]
                pooled[profile & row, 1] += counts[item, 1, c]
            for kind, pattern in ((ALL, row), (ANY, np.int64(0))):
                inside = pooled[pattern, 0], pooled[pattern, 1]
                result[kind, item, k] = _loglik(*inside) + _loglik(wrong - inside[0], right - inside[1])
            for profile in profiles:
                failed, passed = pooled[profile & row, 0], pooled[profile & row, 1]
                if failed + passed > 0:
                    gap = passed / (failed + passed) - right / (wrong + right)
                    result[VARIANCE, item, k] += (failed + passed) / (wrong + right) * gap**2
                    result[SATURATED, item, k] += _loglik(failed, passed)
                    pooled[profile & row, 0] = pooled[profile & row, 1] = 0
    return result
