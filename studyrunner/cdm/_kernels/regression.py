"""Logistic regressions on a score, for many items at once, from counts."""

import numpy as np

from studyrunner.cdm._kernels.compiler import inner, kernel

NEWTON_ITERATIONS = 100  # a bound that only a regression which separates the answers comes near
NEWTON_GAIN = 1e-5  # a step that promises less is the last, since what it leaves is about the square of that
PIVOT_FLOOR = 1e-10  # of a diagonal entry: a smaller pivot is rounding error, and its parameter is not estimable


@inner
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


@inner
def _line(parameters: np.ndarray, terms: np.ndarray) -> tuple[float, float]:
    """A line's intercept and slope. Its terms are the places of its form's and its group's part of each."""
    shift = parameters[terms[1]] if terms[1] >= 0 else 0.0
    change = parameters[terms[3]] if terms[3] >= 0 else 0.0
    return parameters[terms[0]] + shift, parameters[terms[2]] + change


@kernel
def regress(right: np.ndarray, size: np.ndarray, terms: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """Newton's method on counts (items, lines, scores), from `beta`, in place. Returns log-likelihoods and ranks.

    Scores are consecutive integers, so the odds along a line take one multiplication each and no `exp`. A step that
    would move some logit towards zero by d > 1 is cut to log(1 + d). Such a step can never lower a logistic
    likelihood, so none is evaluated until the end.
    """
    n, n_lines, n_scores = beta.shape[1], right.shape[1], right.shape[2]
    work, out = np.zeros((n + 3, n)), np.zeros((2, len(right)))
    hessian, step, floor, moments = work[:n], work[n], work[n + 1], work[n + 2]
    for j in range(right.shape[0]):
        last = False
        for iteration in range(NEWTON_ITERATIONS):
            work.fill(0.0)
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
                floor[p], moments[p] = PIVOT_FLOOR * hessian[p, p], step[p]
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
            last = gain < NEWTON_GAIN or iteration == NEWTON_ITERATIONS - 2  # one more pass gives the log-likelihood
    return out
