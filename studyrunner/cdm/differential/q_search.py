"""Each group's own Q-matrix, found by a search that the groups share.

A round fits each group under its present rows, weighs a few other rows for every item by the marginal likelihood, and
changes all items at once. Free profile probabilities can absorb a wrong row, above all a single attribute's, and so
hide it from the search. The first rounds therefore use a higher-order structure, which cannot.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from studyrunner.cdm.candidates import hopes, kinds
from studyrunner.cdm.compiled.candidates import ALL, ANY
from studyrunner.cdm.compiled.mstep import BOUND
from studyrunner.cdm.compiled.patterns import pack
from studyrunner.cdm.differential.sample import ROUGH, Sample
from studyrunner.cdm.estimation import Solution, estimate
from studyrunner.cdm.models import bits, numbers
from studyrunner.cdm.tiles import posterior_tiles

CHANGE_PRICE = 2.0  # in log-likelihood, for a common row that is not the given one
OWN_PRICE = 4.0  # for a group's leaving the common row, when there is one focal group
FIRST_ALPHA = 0.005  # at which that group must like its row more than the other groups do
WEIGHED = 2  # new rows for each item and group in a round
MOST_ROUNDS = 8
TABLE_FLOATS = 2**21


class Search:
    """Rows of a Q-matrix are binary numbers here, the first attribute highest."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.n_attributes = sample, len(sample.data.attributes)
        self.given = numbers(sample.data.q)
        self.kinds = kinds(sample.design)
        self.patterns = [pack(responses, 2**self.n_attributes) for responses in sample.by_group]
        self.answered = np.array([(responses >= 0).sum(axis=0) for responses in sample.by_group])
        self._fitted: dict[int, tuple[tuple[str, bytes], Solution, np.ndarray]] = {}

    def run(self) -> list[Solution]:
        """Each group's fit under its own Q-matrix."""
        common, rows = self.given, np.tile(self.given, (len(self.patterns), 1))
        for structure in dict.fromkeys([self.sample.smooth_structure, self.sample.affordable_structure]):
            seen: set[bytes] = set()
            while rows.tobytes() not in seen and len(seen) < MOST_ROUNDS:
                seen.add(rows.tobytes())
                common, rows = self._round(common, rows, structure)
        rows = np.array([self._confirmed(g, common, rows, structure) for g in range(len(rows))])
        rough = [self._fit(g, own, structure)[0] for g, own in enumerate(rows)]
        return [self.sample.climb(s.design, s.responses, s.patterns, s.theta, ROUGH) for s in rough]

    def _confirmed(self, group: int, common: np.ndarray, rows: np.ndarray, structure: str) -> np.ndarray:
        """A group's rows, less those that suit the groups of the common row just as well.

        Where the model is only roughly right, two rows can be about equally wrong, and each would win by chance in
        some group. So the group's fit is applied to the others' persons too, and their mean gains are compared.
        As in Benjamini and Hochberg's procedure, k rows pass together at k times the level for one.
        """
        own, item = rows[group].copy(), np.flatnonzero(rows[group] != common)
        if len(item):
            solution = self._fit(group, own, structure)[0]
            gain, squares, _ = self._weigh(solution, item, common[item], range(len(rows))).transpose(1, 0, 2)
            sides = np.array([rows[:, item] == own[item], rows[:, item] == common[item]])
            n = np.maximum((sides * self.answered[:, item]).sum(axis=1), 1)
            mean, square = (sides * gain).sum(axis=1) / n, (sides * squares).sum(axis=1) / n
            p_value = ndtr((mean[0] - mean[1]) / np.sqrt(((square - mean**2).clip(0) / n).sum(axis=0) + 1e-300))
            ordered = np.sort(p_value)
            is_clear = p_value <= ordered[ordered <= FIRST_ALPHA * np.arange(1, len(item) + 1)].max(initial=-1)
            own[item] = np.where(is_clear, own[item], common[item])
        return own

    def _round(self, common: np.ndarray, rows: np.ndarray, structure: str) -> tuple[np.ndarray, np.ndarray]:
        solutions, promising = zip(*(self._fit(g, own, structure) for g, own in enumerate(rows)), strict=True)
        candidates = np.column_stack([self.given, common, rows.T, *promising])
        items = np.arange(len(common))[:, None]
        pairs, place = np.unique(items << self.n_attributes | candidates, return_inverse=True)
        item, row = np.divmod(pairs, 2**self.n_attributes)
        weighed = np.concatenate([self._weigh(solution, item, row, [g]) for g, solution in enumerate(solutions)])
        worth = (weighed[:, 0] - weighed[:, 2])[:, place.reshape(candidates.shape)]  # AIC's price for each cell
        shared, own = choose(worth, candidates != self.given[:, None])
        return candidates[items[:, 0], shared], candidates[items[:, 0], own]

    def _fit(self, group: int, rows: np.ndarray, structure: str) -> tuple[Solution, np.ndarray]:
        """A rough fit, and the rows that it points to. It starts afresh, so that a wrong row leaves no trace."""
        key = structure, rows.tobytes()
        if group not in self._fitted or self._fitted[group][0] != key:
            plan = self.sample.design_of(bits(rows, self.n_attributes).astype(bool), structure)
            solution = estimate(plan, self.sample.by_group[group], patterns=self.patterns[group], tolerance=0.5)
            self._fitted[group] = key, solution, self._promising(solution)
        return self._fitted[group][1:]

    def _promising(self, solution: Solution) -> np.ndarray:
        """(items, WEIGHED): the other rows with the best expected log-likelihood. An anchor keeps its own."""
        rows, hope = hopes(solution, price=1.0)
        hope[~self.sample.tested] = -np.inf
        best = np.arange(len(rows))[:, None], np.argsort(-hope, axis=1)[:, :WEIGHED]
        return np.where(hope[best] > -np.inf, rows[best], rows[:, :1])

    def _weigh(self, solution: Solution, item: np.ndarray, row: np.ndarray, groups: Sequence[int]) -> np.ndarray:
        """What giving each `item` that `row`, with the other items as they are, does for the persons of `groups`.

        (groups, 3, rows): their summed gains in log-likelihood, their summed squared gains, and the row's cells.
        A person's likelihood changes by the posterior mean of the ratio of new to old probability of their answer.
        """
        held, counts = solution.profile_counts[0]
        profiles, class_of = numbers(solution.design.profiles[held]), solution.design.class_of[held]
        order = np.argsort(class_of, kind="stable")
        classes, firsts = np.unique(class_of[order], return_index=True)
        within = solution.within_class[0, held]
        result = np.zeros((len(groups), 3, len(item)))
        width = max(1, TABLE_FLOATS >> max(self.n_attributes, 11))
        for part in (slice(first, first + width) for first in range(0, len(item), width)):
            new, result[:, 2, part] = self._success(counts[item[part]], profiles, row[part], self.kinds[item[part]])
            old = solution.success[0][item[part]][:, class_of]
            change = np.concatenate([(1 - new) / (1 - old) - 1, new / old - 1]) * within
            by_class = np.zeros((solution.design.classes, len(change)))
            by_class[classes] = np.add.reduceat(change.T[order], firsts)
            for sums, g in zip(result, groups, strict=True):
                patterns = self.patterns[g]
                for tile, posterior in posterior_tiles(patterns, solution.success[0], solution.expected.prior[0]):
                    answer = self.sample.by_group[g][patterns.person[tile]][:, item[part]]
                    means = posterior @ by_class
                    logs = np.log1p(means[:, : len(new)] * (answer == 0) + means[:, len(new) :] * (answer == 1))
                    sums[0, part] += patterns.weight[tile] @ logs
                    sums[1, part] += patterns.weight[tile] @ logs**2
        return result

    def _success(
        self, counts: np.ndarray, profiles: np.ndarray, row: np.ndarray, kind: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Success (rows, profiles) from counts (rows, 2, profiles) pooled within each row's cells, and their number."""
        pattern, kind = profiles & row[:, None], kind[:, None]
        cell = np.where(kind == ALL, pattern == row[:, None], np.where(kind == ANY, pattern > 0, pattern))
        cell += np.arange(len(row))[:, None] << self.n_attributes
        size = len(row) << self.n_attributes
        wrong, right = (np.bincount(cell.ravel(), counts[:, answer].ravel(), size) for answer in (0, 1))
        success = np.clip(right[cell] / np.maximum((wrong + right)[cell], 1e-300), BOUND, 1 - BOUND)
        return success, (wrong + right > 0).reshape(len(row), -1).sum(axis=1)


def choose(worth: np.ndarray, is_changed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the worth of rows (groups, items, candidates), the places of the common rows and of each group's."""
    worth = worth - 1e-6 * np.arange(worth.shape[2])  # the earlier wins a tie
    apart = worth.max(axis=2) - OWN_PRICE - math.log(len(worth) - 1)
    common = (np.maximum(worth, apart[:, :, None]).sum(axis=0) - CHANGE_PRICE * is_changed).argmax(axis=1)
    leaves = apart > worth[:, np.arange(len(common)), common]
    return common, np.where(leaves, worth.argmax(axis=2), common)
