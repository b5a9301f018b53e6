"""Testing items among persons who are matched on anchor items by both models of proficiency.

A person's predicted success is the blend m = w m_classes + (1 − w) m_traits, with the least-squares weight w.
"""

from collections.abc import Callable, Iterator

import numpy as np

from studyrunner.cdm.differential.propensity.classes import ClassModel
from studyrunner.cdm.differential.propensity.comparisons import Comparison
from studyrunner.cdm.differential.propensity.covariates import regress
from studyrunner.cdm.differential.propensity.factors import FactorModel, Traits
from studyrunner.cdm.differential.propensity.score_test import (
    Block,
    ScoreTests,
    matching_errors,
    score_test,
    with_estimates,
)

BLOCK_ANSWERS = 2**20  # persons × items that are tested at once, so that an array of scores takes 16 MiB
CLASSES_BETTER = 0.5  # the class model's weight in the blend, above which it is the better of the two
# Items that are no anchors are tested together, and so join each other's match, if there are so many anchors for each
# and for each of their attributes. Their DIF then moves the match by about a fiftieth of itself.
ANCHORS_AN_ITEM = 50
FEW_ANCHORS = 6  # with fewer, polynomials in their score would leave nothing of an item to test


def class_weight(
    responses: np.ndarray, by_classes: np.ndarray, by_traits: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The class model's weight in the blend of both models' predictions that is nearest to the `responses`."""
    difference = (by_classes - by_traits) * (responses >= 0)
    weighted = difference if weights is None else difference * weights
    return float(np.clip(np.vdot(weighted, responses - by_traits) / (np.vdot(weighted, difference) + 1e-12), 0, 1))


class Matcher:
    """The weight of the blend is set once, from the items that are `candidates` (items,) for anchors.

    With partial credit every array of items is one of steps, `item` says whose each is, and a choice of items has
    all of an item's steps or none.
    """

    def __init__(
        self,
        comparison: Comparison,
        classes: ClassModel,
        factors: FactorModel,
        candidates: np.ndarray,
        item: np.ndarray,
    ):
        self.item, self.is_first, self.n_steps = item, np.diff(item, prepend=-1) > 0, np.bincount(item)[item]
        self.responses, self.groups = comparison.responses.T.copy(), comparison.groups  # (items, persons)
        self.classes, self.factors = classes, factors
        self.compared, self.candidates = self.groups.compared(self.responses), candidates & ~classes.by_group
        items = np.flatnonzero(self.candidates)
        self.impact: list[int] = []  # the attributes with impact, by the last test of several items
        self._with_all_candidates = self._predictions(self.candidates, items)
        predictions = self._with_all_candidates[2:]
        self.weight = class_weight(self.responses[items], *predictions, comparison.weights) if len(items) else 1.0

    def _predictions(self, anchors: np.ndarray, items: np.ndarray) -> tuple[Traits, np.ndarray, np.ndarray, np.ndarray]:
        """Persons' traits and mastery, and their success on `items` by the class model and by the factor model."""
        traits = self.factors.scores(anchors)
        (mastery, by_classes), by_traits = (
            self.classes.predict(anchors, items, self.responses[items]),
            traits.predict(items),
        )
        for first in np.flatnonzero((self.is_first & (self.n_steps > 1))[items]):
            own = slice(first, first + self.n_steps[items[first]])
            by_classes[own] = self.classes.predict_steps(anchors, items[own], self.responses[items[own]])
            by_traits[own] = traits.predict_steps(items[own])
        return traits, mastery, by_classes, by_traits

    def count(self, items: np.ndarray) -> int:
        """The number of whole items among `items` (all items,), bool."""
        return int(np.count_nonzero(items & self.is_first))

    def steps_of(self, places: np.ndarray | list[int]) -> np.ndarray:
        """(all items,), bool: every step of the items that have a step at these `places`."""
        return np.bincount(self.item[places], minlength=self.item[-1] + 1)[self.item] > 0

    def test(
        self,
        anchors: np.ndarray,
        items: np.ndarray,
        direction: np.ndarray | None = None,
        is_final: Callable[[ScoreTests], bool] = lambda _: True,
        is_outside: bool = False,
    ) -> ScoreTests:
        """Test `items`, which are places among the `anchors` (all items,), with persons matched on those.

        The estimates cost as much as the tests, so they are added only if `is_final` says that these tests will stand.
        A test of several items sets `impact`, unless it `is_outside`, of items that are anchors only for now.
        """
        has_all = len(items) == anchors.sum() and (anchors == self.candidates).all()
        traits, mastery, by_classes, by_traits = (
            self._with_all_candidates if has_all else self._predictions(anchors, items)
        )
        responses, disagreement = self.responses[items], by_classes - by_traits
        m = disagreement * self.weight
        m += by_traits  # in place, since a new array of this size costs more than the arithmetic
        basis = "linear" if anchors.sum() < FEW_ANCHORS else "count" if self.weight > CLASSES_BETTER else "trait"
        propensity = regress(self.groups, mastery, traits, basis)
        if not is_outside and self.item[items[0]] != self.item[items[-1]]:
            self.impact = propensity.impact
        errors = matching_errors(self.factors, anchors, propensity.slopes, self.weight)

        def block(rows: np.ndarray | slice) -> Block:
            own, steps = items[rows], int(self.n_steps[items[rows][0]])
            return Block(responses[rows], m[rows], disagreement[rows], self.compared[own], errors[:, own], steps)

        tests, blocks, choices = ScoreTests.empty(len(items), len(self.groups.df)), list(self._blocks(items)), []
        for rows in blocks:
            part, chosen = score_test(block(rows), propensity, direction)
            tests.put(rows, part)
            choices.append(chosen)
        if is_final(tests):
            for rows, chosen in zip(blocks, choices, strict=True):
                tests.put(rows, with_estimates(tests.take(rows), block(rows), propensity, chosen))
        return tests

    def _blocks(self, items: np.ndarray) -> Iterator[np.ndarray | slice]:
        """The places among `items` that are tested at once. They are slices where that can save a copy."""
        n_steps, size = (
            self.n_steps[items],
            self.responses.shape[1] * (len(self.groups.df) if self.groups.sampling else 1),
        )
        for steps in set(n_steps.tolist()):
            alike, width = np.flatnonzero(n_steps == steps), steps * max(BLOCK_ANSWERS // (size * steps), 1)
            for first in range(0, len(alike), width):
                yield slice(first, first + width) if len(alike) == len(items) else alike[first : first + width]

    def test_outside(self, anchors: np.ndarray, items: list[int], direction: np.ndarray | None = None) -> ScoreTests:
        """Test items that are no anchors. Like any others, they are part of the match in their own test.

        A test in one `direction` only confirms a finding, and gets no estimates.
        """
        own = self.steps_of(items)
        return self.test(anchors | own, np.flatnonzero(own), direction, lambda _: direction is None, is_outside=True)

    def batches(self, anchors: np.ndarray, items: np.ndarray) -> list[list[int]]:
        """The `items` that are no anchors, in sets for `test_outside`. In a test of usual length each is alone.

        A test takes time in proportion to the anchors, so one for each item would grow with the square of the length.
        """
        size, q = max(self.count(anchors) // ANCHORS_AN_ITEM, 1), self.factors.q
        needs_rare = q[:, q[anchors & self.is_first].sum(axis=0) < ANCHORS_AN_ITEM].any(axis=1)
        is_alone = (size == 1) | self.steps_of(np.flatnonzero(needs_rare))[items]
        others = items[~is_alone].tolist()
        return [others[first : first + size] for first in range(0, len(others), size)] + items[is_alone, None].tolist()
