"""The search for the items that stand out, and for a model in which they no longer distort the others' fit.

A misfitting item biases every person's posterior, and so the pseudo-counts of sound items. Leaving it out would lose
what it says of its attributes, which may have few other items. It is *freed* instead: it gets another row of the
Q-matrix, or the saturated G-DINA model, or both.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.starts import SAME_MAXIMUM
from studyrunner.cdm.itemfit.alternatives import (
    Alternative,
    critical_value,
    every_other_row,
    n_alternatives,
    promising_rows,
    promising_saturated_models,
    refit,
)
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.results import chi_square_p

FILLED = 0.5  # the expected persons from which a class counts as filled


@dataclass(frozen=True)
class RatioTest:
    """The likelihood-ratio test of two fits whose specifications differ in one item."""

    restricted: Solution
    freed: Solution
    item: int

    @property
    def statistic(self) -> float:
        """Twice the gain in log-likelihood, times 1 − C/N for N persons in C filled classes of free probability.

        The factor is a correction of Bartlett's kind. Probabilities of thinly filled classes follow the item's noise:
        with 500 persons and nine attributes the plain statistic averages 1.49 times its df, and N/(N − C) is 1.48.
        """
        members = self.restricted.expected.persons[0]
        filled = np.count_nonzero(members >= FILLED) if self.restricted.design.structure == "free" else 0
        return 2 * max(self.freed.loglik - self.restricted.loglik, 0.0) * max(1 - filled / members.sum(), 0.0)

    @cached_property
    def df(self) -> int:
        """The parameters that the item gains, and the filled classes that only it tells apart.

        Two DINA rows that differ in one attribute are not nested. Both lie inside a model with one parameter more, so
        χ² on one degree of freedom bounds their ratio.
        """
        before, after, item = self.restricted.design, self.freed.design, self.item
        added = len(after.item_functions[item].start) - len(before.item_functions[item].start)
        df = max(added, int(np.count_nonzero(after.q[item] != before.q[item])), 1)
        if after.structure == "free":
            is_filled = self.freed.expected.persons[0, after.class_of] >= FILLED
            df += max(len(np.unique(after.class_of[is_filled])) - len(np.unique(before.class_of[is_filled])), 0)
        return df

    @property
    def p_value(self) -> float:
        """With Bonferroni's correction for the choice among the item's alternatives."""
        return min(float(chi_square_p(np.array(self.statistic), self.df)) * n_alternatives(self.freed.design), 1.0)

    @property
    def margin(self) -> float:
        """How far the statistic is above the value that frees an item."""
        return self.statistic - float(critical_value(self.freed.design, self.df))


def purify(solution: Solution) -> tuple[Solution, list[RatioTest]]:
    """Free the items that stand out, one at a time, and restore any that stood out only through another's misfit.

    Returns
    -------
    purified : Solution
        The fit in which no further item stands out. It is `solution` itself if none did.
    tests : list of RatioTest
        For each freed item, that fit against the one in which the item alone has its given row and model again.
    """
    given, visited = solution.design, set()
    while (specification := (solution.design.q.tobytes(), *solution.design.models)) not in visited:
        visited.add(specification)
        if step := _best_step(given, solution):
            solution = _best_of_two_starts(step.freed)
            continue
        tests = _tests_of_freed_items(given, solution)
        weakest = min(tests, key=lambda test: test.margin, default=None)
        if weakest is None or weakest.margin > 0:
            return solution, tests
        solution = weakest.restricted
    return solution, _tests_of_freed_items(given, solution)  # the steps went in a circle


def best_alternative(solution: Solution, item: int) -> RatioTest | None:
    """The test that comes nearest to freeing an item, if any of its alternatives is promising."""
    alternatives = promising_rows(solution, item) + promising_saturated_models(solution, item)
    tests = (RatioTest(solution, refit(solution, other), item) for other in alternatives)
    return max(tests, key=lambda test: test.margin, default=None)


def _best_step(given: Design, solution: Solution) -> RatioTest | None:
    """The most significant change to one item, if any is significant.

    Other rows come first. G-DINA gains on a sound item too while the classes are distorted, and its freedom then lets
    them drift further, whereas another row only makes a sound item worse. So before the first item is saturated every
    other row is refitted, promising or not: wrong rows can bend an attribute with few items until they look right.
    """
    if step := _most_significant(solution, promising_rows(solution)):
        return step
    step = _most_significant(solution, promising_saturated_models(solution))
    if step and solution.design.models == given.models:
        return _most_significant(solution, every_other_row(solution.design)) or step
    return step


def _most_significant(solution: Solution, alternatives: list[Alternative]) -> RatioTest | None:
    tests = (RatioTest(solution, refit(solution, other), other.item) for other in alternatives)
    return max((test for test in tests if test.margin > 0), key=lambda test: test.margin, default=None)


def _tests_of_freed_items(given: Design, solution: Solution) -> list[RatioTest]:
    rows, models = numbers(given.q), given.models
    is_freed = (numbers(solution.design.q) != rows) | (np.array(solution.design.models) != models)
    return [
        RatioTest(refit(solution, Alternative(item, rows[item], models[item])), solution, item)
        for item in np.flatnonzero(is_freed).tolist()
    ]


def _best_of_two_starts(solution: Solution) -> Solution:
    """A refit starts from classes that wrong rows have shaped, and can stay at their local maximum."""
    fresh = estimate(solution.design, solution.responses, patterns=solution.patterns, tolerance=tolerances.COMPARISON)
    return fresh if fresh.loglik > solution.loglik + SAME_MAXIMUM else solution
