"""Testing items among persons who are matched on anchor items by both kinds of model."""

import numpy as np

from studyrunner.cdm.differential.propensity.classes import ClassModel
from studyrunner.cdm.differential.propensity.covariates import Groups, regress
from studyrunner.cdm.differential.propensity.factors import FactorModel, Traits
from studyrunner.cdm.differential.propensity.score import ShiftTests, matching_errors, score_test

BLOCK_CELLS = 2**20  # persons × items that are tested at once
CLASSES_LEAD = 0.5  # the class model's weight in the blend, from which it is the better of the two
SHORT = 6  # items in a match, under which polynomials in their score would leave nothing of an item to test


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
        self.gaps: list[int] = []  # the attributes in which the groups differ, by the last anchors tested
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
            self.gaps = propensity.gaps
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
