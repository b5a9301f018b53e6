"""The score test that an item's answer says nothing of the group beyond what proficiency does.

Let m be a person's chance on the item as predicted from the other items, and let a group's chance be m + a + b (m − m̄).
The scores of a and b are z = (x − m) / (m (1 − m)) × (1, m − m̄). With the propensity's covariates partialled out of
both sides, U = Σ (group − π) z has the covariance Σ π (1 − π) z z', and U over that covariance estimates a and b.
U is biased only by the product of the errors in π and in m.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import chdtrc, xlogy

from studyrunner.cdm._kernels.propensity import score_moments, shift_scores
from studyrunner.cdm.differential.propensity.covariates import Propensity, ridged
from studyrunner.cdm.differential.propensity.factors import FactorModel

EDGE = 0.1  # m stays this far from 0 and 1 in the scores' weights, or one surprising answer could outweigh a group
SLOPE_WEIGHT = 0.5  # of b's χ² beside a's. Most DIF runs one way, and this keeps the power of a test of a alone
# Where groups differ, an item's answer shifts π by some A through the covariates. Neither model is the true one, so A
# is taken to be wrong by these shares of itself, in a and in b. They are about the errors in the world `product`.
LEVEL_ERROR, SLOPE_ERROR = 0.15, 0.2
CROSS_ERROR = 0.04  # of an item's whole weight: the error in its weight on any one attribute, however many persons
# Between these weights of the class model, the errors above all but vanish. The sampling error of the factor model
# stands in for the class model's own, which is a little smaller.
DISCRETE_FROM = 0.65, 0.9
UNINFORMED = 0.5  # a standard error of a beyond which a group has no counterparts, or the match leaves nothing to test
MOST_LEVERAGE = 0.6  # past it an attribute has too few other anchors for the hat matrix to mean much


@dataclass(frozen=True)
class ShiftTests:
    """Some items' tests, as arrays that start with (items,). Each group is set against all the others."""

    statistic: np.ndarray
    df: np.ndarray
    p_value: np.ndarray
    z: np.ndarray  # (items, groups): of a alone
    shares: np.ndarray  # (items, groups): of those compared; 0 for a group that is not
    estimates: np.ndarray  # (items, groups, 2): a and b, less their means over persons
    covariance: np.ndarray  # (items, groups, 2, 2): of those
    centre: np.ndarray  # (items,): m̄
    deviation: np.ndarray  # (items,): the standard deviation of m

    @classmethod
    def joined(cls, parts: Sequence["ShiftTests"]) -> "ShiftTests":
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))

    @classmethod
    def empty(cls, items: int, groups: int) -> "ShiftTests":
        """Of items that are not tested."""
        statistic, p_value, centre, deviation = np.full((4, items), np.nan)
        z, shares = np.zeros((2, items, groups))
        estimates, covariance = np.zeros((items, groups, 2)), np.zeros((items, groups, 2, 2))
        return cls(statistic, np.zeros(items, int), p_value, z, shares, estimates, covariance, centre, deviation)

    def put(self, places: np.ndarray, part: "ShiftTests") -> None:
        for array, values in zip(vars(self).values(), vars(part).values(), strict=True):
            array[places] = values

    def take(self, places: np.ndarray) -> "ShiftTests":
        return ShiftTests(*(array[places] for array in vars(self).values()))

    @property
    def largest_gap(self) -> np.ndarray:
        """(items,): the root mean square difference in success between the two groups furthest apart, or about that."""
        level, slope = np.ptp(self.estimates, axis=1).T
        return np.hypot(level, slope * self.deviation)


def score_test(
    responses: np.ndarray,
    chance: np.ndarray,
    persons: np.ndarray,
    propensity: Propensity,
    errors: np.ndarray,
    direction: np.ndarray | None = None,
) -> ShiftTests:
    """Test the items with these `responses` and predicted `chance`, (items, persons), and these `matching_errors`.

    `persons` (items, groups) are those compared on each. With a `direction` (persons,), a group's chance is moved by a
    times that, and not by a for everybody.
    """
    shifts, scores = np.empty((2, len(responses), 2, responses.shape[1]))
    overlap = propensity.variance.sum(axis=0)  # persons count as far as they have counterparts in other groups
    centre, deviation = shift_scores(responses, chance, overlap, EDGE, shifts, scores)
    if direction is not None:
        scores[:, 0] *= direction
    propensity.partial_out(scores)
    sums = score_moments(scores, propensity.residuals, propensity.variance, propensity.fitted).transpose(1, 2, 0)
    totals, information = sums[..., :2], ridged(sums[..., 2:6].reshape(*persons.shape, 2, 2))
    moved = scores @ shifts.mT  # what U gains from a unit of error in A, and in its change with m
    moved[:, :, 1] /= deviation[:, None]
    covariance = information + np.einsum("jse,jte,ejg->jgst", moved, moved, errors)

    spread = np.sqrt(covariance[..., 0, 0])
    z_level = _normalised(totals[..., 0] / spread, sums[..., 6] / spread**3)
    regression = covariance[..., 0, 1] / covariance[..., 0, 0]
    rest = covariance[..., 1, 1] - regression * covariance[..., 0, 1]
    z_slope = (totals[..., 1] - regression * totals[..., 0]) / np.sqrt(np.maximum(rest, 1e-12))

    inverse = np.linalg.inv(information)
    estimates, covariance = (inverse @ totals[..., None])[..., 0], inverse @ covariance @ inverse
    persons = persons * (inverse[..., 0, 0] < UNINFORMED**2)
    persons *= np.count_nonzero(persons, axis=1, keepdims=True) > 1
    shares = persons / np.maximum(persons.sum(axis=1, keepdims=True), 1)
    against_rest = (1 - shares) * (persons > 0)  # as in Pearson's χ², so that the groups' terms add up to G − 1 df
    df = np.maximum(np.count_nonzero(persons, axis=1) - 1, 0)
    statistic = np.where(df > 0, (against_rest * (z_level**2 + SLOPE_WEIGHT * z_slope**2)).sum(axis=1), np.nan)

    estimates, covariance = estimates * against_rest[..., None], covariance * against_rest[..., None, None] ** 2
    p_value = _upper_tail(statistic, df)
    return ShiftTests(statistic, 2 * df, p_value, z_level, shares, estimates, covariance, centre, deviation)


def matching_errors(factors: FactorModel, anchors: np.ndarray, slopes: np.ndarray, class_weight: float) -> np.ndarray:
    """(2, items, groups): the variance of the error in A, and in its change with a standard deviation of m.

    An item is judged against the anchors that share its attributes, so it inherits their errors too, in proportion to
    hⱼₖ / (1 − hⱼⱼ), where h is the hat matrix of the standardised loadings.
    """
    shift, cross = factors.weights @ slopes, factors.weights.sum(axis=1, keepdims=True) ** 2 * (slopes**2).sum(axis=0)
    own = np.array([(LEVEL_ERROR * shift) ** 2 + CROSS_ERROR**2 * cross, (SLOPE_ERROR * shift) ** 2])
    own *= np.interp(class_weight, DISCRETE_FROM, (1, 0.04))
    own[0] += np.interp(class_weight, DISCRETE_FROM, (1, 0.6)) * (factors.weight_covariance @ slopes * slopes).sum(
        axis=1
    )
    own = own.clip(0) * factors.unique[:, None]
    axes = np.linalg.svd(factors.loadings * (anchors / np.sqrt(factors.unique))[:, None], full_matrices=False)[0]
    pairs = (axes[:, :, None] * axes[:, None]).reshape(len(axes), -1)
    leverage = (axes**2).sum(axis=1, keepdims=True)
    inherited = (pairs @ (pairs.T @ own) - leverage**2 * own) / (1 - np.minimum(leverage, MOST_LEVERAGE)) ** 2
    return (own + inherited.clip(0)) / factors.unique[:, None]


def _normalised(z: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """The deviance residual of a Poisson count of that skewness, on the long side. A small group's sum is like one."""
    mean = 1 / np.maximum(skewness**2, 1e-6)
    count = mean + np.abs(z) * np.sqrt(mean)
    root = np.sqrt(2 * np.maximum(xlogy(count, count / mean) - count + mean, 0))
    return np.where(z * skewness > 0, np.sign(z) * root, z)


def _upper_tail(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Of X + wY, where both are χ² with `df`: the χ² tail of their sum, averaged over X's share, which is Beta."""
    p_value = np.full(len(df), np.nan)
    for own in set(df.tolist()) - {0}:
        scales, weights = _quadrature(own)
        p_value[df == own] = chdtrc(2 * own, statistic[df == own, None] / scales) @ weights
    return np.minimum(p_value, 1)


@lru_cache
def _quadrature(df: int) -> tuple[np.ndarray, np.ndarray]:
    """The midpoint rule in the angle whose squared cosine is X's share. It is exact to four digits."""
    angle = (np.arange(32) + 0.5) * np.pi / 64
    density = np.sin(2 * angle) ** (df - 1)
    return np.cos(angle) ** 2 + SLOPE_WEIGHT * np.sin(angle) ** 2, density / density.sum()
