"""Testing items among persons who are matched on anchor items by both kinds of model, and choosing the anchors."""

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
# The errors of matching are those of the factor model, and shrink to this share as the class model takes over.
DOUBT = (0.65, 0.9), (1.0, 0.04)
FEW = 0.1  # of the anchors: so few more would not change the match, and are not worth testing all items again
MOST_READMISSIONS = 3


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
        propensity = regress(self.groups, mastery, traits, is_discrete=self.weight > CLASSES_LEAD)
        errors, persons = matching_errors(self.factors, anchors, propensity.slopes)[:, items], self.compared[items]
        errors *= np.interp(self.weight, *DOUBT)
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

        The worst anchors leave, and the rest are tested again, until none would be flagged or half have left. Items
        that pass once the others are gone then return.
        """
        candidates = self.candidates
        anchors, tests = candidates.copy(), ShiftTests.empty(len(tested), len(self.groups.shares))
        level, fewest = ASIDE_ALPHA / tested.sum(), (candidates.sum() + 1) // 2
        clear = -np.log(ALPHA / tested.sum())
        for readmissions_left in range(MOST_READMISSIONS, -1, -1):
            while len(places := np.flatnonzero(anchors & tested)):
                tests.put(places, self.test(anchors, places))
                against, room = _evidence(tests, level) * anchors, anchors.sum() - fewest
                if against.max() <= (0 if (anchors == candidates).all() else clear) or not room:
                    break
                leaving = min(room, np.count_nonzero(against >= TOGETHER * against.max()))
                anchors[np.argsort(-against)[:leaving]] = False
            # The least suspect go first: once some return, the others' tests would have to be made again.
            returning = []
            outside = np.flatnonzero(tested & ~anchors)
            for item in outside[np.argsort(_evidence(tests, level)[outside], kind="stable")]:
                found = self.test_outside(anchors, item)
                tests.put(item[None], found)
                if readmissions_left and candidates[item] and not _evidence(found, level):
                    returning.append(item)
                elif len(returning) > FEW * anchors.sum():
                    break
            if len(returning) <= FEW * anchors.sum():
                break
            anchors[returning] = True
        return tests.take(np.flatnonzero(tested)), anchors


def _evidence(tests: ShiftTests, level: float) -> np.ndarray:
    """About −log p for the items that stand out, and 0 for the others. The statistic orders those whose p is 0."""
    stands_out = (tests.p_value < level) & (tests.largest_gap > ASIDE_SIZE)
    return np.where(stands_out, -np.log(tests.p_value + 1e-300) + 1e-3 * tests.statistic, 0)
