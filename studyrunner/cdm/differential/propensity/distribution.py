"""From an item's totals to its p-value: independent normal deviates, and the tail of their weighted sum of squares."""

from functools import lru_cache

import numpy as np
from scipy.special import chdtrc, ndtri, stdtr, xlogy

NONUNIFORM_WEIGHT = 0.5  # of b's χ² beside a's. Most DIF runs one way, and this keeps the power of a test of a alone
QUADRATURE_POINTS = 32  # with these, a p-value is exact to four digits


def independent_z(totals: np.ndarray, covariance: np.ndarray, is_compared: np.ndarray) -> np.ndarray:
    """(items, groups, 2 × steps): each step's a and then each step's b, standardised given those before it.

    A step that `is_compared` (items, groups, steps) is not conditioned on one that is not.
    """
    steps = is_compared.shape[2]
    order, step = np.arange(2 * steps).reshape(steps, 2).T.ravel(), np.tile(np.arange(steps), 2)
    is_linked = is_compared[..., step, None] & is_compared[..., None, step] | (step[:, None] == step)
    z, covariance = totals[..., order], covariance[..., order[:, None], order] * is_linked
    for k in range(2 * steps):  # Cholesky's factorisation, with a floor under the variances
        error = np.sqrt(np.maximum(covariance[..., k, k], 1e-12))
        z[..., k] /= error
        column = covariance[..., k + 1 :, k] / error[..., None]
        z[..., k + 1 :] -= column * z[..., k, None]
        covariance[..., k + 1 :, k + 1 :] -= column[..., None] * column[..., None, :]
    return z


def normal_from_t(t: np.ndarray, df: np.ndarray | float) -> np.ndarray:
    """Normal deviates with the tails of `independent_z`, whose covariance was estimated with `df` ν for each group.

    This is the step-down form of Hotelling's T² (Roy, 1958). Counting k from 0, the values
    tₖ √((ν − k) / (ν + Σ_{j<k} tⱼ²)) are independent, and have Student's distribution with ν − k degrees of freedom.
    """
    df = np.asarray(df)[..., None]
    left = (df - np.arange(t.shape[2])).clip(0)
    size = np.abs(t) * np.sqrt(left / (df + (t**2).cumsum(axis=2) - t**2 + 1e-12))
    return np.sign(t) * np.minimum(-ndtri(stdtr(left.clip(1), -size)), size) * (left >= 1)


def rao_scott_df(df: np.ndarray, weights: np.ndarray, correlations: np.ndarray, design_df: float) -> np.ndarray:
    """(items,): those of the scaled χ² that has the mean and variance of Σ `weights` z², as in Rao and Scott (1981).

    Under a design the groups' z need not correlate as multinomial counts do, which raises that variance. `weights` are
    (all steps, groups), and the squares of the `correlations` (all steps, groups, groups) are corrected for chance.
    """
    squares = correlations**2 - (1 - correlations**2) ** 2 / max(design_df, 1)
    half_variance = np.einsum("jg,jgh,jh->j", weights, squares, weights).reshape(len(df), -1).sum(axis=1)
    return np.minimum((df**2 / np.maximum(half_variance, 1e-9)).clip(1), df).round(1)


def skewness_corrected(z: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """z corrected for its skewness: in the long tail, the deviance residual of a Poisson count of that skewness.

    A small group's sum of scores is skewed as such a count is, and the normal tail would flag it too often.
    """
    mean = 1 / np.maximum(skewness**2, 1e-6)
    count = mean + np.abs(z) * np.sqrt(mean)
    root = np.sqrt(2 * np.maximum(xlogy(count, count / mean) - count + mean, 0))
    return np.where(z * skewness > 0, np.sign(z) * root, z)


def upper_tail(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Of X + wY, where both are χ² with `df`: the χ² tail of their sum, averaged over X's share, which is Beta."""
    p_value = np.full(len(df), np.nan)
    for own in set(df.tolist()) - {0}:
        scales, weights = _quadrature(own)
        p_value[df == own] = chdtrc(2 * own, statistic[df == own, None] / scales) @ weights
    return np.minimum(p_value, 1)


@lru_cache
def _quadrature(df: float) -> tuple[np.ndarray, np.ndarray]:
    """The midpoint rule in the angle whose squared cosine is X's share."""
    angle = (np.arange(QUADRATURE_POINTS) + 0.5) * np.pi / (2 * QUADRATURE_POINTS)
    density = np.sin(2 * angle) ** (df - 1)
    return np.cos(angle) ** 2 + NONUNIFORM_WEIGHT * np.sin(angle) ** 2, density / density.sum()
