"""Logistic regression DIF, fitted to the counts by score and group.

Each form has its own intercept and slope on the score, and each focal group adds a shift and a change of slope.
So the persons of one form and one group lie on one *line*, whose intercept and slope are sums of two parameters.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import xlogy

from studyrunner.cdm.differential.matching import Counts
from studyrunner.cdm.differential.outcome import Outcome, chi_square
from studyrunner.cdm.kernel import kernel

ABSENT = -1


@kernel
def _solve(matrix: np.ndarray, vector: np.ndarray, floor: np.ndarray) -> int:
    """Solve a semi-definite system in place and return its rank. A pivot at or under its floor gives a zero."""
    n, rank = len(vector), 0
    for p in range(n):
        if matrix[p, p] > floor[p]:
            rank += 1
            for r in range(p + 1, n):
                factor = matrix[p, r] / matrix[p, p]
                if factor != 0.0:
                    vector[r] -= factor * vector[p]
                    for c in range(r, n):
                        matrix[r, c] -= factor * matrix[p, c]
    for back in range(n):
        p = n - 1 - back
        rest = vector[p]
        for c in range(p + 1, n):
            rest -= matrix[p, c] * vector[c]
        vector[p] = rest / matrix[p, p] if matrix[p, p] > floor[p] else 0.0
    return rank


@kernel
def _line(parameters: np.ndarray, terms: np.ndarray) -> tuple[float, float]:
    """A line's intercept and slope. Its terms are the places of its form's and its group's part of each."""
    shift = parameters[terms[1]] if terms[1] >= 0 else 0.0
    change = parameters[terms[3]] if terms[3] >= 0 else 0.0
    return parameters[terms[0]] + shift, parameters[terms[2]] + change


@kernel
def _regress(
    right: np.ndarray, size: np.ndarray, terms: np.ndarray, beta: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """Newton's method on counts (items, lines, scores); `out` gets each item's log-likelihood and rank.

    Scores are consecutive integers, so the odds along a line take one multiplication each and no `exp`. A step that
    would move some logit towards zero by d > 1 is cut to log(1 + d). Such a step can never lower a logistic
    likelihood, so none is evaluated until the end.
    """
    n, n_lines, n_scores = beta.shape[1], right.shape[1], right.shape[2]
    hessian, step, floor, moments = work[:n], work[n], work[n + 1], work[n + 2]
    for j in range(right.shape[0]):
        last = False
        for iteration in range(100):
            for p in range(n):
                step[p] = 0.0
                for r in range(n):
                    hessian[p, r] = 0.0
            loglik = 0.0
            for line in range(n_lines):
                intercept, slope = _line(beta[j], terms[line])
                odds, ratio = 0.0, np.exp(slope)
                g0 = g1 = h0 = h1 = h2 = 0.0
                for s in range(n_scores):
                    if size[j, line, s] > 0.0:
                        logit = intercept + slope * s
                        if not 1e-100 < odds < 1e100:
                            odds = np.exp(logit)
                        if last:
                            normaliser = np.log(1 + odds) if logit < 40 else logit
                            loglik += right[j, line, s] * logit - size[j, line, s] * normaliser
                        else:
                            failure = 1.0 / (1.0 + odds)
                            expected = size[j, line, s] * (1 - failure)
                            residual, weight = right[j, line, s] - expected, expected * failure
                            g0, g1 = g0 + residual, g1 + residual * s
                            h0, h1, h2 = h0 + weight, h1 + weight * s, h2 + weight * s * s
                    odds *= ratio
                moments[0], moments[1], moments[2] = h0, h1, h2
                for t in range(4):
                    if terms[line, t] >= 0:
                        step[terms[line, t]] += g0 if t < 2 else g1
                        for u in range(4):
                            if terms[line, u] >= 0:
                                hessian[terms[line, t], terms[line, u]] += moments[(t >> 1) + (u >> 1)]
            if last:
                out[0, j] = loglik
                break
            for p in range(n):
                floor[p], moments[p] = 1e-10 * hessian[p, p], step[p]
            rank = _solve(hessian, step, floor)
            if iteration == 0:
                out[1, j] = rank
            gain = reach = 0.0
            for p in range(n):
                gain += step[p] * moments[p]
            for line in range(n_lines):
                intercept, slope = _line(beta[j], terms[line])
                shift, change = _line(step, terms[line])
                for s in range(n_scores):
                    move = shift + change * s
                    if size[j, line, s] > 0.0 and move * (intercept + slope * s) < 0.0 and abs(move) > reach:
                        reach = abs(move)
            for p in range(n):
                beta[j, p] += step[p] * (np.log(1 + reach) / reach if reach > 1.0 else 1.0)
            last = gain < 1e-5 or iteration == 98  # what is left after this step is about the gain's square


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
    _regress(right.reshape(lines), size.reshape(lines), terms, beta, np.empty((n + 3, n)), out)
    return out


def _by_item(counts: Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Right answers and all answers as (items, forms, groups, scores), and parameters of zero for them."""
    right = np.ascontiguousarray(counts.right.transpose(3, 0, 2, 1))
    size = np.ascontiguousarray((counts.right + counts.wrong).transpose(3, 0, 2, 1))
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
