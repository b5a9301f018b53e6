"""Testing items among persons who are matched on anchor items by both models of proficiency.

A person's predicted success is the blend m = w m_classes + (1 − w) m_traits, with the least-squares weight w.
"""

import numpy as np

from studyrunner.cdm.differential.propensity.classes import ClassModel
from studyrunner.cdm.differential.propensity.comparisons import Comparison
from studyrunner.cdm.differential.propensity.covariates import regress
from studyrunner.cdm.differential.propensity.factors import FactorModel, Traits
from studyrunner.cdm.differential.propensity.score_test import ScoreTests, matching_errors, score_test

BLOCK_ANSWERS = 2**20  # persons × items that are tested at once, so that an array of scores takes 16 MiB
CLASSES_BETTER = 0.5  # the class model's weight in the blend, above which it is the better of the two
FEW_ANCHORS = 6  # with fewer, polynomials in their score would leave nothing of an item to test


def class_weight(responses: np.ndarray, by_classes: np.ndarray, by_traits: np.ndarray) -> float:
    """The class model's weight in the blend of both models' predictions that is nearest to the `responses`."""
    difference = (by_classes - by_traits) * (responses >= 0)
    return float(np.clip(np.vdot(difference, responses - by_traits) / (np.vdot(difference, difference) + 1e-12), 0, 1))


class Matcher:
    """The weight of the blend is set once, from the items that are `candidates` (items,) for anchors."""

    def __init__(self, comparison: Comparison, classes: ClassModel, factors: FactorModel, candidates: np.ndarray):
        self.responses, self.groups = comparison.responses.T.copy(), comparison.groups  # (items, persons)
        self.classes, self.factors = classes, factors
        self.compared, self.candidates = self.groups.compared(self.responses), candidates & ~classes.by_group
        items = np.flatnonzero(self.candidates)
        self.impact: list[int] = []  # the attributes with impact, by the last test of several items
        self._with_all_candidates = self._predictions(self.candidates, items)
        self.weight = class_weight(self.responses[items], *self._with_all_candidates[2:]) if len(items) else 1.0

    def _predictions(self, anchors: np.ndarray, items: np.ndarray) -> tuple[Traits, np.ndarray, np.ndarray, np.ndarray]:
        """Persons' traits and mastery, and their success on `items` by the class model and by the factor model."""
        traits = self.factors.scores(anchors)
        return traits, *self.classes.predict(anchors, items, self.responses[items]), traits.predict(items)

    def test(self, anchors: np.ndarray, items: np.ndarray, direction: np.ndarray | None = None) -> ScoreTests:
        """Test `items`, which are places among the `anchors` (all items,), with persons matched on those."""
        has_all = len(items) == anchors.sum() and (anchors == self.candidates).all()
        traits, mastery, by_classes, by_traits = (
            self._with_all_candidates if has_all else self._predictions(anchors, items)
        )
        responses, disagreement = self.responses[items], by_classes - by_traits
        m = disagreement * self.weight
        m += by_traits  # in place, since a new array of this size costs more than the arithmetic
        basis = "linear" if anchors.sum() < FEW_ANCHORS else "count" if self.weight > CLASSES_BETTER else "trait"
        propensity = regress(self.groups, mastery, traits, basis)
        if len(items) > 1:
            self.impact = propensity.impact
        errors = matching_errors(self.factors, anchors, propensity.slopes, self.weight)[:, items]
        persons, width = self.compared[items], max(BLOCK_ANSWERS // responses.shape[1], 1)
        blocks = (slice(first, first + width) for first in range(0, len(items), width))
        parts = [
            score_test(responses[b], m[b], disagreement[b], persons[b], propensity, errors[:, b], direction)
            for b in blocks
        ]
        return ScoreTests(*map(np.concatenate, zip(*parts, strict=True)))

    def test_outside(self, anchors: np.ndarray, item: int, direction: np.ndarray | None = None) -> ScoreTests:
        """Test an item that is no anchor. Like any other, it is part of the match in its own test."""
        return self.test(anchors | (np.arange(len(anchors)) == item), np.array([item]), direction)
