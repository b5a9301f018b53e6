"""The p-value of Q1 under a survey's design, by Rao and Scott's (1984) second-order correction.

A bootstrap from the model draws persons independently and with equal weights, and so understates how Q1 varies. But
Q1 = Σ_c z_c² is a sum of squared residuals, whose covariance V the design's replicates estimate. Each replicate is
refitted, so V allows for the estimated parameters. If the item fits, Q1 has the mean tr V and the variance 2 tr V², and

    Q1 / tr V ~ F(ν, ν m),    where ν = (tr V)² / tr V²,

and m is the design's degrees of freedom (Thomas and Rao, 1987).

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

LEAST_PERSONS = 1e-3  # a class adds at most about its expected persons to Q1, so one with fewer is left out
LEAST_MEAN = 1e-3  # of Q1. An item with a parameter for each class has no residual, only the error at which EM stopped
RESAMPLES = 50  # for the mean of Q1, which is then known to about a tenth


class DesignTest(NamedTuple):
    p_values: np.ndarray  # (items,)
    chance: np.ndarray  # (items,): the mean of RMSEA² if the item fits
    notes: list[str]


def rao_scott(solution: Solution, replicates: Replicates, progress: Progress | None = None) -> DesignTest:
    """Test each item's Q1 in a weighted fit."""
    classes = np.flatnonzero(solution.expected.persons[0] > LEAST_PERSONS)
    residuals, unconverged = _residuals(solution, classes), 0
    changes = np.empty((len(residuals), replicates.size, len(classes)), dtype=np.float32)
    for number, (_, refit) in enumerate(replicates.refits(solution, progress)):
        changes[:, number] = np.sqrt(replicates.factor) * (_residuals(refit, classes) - residuals)
        unconverged += not refit.converged
    variances, m = np.einsum("jrc,jrc->jc", changes, changes, dtype=float), replicates.df
    trace = variances.sum(axis=1) + 1e-100
    # The noise in an estimate of V adds (tr V)² / m to the trace of its square. This takes that out, as for a Wishart.
    squares = np.array([np.square(own @ own.T if len(own) < len(classes) else own.T @ own).sum() for own in changes])
    squares = (squares - trace**2 / m) * m**2 / max((m - 1) * (m + 2), 1)
    df = trace**2 / np.clip(squares, trace**2 / len(classes), trace**2)
    counts, success = pseudo_counts(solution)
    chance = (variances * (success * (1 - success))[:, classes]).sum(axis=1) / counts.sum(axis=(1, 2))
    notes = [f"EM had not converged in {unconverged} of {replicates.size} replicates, so p-values are rough."]
    mean = np.maximum(trace, _simple_mean(solution).clip(LEAST_MEAN))
    p_values = fdtrc(df, df * m, np.square(residuals).sum(axis=1) / mean)
    return DesignTest(p_values, chance, notes if unconverged else [])


def _simple_mean(solution: Solution) -> np.ndarray:
    """(items,): the mean of Q1 if all who answered an item were independent, and had their mean weight."""
    values, start = np.empty((RESAMPLES, solution.responses.shape[1])), solution.parameters
    answers = solution.expected.counts[0].sum(axis=(1, 2))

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
