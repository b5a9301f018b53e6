"""The statistics that test a reduced model against G-DINA, item by item."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import covariance, invert
from studyrunner.cdm.modelfit.item_information import item_information, item_scores
from studyrunner.cdm.modelfit.shrinkage import shrunken
from studyrunner.cdm.models.arrays import LOG, LOGIT
from studyrunner.cdm.models.items import MODELS, item_response_function
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.models.response_functions import apply_link, inverse_link, link_slope
from studyrunner.cdm.results import chi_square_p

LEAST_PERSONS = 5  # in a latent group, as is usual for χ². One with fewer is left out of the test
MOST_ITERATIONS, CLOSE_ENOUGH = 30, 0.01  # of the search for a minimum χ², and the fall of χ² at which it ends


def score(solution: Solution, models: Sequence[str]) -> np.ndarray:
    """(2, models, items): the score statistic and its degrees of freedom, which are 0 for an item with one attribute.

    Where there are several `shrunken` estimates, a model must be rejected at all of them. So each test is the one with
    the largest p-value.
    """
    results = np.array([_score_at(point, models) for point in shrunken(solution)])
    p_values = np.nan_to_num(chi_square_p(results[:, :1], results[:, 1:]), nan=-1)
    return np.take_along_axis(results, p_values.argmax(axis=0)[None], axis=0)[0]


def _score_at(point: Solution, models: Sequence[str]) -> np.ndarray:
    """As `score`, at one set of estimates.

    At the estimates P₀, an item has the score S and the information I. One step of Fisher scoring gives
    P₁ = P₀ + I⁻¹ S, and the statistic is the least (P₁ − P)' I (P₁ − P) over the P that the reduced model allows.
    """
    result = np.zeros((2, len(models), len(point.design.q)))
    design, scores, is_filled = point.design, item_scores(point), _is_filled(point)
    for (function, items), (_, groups, _), whole in zip(
        design.kinds, design.item_blocks, item_information(point), strict=True
    ):
        if function.size == 1:
            continue
        kept, p = is_filled[groups], point.probabilities[groups]  # both (items, latent groups)
        information = whole * (kept[:, :, None] & kept[:, None])
        one_step = p + _solve(information, scores[groups] * kept)
        profiles = numbers(function.mastered)
        filled = [tuple(profiles[own].tolist()) for own in kept]
        for place, name in enumerate(models):
            reduced = item_response_function(name, function.size)
            matrix = reduced.design_matrix[reduced.latent_group[profiles]]
            df = np.array([len(_contrasts(name, function.size, own)) for own in filled])
            statistic = _minimum_chi_square(one_step, information, reduced.link, matrix, p)
            result[:, place, items] = statistic * (df > 0), df
    return result


def wald(solution: Solution, models: Sequence[str]) -> np.ndarray:
    """As `score`, for the Wald statistic at the maximum likelihood estimates (de la Torre and Lee, 2013)."""
    design, p, result = solution.design, solution.probabilities, np.zeros((2, len(models), len(solution.design.q)))
    covariances, is_filled = covariance(solution), _is_filled(solution)
    for place, name in enumerate(models):
        eta, slopes = apply_link(MODELS[name].link, p), link_slope(MODELS[name].link, p)
        for item in np.flatnonzero(design.q.sum(axis=1) > 1).tolist():
            function, own = design.item_functions[item], design.latent_groups(item)
            contrasts = _contrasts(name, function.size, tuple(numbers(function.mastered[is_filled[own]]).tolist()))
            kept = own.start + np.flatnonzero(is_filled[own])
            gaps, jacobian = contrasts @ eta[kept], contrasts / slopes[kept]
            inverse = invert(jacobian @ covariances[kept[:, None], kept] @ jacobian.T)
            result[:, place, item] = gaps @ inverse @ gaps, len(gaps)
    return result


Statistic = Callable[[Solution, Sequence[str]], np.ndarray]
STATISTICS: dict[str, Statistic] = {"score": score, "wald": wald}


def _is_filled(solution: Solution) -> np.ndarray:
    """(latent groups,): whether enough of its persons answered the item for it to be tested."""
    return solution.expected.answers.sum(axis=1) >= LEAST_PERSONS


@lru_cache(maxsize=1024)
def _contrasts(name: str, size: int, reduced_profiles: tuple[int, ...]) -> np.ndarray:
    """R, whose rows span the null space of the model's design matrix over these reduced profiles."""
    function = item_response_function(name, size)
    basis, values, _ = np.linalg.svd(function.design_matrix[function.latent_group[list(reduced_profiles)]])
    return basis[:, np.count_nonzero(values > 1e-9) :].T


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """A⁻¹ b for each item. A direction on which there is no information gets 0."""
    ridge = np.eye(matrices.shape[1]) * (1e-3 + 1e-6 * matrices)  # the second term is the rounding of single precision
    return np.linalg.solve(matrices + ridge, vectors[..., None])[..., 0]


def _minimum_chi_square(
    estimate: np.ndarray, information: np.ndarray, link: int, matrix: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """(items,): the least (estimate − P)' I (estimate − P) with link(P) = `matrix` δ, by Gauss and Newton's method.

    It begins at the probabilities `start`, which need not follow the model. With a linear model, one step is exact.
    """

    def next_eta(p: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """The generalised least squares estimate of η = link(P), with P taken as linear in η around these values."""
        slopes = link_slope(link, p)
        derivatives = slopes[:, :, None] * matrix
        weighted = derivatives.mT @ information
        working = estimate - p + slopes * eta
        return _solve(weighted @ derivatives, (weighted @ working[:, :, None])[:, :, 0]) @ matrix.T

    def chi_square(p: np.ndarray) -> np.ndarray:
        gaps = estimate - p
        return (gaps[:, None] @ information @ gaps[:, :, None])[:, 0, 0]

    if link not in (LOG, LOGIT):
        return chi_square(next_eta(start, start))
    eta = apply_link(link, start.clip(0.05, 0.95)) @ np.linalg.pinv(matrix).T @ matrix.T
    p, length = inverse_link(link, eta), np.ones(len(eta))
    least = chi_square(p)
    for _ in range(MOST_ITERATIONS):
        # No η moves by more than 1, and an item whose χ² did not fall tries a quarter of its step.
        step = next_eta(p, eta) - eta
        trial = eta + step * (length / np.abs(step).max(axis=1).clip(1))[:, None]
        trial_p = inverse_link(link, trial)
        fall = least - chi_square(trial_p)
        is_better = fall > 0
        eta, p = np.where(is_better[:, None], trial, eta), np.where(is_better[:, None], trial_p, p)
        least, length = least - fall * is_better, np.where(is_better, 1, length / 4)
        if (np.abs(fall) < CLOSE_ENOUGH * least.clip(1)).all():
            break
    return least
