"""How well other rows of the Q-matrix would explain each item's expected counts, and the persons' answers."""

import math

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel
from studyrunner.cdm._kernels.vectors import count_bits

NO_RULE = -1  # in place of a condensation rule: each reduced profile is a latent group


@inner
def _loglik(wrong: float, right: float) -> float:
    """The binomial log-likelihood at its maximum."""
    if wrong <= 0 or right <= 0:
        return 0.0
    return wrong * math.log(wrong / (wrong + right)) + right * math.log(right / (wrong + right))


@inner
def _loglik_under_rule(counts: np.ndarray, profiles: np.ndarray, row: int, rule: int) -> float:
    """With one success probability for the profiles that meet the rule, and one for the rest."""
    wrong = right = other_wrong = other_right = 0.0
    for c in range(len(profiles)):
        meets = rule >> np.int64(count_bits(np.uint64(profiles[c] & row))) & 1 > 0
        wrong, right = wrong + counts[0, c] * meets, right + counts[1, c] * meets
        other_wrong, other_right = other_wrong + counts[0, c] * (not meets), other_right + counts[1, c] * (not meets)
    return _loglik(wrong, right) + _loglik(other_wrong, other_right)


@kernel
def pool_counts(
    counts: np.ndarray, profiles: np.ndarray, rows: np.ndarray, rules: np.ndarray, as_variance: bool
) -> np.ndarray:
    """(items, candidates): the log-likelihood of `counts` (items, 2, profiles), pooled into each row's latent groups.

    `profiles` and `rows` (items, candidates) are binary numbers. `rules` (items, attributes + 1) has an item's rule
    for each length of row: its bit m says whether m mastered attributes suffice. With `as_variance`, an item with
    `NO_RULE` gets the variance of success between the latent groups instead.
    """
    result = np.zeros(rows.shape)
    pooled = np.zeros((2 ** (rules.shape[1] - 1), 2))  # by `profile & row`, so that no index need be packed
    for item in range(len(counts)):
        own, answered, right = counts[item], 0.0, 0.0
        for c in range(len(profiles)):
            answered, right = answered + own[0, c] + own[1, c], right + own[1, c]
        for k, row in enumerate(rows[item]):
            rule = rules[item, count_bits(np.uint64(row))]
            if rule != NO_RULE:
                result[item, k] = _loglik_under_rule(own, profiles, row, rule)
                continue
            for c in range(len(profiles)):
                pooled[np.uintp(profiles[c] & row), 0] += own[0, c]
                pooled[np.uintp(profiles[c] & row), 1] += own[1, c]
            value = 0.0
            for c in range(len(profiles)):
                reduced = np.uintp(profiles[c] & row)
                failed, passed = pooled[reduced, 0], pooled[reduced, 1]
                if failed + passed > 0:
                    gap = passed - (failed + passed) * (right / answered)
                    value += gap**2 / ((failed + passed) * answered) if as_variance else _loglik(failed, passed)
                    pooled[reduced, 0] = pooled[reduced, 1] = 0
            result[item, k] = value
    return result


@kernel
def log_ratios(
    posterior: np.ndarray, answers: np.ndarray, weight: np.ndarray, item: np.ndarray, ratios: np.ndarray, moments: int
) -> np.ndarray:
    """(moments, candidates): sums over persons of the log of the posterior mean of a ratio, and if 2, of its square.

    `ratios` is (candidates, 2, classes), for a wrong and a right answer to each candidate's `item`. A missing answer
    adds nothing. Where no squares are wanted, the means of weight 1 are multiplied up, to save logarithms.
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
