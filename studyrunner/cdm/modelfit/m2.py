"""Maydeu-Olivares and Joe's (2006) M2.

A *margin* is the mean product of the scores on items `a` and `b`, or the mean score if those are one item. On items
that are right or wrong, it is the rate of success on both.
"""

from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.overlap import add_overlap
from studyrunner.cdm.estimation.em import NEGLIGIBLE, Solution
from studyrunner.cdm.estimation.information import MAX_CLASSES, probability_derivatives, structure_scores
from studyrunner.cdm.modelfit.design_effect import null_moments
from studyrunner.cdm.scales import Steps
from studyrunner.cdm.survey import Survey

FORMS_AT_ONCE = 8192  # whose overlap is counted: 1 KiB for each margin. It changes no result
RANK_TOLERANCE = 1e-11  # of a squared length that began at 1: what is left below it is taken for rounding error


class Margins(NamedTuple):
    """Each field is (margins,)."""

    a: np.ndarray
    b: np.ndarray
    persons: np.ndarray  # the total weight of those who answered both items
    observed: np.ndarray
    expected: np.ndarray


class Statistic(NamedTuple):
    m2: float
    df: int
    excess: float  # of the uncorrected statistic over its mean under the model, which estimates its noncentrality


def score_moments(success: np.ndarray, steps: Steps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """E X and E X² (items, classes), and ∂ E X / ∂P (steps, classes), from the steps' `success` P (steps, classes).

    With S_s = P(X ≥ s) = P_1 ⋯ P_s, they are Σ_s S_s, Σ_s (2s − 1) S_s, and Σ_{t ≥ s} S_t / P_s.
    """
    at_least, later = success.copy(), np.flatnonzero(steps.number > 1)
    for step in later:
        at_least[step] *= at_least[step - 1]
    tails = at_least.copy()
    for step in later[::-1]:
        tails[step - 1] += tails[step]
    squares = np.add.reduceat((2 * steps.number - 1)[:, None] * at_least, steps.first)
    return tails[steps.first], squares, tails / success


def m2_test(solution: Solution, steps: Steps, scores: np.ndarray, margins: Margins, survey: Survey | None) -> Statistic:
    """The statistic, from the items' `scores` (persons, items) and their margins.

    With e the observed less expected margins, Ξ their covariance and Δ the derivatives of the expected margins by the
    parameters,

        M2 = e' (Ξ⁻¹ − Ξ⁻¹ Δ (Δ' Ξ⁻¹ Δ)⁻ Δ' Ξ⁻¹) e,    df = margins − rank Δ.

    After whitening by the Cholesky factor of Ξ, that is the residual sum of squares of e regressed on Δ. Under a
    `survey` it is then scaled and shifted to the mean and variance of χ² (Asparouhov and Muthén, 2010).
    """
    from scipy.linalg import cholesky, lapack, solve_triangular

    a, b, answered = margins.a, margins.b, scores >= 0
    covariance, derivatives = _moments(solution, steps, a, b)
    covariance *= len(answered) if answered.all() else overlap(answered, a, b)
    # In counts, not rates. The transposes hand LAPACK its own layout, so that nothing so large is copied.
    factor = cholesky(covariance.T, overwrite_a=True, check_finite=False)

    def whiten(rows: np.ndarray) -> np.ndarray:
        return solve_triangular(factor, rows.T, trans="T", overwrite_b=True, check_finite=False).T

    directions = whiten(derivatives.T * margins.persons)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
    # Pivoting finds the parameters that the margins identify; the residuals' projection on them is taken out.
    upper, order, rank, _ = lapack.dpstrf(directions @ directions.T, tol=RANK_TOLERANCE)
    directions, root = directions[order[:rank] - 1], upper[:rank, :rank]

    def standardize(rows: np.ndarray) -> np.ndarray:
        whitened = whiten(rows)
        coefficients = solve_triangular(root, solve_triangular(root, directions @ whitened.T, trans="T"))
        return whitened - coefficients.T @ directions

    def residuals(rows: slice) -> np.ndarray:
        products = scores[rows, a] * np.where(a == b, 1.0, scores[rows, b])
        return (products - margins.expected) * (answered[rows, a] & answered[rows, b])

    m2 = float((standardize((margins.observed - margins.expected)[None] * margins.persons) ** 2).sum())
    df = max(len(a) - int(rank), 0)
    if survey is None or not df:
        return Statistic(m2, df, m2 - df)
    mean, variance = null_moments(survey, residuals, standardize)
    return Statistic(max(float(df + (m2 - mean) * np.sqrt(2 * df / variance)), 0.0), df, float(m2 - mean))


def _moments(solution: Solution, steps: Steps, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of one person's margins, and the derivatives (margins, parameters) of their means."""
    design, is_single = solution.design, (a == b)[:, None]
    classes = np.argsort(-solution.prior[0], kind="stable")[:MAX_CLASSES]  # the largest
    (means, squares, by_step), prior = score_moments(solution.success[0][:, classes], steps), solution.prior[0][classes]
    margins = means[a] * np.where(is_single, 1, means[b])  # (margins, classes)
    if design.structure == "free":
        by_structure = margins[:, 1:] - margins[:, :1]
    else:
        by_structure = (margins * prior) @ structure_scores(solution)[classes]

    filled = prior > NEGLIGIBLE
    means, squares, by_step, margins = (table[:, filled] for table in (means, squares, by_step, margins))
    classes, prior, variances = classes[filled], prior[filled] / prior[filled].sum(), squares - means**2
    deviations = (margins - (margins @ prior)[:, None]) * np.sqrt(prior)
    # This is the covariance between classes. Within one, Cov(X_j X_k, X_j X_l) = Var X_j E X_k E X_l, and a pair's own
    # variance has the further term Var X_j Var X_k.
    covariance = deviations @ np.ascontiguousarray(deviations.T)
    covariance[np.diag_indices(len(a))] += ((variances * prior) @ variances.T)[a, b] * (a != b)
    slopes, by_item = probability_derivatives(solution), np.zeros((len(a), design.n_item_parameters))
    for item, (first, count) in enumerate(zip(steps.first.tolist(), steps.counts.tolist(), strict=True)):
        rows = np.flatnonzero((a == item) | (b == item))
        partners = margins[rows] / means[item]
        covariance[rows[:, None], rows] += (partners * (variances[item] * prior)) @ partners.T
        for step in range(first, first + count):
            own, latent_group = design.parameters(step), design.latent_group[0, classes, step]
            by_item[rows, own] = (partners * (by_step[step] * prior)) @ slopes[latent_group, own]
    return covariance, np.hstack([by_item, by_structure])


def overlap(answered: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The persons who answered the items of two margins, in the lower triangle. `answered` is (persons, items).

    Persons who answered the same items are one *form*, counted once for each binary digit of their number.
    """
    packed = np.packbits(answered, axis=1)
    _, firsts, counts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True)
    shared = np.zeros((len(a), len(a)), np.int32)
    for digit in range(int(counts.max()).bit_length()):
        forms = firsts[counts >> digit & 1 > 0]
        for first in range(0, len(forms), FORMS_AT_ONCE):
            block = answered[forms[first : first + FORMS_AT_ONCE]].T
            words = np.packbits(np.pad(block, ((0, 0), (0, -block.shape[1] % 64))), axis=1).copy().view(np.uint64)
            add_overlap(words[a] & words[b], 2**digit, shared)
    return shared
