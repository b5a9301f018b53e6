"""SIBTEST (Shealy and Stout, 1993): the difference in success between groups matched on their true score.

    β = Σₛ wₛ (Ȳ*_Rs − Ȳ*_Fs),

where wₛ is the share of persons with the score s on the other anchors, and Ȳ* is a group's rate of success there, moved
to the true score that the groups have in common. (β / SE)² is χ² with 1 df, and further groups add 1 df each.
"""

import numpy as np

from studyrunner.cdm.differential.forms import group_counts
from studyrunner.cdm.differential.matched.matching import Counts, Matching
from studyrunner.cdm.differential.outcome import Estimates, Outcome, chi_square, largest

LEAST_PERSONS = 2  # of each group at a score; one person gives a rate with no variance
LEAST_RELIABILITY = 0.2  # the correction divides by it, and a small form's estimate can be zero or less


def compare(matching: Matching) -> Outcome:
    """Each group's success rates by score on the other anchors, moved to a common true score and averaged.

    The variance of a rate is pooled over the stratum's groups, because its variance among a few persons is often zero.
    `beta` is the reference group's average less the focal group's.
    """
    right, wrong = matching.by_stratum(np.zeros_like(matching.group), 1)  # (forms, 1, groups, items)
    persons = group_counts(matching.form, matching.group, matching.n_groups)[:, None, :, None]
    easiness, answered = right / np.maximum(right + wrong, 1), matching.anchors * (right + wrong) / persons.clip(1)
    length, noise = (a.sum(axis=3, keepdims=True) - a for a in (answered, answered * easiness * (1 - easiness)))
    blocks = matching.by_score(matching.anchors)
    return Outcome.joined([_compare(counts, length[..., items], noise[..., items]) for items, counts in blocks])


def _compare(counts: Counts, length: np.ndarray, noise: np.ndarray) -> Outcome:
    """For KR-20, a person answers on average `length` other anchors, whose variances add up to `noise`."""
    right, wrong = counts  # (forms, scores, groups, items), the studied item included
    right, size = right[:, 1:], right[:, 1:] + wrong[:, :-1]
    rate = right / np.maximum(size, 1)
    took = size.any(axis=(0, 1))  # (groups, items)
    usable = np.zeros(size.shape, bool)
    usable[:, 1:-1] = (size[:, 1:-1] >= LEAST_PERSONS) & (size[:, :-2] > 0) & (size[:, 2:] > 0)
    total = size.sum(axis=2, keepdims=True)
    weight = total * (usable | ~took).all(axis=2, keepdims=True)
    weight /= np.maximum(weight.sum(axis=(0, 1)), 1)
    pooled = right.sum(axis=2, keepdims=True) / np.maximum(total, 1)
    spread = pooled * (1 - pooled) * total / np.maximum(total - 1, 1)

    correction, its_variance = _regression_correction(rate, size, weight, length, noise)
    average = (weight * rate).sum(axis=(0, 1)) + correction
    variance = (weight**2 * spread / np.maximum(size, 1)).sum(axis=(0, 1)) + its_variance
    beta = largest(np.where(took[0] & took[1:] & (variance[0] > 0), average[0] - average[1:], np.nan))
    covariance = variance.T[:, :, None] * np.eye(len(took))
    return chi_square(*Estimates(average.T[:, :, None], covariance).homogeneity(took.T[:, :, None]), beta=beta)


def _mean(values: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    return (weights * values).sum(axis, keepdims=True) / np.maximum(weights.sum(axis, keepdims=True), 1)


def _regression_correction(
    rate: np.ndarray, size: np.ndarray, weight: np.ndarray, length: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the move to a common true score adds to each group's average, and to its variance, (groups, items).

    Groups of different ability differ in true score at the same observed score. A group's true score is its
    regression on the observed score, whose slope is KR-20; the rates' local slope carries the gap over to the item.
    """
    score = np.arange(size.shape[1])[:, None, None]
    n = size.sum(axis=1, keepdims=True)
    mean = _mean(score, size, axis=1)
    variance = _mean((score - mean) ** 2, size, axis=1)
    kr20 = length / np.maximum(length - 1, 1) * (1 - noise / np.maximum(variance, 1e-12))
    reliability = np.clip(kr20, LEAST_RELIABILITY, 1.0)

    true_score = mean + reliability * (score - mean)
    common = _mean(true_score, n > 0, axis=2)
    slope = weight * (np.roll(rate, -1, axis=1) - np.roll(rate, 1, axis=1)) / (2 * reliability)
    by_mean = (slope * (1 - reliability)).sum(axis=1, keepdims=True)
    return (slope * (common - true_score)).sum(axis=(0, 1)), (by_mean**2 * variance / np.maximum(n, 1)).sum(axis=(0, 1))
