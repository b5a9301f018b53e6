"""Each group's totals Σ w (group − π) z of an item's columns z, and their covariance with or without a survey design.

An item has two columns for each of its steps, for a and for b, so arrays of them are (items, 2 × steps, persons).
They are scaled by the root of the sampling weight w, as the residuals of group are, so that products are weighted.
"""

from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.propensity import score_moments
from studyrunner.cdm.differential.propensity.covariates import Propensity, ridged

# Of a fair item's variance. Under unequal weights that is known only roughly, and a floor at 1 would cost power.
LEAST_SANDWICH = 0.8


class Totals(NamedTuple):
    values: np.ndarray  # (items, groups, columns)
    covariance: np.ndarray  # (items, groups, columns, columns): Σ w variance z z'
    third: np.ndarray  # (items, groups, steps): the third cumulant of a's total, in a simple random sample


def totals(columns: np.ndarray, propensity: Propensity, variance: np.ndarray) -> Totals:
    """With that `variance` (groups, persons) of group − π."""
    items, width, persons = columns.shape
    sums = score_moments(columns.reshape(-1, 2, persons), propensity.residuals, variance, propensity.fitted)
    sums = sums.reshape(len(sums), items, width // 2, -1).transpose(1, 3, 2, 0)
    if width == 2:
        covariance = sums[:, :, 0, 2:6].reshape(items, -1, 2, 2)
    else:
        covariance = np.stack([(columns * own) @ columns.mT for own in variance], axis=1)
    return Totals(sums[..., :2].reshape(items, -1, width), covariance, sums[..., 6])


def design_changes(
    columns: np.ndarray, propensity: Propensity, fair: Totals, explained: np.ndarray | float = 0
) -> np.ndarray:
    """(items, groups, columns, units): `Sampling.changes` of the totals, less what DIF has `explained` of the columns.

    Both factors of a person's term are residuals, so the errors of the two regressions add nothing to its variance.
    A sandwich is too small if a group's few persons all happen to answer alike. So the changes are enlarged as far as
    the persons' own squared terms fall well short of what a `fair` item's would be.
    """
    sampling, left = propensity.groups.sampling, propensity.left
    assert sampling
    observed = (columns**2 @ (left**2).T).mT
    mean_weight = left**2 @ sampling.weight / ((left**2).sum(axis=1) + 1e-12)
    expected = fair.covariance.diagonal(axis1=2, axis2=3) * mean_weight[:, None]
    changes = sampling.changes(left[:, None] * (columns[:, None] - left[:, None] * explained))
    return changes * np.sqrt(np.maximum(LEAST_SANDWICH * expected / (observed + 1e-12), 1))[..., None]


def cross_products(changes: np.ndarray) -> np.ndarray:
    return ridged(changes @ changes.mT)


def correlations(changes: np.ndarray) -> np.ndarray:
    """(..., groups, groups), from `changes` (..., groups, units)."""
    standard = changes / (np.linalg.norm(changes, axis=-1, keepdims=True) + 1e-300)
    return standard @ standard.mT


def by_step(values: np.ndarray, steps: int) -> np.ndarray:
    """(items × steps, groups, n, ...), from (items, groups, steps × n, ...)."""
    items, groups, width, *rest = values.shape
    return (
        values.reshape(items, groups, steps, width // steps, *rest)
        .swapaxes(1, 2)
        .reshape(items * steps, groups, -1, *rest)
    )


def step_blocks(matrices: np.ndarray) -> np.ndarray:
    """(items × steps, groups, 2, 2): the diagonal blocks of (items, groups, 2 × steps, 2 × steps)."""
    items, groups, width, _ = matrices.shape
    blocks = np.einsum("jgsasb->jsgab", matrices.reshape(items, groups, width // 2, 2, width // 2, 2))
    return blocks.reshape(-1, groups, 2, 2)


def block_diagonal(blocks: np.ndarray, steps: int) -> np.ndarray:
    """The matrices that have these `step_blocks`, and zeros elsewhere."""
    whole = np.einsum("jsgab,st->jgsatb", blocks.reshape(-1, steps, *blocks.shape[1:]), np.eye(steps))
    return whole.reshape(*whole.shape[:2], 2 * steps, 2 * steps)
