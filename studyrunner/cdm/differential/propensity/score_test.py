"""The score test that an item's answer says nothing of the group beyond what proficiency does.

Let x be a person's answer and m its probability as predicted from the other items, and let that probability in a group
be m + a + b (m − m̄). Then a is uniform DIF and b is nonuniform DIF. Their scores are

    z = (x − m) / (m (1 − m)) × (1, m − m̄).

With the covariates of the propensity π partialled out of both sides, U = Σ (group − π) z has the covariance
V = Σ π (1 − π) z z'. U is biased only by the product of the errors in π and in m, as in the generalised covariance
measure of Shah and Peters (2020). `matching_errors` adds an allowance for that bias to V.

An item with partial credit has an a and a b for each step, among those who reached it, and they are tested together.
Under a survey design the sums are weighted, and V is the design's covariance of U.
"""

from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.propensity import item_scores
from studyrunner.cdm.differential.propensity.covariates import Propensity, ridged
from studyrunner.cdm.differential.propensity.distribution import (
    NONUNIFORM_WEIGHT,
    independent_z,
    normal_from_t,
    rao_scott_df,
    skewness_corrected,
    upper_tail,
)
from studyrunner.cdm.differential.propensity.estimation import estimate_lines, surprises
from studyrunner.cdm.differential.propensity.factors import FactorModel
from studyrunner.cdm.differential.propensity.totals import (
    by_step,
    correlations,
    cross_products,
    design_changes,
    step_blocks,
    totals,
)

WEIGHT_BOUND = 0.1  # m stays this far from 0 and 1 in the weights, or one surprising answer could outweigh a group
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


class ScoreTests(NamedTuple):
    """Some items' tests, as arrays that start with (items,). Each group is set against all the others.

    With partial credit there is a row for each step. The first three arrays and `largest_difference` are the item's.
    """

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
    correlation: np.ndarray  # (items, groups): see `baseline_correlation`
    design_df: np.ndarray  # (items, groups): of the covariance; infinite without a design

    @classmethod
    def empty(cls, items: int, groups: int) -> "ScoreTests":
        """Of items that are not tested."""
        statistic, p_value, centre, deviation, gap = np.full((5, items), np.nan)
        z, shares, correlation = np.zeros((3, items, groups))
        estimates, covariance = np.zeros((items, groups, 2)), np.zeros((items, groups, 2, 2))
        tests, design_df = (statistic, np.zeros(items, int), p_value), np.full((items, groups), np.inf)
        return cls(*tests, z, shares, estimates, covariance, centre, deviation, gap, correlation, design_df)

    def put(self, places: np.ndarray | slice, part: "ScoreTests") -> None:
        for array, values in zip(self, part, strict=True):
            array[places] = values

    def take(self, places: np.ndarray | slice) -> "ScoreTests":
        return ScoreTests(*(array[places] for array in self))


def widest_gap(estimates: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """(items,): the root mean square difference in success between the two groups furthest apart, or about that."""
    uniform, nonuniform = np.ptp(estimates, axis=1).T
    return np.hypot(uniform, nonuniform * deviation)


class Block(NamedTuple):
    """Items that have the same number of `steps`, as arrays with a row for each step."""

    responses: np.ndarray  # (rows, persons)
    predicted: np.ndarray  # (rows, persons): m
    disagreement: np.ndarray  # (rows, persons): between the two models' predictions
    persons: np.ndarray  # (rows, groups): those compared
    errors: np.ndarray  # (2, rows, groups): `matching_errors`
    steps: int


def _columns(block: Block, propensity: Propensity) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The terms (x − m)(1, m − m̄) and the scores z, both (rows, 2, persons); m̄; and the standard deviation of m."""
    terms, scores = np.empty((2, len(block.responses), 2, block.responses.shape[1]))
    overlap = propensity.groups.weighted(propensity.overlap)
    centre, deviation = item_scores(block.responses, block.predicted, overlap, WEIGHT_BOUND, terms, scores)
    return terms, scores, centre, deviation


def score_test(
    block: Block, propensity: Propensity, direction: np.ndarray | None = None
) -> tuple[ScoreTests, np.ndarray | None]:
    """The tests, which lack their estimates until `with_estimates`; and the covariates that each item chose.

    With a `direction` (persons,), a group's success changes by a times that, and not by a for everybody.
    """
    groups, (responses, _, _, persons, errors, steps) = propensity.groups, block
    terms, scores, centre, deviation = _columns(block, propensity)
    if direction is not None:
        scores[:, 0] *= direction
    terms, scores = (groups.scaled(columns).reshape(-1, 2 * steps, responses.shape[1]) for columns in (terms, scores))
    chosen = propensity.partial_out(scores)

    # A group is compared only if its a is known well enough, and so is another group's.
    fair = totals(scores, propensity, propensity.variance)
    information = ridged(fair.covariance)
    inverse = np.linalg.inv(information)
    shares = group_shares(persons * (step_blocks(inverse)[..., 0, 0] < LARGEST_ERROR**2))
    against_rest = (1 - shares) * (shares > 0)  # as in Pearson's χ², so that the groups' terms add up to G − 1 df
    df = np.maximum(np.count_nonzero(shares, axis=1) - 1, 0).reshape(-1, steps).sum(axis=1)

    changes = design_changes(scores, propensity, fair) if groups.sampling else None
    covariance = information if changes is None else cross_products(changes)
    covariance = covariance + _allowance(scores, terms, deviation, errors)
    z = independent_z(fair.values, covariance, (shares > 0).reshape(len(df), steps, -1).mT)
    if groups.sampling:
        z = normal_from_t(z, groups.df if groups.sampling.has_replicates else groups.sampling.units - 1.0)
    else:
        skewness = fair.third / covariance.diagonal(axis1=2, axis2=3)[..., ::2] ** 1.5
        z[..., :steps] = skewness_corrected(z[..., :steps], skewness)
    z_uniform, z_nonuniform = (by_step(part, steps)[..., 0] for part in np.split(z, 2, axis=2))
    squares = against_rest * (z_uniform**2 + NONUNIFORM_WEIGHT * z_nonuniform**2)
    statistic = np.where(df > 0, squares.reshape(len(df), -1).sum(axis=1), np.nan)
    effective = df
    if changes is not None and len(groups.df) > 2:
        between = correlations(by_step(changes, steps)[:, :, 0])
        effective = rao_scott_df(df, against_rest, between, groups.df.max())
    p_value = upper_tail(statistic * (effective / np.maximum(df, 1)), effective)

    one_step = by_step((inverse @ fair.values[..., None])[..., 0], steps)
    gap = widest_gap(one_step * against_rest[..., None], deviation).reshape(-1, steps).max(axis=1)
    tests = ScoreTests.empty(*shares.shape)._replace(
        statistic=statistic.repeat(steps),
        df=2 * df.repeat(steps),
        p_value=p_value.repeat(steps),
        z=z_uniform,
        shares=shares,
        centre=centre,
        deviation=deviation,
        largest_difference=gap.repeat(steps),
    )
    return tests, chosen


def with_estimates(tests: ScoreTests, block: Block, propensity: Propensity, chosen: np.ndarray | None) -> ScoreTests:
    """The block's `tests`, with a and b as `estimation` describes them."""
    groups, (terms, scores, centre, deviation) = propensity.groups, _columns(block, propensity)
    distance, bounded = block.predicted - centre[:, None], block.predicted.clip(WEIGHT_BOUND, 1 - WEIGHT_BOUND)
    surprise = surprises(terms[:, 0], [distance, block.disagreement], groups.weighted(propensity.overlap))
    surprise *= propensity.overlap
    bounded *= 1 - bounded
    counted, by_item = scores, (-1, 2 * block.steps, distance.shape[1])  # the scores' memory is free to use
    np.divide(surprise, bounded, out=counted[:, 0])
    np.multiply(counted[:, 0], distance, out=counted[:, 1])
    terms, counted = groups.scaled(terms).reshape(by_item), groups.scaled(counted).reshape(by_item)
    whole = terms @ counted.mT
    propensity.partial_out(terms, chosen)
    kept = (terms @ counted.mT @ np.linalg.inv(ridged(whole)))[:, None] * propensity.left_by(chosen)[..., None, None]
    allowance = _allowance(terms, terms, deviation, block.errors)
    lines = estimate_lines(terms, kept, block.responses >= 0, distance, allowance, propensity)
    against_rest = ((1 - tests.shares) * (tests.shares > 0))[..., None]
    return tests._replace(
        estimates=lines.estimates * against_rest,
        covariance=lines.covariance * against_rest[..., None] ** 2,
        correlation=baseline_correlation(tests.shares, lines.correlations),
        design_df=np.broadcast_to(groups.df, tests.shares.shape),
    )


def _allowance(columns: np.ndarray, terms: np.ndarray, deviation: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(items, groups, columns, columns): what the `matching_errors` add to the covariance of the `columns`' totals."""
    sensitivity = columns @ terms.mT  # what a total gains from a unit of error in A, and in its change with m
    sensitivity[:, :, 1::2] /= deviation.reshape(len(columns), 1, -1)
    return np.einsum("jse,jte,jeg->jgst", sensitivity, sensitivity, errors.swapaxes(0, 1).reshape(*terms.shape[:2], -1))


def baseline(shares: np.ndarray) -> np.ndarray:
    """(items,): the reference group, or where that was not compared on the item, the first group that was."""
    return (shares > 0).argmax(axis=1)


def baseline_correlation(shares: np.ndarray, between: np.ndarray | None = None) -> np.ndarray:
    """(items, groups): of each group's estimates with the baseline's, from all correlations `between` the groups.

    In a simple random sample, two groups' departures from the mean correlate as two multinomial counts do.
    """
    base, odds = (np.arange(len(shares)), baseline(shares)), shares / (1 - shares)
    return -np.sqrt(odds * odds[base][:, None]) if between is None else between[base]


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
