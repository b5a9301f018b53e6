"""The estimates of a and b: the line a + b (m − m̄) through a group's difference from the others in success.

The score test weighs persons by 1 / (m (1 − m)), and takes an answer's variance to be that of a fair item. Its one-step
estimate V⁻¹U is therefore right only near no DIF, and for m away from 0 and 1. Here the terms t = (x − m)(1, m − m̄) are
not weighted, so that a is the mean difference whatever its shape. With the covariates partialled out of t,

    E Σ (group − π) t = K Σ π (1 − π) (1, m − m̄)(1, m − m̄)' (a, b)',

which is solved for a and b. The item is part of its own match, so the covariates absorb some of its DIF. K is the share
that they leave: the covariance of t with `surprises` after partialling, over that before.
"""

from typing import NamedTuple

import numpy as np

from studyrunner.cdm.differential.propensity.covariates import Propensity, ridged
from studyrunner.cdm.differential.propensity.totals import (
    block_diagonal,
    by_step,
    correlations,
    cross_products,
    design_changes,
    step_blocks,
    totals,
)


def surprises(residuals: np.ndarray, predictors: list[np.ndarray], overlap: np.ndarray) -> np.ndarray:
    """(items, persons): the `residuals` x − m, less their regression on `predictors` that come from the other items.

    Where an item misfits, x − m is partly predictable, and covariates that remove that part absorb none of its DIF.
    """
    has_answer = residuals != 0
    weight = has_answer * overlap
    # A sum at a time and in place, since a new array of this size costs more than the arithmetic.
    sums, work = np.empty((len(residuals), len(predictors), len(predictors) + 1)), np.empty(residuals.shape)
    for row, predictor in enumerate(predictors):
        np.multiply(predictor, weight, out=work)
        for column, other in enumerate([*predictors, residuals]):
            sums[:, row, column] = np.vecdot(work, other)
    slopes, left = np.linalg.solve(ridged(sums[..., :-1]), sums[..., -1:]), residuals.copy()
    for row, predictor in enumerate(predictors):
        left -= np.multiply(predictor, slopes[:, row], out=work)
    left *= has_answer
    return left


def _information(answered: np.ndarray, distance: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(steps, groups, 2, 2): Σ `variance` (1, d)(1, d)' over those who answered, for the `distance` d = m − m̄."""
    power, sums = answered.astype(float), []
    for _ in range(3):
        sums.append(power @ variance.T)
        power *= distance
    return np.stack(sums, axis=2)[..., [[0, 1], [1, 2]]]


class Lines(NamedTuple):
    estimates: np.ndarray  # (steps of all items, groups, 2): a and b, against all the other groups
    covariance: np.ndarray  # (steps, groups, 2, 2)
    correlations: np.ndarray | None  # (steps, groups, groups): of the groups' a, under a design


def estimate_lines(
    terms: np.ndarray,
    kept: np.ndarray,
    answered: np.ndarray,
    distance: np.ndarray,
    allowance: np.ndarray,
    propensity: Propensity,
) -> Lines:
    """From the partialled `terms` (items, 2 × steps, persons) and K, `kept`. An item's steps are estimated together.

    `answered` and `distance` m − m̄ are (all steps, persons), and `allowance` is added to the totals' covariance.
    Without a design that covariance is the larger of a fair item's and the sandwich. The first is too small where DIF
    makes a small group's answers vary more, and the second where a few persons all happen to answer alike.
    """
    groups, steps = propensity.groups, terms.shape[1] // 2
    slope = kept @ block_diagonal(_information(answered, distance, groups.weighted(propensity.variance)), steps)
    inverse, fair = np.linalg.inv(ridged(slope)), totals(terms, propensity, propensity.variance)
    estimates, between = by_step((inverse @ fair.values[..., None])[..., 0], steps), None
    if groups.sampling:
        line = (estimates[..., :1] + estimates[..., 1:] * distance[:, None]) * answered[:, None]
        line = np.stack([line, line * distance[:, None]], axis=2).reshape(len(terms), steps, len(groups.df), 2, -1)
        changes = design_changes(terms, propensity, fair, kept @ line.swapaxes(1, 2).reshape(*slope.shape[:3], -1))
        if not groups.sampling.has_replicates:  # the estimate takes one degree of freedom of the clusters that count
            changes *= np.sqrt((1 + 1 / groups.df.clip(1)) * (1 - 1 / groups.sampling.units))[:, None, None]
        covariance, between = cross_products(changes), correlations(by_step(inverse @ changes, steps)[:, :, 0])
    else:
        observed = totals(terms, propensity, propensity.left**2).covariance
        covariance = np.where(observed[..., :1, :1] > fair.covariance[..., :1, :1], observed, fair.covariance)
    return Lines(estimates, step_blocks(inverse @ (covariance + allowance) @ inverse.mT), between)
