"""The search for the rows of the Q-matrix that fit one group, or each of several, best.

It maximises the penalised log-likelihood

    Σ_g log L_g − a × (common rows that are not the given ones) − b × (rows of a group that are not the common ones)
                − ½ log N × (parameters added),

where a and b come from `row_penalty`. Each round takes a few candidate rows for every item, screens them by their
gain without a refit, and refits the model with those that pass. Rows are binary numbers, as in `candidates`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.starts import refit_as
from studyrunner.cdm.estimation.tolerances import SEARCH
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.candidates import expected_gains, item_models, level_moves, parameter_counts, with_rows
from studyrunner.cdm.qmatrix.gains import row_gains
from studyrunner.cdm.results import ALPHA
from studyrunner.cdm.scales import Levels

MATERIAL_EFFECT = 0.15  # of an attribute on the chance of success: a quarter of a usual item's rise from 0.2 to 0.8

# A search of one group does not screen rows whose expected gain, which understates the true one, is below the first
# bound. Free profile probabilities hide a superfluous attribute best. So once the Q-matrix has shown a fault, shorter
# rows get the second bound, which mends about 4 more of 100 wrong rows among five to seven attributes.
LEAST_EXPECTED_GAIN, LEAST_IF_SHORTER = -20.0, -60.0
NEAR_MISS = 3.0  # a row that falls short of its penalty by less is refitted; at 15, under 1% more wrong rows are mended

# These trade time against wrong rows that are missed. docs/q-matrix.md has the error rates at these values.
SCREENED = 4  # an item's candidates with the largest expected gains; each of several groups puts up half as many
MOST_FAILED_REFITS = 10  # one after another, before a round ends
MOST_ROUNDS = 12
MOST_REFITS = 40  # for single rows, in one round. A test with more to change is so long that one row moves no other


def parameter_penalty(persons: int) -> float:
    """The log-likelihood that an added parameter must gain: BIC's ½ log N."""
    return math.log(persons) / 2


def row_penalty(persons: int, comparisons: int) -> float:
    """The log-likelihood that a changed row must gain.

    A wrong row's gain over the right one is about normal, with some mean −m and the variance 2m. Whatever m is, it
    passes c with probability at most Φ(−√(2c)). The penalty is the c at which this is `ALPHA` / `comparisons`, or
    one parameter's penalty if that is more: a large sample shows misfit of the model that no row mends.
    """
    return max(ndtri(ALPHA / comparisons) ** 2 / 2, parameter_penalty(persons))


@dataclass(frozen=True)
class State:
    """A point of the search."""

    common: np.ndarray  # (items,): the rows that a group has unless it has its own
    solutions: Sequence[Solution]  # each group's fit under its own rows
    # The log-likelihoods of the refits from here that were no better, by `key_of` their rows, so that none is repeated.
    worse: dict[tuple[int, ...], float] = field(default_factory=dict)

    @cached_property
    def rows(self) -> np.ndarray:
        """(groups, items)"""
        return np.array([numbers(solution.design.q) for solution in self.solutions])

    @property
    def loglik(self) -> float:
        return sum(solution.loglik for solution in self.solutions)


def key_of(common: np.ndarray, rows: np.ndarray) -> tuple[int, ...]:
    """The `common` rows (items,) and the groups' `rows` (groups, items) as one key."""
    return (*common.tolist(), *rows.ravel().tolist())


def smooth_structure(design: Design) -> str:
    """The attribute structure with the fewest parameters that lets attributes correlate.

    Free profile probabilities can absorb a wrong row, above all a single attribute's, by emptying the profiles that
    would show it. A higher-order structure cannot.
    """
    return "higher_order" if design.q.shape[1] >= 3 and not design.hierarchy else "free"


def covers_every_attribute(rows: np.ndarray, attributes: int) -> bool:
    """Whether every attribute keeps an item, in each group's `rows` (..., items)."""
    return bool((np.bitwise_or.reduce(rows, axis=-1) == 2**attributes - 1).all())


class Search:
    """A search from the `given` model and the groups' `sizes`. Only `separable` (items,) can differ by group.

    With `levels`, no row gets two levels of one attribute.
    """

    def __init__(
        self, given: Design, sizes: Sequence[int], separable: np.ndarray | bool = False, levels: Levels | None = None
    ) -> None:
        self.levels = levels
        self.design, self.given, self.models = given, numbers(given.q), item_models(given)
        self.given_parameters = parameter_counts(given, self.given[:, None])
        items, focal_groups = len(self.given), max(len(sizes) - 1, 1)
        self.penalty, self.parameter_penalty = row_penalty(sum(sizes), items), parameter_penalty(sum(sizes))
        self.own_penalty = np.where(separable, np.full(items, row_penalty(sum(sizes), items * focal_groups)), np.inf)

    def run(self, state: State, progress: Progress | None = None) -> State:
        """Improve on `state`, round by round, until no change raises the objective."""
        for done in range(MOST_ROUNDS):
            candidates = self._candidates(state)
            better = state if (candidates == state.common[:, None]).all() else self._round(state, candidates)
            if better is state and (better := self._other_levels(state)) is state:
                break
            state = better
            if progress:
                progress(done + 1, done + 2)
        return state

    def with_structure(self, state: State, structure: str) -> State:
        """The same rows under an attribute structure, from the default start, so that old rows leave no trace."""
        solutions = [
            estimate(with_rows(self.design, own, structure), s.responses, patterns=s.patterns, tolerance=SEARCH)
            for own, s in zip(state.rows, state.solutions, strict=True)
        ]
        return State(state.common, solutions)

    def objective(self, state: State) -> float:
        """The penalised log-likelihood."""
        penalties = self.penalty * (state.common != self.given).sum()
        penalties += np.where(state.rows != state.common, self.own_penalty, 0).sum()
        penalties += self._added_parameters_penalty(state.rows[:, :, None]).sum()
        return state.loglik - float(penalties)

    def refitted(self, state: State, common: np.ndarray, rows: np.ndarray) -> State:
        """The state with these rows. A group whose rows change is refitted."""
        pairs = zip(state.solutions, rows, (rows != state.rows).any(axis=1), strict=True)
        solutions = [refit_as(s, with_rows(s.design, own), SEARCH) if is_new else s for s, own, is_new in pairs]
        return State(common, solutions)

    def _added_parameters_penalty(self, rows: np.ndarray) -> np.ndarray:
        """The penalty for the parameters that `rows` (..., items, candidates) add to the given rows'."""
        return self.parameter_penalty * (parameter_counts(self.design, rows) - self.given_parameters).clip(0)

    def _candidates(self, state: State) -> np.ndarray:
        """(items, candidates): the common row, the given one, the groups' rows, and those expected to gain most."""
        columns = [state.common, self.given, state.rows.T]
        is_one_group, has_changed = len(state.solutions) == 1, (state.rows != self.given).any()
        for solution in state.solutions:
            rows, expected = expected_gains(solution, self.parameter_penalty, self.levels)
            if is_one_group:
                is_shorter = has_changed & (rows & ~rows[:, :1] == 0)
                expected[expected < np.where(is_shorter, LEAST_IF_SHORTER, LEAST_EXPECTED_GAIN)] = -np.inf
            best = np.arange(len(rows))[:, None], np.argsort(-expected, axis=1)[:, : SCREENED // (2 - is_one_group)]
            columns.append(np.where(expected[best] > -np.inf, rows[best], rows[:, :1]))
        return np.column_stack(columns)

    def _screened_gains(self, state: State, candidates: np.ndarray) -> np.ndarray:
        """(groups, items, candidates): the gain in log-likelihood without a refit, less the parameters' penalty."""
        attributes, items = self.design.q.shape[1], np.arange(len(candidates))[:, None]
        pairs, place = np.unique(items << attributes | candidates, return_inverse=True)
        item, row = np.divmod(pairs, 2**attributes)
        has_candidates = np.bincount(item)[item] > 1
        gains = np.zeros((len(state.solutions), len(pairs)))
        gains[:, has_candidates] = [row_gains(s, item[has_candidates], row[has_candidates]) for s in state.solutions]
        # An item with terms is screened as a saturated one, each of whose extra parameters gains ½ by chance.
        extra = parameter_counts(self.design, candidates, saturated=True) - parameter_counts(self.design, candidates)
        # Without main effects, saturating the present row would hide that the item is better off with a shorter one.
        is_as_fitted = (candidates == state.rows[:, :, None]) & ~(self.models.has_rule | self.models.has_main_effects)
        return np.where(is_as_fitted, 0, gains[:, place] - extra / 2) - self._added_parameters_penalty(candidates)

    def _round(self, state: State, candidates: np.ndarray) -> State:
        """Make at once all changes that pass the screening. If that is no better, refit them one by one."""
        screened, items = self._screened_gains(state, candidates), np.arange(len(candidates))
        # With each candidate as the common row, a group takes that row or its own best, whichever scores more.
        with_own_row = (screened.max(axis=2) - self.own_penalty)[:, :, None]
        value = np.maximum(screened, with_own_row).sum(axis=0) - self.penalty * (candidates != self.given[:, None])
        rows = np.where(with_own_row > screened, candidates[items, screened.argmax(axis=2)][:, :, None], candidates)
        best = items, value.argmax(axis=1)
        if better := self._if_better(state, candidates[best], rows[:, *best]):
            return better

        moves, present = {}, state.rows  # each move's gain: first of a new common row, then of one group's own row
        is_new = candidates != present[:, :, None]
        gain = value - value[:, :1]
        least = -NEAR_MISS if len(present) == 1 else 0  # a common row would take a refit of every group
        for j, c in np.argwhere((gain > least) & (rows != present[:, :, None]).any(axis=0)):
            moves[j, candidates[j, c], *rows[:, j, c]] = gain[j, c]
        gain = screened - screened[:, :, :1] - self.own_penalty[:, None]
        for g, j, c in np.argwhere((gain > -NEAR_MISS) & is_new & (present == state.common)[:, :, None]):
            moves[j, state.common[j], *present[:g, j], candidates[j, c], *present[g + 1 :, j]] = gain[g, j, c]
        return self._one_by_one(state, sorted(moves, key=moves.__getitem__, reverse=True))

    def _other_levels(self, state: State) -> State:
        """Refit with each other level in each row, and make the changes that gain, the largest first."""
        gains, items = {}, np.arange(len(self.given))
        for item, row in level_moves(state.solutions[0].design.q, self.levels) if len(state.rows) == 1 else ():
            rows = np.where(items == item, row, state.common)
            if better := self._if_better(state, rows, rows[None]):
                gains[item, row, row] = self.objective(better)
        return self._one_by_one(state, sorted(gains, key=gains.__getitem__, reverse=True))

    def _one_by_one(self, state: State, moves: Sequence[tuple[int, ...]]) -> State:
        """Try each move in turn: an item, its common row, and its row in every group."""
        changed, misses = set(), 0
        for item, common_row, *own in moves:
            if item in changed:
                continue
            common, rows = state.common.copy(), state.rows.copy()
            common[item], rows[:, item] = common_row, own
            if better := self._if_better(state, common, rows):
                state, misses = better, 0
                changed.add(item)
            else:
                misses += 1
            if misses == MOST_FAILED_REFITS or len(changed) == MOST_REFITS:
                break
        return state

    def _if_better(self, state: State, common: np.ndarray, rows: np.ndarray) -> State | None:
        """The state with these rows, if it is better."""
        is_same = (rows == state.rows).all() and (common == state.common).all()
        key = key_of(common, rows)
        if is_same or key in state.worse or not covers_every_attribute(rows, self.design.q.shape[1]):
            return None
        other = self.refitted(state, common, rows)
        gain = self.objective(other) - self.objective(state)
        if gain <= 0:
            state.worse[key] = other.loglik
        return other if gain > SEARCH else None
