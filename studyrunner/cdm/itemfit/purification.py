"""Purification: the search for misfitting items, and for a model in which they no longer distort the others' fit.

A misfitting item biases every person's posterior, and so the pseudo-counts of sound items. Leaving it out would lose
what it says of its attributes, which may have few other items. It is *freed* instead: it gets another row of the
Q-matrix, or the saturated G-DINA model, or both.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, fdtrc, fdtri

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.starts import SAME_MAXIMUM, refit_as
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import bits, numbers
from studyrunner.cdm.qmatrix.candidates import is_allowed, item_models, level_moves, other_levels, pooled, with_rows
from studyrunner.cdm.qmatrix.design_effect import design_df, design_effect
from studyrunner.cdm.results import chi_square_p
from studyrunner.cdm.scales import Levels
from studyrunner.cdm.survey import Survey

# The chance of freeing any item of a test that fits. It adds to the bootstrap's 0.05, so it is small. An item too
# mild to be freed at this level distorts the others little, and the bootstrap still tests it.
FREEING_LEVEL = 0.01

# The gain that the pseudo-counts lead one to expect is a lower bound on a refit's, and a poor one where an item has
# bent the classes towards itself. So several items are refitted, down to a small share of the critical value. Both
# numbers trade time against misfit that is missed; docs/findings/item_fit_worlds.md has the error rates at them.
REFITTED_ITEMS = 6
LEAST_SHARE = 0.1

# An attribute with so many items is measured well whatever a few of them do, so changes that involve no other need not
# be made one at a time. In docs/findings/item_fit_worlds.md, attributes with up to 12 items are bent by wrong rows.
MANY_ITEMS = 25
SAME_ROUND = 0.5  # of the largest expected gain: items with less wait a round, as the worst may only make them seem bad

FILLED = 0.5  # the expected persons from which a class counts as filled: they round to one or more

Alternative = tuple[int, int, str]  # an item, its row of the Q-matrix as a binary number, and its model


class Setting(NamedTuple):
    """What a solution does not know of its data."""

    survey: Survey | None = None
    levels: Levels | None = None


SIMPLE = Setting()


class Screening(NamedTuple):
    """What the pseudo-counts say of alternatives, without a refit."""

    shares: np.ndarray  # (items, alternatives): the expected likelihood ratio, as a share of its critical value
    rows: np.ndarray  # the same shape
    models: list[str]  # each item's, in all of its alternatives

    def best(self, items: list[int] | None = None) -> list[Alternative]:
        """The best alternative of each of these items, or of the few with the largest shares, if it gains enough."""
        if items is None:
            items = np.argsort(-self.shares.max(axis=1), kind="stable")[:REFITTED_ITEMS].tolist()
        found = ((j, self.shares[j].argmax()) for j in items)
        return [(j, self.rows[j, k], self.models[j]) for j, k in found if self.shares[j, k] > LEAST_SHARE]


def n_alternatives(design: Design) -> int:
    """How many each item has at most: with K attributes, K other rows and K saturated models."""
    return 2 * design.q.shape[1]


def critical_value(design: Design, df: np.ndarray | int, survey_df: int | None = None) -> np.ndarray:
    """The χ² that frees an item, with Bonferroni's correction for all alternatives of all items."""
    level = FREEING_LEVEL / (len(design.q) * n_alternatives(design))
    return df * fdtri(df, survey_df, 1 - level) if survey_df else chdtri(df, level)


@dataclass(frozen=True)
class RatioTest:
    """The likelihood-ratio test of two fits whose specifications differ in one item.

    Under a `survey` the ratio is divided by its design effect, and referred to df × F(df, the design's df).
    """

    restricted: Solution
    freed: Solution
    item: int
    survey: Survey | None = None

    @cached_property
    def statistic(self) -> float:
        """Twice the gain in log-likelihood, times 1 − C/N for N persons in C filled classes of free probability.

        The factor is a correction of Bartlett's kind. Probabilities of thinly filled classes follow the item's noise:
        with 500 persons and nine attributes the plain statistic averages 1.49 times its df, and N/(N − C) is 1.48.
        """
        persons = self.restricted.expected.persons[0]
        filled = np.count_nonzero(persons >= FILLED) * (self.restricted.design.structure == "free")
        ratio = 2 * max(self.freed.loglik - self.restricted.loglik, 0.0) * max(1 - filled / persons.sum(), 0.0)
        return ratio / design_effect(self.restricted, self.freed, self.survey) if self.survey and ratio else ratio

    @cached_property
    def df(self) -> int:
        """The parameters that the item gains, and the filled classes that only it tells apart.

        Two rows that differ in one attribute are not nested under DINA, or another model without main effects. Both
        lie inside a model with one parameter more, so χ² on one degree of freedom bounds their ratio.
        """
        before, after, item = self.restricted.design, self.freed.design, self.item
        added = len(after.item_functions[item].start) - len(before.item_functions[item].start)
        df = max(added, int(np.count_nonzero(after.q[item] != before.q[item])), 1)
        if after.structure == "free":
            is_filled = self.freed.expected.persons[0, after.class_of] >= FILLED
            df += max(len(np.unique(after.class_of[is_filled])) - len(np.unique(before.class_of[is_filled])), 0)
        return df

    @cached_property
    def survey_df(self) -> int | None:
        return design_df(self.survey, self.freed.responses[:, self.item]) if self.survey else None

    @property
    def p_value(self) -> float:
        """With Bonferroni's correction for the choice among the item's alternatives."""
        statistic, df = np.array(self.statistic), self.df
        p_value = fdtrc(df, self.survey_df, statistic / df) if self.survey_df else chi_square_p(statistic, df)
        return min(float(p_value) * n_alternatives(self.freed.design), 1.0)

    @property
    def margin(self) -> float:
        """How far the statistic is above the value that frees an item."""
        return self.statistic - float(critical_value(self.freed.design, self.df, self.survey_df))


def purify(solution: Solution, setting: Setting = SIMPLE) -> tuple[Solution, dict[int, RatioTest]]:
    """Free the significant items one at a time, and restore any that was significant only through another's misfit.

    In a long test that would take refits in proportion to the square of the misfitting items. So there the clear
    misfits are freed together first, and items are restored together.

    Returns
    -------
    purified : Solution
        The fit in which no further item is significant. It is `solution` itself if none was.
    tests : dict of RatioTest
        For each freed item, that fit against the one in which the item alone has its given row and model again.
    """
    given, visited = solution.design, set()
    solution = _with_clear_misfits_freed(solution, setting)
    while (specification := (solution.design.q.tobytes(), *solution.design.models)) not in visited:
        visited.add(specification)
        if step := _best_step(given, solution, setting):
            solution = _best_of_two_starts(step.freed)
            continue
        tests = _tests_of_freed_items(given, solution, setting)
        weakest = min(tests.values(), key=lambda test: test.margin, default=None)
        if weakest is None or weakest.margin > 0:
            return solution, tests
        rows, models = numbers(given.q), given.models
        is_firm = _has_many_items(given, rows | numbers(solution.design.q))
        needless = [(j, rows[j], models[j]) for j, test in tests.items() if test.margin <= 0 and is_firm[j]]
        solution = _refit(solution, *needless) if len(needless) > 1 else weakest.restricted
    return solution, _tests_of_freed_items(given, solution, setting)  # the steps went in a circle


def best_alternatives(solution: Solution, items: list[int], setting: Setting) -> dict[int, RatioTest | None]:
    """The test that comes nearest to freeing each item, if any of its alternatives is expected to gain enough."""
    screenings = _screened_rows(solution, setting), _screened_saturated(solution, setting)
    return {j: _best_test(solution, [a for s in screenings for a in s.best([j])], setting, -np.inf) for j in items}


def _with_clear_misfits_freed(solution: Solution, setting: Setting) -> Solution:
    """Make at once, round by round, the changes that are significant without a refit and involve no rare attribute."""
    while (changes := _clear_changes(solution, setting)) and (
        freed := _refit(solution, *changes)
    ).loglik > solution.loglik + SAME_MAXIMUM:
        solution = freed
    return solution


def _clear_changes(solution: Solution, setting: Setting) -> list[Alternative]:
    """Those of one round. Other rows come first, as in `_best_step`, and no attribute loses half of its items."""
    design = solution.design
    for screen in (_screened_rows, _screened_saturated) if design.q.sum(axis=0).max() >= MANY_ITEMS else ():
        shares, rows, models = screen(solution, setting)
        shares = shares * _has_many_items(design, rows | rows[:, :1])
        best = shares.max(axis=1)
        items = np.flatnonzero(best > max(SAME_ROUND * best.max(), 1))
        dropped = bits(rows[items, 0] & ~rows[items, shares[items].argmax(axis=1)], design.q.shape[1])
        items = items[(2 * dropped * dropped.cumsum(axis=0) <= design.q.sum(axis=0)).all(axis=1)]
        if len(items):
            return Screening(shares, rows, models).best(items.tolist())
    return []


def _has_many_items(design: Design, rows: np.ndarray) -> np.ndarray:
    """For each of the `rows`, whether all of its attributes have `MANY_ITEMS`."""
    return rows & numbers(design.q.sum(axis=0, keepdims=True) < MANY_ITEMS)[0] == 0


def _best_step(given: Design, solution: Solution, setting: Setting) -> RatioTest | None:
    """The most significant change to one item, if any is significant.

    Other rows come first. G-DINA gains on a sound item too while the classes are distorted, and its freedom then lets
    them drift further, whereas another row only makes a sound item worse. So before the first item is saturated every
    other row is refitted, without screening: wrong rows can bend an attribute with few items until they look right.
    Changes that involve only attributes with many items are spared that.
    """
    if step := _best_test(solution, _screened_rows(solution, setting).best(), setting):
        return step
    models = solution.design.models
    moves = [(j, row, models[j]) for j, row in level_moves(solution.design.q, setting.levels)]
    if step := _best_test(solution, moves, setting):
        return step
    step = _best_test(solution, _screened_saturated(solution, setting).best(), setting)
    if step and models == given.models:
        rows, is_tried = _neighbouring_rows(solution.design, setting.levels)
        is_tried &= ~_has_many_items(solution.design, rows | rows[:, :1])
        alternatives = [(j, rows[j, k], models[j]) for j, k in np.argwhere(is_tried).tolist()]
        return _best_test(solution, alternatives, setting) or step
    return step


def _best_test(
    solution: Solution, alternatives: list[Alternative], setting: Setting, least: float = 0.0
) -> RatioTest | None:
    """The test with the largest margin, if that is above `least`."""
    tests = (RatioTest(solution, _refit(solution, change), change[0], setting.survey) for change in alternatives)
    return max((test for test in tests if test.margin > least), key=lambda test: test.margin, default=None)


def _tests_of_freed_items(given: Design, solution: Solution, setting: Setting) -> dict[int, RatioTest]:
    rows, models = numbers(given.q), given.models
    freed = np.flatnonzero((numbers(solution.design.q) != rows) | (np.array(solution.design.models) != models))
    restored = {j: _refit(solution, (j, rows[j], models[j])) for j in freed.tolist()}
    return {j: RatioTest(restricted, solution, j, setting.survey) for j, restricted in restored.items()}


def _refit(solution: Solution, *changes: Alternative) -> Solution:
    """The fit in which some items have these rows and models, and all else is specified as before."""
    rows, models = numbers(solution.design.q), solution.design.models
    for item, row, model in changes:
        rows[item], models[item] = row, model
    return refit_as(solution, with_rows(solution.design, rows, models=models))


def _best_of_two_starts(solution: Solution) -> Solution:
    """A refit starts from classes that wrong rows have shaped, and can stay at their local maximum."""
    fresh = estimate(solution.design, solution.responses, patterns=solution.patterns, tolerance=tolerances.COMPARISON)
    return fresh if fresh.loglik > solution.loglik + SAME_MAXIMUM else solution


def _neighbouring_rows(design: Design, levels: Levels | None) -> tuple[np.ndarray, np.ndarray]:
    """(items, 1 + attributes): each item's row, then that with each attribute flipped; and which of these to try.

    With main effects a shorter row cannot fit better. A saturated item's longer rows are `_screened_saturated`'s.
    With `levels`, a level that is added takes the place of any other of its attribute, and that is always tried.
    """
    rows = numbers(design.q)[:, None] ^ np.append(0, numbers(np.eye(design.q.shape[1], dtype=int)))
    can_drop = ~item_models(design).has_main_effects & (design.q.sum(axis=0) > 1)
    can_add = np.array([[not MODELS[name].is_saturated] for name in design.models])
    if levels:
        can_add = can_add | (rows[:, :1] & other_levels(levels) > 0)
        rows[:, 1:] &= ~other_levels(levels)
    return rows, is_allowed(design, rows) & np.pad(np.where(design.q, can_drop, can_add), [(0, 0), (1, 0)])


def _screened_rows(solution: Solution, setting: Setting) -> Screening:
    """The neighbouring rows, under the items' own models."""
    rows, is_tried = _neighbouring_rows(solution.design, setting.levels)
    expected = pooled(solution, rows)
    shares = 2 * (expected - expected[:, :1]) / critical_value(solution.design, 1)
    return Screening(shares * is_tried, rows, solution.design.models)


def _screened_saturated(solution: Solution, setting: Setting) -> Screening:
    """The same for G-DINA, on an item's own attributes or on those and one more."""
    rows = _neighbouring_rows(solution.design, setting.levels)[0]
    sizes = np.bitwise_count(rows).astype(int)
    added = 2**sizes - solution.design.parameter_counts[0, :, None]
    is_tried = (added > 0) & (sizes >= sizes[:, :1]) & (sizes <= MODELS["gdina"].most_attributes)
    counts, success = solution.counts[0], solution.success[0]
    present = (counts[:, 0] * np.log1p(-success) + counts[:, 1] * np.log(success)).sum(axis=1, keepdims=True)
    shares = 2 * (pooled(solution, rows, saturated=True) - present) / critical_value(solution.design, added.clip(1))
    return Screening(shares * is_tried, rows, ["gdina"] * len(rows))
