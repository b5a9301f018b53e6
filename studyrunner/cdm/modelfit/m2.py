"""Maydeu-Olivares and Joe's (2006) M2. A *margin* is the success on items `a` and `b`, which are equal for one item."""

import numpy as np

from studyrunner.cdm._kernels.overlap import add_overlap
from studyrunner.cdm.estimation.em import NEGLIGIBLE, Solution
from studyrunner.cdm.estimation.information import MAX_CLASSES, probability_derivatives, structure_scores

FORMS_AT_ONCE = 8192  # whose overlap is counted: 1 KiB for each margin. It changes no result
RANK_TOLERANCE = 1e-11  # of a squared length that began at 1: what is left below it is taken for rounding error


def m2_test(solution: Solution, a: np.ndarray, b: np.ndarray, residuals: np.ndarray) -> tuple[float, int]:
    """The statistic and its degrees of freedom, from each margin's observed less expected rate.

    With e the residuals, Ξ their covariance and Δ the derivatives of the expected rates by the parameters,

        M2 = e' (Ξ⁻¹ − Ξ⁻¹ Δ (Δ' Ξ⁻¹ Δ)⁻ Δ' Ξ⁻¹) e,    df = margins − rank Δ.

    After whitening by the Cholesky factor of Ξ, that is the residual sum of squares of e regressed on Δ.
    """
    from scipy.linalg import cholesky, lapack, solve_triangular

    covariance, derivatives = _moments(solution, a, b)
    answered = solution.responses >= 0
    shared = np.broadcast_to(len(answered), covariance.shape) if answered.all() else overlap(answered, a, b)
    covariance *= shared
    # In counts, not rates. The transposes hand LAPACK its own layout, so that nothing so large is copied.
    factor = cholesky(covariance.T, overwrite_a=True, check_finite=False)
    columns = np.vstack([residuals, derivatives.T]) * shared.diagonal()
    whitened = solve_triangular(factor, columns.T, trans="T", overwrite_b=True, check_finite=False)
    residuals, directions = whitened[:, 0], whitened[:, 1:] / (np.linalg.norm(whitened[:, 1:], axis=0) + 1e-300)
    # Pivoting finds the parameters that the margins identify; the residuals' projection on them is taken out.
    upper, order, rank, _ = lapack.dpstrf(directions.T @ directions, tol=RANK_TOLERANCE)
    projection = solve_triangular(upper[:rank, :rank], (residuals @ directions)[order[:rank] - 1], trans="T")
    return max(float(residuals @ residuals - projection @ projection), 0.0), max(len(a) - int(rank), 0)


def _moments(solution: Solution, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of one person's margins, and the derivatives (margins, parameters) of their means."""
    design = solution.design
    classes = np.argsort(-solution.prior[0], kind="stable")[:MAX_CLASSES]  # the largest
    success, prior = solution.success[0][:, classes], solution.prior[0][classes]
    margins = success[a] * np.where((a == b)[:, None], 1, success[b])  # (margins, classes)
    if design.structure == "free":
        by_structure = margins[:, 1:] - margins[:, :1]
    else:
        by_structure = (margins * prior) @ structure_scores(solution)[classes]

    filled = prior > NEGLIGIBLE
    classes, success, margins = classes[filled], success[:, filled], margins[:, filled]
    prior = prior[filled] / prior[filled].sum()
    mean = margins @ prior
    deviations = (margins - mean[:, None]) * np.sqrt(prior)
    covariance = deviations @ np.ascontiguousarray(
        deviations.T
    )  # between classes; the loop adds what varies within them
    slopes, by_item = probability_derivatives(solution), np.zeros((len(a), design.n_item_parameters))
    for item, p in enumerate(success):
        rows = np.flatnonzero((a == item) | (b == item))
        partners, own = margins[rows] / p, design.parameters(item)
        covariance[rows[:, None], rows] += (partners * (p * (1 - p) * prior)) @ partners.T
        by_item[rows, own] = (partners * prior) @ slopes[design.latent_group[0, classes, item], own]
    np.fill_diagonal(covariance, mean * (1 - mean))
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
