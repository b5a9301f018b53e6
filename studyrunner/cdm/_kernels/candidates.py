"""How well other rows of the Q-matrix would explain each item's expected counts, and the persons' answers."""

import math

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel

VARIANCE, SATURATED, ALL, ANY = range(4)


@inner
def _loglik(wrong: float, right: float) -> float:
    if wrong <= 0 or right <= 0:
        return 0.0
    return wrong * math.log(wrong / (wrong + right)) + right * math.log(right / (wrong + right))


@inner
def _split(counts: np.ndarray, profiles: np.ndarray, row: int, pattern: int) -> float:
    """The log-likelihood with one probability for the profiles that show `pattern` under the row, one for the rest."""
    wrong = right = other_wrong = other_right = 0.0
    for c in range(len(profiles)):
        inside = profiles[c] & row == pattern
        wrong, right = wrong + counts[0, c] * inside, right + counts[1, c] * inside
        other_wrong, other_right = other_wrong + counts[0, c] * (not inside), other_right + counts[1, c] * (not inside)
    return _loglik(wrong, right) + _loglik(other_wrong, other_right)


@kernel
def explain(
    counts: np.ndarray, profiles: np.ndarray, rows: np.ndarray, kinds: np.ndarray, attributes: int
) -> np.ndarray:
    """(items, candidates), from `counts` (items, 2, profiles) and `rows` (items, candidates), as binary numbers.

    An item's kind asks for the `VARIANCE` of success between a row's patterns, or for the expected log-likelihood:
    with a probability for each pattern (`SATURATED`), or with one for the masters of `ALL` or of `ANY` of the row.
    """
    result = np.zeros(rows.shape)
    pooled = np.zeros((2**attributes, 2))  # by the profile's own bits under the row, so that no index need be packed
    for item, kind in enumerate(kinds):
        own, asked, right = counts[item], 0.0, 0.0
        for c in range(len(profiles)):
            asked, right = asked + own[0, c] + own[1, c], right + own[1, c]
        for k, row in enumerate(rows[item]):
            if kind >= ALL:
                result[item, k] = _split(own, profiles, row, row if kind == ALL else np.int64(0))
                continue
            for c in range(len(profiles)):
                pooled[np.uintp(profiles[c] & row), 0] += own[0, c]
                pooled[np.uintp(profiles[c] & row), 1] += own[1, c]
            value = 0.0
            for c in range(len(profiles)):
                pattern = np.uintp(profiles[c] & row)
                failed, passed = pooled[pattern, 0], pooled[pattern, 1]
                if failed + passed > 0:
                    gap = passed - (failed + passed) * (right / asked)
                    value += gap**2 / ((failed + passed) * asked) if kind == VARIANCE else _loglik(failed, passed)
                    pooled[pattern, 0] = pooled[pattern, 1] = 0
            result[item, k] = value
    return result


@kernel
def log_ratios(
    posterior: np.ndarray, answers: np.ndarray, weight: np.ndarray, item: np.ndarray, ratios: np.ndarray, moments: int
) -> np.ndarray:
    """(moments, candidates): sums over persons of the log of the posterior mean of a ratio, and if 2, of its square.

    `ratios` is (candidates, 2, classes), for a wrong and a right answer to each candidate's `item`. A missing answer
    costs nothing, and where no squares are wanted, lone persons share one logarithm.
    """
    sums = np.zeros((moments, len(item)))
    for k, j in enumerate(item):
        product = 1.0
        for n in range(len(weight)):
            if answers[n, j] < 0:
                continue
            mean, answer = 0.0, np.uintp(answers[n, j])
            for c in range(posterior.shape[1]):
                mean += posterior[n, c] * ratios[k, answer, c]
            if moments == 1 and weight[n] == 1 and 1e-200 < product < 1e200:
                product *= mean
                continue
            log = math.log(mean)
            sums[0, k] += weight[n] * log
            if moments == 2:
                sums[1, k] += weight[n] * log**2
        sums[0, k] += math.log(product)
    return sums
