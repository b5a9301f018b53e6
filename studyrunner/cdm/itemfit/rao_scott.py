"""The p-value of Q1 under a survey's design, by a correction of Rao and Scott's (1984) kind.

A bootstrap from the model draws persons independently and with equal weights, and so understates how Q1 varies. But
Q1 = Σ_c z_c² is a sum of squared residuals, whose covariance V the design's replicates estimate. Each replicate is
refitted, so V allows for the estimated parameters. If the item fits, Q1 / tr V is a weighted mean of χ²₁
variables, whose weights λ are the eigenvalues of V / tr V. Matching its first three moments, as Pearson (1959) does,

    1 + (Q1 / tr V − 1) / √(h Σλ²) ~ F(h, m / Σλ²),    where h = (Σλ²)³ / (Σλ³)²,

and m is the design's degrees of freedom. With equal weights that is the F test of Thomas and Rao (1987). With unequal
ones, two moments give too light a tail for the small levels that Holm's adjustment asks for.

Replicates show no variance from an answer that nobody in a class gave, though the model expects it now and then. So
tr V is never taken below the mean of Q1 in a simple random sample from the model.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.bootstrap import resample
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.itemfit.bootstrap import pseudo_counts
from studyrunner.cdm.itemfit.replicates import Replicates
from studyrunner.cdm.itemfit.statistics import STATISTICS
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.design_effect import design_df
from studyrunner.cdm.survey import Survey

LEAST_PERSONS = 1e-3  # a class adds at most about its expected persons to Q1, so one with fewer is left out
LEAST_MEAN = 1e-3  # of Q1. An item with a parameter for each class has no residual, only the error at which EM stopped
RESAMPLES = 50  # for the mean of Q1, which is then known to about a tenth


class DesignTest(NamedTuple):
    p_values: np.ndarray  # (items,)
    chance: np.ndarray  # (items,): the mean of RMSEA² if the item fits
    notes: list[str]


def rao_scott(solution: Solution, survey: Survey, progress: Progress | None = None) -> DesignTest:
    """Test each item's Q1 in a weighted fit."""
    replicates = Replicates.of(survey, len(survey.weight))
    classes = np.flatnonzero(solution.expected.persons[0] > LEAST_PERSONS)
    residuals, unconverged = _residuals(solution, classes), 0
    changes = np.empty((len(residuals), replicates.size, len(classes)), dtype=np.float32)
    for number, refit in enumerate(replicates.refits(solution, progress)):
        changes[:, number] = np.sqrt(replicates.factor) * (_residuals(refit, classes) - residuals)
        unconverged += not refit.converged
    variances = np.einsum("jrc,jrc->jc", changes, changes, dtype=float)
    mean = np.maximum(variances.sum(axis=1), _simple_mean(solution).clip(LEAST_MEAN))
    m = [min(design_df(survey, answers), replicates.df) for answers in solution.responses.T]
    p_values = np.array(list(map(_upper_tail, np.square(residuals).sum(axis=1) / mean, changes, m)))
    counts, success = pseudo_counts(solution)
    chance = (variances * (success * (1 - success))[:, classes]).sum(axis=1) / counts.sum(axis=(1, 2))
    notes = [f"EM had not converged in {unconverged} of {replicates.size} replicates, so p-values are rough."]
    return DesignTest(p_values, chance, notes if unconverged else [])


def _upper_tail(ratio: float, changes: np.ndarray, m: int) -> float:
    """The p-value of the `ratio` Q1 / tr V, where V = changes' changes."""
    weights = np.linalg.svd(changes.astype(float), compute_uv=False) ** 2 + 1e-300
    weights /= weights.sum()
    squares, cubes = np.sum(weights**2), np.sum(weights**3)
    h = squares**3 / cubes**2
    # The noise in an estimate of V adds 1 / m to Σλ². This takes that out, as for a Wishart matrix.
    squares = np.clip((squares - 1 / m) * m**2 / max((m - 1) * (m + 2), 1), 1 / changes.shape[1], 1)
    return float(fdtrc(h, m / squares, max(1 + (ratio - 1) / np.sqrt(h * squares), 0)))


def _simple_mean(solution: Solution) -> np.ndarray:
    """(items,): the mean of Q1 if all who answered an item were independent, and had their mean weight."""
    values, start = np.empty((RESAMPLES, solution.responses.shape[1])), solution.parameters
    answers = solution.counts[0].sum(axis=(1, 2))

    def refit(number: int, responses: np.ndarray) -> None:
        counts, success = pseudo_counts(estimate(solution.design, responses, start=start, tolerance=tolerances.ROUGH))
        values[number] = STATISTICS["q1"](counts, success) * answers / counts.sum(axis=(1, 2)).clip(1)

    resample(solution, refit, RESAMPLES, np.random.default_rng(0), workers=1)  # the same on every call
    return values.mean(axis=0)


def _residuals(solution: Solution, classes: np.ndarray) -> np.ndarray:
    """(items, classes): z_c = √n_c (O_c − P_c) / √(P_c (1 − P_c))."""
    counts, success = (values[..., classes] for values in pseudo_counts(solution))
    answered = counts.sum(axis=1) + 1e-300
    return (counts[:, 1] - answered * success) / np.sqrt(answered * success * (1 - success))
