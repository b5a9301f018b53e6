"""The search for the rows of the Q-matrix that fit one group, or each of several, best.

It maximises the groups' summed log-likelihood less a penalty for each common row that is not the given one, for each
group that leaves a common row, and for each added parameter. Rows are binary numbers, the first attribute highest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.starts import refit_as
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.profiles import bits, numbers
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.candidates import expected_gains
from studyrunner.cdm.qmatrix.evidence import cell_counts, parameter_counts, parameter_penalty, row_penalty
from studyrunner.cdm.qmatrix.gains import row_gains

SCREENED = 4  # an item's most promising new rows in a round; each of several groups puts up half as many
# A search of one group does not screen rows whose expected gain, which understates the true one, is below the first
# bound. Free profile probabilities hide a superfluous attribute best. So once the Q-matrix has shown a fault, shorter
# rows get the second bound, which mends about 4 more of 100 wrong rows among five to seven attributes.
HOPELESS, HOPELESS_IF_SHORTER = -20.0, -60.0
NEAR_MISS = 3.0  # a row that falls short of its penalty by less is refitted; at 15, under 1% more wrong rows are mended
PATIENCE = 10  # a round ends when so many refits in a row fail
MOST_ROUNDS = 12
MOST_REFITS = 40  # for single rows, in one round. A test with more to change is so long that one row moves no other


@dataclass(frozen=True)
class State:
    """A point of the search."""

    common: np.ndarray  # (items,)
    solutions: Sequence[Solution]  # each group's fit under its own rows

    @cached_property
    def rows(self) -> np.ndarray:
        """(groups, items)"""
        return np.array([numbers(solution.design.q) for solution in self.solutions])


def with_rows(plan: Design, rows: np.ndarray, structure: str | None = None) -> Design:
    """The same model under other rows, and perhaps another attribute structure."""
    q = bits(rows, plan.q.shape[1]).astype(bool)
    structure = structure or plan.structure
    return make_design(q, plan.models, structure=structure, hierarchy=plan.hierarchy, monotone=plan.monotone)


def smooth_structure(plan: Design) -> str:
    """The attribute structure with the fewest parameters that lets attributes correlate.

    Free profile probabilities can absorb a wrong row, above all a single attribute's, by emptying the profiles that
    would show it. A higher-order structure cannot.
    """
    return "higher_order" if plan.q.shape[1] >= 3 and not plan.hierarchy else "free"


def asks_for_all(rows: np.ndarray, attributes: int) -> bool:
    """Whether every attribute keeps an item, in each group's `rows` (..., items)."""
    return bool((np.bitwise_or.reduce(rows, axis=-1) == 2**attributes - 1).all())


class Search:
    """From the `given` model and the groups' `sizes`. Groups can differ on the `separable` (items,) only."""

    def __init__(self, given: Design, sizes: Sequence[int], separable: np.ndarray | bool = False) -> None:
        self.plan, self.given = given, numbers(given.q)
        self.given_parameters = parameter_counts(given, self.given[:, None])
        items, focal_groups = len(self.given), max(len(sizes) - 1, 1)
        self.penalty, self.parameter_penalty = row_penalty(sum(sizes), items), parameter_penalty(sum(sizes))
        self.own_penalty = np.where(
            np.broadcast_to(separable, items), row_penalty(sum(sizes), items * focal_groups), np.inf
        )

    def run(self, state: State, progress: Progress | None = None) -> State:
        """Improve on `state`, in rounds that screen some rows for every item, until no change pays."""
        for done in range(MOST_ROUNDS):
            candidates = self._candidates(state)
            if (candidates == state.common[:, None]).all() or (better := self._round(state, candidates)) is state:
                break
            state = better
            if progress:
                progress(done + 1, done + 2)
        return state

    def afresh(self, state: State, structure: str) -> State:
        """The same rows under an attribute structure, from the default start, so that old rows leave no trace."""
        plans = {own.tobytes(): own for own in state.rows}
        designs = {key: with_rows(self.plan, own, structure) for key, own in plans.items()}
        solutions = [
            estimate(designs[own.tobytes()], s.responses, patterns=s.patterns, tolerance=tolerances.SEARCH)
            for own, s in zip(state.rows, state.solutions, strict=True)
        ]
        return State(state.common, solutions)

    def objective(self, state: State) -> float:
        """The penalised log-likelihood."""
        rows = state.rows
        penalties = (
            self.penalty * (state.common != self.given).sum()
            + np.where(rows != state.common, self.own_penalty, 0).sum()
            + self._for_parameters(rows[:, :, None]).sum()
        )
        return sum(solution.loglik for solution in state.solutions) - float(penalties)

    def moved(self, state: State, common: np.ndarray, rows: np.ndarray) -> State:
        """The state with these rows. A group whose rows change is refitted."""
        pairs = zip(state.solutions, rows, (rows != state.rows).any(axis=1), strict=True)
        return State(
            common,
            [refit_as(s, with_rows(s.design, own), tolerances.SEARCH) if is_new else s for s, own, is_new in pairs],
        )

    def _for_parameters(self, rows: np.ndarray) -> np.ndarray:
        return self.parameter_penalty * (parameter_counts(self.plan, rows) - self.given_parameters).clip(0)

    def _candidates(self, state: State) -> np.ndarray:
        """(items, candidates): the common row, the given one, the groups' present rows, and the most promising."""
        columns = [state.common, self.given, state.rows.T]
        is_alone, has_changed = len(state.solutions) == 1, (state.rows != self.given).any()
        for solution in state.solutions:
            rows, expected = expected_gains(solution, self.parameter_penalty)
            if is_alone:
                is_hidden = has_changed & (rows & ~rows[:, :1] == 0)
                expected[expected < np.where(is_hidden, HOPELESS_IF_SHORTER, HOPELESS)] = -np.inf
            best = np.arange(len(rows))[:, None], np.argsort(-expected, axis=1)[:, : SCREENED // (2 - is_alone)]
            columns.append(np.where(expected[best] > -np.inf, rows[best], rows[:, :1]))
        return np.column_stack(columns)

    def _worth(self, state: State, candidates: np.ndarray) -> np.ndarray:
        """(groups, items, candidates): the gain in log-likelihood without a refit, less the added parameters' price."""
        attributes, items = self.plan.q.shape[1], np.arange(len(candidates))[:, None]
        pairs, place = np.unique(items << attributes | candidates, return_inverse=True)
        item, row = np.divmod(pairs, 2**attributes)
        has_rival = np.bincount(item)[item] > 1
        gains = np.zeros((len(state.solutions), len(pairs)))
        gains[:, has_rival] = [row_gains(s, item[has_rival], row[has_rival]) for s in state.solutions]
        # An additive item is screened as a saturated one, each of whose extra parameters gains ½ by chance.
        chance = (cell_counts(self.plan, candidates) - parameter_counts(self.plan, candidates)) / 2
        return gains[:, place] - chance - self._for_parameters(candidates)

    def _round(self, state: State, candidates: np.ndarray) -> State:
        """Make at once all changes that pay without a refit. Failing that, refit the near misses one by one."""
        worth, items = self._worth(state, candidates), np.arange(len(candidates))
        # For each candidate as the common row: the objective, and the row that each group would then take.
        apart = (worth.max(axis=2) - self.own_penalty)[:, :, None]
        value = np.maximum(worth, apart).sum(axis=0) - self.penalty * (candidates != self.given[:, None])
        rows = np.where(apart > worth, candidates[items, worth.argmax(axis=2)][:, :, None], candidates)
        best = items, value.argmax(axis=1)
        if better := self._tried(state, candidates[best], rows[:, *best]):
            return better

        moves, present = {}, state.rows
        is_new = candidates != present[:, :, None]
        gain = value - value[:, :1]
        least = -NEAR_MISS if len(present) == 1 else 0  # a common row would take a refit of every group
        for j, c in np.argwhere((gain > least) & (rows != present[:, :, None]).any(axis=0)):
            moves[j, candidates[j, c], *rows[:, j, c]] = gain[j, c]
        gain = worth - worth[:, :, :1] - self.own_penalty[:, None]
        for g, j, c in np.argwhere((gain > -NEAR_MISS) & is_new & (present == state.common)[:, :, None]):
            moves[j, state.common[j], *present[:g, j], candidates[j, c], *present[g + 1 :, j]] = gain[g, j, c]
        return self._one_by_one(state, sorted(moves, key=moves.__getitem__, reverse=True))

    def _one_by_one(self, state: State, moves: Sequence[tuple[int, ...]]) -> State:
        """Try each move in turn: an item, its common row, and its row in every group."""
        changed, misses = set(), 0
        for item, common_row, *own in moves:
            if item in changed:
                continue
            common, rows = state.common.copy(), state.rows.copy()
            common[item], rows[:, item] = common_row, own
            if better := self._tried(state, common, rows):
                state, misses = better, 0
                changed.add(item)
            else:
                misses += 1
            if misses == PATIENCE or len(changed) == MOST_REFITS:
                break
        return state

    def _tried(self, state: State, common: np.ndarray, rows: np.ndarray) -> State | None:
        """The state with these rows, if it is better."""
        is_same = (rows == state.rows).all() and (common == state.common).all()
        if is_same or not asks_for_all(rows, self.plan.q.shape[1]):
            return None
        other = self.moved(state, common, rows)
        return other if self.objective(other) > self.objective(state) + tolerances.SEARCH else None
