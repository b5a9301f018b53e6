"""Choosing the anchors: the items on which the groups agree, once those with DIF no longer distort the match."""

import numpy as np

from studyrunner.cdm.differential.propensity.matcher import Matcher
from studyrunner.cdm.differential.propensity.score import ShiftTests
from studyrunner.cdm.results import ALPHA

# An item stops being an anchor at this p-value times the number of items, if some group's chance is off by this much.
# Smaller DIF is harmless in the match, and in a large sample of real answers every item has some.
ASIDE_ALPHA, ASIDE_SIZE = 0.5, 0.03
TOGETHER = 0.5  # items leave in one round if their log p-value is at least this share of the lowest
FEW = 0.1  # of the anchors: so few more would not change the match, and are not worth testing all items again
MOST_READMISSIONS = 3
MANY_ASIDE = 1 / 3  # as a share of the anchors kept
OUTLYING = 2.0  # robust standard deviations
EXCEPTION = 0.001  # an anchor with this p-value counts as one exception, like an item that is set aside
GAP_COST = 4.0  # and a gap in an attribute as so many, times the share of its loadings that were set aside


def purify(matcher: Matcher, tested: np.ndarray) -> tuple[ShiftTests, np.ndarray]:
    """The tests of the `tested` items, and the anchors kept among the candidates; both masks are (all items,).

    Starting from all candidates can go astray. DIF in some of an attribute's items looks like a gap in that
    attribute and DIF in its others, and much DIF looks like a gap in proficiency. Where either may have happened,
    purification starts again without the items whose pass rates stand out, and the simpler account stands.
    """
    tests, anchors = _purified(matcher, matcher.candidates, tested)
    aside = np.count_nonzero(matcher.candidates & ~anchors)
    is_unclear = (aside and matcher.gaps) or aside > MANY_ASIDE * anchors.sum() or not tests.df[tested].all()
    start = matcher.candidates & ~(tested & _outliers(matcher)) if is_unclear else anchors
    if (start != anchors).any() and (start != matcher.candidates).any():
        cost, other = _cost(matcher, tests, anchors, tested), _purified(matcher, start, tested)
        if _cost(matcher, *other, tested) < cost:
            tests, anchors = other
    return tests.take(np.flatnonzero(tested)), anchors


def _outliers(matcher: Matcher) -> np.ndarray:
    """(items,): whose log odds of success differ between some group and the rest unlike most items' do."""
    is_member = (matcher.groups.centred > 0).T.astype(float)
    counts = np.array([(matcher.responses == answer) @ is_member for answer in (1, 0)])
    own, rest = counts + 0.5, counts.sum(axis=2, keepdims=True) - counts + 0.5
    gap = np.log(own[0] * rest[1] / (own[1] * rest[0]))
    gap -= np.median(gap[matcher.candidates], axis=0)
    spread = 1.48 * np.median(np.abs(gap[matcher.candidates]), axis=0)
    return (np.abs(gap) > np.maximum(OUTLYING * spread, 3 * np.sqrt((1 / own + 1 / rest).sum(axis=0)))).any(axis=1)


def _cost(matcher: Matcher, tests: ShiftTests, anchors: np.ndarray, tested: np.ndarray) -> float:
    """The exceptions that an account makes: its gaps, and its items, of which an anchor counts by its log p.

    An item whose pass rate is ordinary only because its DIF cancels a gap is a coincidence, and counts twice.
    """
    share = np.minimum(np.log(np.where(anchors, tests.p_value, 0) + 1e-300) / np.log(EXCEPTION), 1)
    loadings = np.abs(matcher.factors.loadings[:, matcher.gaps])
    unsupported = ~anchors @ loadings / loadings.sum(axis=0)
    cancels = ~anchors & ~_outliers(matcher) & np.isin(matcher.factors.loadings.argmax(axis=1), matcher.gaps)
    return float((np.nan_to_num(share, nan=1) + cancels)[tested].sum() + GAP_COST * unsupported.sum())


def _purified(matcher: Matcher, anchors: np.ndarray, tested: np.ndarray) -> tuple[ShiftTests, np.ndarray]:
    """The worst anchors leave, and the rest are tested again, until none would be flagged or half have left.

    Items that pass once the others are gone then return.
    """
    candidates = matcher.candidates
    anchors, tests = anchors.copy(), ShiftTests.empty(len(tested), len(matcher.groups.shares))
    level, fewest = ASIDE_ALPHA / tested.sum(), (candidates.sum() + 1) // 2
    clear = -np.log(ALPHA / tested.sum())
    for readmissions_left in range(MOST_READMISSIONS, -1, -1):
        while len(places := np.flatnonzero(anchors & tested)):
            tests.put(places, matcher.test(anchors, places))
            against, room = _evidence(tests, level) * anchors, anchors.sum() - fewest
            if against.max() <= (0 if (anchors == candidates).all() else clear) or room <= 0:
                break
            leaving = min(room, np.count_nonzero(against >= TOGETHER * against.max()))
            anchors[np.argsort(-against)[:leaving]] = False
        # The least suspect go first: once some return, the others' tests would have to be made again.
        returning = []
        aside = np.flatnonzero(tested & ~anchors)
        for item in aside[np.argsort(_evidence(tests, level)[aside], kind="stable")]:
            found = matcher.test_outside(anchors, item)
            tests.put(item[None], found)
            if readmissions_left and candidates[item] and found.df[0] and not _evidence(found, level):
                returning.append(item)
            elif len(returning) > FEW * anchors.sum():
                break
        if len(returning) <= FEW * anchors.sum():
            break
        anchors[returning] = True
    return tests, anchors


def _evidence(tests: ShiftTests, level: float) -> np.ndarray:
    """About −log p for the items that stand out, and 0 for the others. The statistic orders those whose p is 0."""
    stands_out = (tests.p_value < level) & (tests.largest_gap > ASIDE_SIZE)
    return np.where(stands_out, -np.log(tests.p_value + 1e-300) + 1e-3 * tests.statistic, 0)
