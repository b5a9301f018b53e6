"""Logistic regression DIF (Swaminathan and Rogers, 1990), fitted to the counts by score and group.

    logit P(right) = β₀ + β₁ score + β₂ group + β₃ score × group,

where β₂ is uniform DIF and β₃ is nonuniform DIF. Each form has its own β₀ and β₁, and each focal group its own β₂ and
β₃. So the persons of one form and one group lie on one regression line, with the intercept β₀ + β₂ and slope β₁ + β₃.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import xlogy

from studyrunner.cdm._kernels.regression import regress
from studyrunner.cdm.differential.matched.matching import Counts
from studyrunner.cdm.differential.outcome import Outcome, chi_square

AS_STRATA = False  # a score's value is the regressor
ABSENT = -1  # in place of a parameter that a line does not have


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
    lines = n_items, -1, n_scores
    return regress(right.reshape(lines), size.reshape(lines), _terms(n_forms, n_groups, slopes=slopes), beta)


def _by_item(counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """Right answers and all answers, as (items, forms, groups, scores)."""
    right, wrong = np.ascontiguousarray(counts.transpose(0, 4, 1, 3, 2))
    size = right + wrong
    if size.shape[1] > 1 and size.shape[3] > 1:
        # In a form whose score is the studied item alone, no group can differ, and none may count towards the df.
        is_matched = (size[..., 2:].sum(axis=(2, 3)) + wrong[..., 1].sum(axis=2) > 0)[:, :, None, None]
        right, size = right * is_matched, size * is_matched
    return right, size


def _nested_fits(right: np.ndarray, size: np.ndarray, *, slopes: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log-likelihoods without the groups and with their β₂, or also their `slopes` β₃; and the df between them."""
    beta = np.zeros((len(right), 2 * (right.shape[1] + right.shape[2] - 1)))
    base, base_rank = _fit(right.sum(axis=2, keepdims=True), size.sum(axis=2, keepdims=True), beta)
    full, full_rank = _fit(right, size, beta, slopes=slopes)
    return base, full, (full_rank - base_rank).astype(int)


def compare(counts: Counts) -> Outcome:
    """The likelihood-ratio test that β₂ = β₃ = 0, with 2 df for each focal group.

    The effect is the gain in Nagelkerke's (1991) R².
    """
    right, size = _by_item(counts)
    base, full, df = _nested_fits(right, size, slopes=True)
    n, n_right = np.maximum(size.sum(axis=(1, 2, 3)), 1), right.sum(axis=(1, 2, 3))
    null = xlogy(n_right, n_right / n) + xlogy(n - n_right, 1 - n_right / n)
    varies = null < 0
    gain = np.exp(2 * (null - base) / n) - np.exp(2 * (null - full) / n)
    return chi_square(2 * (full - base), df * varies, delta_r2=gain / np.where(varies, -np.expm1(2 * null / n), np.nan))


def with_effects(outcome: Outcome, counts: Counts) -> Outcome:
    """Split the statistic into its uniform part, of β₂, and its nonuniform part, of β₃."""
    base, shifted, df = _nested_fits(*_by_item(counts), slopes=False)
    uniform = np.clip(2 * (shifted - base), 0, outcome.statistic)
    nonuniform = outcome.statistic - uniform
    parts = {"uniform": uniform, "p_uniform": chi_square(uniform, df).p_value}
    parts |= {"nonuniform": nonuniform, "p_nonuniform": chi_square(nonuniform, outcome.df - df).p_value}
    return replace(outcome, effects=outcome.effects | parts)
