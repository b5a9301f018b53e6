"""Logistic regression DIF, fitted to the counts by score and group.

Each form has its own intercept and slope on the score, and each focal group adds a shift and a change of slope.
So the persons of one form and one group lie on one *line*, whose intercept and slope are sums of two parameters.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import xlogy

from studyrunner.cdm._kernels.regression import regress
from studyrunner.cdm.differential.matching import Counts
from studyrunner.cdm.differential.outcome import Outcome, chi_square

ABSENT = -1


@lru_cache
def _terms(n_forms: int, n_groups: int, *, slopes: bool) -> np.ndarray:
    """Each line's parameters, (forms × groups, 4). The forms' come first, then the groups' shifts, then slopes."""
    form, group = np.divmod(np.arange(n_forms * n_groups), n_groups)
    shift = np.where(group > 0, 2 * n_forms + group - 1, ABSENT)
    change = np.where(slopes & (group > 0), shift + n_groups - 1, ABSENT)
    return np.column_stack([2 * form, shift, 2 * form + 1, change])


def _fit(right: np.ndarray, size: np.ndarray, beta: np.ndarray, *, slopes: bool = False) -> np.ndarray:
    """Fit counts (items, forms, groups, scores) from `beta`, in place. Returns log-likelihoods and ranks."""
    n_items, n_forms, n_groups, n_scores = right.shape
    lines, n = (n_items, -1, n_scores), beta.shape[1]
    out = np.empty((2, n_items))
    terms = _terms(n_forms, n_groups, slopes=slopes)
    regress(right.reshape(lines), size.reshape(lines), terms, beta, np.empty((n + 3, n)), out)
    return out


def _by_item(counts: Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Right answers and all answers as (items, forms, groups, scores), and parameters of zero for them."""
    right = np.ascontiguousarray(counts.right.transpose(3, 0, 2, 1))
    size = np.ascontiguousarray((counts.right + counts.wrong).transpose(3, 0, 2, 1))
    if len(counts.right) > 1 and size.shape[3] > 1:
        # In a form whose score is the studied item alone, no group can differ, and none may count towards the df.
        is_matched = (size[..., 2:].sum(axis=(2, 3)) + (size - right)[..., 1].sum(axis=2) > 0)[:, :, None, None]
        right, size = right * is_matched, size * is_matched
    return right, size, np.zeros((len(right), 2 * (right.shape[1] + right.shape[2] - 1)))


def compare(counts: Counts) -> Outcome:
    """The likelihood ratio of score + group + their product against score alone, with 2 df for each focal group.

    The effect is the gain in Nagelkerke's R².
    """
    right, size, beta = _by_item(counts)
    pooled_right, pooled_size = right.sum(axis=2, keepdims=True), size.sum(axis=2, keepdims=True)
    base, base_rank = _fit(pooled_right, pooled_size, beta)
    full, full_rank = _fit(right, size, beta, slopes=True)
    n, n_right = np.maximum(pooled_size.sum(axis=(1, 2, 3)), 1), pooled_right.sum(axis=(1, 2, 3))
    null = xlogy(n_right, n_right / n) + xlogy(n - n_right, 1 - n_right / n)
    varies = null < 0
    gain = np.exp(2 * (null - base) / n) - np.exp(2 * (null - full) / n)
    delta_r2 = gain / np.where(varies, -np.expm1(2 * null / n), np.nan)
    return chi_square(2 * (full - base), (full_rank - base_rank).astype(int) * varies, delta_r2=delta_r2)


def with_effects(outcome: Outcome, counts: Counts) -> Outcome:
    """Split the statistic into its uniform part (the group) and its nonuniform part (the product)."""
    right, size, beta = _by_item(counts)
    base, base_rank = _fit(right.sum(axis=2, keepdims=True), size.sum(axis=2, keepdims=True), beta)
    shifted, rank = _fit(right, size, beta)
    uniform = np.clip(2 * (shifted - base), 0, outcome.statistic)
    nonuniform, df = outcome.statistic - uniform, rank - base_rank
    parts = {
        "uniform": uniform,
        "p_uniform": chi_square(uniform, df).p_value,
        "nonuniform": nonuniform,
        "p_nonuniform": chi_square(nonuniform, outcome.df - df).p_value,
    }
    return replace(outcome, effects=outcome.effects | parts)
