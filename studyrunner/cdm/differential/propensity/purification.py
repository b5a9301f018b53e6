"""Choosing the anchors: the items on which the groups agree, once those with DIF no longer distort the match."""

import numpy as np

from studyrunner.cdm.differential.propensity.matcher import Matcher
from studyrunner.cdm.differential.propensity.score_test import ScoreTests
from studyrunner.cdm.results import ALPHA

# An item stops being an anchor at this p-value times the number of items, if some group's success is off by this much.
# Smaller DIF is harmless in the match, and in a large sample of real answers every item has some.
REMOVAL_ALPHA, REMOVAL_SIZE = 0.5, 0.03
# Items leave in one round if their log p-value is at least this share of the lowest. A higher share takes more rounds,
# and a lower one removes fair items that the worst ones only make seem unfair.
SAME_ROUND = 0.5
FEW_RETURN = 0.1  # of the anchors: so few more would not change the match, and are not worth testing all items again
MOST_READMISSIONS = 3  # rounds of them, since items could leave and return for ever
MANY_REMOVED = 1 / 3  # of the anchors kept. A lower share tries the second start more often, which costs only time
# A pass rate is an outlier if it is off by so many robust standard deviations of the items, and by so many of its own
# standard errors. Lower bounds leave the second start fewer anchors, but purer ones.
OUTLIER_DEVIATIONS, OUTLIER_ERRORS = 2.0, 3
MAD_TO_SD = 1.48  # for a normal distribution
# In choosing between the two starts, a removed item costs 1, and so does an anchor with this p-value.
FULL_COST_P = 0.001
IMPACT_COST = 4.0  # of impact on an attribute, if all its items had to be removed. A higher cost favours DIF instead


def purify(matcher: Matcher, tested: np.ndarray) -> tuple[ScoreTests, np.ndarray]:
    """The tests of the `tested` items, and the anchors kept among the candidates; both masks are (all items,).

    Starting from all candidates can go astray. DIF in some of an attribute's items looks like impact on that attribute
    with DIF in its other items, and much DIF looks like impact on all. Where either may have happened, purification
    starts again without the items whose pass rates are outliers, and the result with the lower `_cost` stands.
    """
    tests, anchors = _purified(matcher, matcher.candidates, tested)
    removed = matcher.count(matcher.candidates & ~anchors)
    if (removed and matcher.impact) or removed > MANY_REMOVED * matcher.count(anchors) or not tests.df[tested].all():
        is_outlier = matcher.steps_of(np.flatnonzero(_outliers(matcher)))
        start = matcher.candidates & ~(tested & is_outlier)
        if (start != anchors).any() and (start != matcher.candidates).any():
            cost, other = _cost(matcher, tests, anchors, tested, is_outlier), _purified(matcher, start, tested)
            if _cost(matcher, *other, tested, is_outlier) < cost:
                tests, anchors = other
    return tests.take(np.flatnonzero(tested)), anchors


def _outliers(matcher: Matcher) -> np.ndarray:
    """(items,): whose log odds of success differ between some group and the rest unlike most items' do."""
    is_member = matcher.groups.weighted(matcher.groups.centred > 0).T / matcher.groups.weighting_effect
    counts = np.array([(matcher.responses == answer) @ is_member for answer in (1, 0)])
    own, rest = counts + 0.5, counts.sum(axis=2, keepdims=True) - counts + 0.5
    log_odds = np.log(own[0] * rest[1] / (own[1] * rest[0]))
    log_odds -= np.median(log_odds[matcher.candidates], axis=0)
    deviation = MAD_TO_SD * np.median(np.abs(log_odds[matcher.candidates]), axis=0)
    error = np.sqrt((1 / own + 1 / rest).sum(axis=0))
    return (np.abs(log_odds) > np.maximum(OUTLIER_DEVIATIONS * deviation, OUTLIER_ERRORS * error)).any(axis=1)


def _cost(matcher: Matcher, tests: ScoreTests, anchors: np.ndarray, tested: np.ndarray, outliers: np.ndarray) -> float:
    """How much DIF and impact a choice of anchors has to assume. The simpler explanation has the lower cost.

    A removed item costs 1, and an anchor up to 1, by its log p. An item whose pass rate is ordinary only because its
    DIF cancels impact is a coincidence, and costs 1 more. Impact costs by the share of its loadings that were removed.
    """
    share = np.minimum(np.log(np.where(anchors, tests.p_value, 0) + 1e-300) / np.log(FULL_COST_P), 1)
    loadings = np.abs(matcher.factors.loadings[:, matcher.impact])
    unsupported = ~anchors @ loadings / loadings.sum(axis=0)
    cancels = ~anchors & ~outliers & np.isin(matcher.factors.loadings.argmax(axis=1), matcher.impact)
    return float(
        (np.nan_to_num(share, nan=1) + cancels)[tested & matcher.is_first].sum() + IMPACT_COST * unsupported.sum()
    )


def _purified(matcher: Matcher, anchors: np.ndarray, tested: np.ndarray) -> tuple[ScoreTests, np.ndarray]:
    """The worst anchors leave, and the rest are tested again, until none would be flagged or half have left.

    Items that pass once the others are gone then return.
    """
    candidates = matcher.candidates
    anchors, tests = anchors.copy(), ScoreTests.empty(len(tested), len(matcher.groups.shares))
    alpha, fewest = REMOVAL_ALPHA / matcher.count(tested), (matcher.count(candidates) + 1) // 2
    bonferroni = -np.log(
        ALPHA / matcher.count(tested)
    )  # once some anchors are gone, it takes this much to remove another

    def none_leaves(found: ScoreTests) -> bool:
        least = 0 if (anchors == candidates).all() else bonferroni
        return bool(_evidence(found, alpha).max() <= least or matcher.count(anchors) <= fewest)

    for readmissions_left in range(MOST_READMISSIONS, -1, -1):
        while len(places := np.flatnonzero(anchors & tested)):
            tests.put(places, found := matcher.test(anchors, places, is_final=none_leaves))
            if none_leaves(found):
                break
            evidence, room = _evidence(tests, alpha) * (anchors & matcher.is_first), matcher.count(anchors) - fewest
            leaving = min(room, np.count_nonzero(evidence >= SAME_ROUND * evidence.max()))
            anchors[matcher.steps_of(np.argsort(-evidence)[:leaving])] = False
        # The least suspect go first: once some return, the others' tests would have to be made again.
        returning: list[int] = []
        removed = np.flatnonzero(tested & ~anchors & matcher.is_first)
        for batch in matcher.batches(anchors, removed[np.argsort(_evidence(tests, alpha)[removed], kind="stable")]):
            tests.put(np.flatnonzero(matcher.steps_of(batch)), matcher.test_outside(anchors, batch))
            passes = candidates[batch] & (tests.df[batch] > 0) & (_evidence(tests.take(np.array(batch)), alpha) == 0)
            if readmissions_left and passes.any():
                returning += np.compress(passes, batch).tolist()
            elif len(returning) > FEW_RETURN * matcher.count(anchors):
                break
        if len(returning) <= FEW_RETURN * matcher.count(anchors):
            break
        anchors[matcher.steps_of(returning)] = True
    return tests, anchors


def _evidence(tests: ScoreTests, alpha: float) -> np.ndarray:
    """About −log p for the items that stand out, and 0 for the others. The statistic orders those whose p is 0."""
    stands_out = (tests.p_value < alpha) & (tests.largest_difference > REMOVAL_SIZE)
    return np.where(stands_out, -np.log(tests.p_value + 1e-300) + 1e-3 * tests.statistic, 0)
