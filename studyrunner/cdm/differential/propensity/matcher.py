"""Testing items among persons who are matched on anchor items by both kinds of model, and choosing the anchors."""

from functools import cached_property

import numpy as np

from studyrunner.cdm.differential.propensity.classes import ClassModel
from studyrunner.cdm.differential.propensity.covariates import Groups, regress
from studyrunner.cdm.differential.propensity.factors import FactorModel, Traits
from studyrunner.cdm.differential.propensity.score import ShiftTests, matching_errors, score_test
from studyrunner.cdm.results import ALPHA

BLOCK_CELLS = 2**20  # persons × items that are tested at once
# An item stops being an anchor at this p-value times the number of items, if some group's chance is off by this much.
# Smaller DIF is harmless in the match, and in a large sample of real answers every item has some.
ASIDE_ALPHA, ASIDE_SIZE = 0.5, 0.03
TOGETHER = 0.5  # items leave in one round if their log p-value is at least this share of the lowest
CLASSES_LEAD = 0.5  # the class model's weight in the blend, from which it is the better of the two
FEW = 0.1  # of the anchors: so few more would not change the match, and are not worth testing all items again
MOST_READMISSIONS = 3
MANY_ASIDE = 1 / 3  # as a share of the anchors kept
OUTLYING = 2.0  # robust standard deviations
SHORT = 6  # items in a match, under which polynomials in their score would leave nothing of an item to test
EXCEPTION = 0.001  # an anchor with this p-value counts as one exception, like an item that is set aside
GAP_COST = 4.0  # and a gap in an attribute as so many, times the share of its loadings that were set aside


def class_weight(responses: np.ndarray, by_classes: np.ndarray, by_traits: np.ndarray) -> float:
    """The class model's weight in the blend of both models' predictions that is nearest to the `responses`."""
    gap = (by_classes - by_traits) * (responses >= 0)
    return float(np.clip(np.vdot(gap, responses - by_traits) / (np.vdot(gap, gap) + 1e-12), 0, 1))


class Matcher:
    """For `responses` (persons, items). The blend of the two models is set once, from the `candidates` (items,)."""

    def __init__(
        self, responses: np.ndarray, groups: Groups, classes: ClassModel, factors: FactorModel, candidates: np.ndarray
    ) -> None:
        self.responses, self.groups, self.classes, self.factors = responses.T.copy(), groups, classes, factors
        self.compared, self.candidates = groups.compared(self.responses), candidates & ~classes.by_group
        items = np.flatnonzero(self.candidates)
        self._gaps: list[int] = []  # the attributes in which the groups differ, by the last anchors tested
        self._first = self._predictions(self.candidates, items)
        self.weight = class_weight(self.responses[items], *self._first[2:]) if len(items) else 1.0

    def _predictions(self, anchors: np.ndarray, items: np.ndarray) -> tuple[Traits, np.ndarray, np.ndarray, np.ndarray]:
        """Persons' traits and mastery, and the chances on `items` by the class model and by the factor model."""
        traits = self.factors.scores(anchors)
        return traits, *self.classes.predict(anchors, items, self.responses[items]), traits.chance(items)

    def test(self, anchors: np.ndarray, items: np.ndarray, direction: np.ndarray | None = None) -> ShiftTests:
        """Test `items`, which are places among the `anchors` (all items,), with persons matched on those."""
        is_first = len(items) == anchors.sum() and (anchors == self.candidates).all()
        traits, mastery, by_classes, by_traits = self._first if is_first else self._predictions(anchors, items)
        responses, chance = self.responses[items], by_classes - by_traits
        chance *= self.weight
        chance += by_traits
        leading = "line" if anchors.sum() < SHORT else "count" if self.weight > CLASSES_LEAD else "level"
        propensity = regress(self.groups, mastery, traits, leading)
        if len(items) > 1:
            self._gaps = propensity.gaps
        errors = matching_errors(self.factors, anchors, propensity.slopes, self.weight)[:, items]
        persons = self.compared[items]
        width = max(BLOCK_CELLS // responses.shape[1], 1)
        blocks = (slice(first, first + width) for first in range(0, len(items), width))
        return ShiftTests.joined(
            [score_test(responses[b], chance[b], persons[b], propensity, errors[:, b], direction) for b in blocks]
        )

    def test_outside(self, anchors: np.ndarray, item: int, direction: np.ndarray | None = None) -> ShiftTests:
        """Test an item that is no anchor. Like any other, it is part of the match in its own test."""
        return self.test(anchors | (np.arange(len(anchors)) == item), np.array([item]), direction)

    def purify(self, tested: np.ndarray) -> tuple[ShiftTests, np.ndarray]:
        """The tests of the `tested` items, and the anchors kept among the candidates; both masks are (all items,).

        Starting from all candidates can go astray. DIF in some of an attribute's items looks like a gap in that
        attribute and DIF in its others, and much DIF looks like a gap in proficiency. Where either may have happened,
        purification starts again without the items whose pass rates stand out, and the simpler account stands.
        """
        tests, anchors = self._purified(self.candidates, tested)
        aside = np.count_nonzero(self.candidates & ~anchors)
        is_unclear = (aside and self._gaps) or aside > MANY_ASIDE * anchors.sum() or not tests.df[tested].all()
        start = self.candidates & ~(tested & self._outliers) if is_unclear else anchors
        if (start != anchors).any() and (start != self.candidates).any():
            cost, other = self._cost(tests, anchors, tested), self._purified(start, tested)
            if self._cost(*other, tested) < cost:
                tests, anchors = other
        return tests.take(np.flatnonzero(tested)), anchors

    @cached_property
    def _outliers(self) -> np.ndarray:
        """(items,): whose log odds of success differ between some group and the rest unlike most items' do."""
        is_member = (self.groups.centred > 0).T.astype(float)
        counts = np.array([(self.responses == answer) @ is_member for answer in (1, 0)])
        own, rest = counts + 0.5, counts.sum(axis=2, keepdims=True) - counts + 0.5
        gap = np.log(own[0] * rest[1] / (own[1] * rest[0]))
        gap -= np.median(gap[self.candidates], axis=0)
        spread = 1.48 * np.median(np.abs(gap[self.candidates]), axis=0)
        return (np.abs(gap) > np.maximum(OUTLYING * spread, 3 * np.sqrt((1 / own + 1 / rest).sum(axis=0)))).any(axis=1)

    def _cost(self, tests: ShiftTests, anchors: np.ndarray, tested: np.ndarray) -> float:
        """The exceptions that an account makes: its gaps, and its items, of which an anchor counts by its log p.

        An item whose pass rate is ordinary only because its DIF cancels a gap is a coincidence, and counts twice.
        """
        share = np.minimum(np.log(np.where(anchors, tests.p_value, 0) + 1e-300) / np.log(EXCEPTION), 1)
        loadings = np.abs(self.factors.loadings[:, self._gaps])
        unsupported = ~anchors @ loadings / loadings.sum(axis=0)
        cancels = ~anchors & ~self._outliers & np.isin(self.factors.loadings.argmax(axis=1), self._gaps)
        return float((np.nan_to_num(share, nan=1) + cancels)[tested].sum() + GAP_COST * unsupported.sum())

    def _purified(self, anchors: np.ndarray, tested: np.ndarray) -> tuple[ShiftTests, np.ndarray]:
        """The worst anchors leave, and the rest are tested again, until none would be flagged or half have left.

        Items that pass once the others are gone then return.
        """
        candidates = self.candidates
        anchors, tests = anchors.copy(), ShiftTests.empty(len(tested), len(self.groups.shares))
        level, fewest = ASIDE_ALPHA / tested.sum(), (candidates.sum() + 1) // 2
        clear = -np.log(ALPHA / tested.sum())
        for readmissions_left in range(MOST_READMISSIONS, -1, -1):
            while len(places := np.flatnonzero(anchors & tested)):
                tests.put(places, self.test(anchors, places))
                against, room = _evidence(tests, level) * anchors, anchors.sum() - fewest
                if against.max() <= (0 if (anchors == candidates).all() else clear) or room <= 0:
                    break
                leaving = min(room, np.count_nonzero(against >= TOGETHER * against.max()))
                anchors[np.argsort(-against)[:leaving]] = False
            # The least suspect go first: once some return, the others' tests would have to be made again.
            returning = []
            aside = np.flatnonzero(tested & ~anchors)
            for item in aside[np.argsort(_evidence(tests, level)[aside], kind="stable")]:
                found = self.test_outside(anchors, item)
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
