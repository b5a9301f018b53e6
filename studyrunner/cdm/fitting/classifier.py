"""Whether persons are classified at a fit's estimates, or over draws that allow for the error in them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.draws import MOST_DRAWS, Draws
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.hierarchical_prior import THINNING, Chain
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.scoring import Scores, expected_accuracy, score

LEAST_DRAWS = 20
MONTE_CARLO_ERROR = 0.02  # the root mean square error of the persons' probabilities of mastery that a run aims at
# The halves of a short run can agree by chance. On tests of 20 to 35 items with 25 to 1,000 persons, that error took
# 150 to 1,000 draws for each unit of `_optimism`, so a run is no shorter than this many.
DRAWS_FOR_OPTIMISM = 250
BUDGET = 4e10  # persons × classes × items × sweeps that a run of more than `LEAST_DRAWS` may take: some seconds

# From `LARGE_SAMPLE` persons on, the usual posteriors at the estimates are kept, and so agree with other software's,
# unless their profile accuracy is off by more than `ACCURACY_ERROR`. That error shrinks as parameters / persons, and
# with `AMPLE` persons for each parameter it is too small to be worth measuring (docs/findings/accuracy.md).
LARGE_SAMPLE, ACCURACY_ERROR, AMPLE = 1000, 0.04, 100
# Nor is it measured where `_optimism` is under `SMALL_OPTIMISM`. That approximation can fall short with more than
# `FEW_ATTRIBUTES`, or with a `_missing_information` over `MUCH_MISSING`, so there the limit is halved. The same page
# has the evidence.
SMALL_OPTIMISM, FEW_ATTRIBUTES, MUCH_MISSING = 0.025, 5, 1 / 3


def choose_classifier(
    estimates: Calibration, solution: Solution, data: Data, seed: int, at_estimates: Callable[[], Scores]
) -> Calibration:
    """The `estimates`, with posterior draws wherever their error matters. `at_estimates` scores the data."""
    if solution.design.fixed_blocks:  # draws would move the fixed items too
        return estimates
    assert estimates.sample
    persons, parameters = estimates.sample
    affordable = int(BUDGET / (data.responses.size * solution.design.classes * THINNING))
    is_regular = persons >= LARGE_SAMPLE and estimates.identified.all()
    if persons >= AMPLE * parameters and (is_regular or affordable < MOST_DRAWS):
        return estimates
    usual = at_estimates() if is_regular else None
    if usual and _has_small_optimism(usual, estimates):
        return estimates
    chain = Chain(solution, np.random.default_rng(seed))

    def error_of_accuracy(draws: Draws) -> float:
        if usual is None:
            return np.inf
        return abs(usual.profile_accuracy - expected_accuracy(replace(estimates, draws=draws), usual))

    draws = chain.draws(LEAST_DRAWS)
    if (error := error_of_accuracy(draws)) <= ACCURACY_ERROR / 2:  # a clear case
        return estimates
    most = min(affordable, MOST_DRAWS)
    while len(draws.success) < most and (needed := _draws_needed(estimates, draws, data)) > len(draws.success):
        draws = chain.draws(min(max(needed, 3 * len(draws.success) // 2), most))
    if len(draws.success) > LEAST_DRAWS:
        error = error_of_accuracy(draws)
    return estimates if error <= ACCURACY_ERROR else replace(estimates, draws=draws)


def _missing_information(scores: Scores) -> float:
    """Its ratio to the observed information, on average over the attributes.

    For an attribute, that is the mean variance within persons' posteriors over the variance between them.
    """
    mastery = scores.mastery[scores.answered][:, scores.identified].T.copy()
    missing, observed = (mastery * (1 - mastery)).mean(axis=1), mastery.var(axis=1)
    return np.sum(missing / (observed + 1e-12)) / max(len(mastery), 1)


def _optimism(missing_information: float, estimates: Calibration) -> float:
    """About how far the profile accuracy at the estimates is too high. It grows with the parameters for each person."""
    assert estimates.sample
    persons, parameters = estimates.sample
    return parameters / persons * missing_information


def _has_small_optimism(scores: Scores, estimates: Calibration) -> bool:
    missing = _missing_information(scores)
    is_usual = len(estimates.attributes) <= FEW_ATTRIBUTES and missing <= MUCH_MISSING
    return _optimism(missing, estimates) < SMALL_OPTIMISM / (1 if is_usual else 2)


def _draws_needed(estimates: Calibration, draws: Draws, data: Data) -> int:
    """From the two halves of the run so far. Half of their difference is about the Monte Carlo error of their mean."""
    if estimates.design.classes < len(estimates.design.profiles):
        return MOST_DRAWS  # how profiles share their class rests on the prior, which the chain crosses slowly
    halves = zip(np.array_split(draws.success, 2), np.array_split(draws.classes, 2), strict=True)
    first, second = (score(replace(estimates, draws=Draws(*half, draws.within_class)), data) for half in halves)
    measured = len(draws.success) * np.mean(((first.mastery - second.mastery) / 2) ** 2) / MONTE_CARLO_ERROR**2
    return int(max(measured, DRAWS_FOR_OPTIMISM * _optimism(_missing_information(second), estimates)))
