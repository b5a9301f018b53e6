"""The score test that an item's answer says nothing of the group beyond what proficiency does.

Let x be a person's answer and m its probability as predicted from the other items, and let that probability in a group
be m + a + b (m − m̄). Then a is uniform DIF and b is nonuniform DIF. Their scores are

    z = (x − m) / (m (1 − m)) × (1, m − m̄).

With the covariates of the propensity π partialled out of both sides, U = Σ (group − π) z has the covariance
V = Σ π (1 − π) z z'. U is biased only by the product of the errors in π and in m, as in the generalised covariance
measure of Shah and Peters (2020). `matching_errors` adds an allowance for that bias to V.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, xlogy

from studyrunner.cdm._kernels.propensity import item_scores, score_moments
from studyrunner.cdm.differential.propensity.covariates import Propensity, ridged
from studyrunner.cdm.differential.propensity.estimation import estimate_lines, line_information, surprises
from studyrunner.cdm.differential.propensity.factors import FactorModel

WEIGHT_BOUND = 0.1  # m stays this far from 0 and 1 in the weights, or one surprising answer could outweigh a group
NONUNIFORM_WEIGHT = 0.5  # of b's χ² beside a's. Most DIF runs one way, and this keeps the power of a test of a alone
# Under impact, an item's answer moves π by some A through the covariates. Neither model is the true one, so A is
# taken to be wrong by these shares of itself, in a and in b. They are about its errors in `product` of dif_worlds.
UNIFORM_ERROR, NONUNIFORM_ERROR = 0.15, 0.2
CROSS_ERROR = 0.04  # of an item's whole weight: the error in its weight on any one attribute, however many persons
# As the class model's weight rises through this range, mastery is more surely discrete, and the variances shrink to the
# shares below. Those of the errors above all but vanish. The factor model's sampling error then stands in for the class
# model's, which is a little smaller.
DISCRETE_RANGE = 0.65, 0.9
MODEL_ERROR_LEFT, SAMPLING_ERROR_LEFT = 0.04, 0.6
LARGEST_ERROR = 0.5  # a standard error of a; past it, a group has no counterparts, or the match leaves nothing to test
MOST_LEVERAGE = 0.6  # past it an attribute has too few other anchors for the hat matrix to mean much
QUADRATURE_POINTS = 32  # with these, a p-value is exact to four digits


class ScoreTests(NamedTuple):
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
    largest_difference: np.ndarray  # (items,): see `widest_gap`; by the one-step estimate V⁻¹U, for purification

    @classmethod
    def empty(cls, items: int, groups: int) -> "ScoreTests":
        """Of items that are not tested."""
        statistic, p_value, centre, deviation, gap = np.full((5, items), np.nan)
        z, shares = np.zeros((2, items, groups))
        estimates, covariance = np.zeros((items, groups, 2)), np.zeros((items, groups, 2, 2))
        return cls(statistic, np.zeros(items, int), p_value, z, shares, estimates, covariance, centre, deviation, gap)

    def put(self, places: np.ndarray, part: "ScoreTests") -> None:
        for array, values in zip(self, part, strict=True):
            array[places] = values

    def take(self, places: np.ndarray) -> "ScoreTests":
        return ScoreTests(*(array[places] for array in self))


def widest_gap(estimates: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """(items,): the root mean square difference in success between the two groups furthest apart, or about that."""
    uniform, nonuniform = np.ptp(estimates, axis=1).T
    return np.hypot(uniform, nonuniform * deviation)


def score_test(
    responses: np.ndarray,
    predicted: np.ndarray,
    disagreement: np.ndarray,
    persons: np.ndarray,
    propensity: Propensity,
    errors: np.ndarray,
    direction: np.ndarray | None = None,
) -> ScoreTests:
    """Test the items with these `responses` and `predicted` success, (items, persons), and `matching_errors`.

    `disagreement` is that of the two models' predictions, and `persons` (items, groups) are those compared on each.
    With a `direction` (persons,), a group's success changes by a times that, and not by a for everybody.
    """
    terms, scores = np.empty((2, len(responses), 2, responses.shape[1]))
    overlap = propensity.variance.sum(axis=0)  # persons count as far as they have counterparts in other groups
    centre, deviation = item_scores(responses, predicted, overlap, WEIGHT_BOUND, terms, scores)
    if direction is not None:
        scores[:, 0] *= direction
    distance, bounded = predicted - centre[:, None], predicted.clip(WEIGHT_BOUND, 1 - WEIGHT_BOUND)
    surprise = surprises(terms[:, 0], [distance, disagreement], overlap) * overlap / (bounded * (1 - bounded))
    counted = np.stack([surprise, surprise * distance], axis=1)
    whole = terms @ counted.mT
    chosen = propensity.partial_out(scores)
    sums = score_moments(scores, propensity.residuals, propensity.variance, propensity.fitted).transpose(1, 2, 0)
    totals, information = sums[..., :2], ridged(sums[..., 2:6].reshape(*persons.shape, 2, 2))
    propensity.partial_out(terms, chosen)
    covariance = information + _allowance(scores, terms, deviation, errors)

    # The z of a, and that of b given a. They are independent, so their squares add up.
    error = np.sqrt(covariance[..., 0, 0])
    z_uniform = _skewness_corrected(totals[..., 0] / error, sums[..., 6] / error**3)
    regression = covariance[..., 0, 1] / covariance[..., 0, 0]
    rest = covariance[..., 1, 1] - regression * covariance[..., 0, 1]
    z_nonuniform = (totals[..., 1] - regression * totals[..., 0]) / np.sqrt(np.maximum(rest, 1e-12))

    # A group is compared only if its a is known well enough, and so is another group's.
    inverse = np.linalg.inv(information)
    shares = group_shares(persons * (inverse[..., 0, 0] < LARGEST_ERROR**2))
    against_rest = (1 - shares) * (shares > 0)  # as in Pearson's χ², so that the groups' terms add up to G − 1 df
    df = np.maximum(np.count_nonzero(shares, axis=1) - 1, 0)
    statistic = np.where(
        df > 0, (against_rest * (z_uniform**2 + NONUNIFORM_WEIGHT * z_nonuniform**2)).sum(axis=1), np.nan
    )
    gap = widest_gap((inverse @ totals[..., None])[..., 0] * against_rest[..., None], deviation)

    kept = terms @ counted.mT @ np.linalg.inv(ridged(whole))
    slope = kept[:, None] @ line_information(responses, distance, propensity.variance)
    slope *= propensity.left_by(chosen)[..., None, None]
    estimates, covariance = estimate_lines(terms, slope, _allowance(terms, terms, deviation, errors), propensity)
    estimates, covariance = estimates * against_rest[..., None], covariance * against_rest[..., None, None] ** 2
    p_value = _upper_tail(statistic, df)
    return ScoreTests(statistic, 2 * df, p_value, z_uniform, shares, estimates, covariance, centre, deviation, gap)


def _allowance(columns: np.ndarray, terms: np.ndarray, deviation: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(items, groups, 2, 2): what the `matching_errors` add to the covariance of Σ (group − π) × `columns`."""
    sensitivity = columns @ terms.mT  # what the sum gains from a unit of error in A, and in its change with m
    sensitivity[:, :, 1] /= deviation[:, None]
    return np.einsum("jse,jte,ejg->jgst", sensitivity, sensitivity, errors)


def group_shares(persons: np.ndarray) -> np.ndarray:
    """Each group's share of an item's `persons` (items, groups); all 0 where fewer than two groups have any."""
    is_compared = np.count_nonzero(persons, axis=1, keepdims=True) > 1
    return is_compared * persons / np.maximum(persons.sum(axis=1, keepdims=True), 1)


def matching_errors(factors: FactorModel, anchors: np.ndarray, slopes: np.ndarray, class_weight: float) -> np.ndarray:
    """(2, items, groups): the variance of the error in A, and in its change with a standard deviation of m.

    A is what an item's answer adds to π: the item's weights on the attributes, times the `slopes` of π on those.

    An item is judged against the anchors that share its attributes, so it inherits their errors too, in proportion to
    hⱼₖ / (1 − hⱼⱼ), where h is the hat matrix of the standardised loadings.
    """
    shift, cross = factors.weights @ slopes, factors.weights.sum(axis=1, keepdims=True) ** 2 * (slopes**2).sum(axis=0)
    own = np.array([(UNIFORM_ERROR * shift) ** 2 + CROSS_ERROR**2 * cross, (NONUNIFORM_ERROR * shift) ** 2])
    own *= np.interp(class_weight, DISCRETE_RANGE, (1, MODEL_ERROR_LEFT))
    sampling = (factors.weight_covariance @ slopes * slopes).sum(axis=1)
    own[0] += np.interp(class_weight, DISCRETE_RANGE, (1, SAMPLING_ERROR_LEFT)) * sampling
    own = own.clip(0) * factors.unique[:, None]
    axes = np.linalg.svd(factors.loadings * (anchors / np.sqrt(factors.unique))[:, None], full_matrices=False)[0]
    pairs = (axes[:, :, None] * axes[:, None]).reshape(len(axes), -1)
    leverage = (axes**2).sum(axis=1, keepdims=True)
    inherited = (pairs @ (pairs.T @ own) - leverage**2 * own) / (1 - np.minimum(leverage, MOST_LEVERAGE)) ** 2
    return (own + inherited.clip(0)) / factors.unique[:, None]


def _skewness_corrected(z: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """z corrected for its skewness: in the long tail, the deviance residual of a Poisson count of that skewness.

    A small group's sum of scores is skewed as such a count is, and the normal tail would flag it too often.
    """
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
    """The midpoint rule in the angle whose squared cosine is X's share."""
    angle = (np.arange(QUADRATURE_POINTS) + 0.5) * np.pi / (2 * QUADRATURE_POINTS)
    density = np.sin(2 * angle) ** (df - 1)
    return np.cos(angle) ** 2 + NONUNIFORM_WEIGHT * np.sin(angle) ** 2, density / density.sum()
