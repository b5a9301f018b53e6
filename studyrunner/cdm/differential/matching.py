"""Counts of right and wrong answers among matched persons, which are all that the score-based tests need.

A raw score means different things on different sets of items. So persons are matched only within a *form*: a set of
persons among whom the items answered say nothing of the group. Complete data are one form, and a booklet is one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from studyrunner.cdm.data import MISSING
from studyrunner.cdm.kernel import kernel

MOST_FORMS = 64
SMALLEST_BOOKLET = 30


@dataclass(frozen=True)
class Counts:
    right: np.ndarray  # (forms, strata, groups, items)
    wrong: np.ndarray


@kernel
def _tabulate(responses: np.ndarray, cell: np.ndarray, right: np.ndarray, wrong: np.ndarray) -> None:
    """Add each person's answers to their cell's row. Items run innermost, so that one pass serves them all."""
    for i in range(responses.shape[0]):
        row = cell[i]
        for j in range(responses.shape[1]):
            right[row, j] += responses[i, j] == 1
            wrong[row, j] += responses[i, j] == 0


@kernel
def _row_sums(responses: np.ndarray, least: int, form: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Sum a form's item weights over each person's responses of `least` or more: 1 for right, 0 for answered."""
    for i in range(responses.shape[0]):
        row = form[i]
        total = 0.0
        for j in range(responses.shape[1]):
            total += weights[row, j] * (responses[i, j] >= least)
        sums[i] = total


def tabulate(responses: np.ndarray, cell: np.ndarray, n_cells: int) -> np.ndarray:
    """Numbers of right and of wrong answers, (2, cells, items)."""
    counts = np.zeros((2, n_cells, responses.shape[1]), np.int32)
    _tabulate(responses, cell, counts[0], counts[1])
    return counts.astype(float)


class Matching:
    """Matches persons on their score on anchor items, or on any other strata, within forms."""

    def __init__(self, responses: np.ndarray, group: np.ndarray, n_groups: int, anchors: np.ndarray | None) -> None:
        self.responses, self.group, self.n_groups = responses, group, n_groups
        self.anchors = np.ones(responses.shape[1], bool) if anchors is None else anchors
        self.complete = responses.min() != MISSING
        self.form = np.zeros(len(responses), np.intp)
        if not self.complete:
            # An item that some group never saw would make that group's scores incomparable with all others.
            self.anchors = self.anchors & tabulate(responses, group, n_groups).sum(axis=0).all(axis=0)
            if self.anchors.any():
                self.form = find_forms(responses.compress(self.anchors, axis=1) != MISSING, group, n_groups)
        self.n_forms = int(self.form.max()) + 1

    def by_stratum(self, stratum: np.ndarray, n_strata: int) -> Counts:
        shape = (self.n_forms, n_strata, self.n_groups)
        cell = (self.form * n_strata + stratum) * self.n_groups + self.group
        return Counts(*tabulate(self.responses, cell, shape[0] * shape[1] * shape[2]).reshape(2, *shape, -1))

    def by_score(self, anchors: np.ndarray) -> Counts:
        """Counts by the score on these anchors and the studied item."""
        score = self.score(anchors)
        counts = self.by_stratum(score, int(score.max()) + 2)
        counts.right[:, 1:, :, ~anchors] = counts.right[:, :-1, :, ~anchors]
        counts.right[:, 0, :, ~anchors] = 0
        return counts

    @cached_property
    def counts(self) -> Counts:
        """By the score on all anchors."""
        return self.by_score(self.anchors)

    def score(self, anchors: np.ndarray) -> np.ndarray:
        """The number of anchors answered rightly.

        Where a form's persons answered different items, a person's lead over the average on their own items is
        rescaled to the form's average number of items, and added to its average score.
        """
        weights = np.tile(anchors.astype(float), (self.n_forms, 1))
        score = self._sums(1, weights)
        if not self.complete:
            answered, expected = self._sums(0, weights), self._sums(0, weights * self._easiness)
            length, mean = (self._form_means(values)[self.form] for values in (answered, score))
            score = np.clip(np.rint(mean + (score - expected) * length / np.maximum(answered, 1)), 0, np.ceil(length))
        return score.astype(np.intp)

    @cached_property
    def _easiness(self) -> np.ndarray:
        right, wrong = tabulate(self.responses, self.form, self.n_forms)
        return right / np.maximum(right + wrong, 1)

    def _sums(self, least: int, weights: np.ndarray) -> np.ndarray:
        sums = np.empty(len(self.responses))
        _row_sums(self.responses, least, self.form, weights, sums)
        return sums

    def _form_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.form, values) / np.bincount(self.form)


def find_forms(answered: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """Each person's form, from which items they answered, (persons, items).

    A pattern that many persons share is a booklet, and a form of its own. The other persons are split in two, again
    and again, for as long as having answered some item, or the number answered, is related to the group.
    """
    packed = np.ascontiguousarray(np.packbits(answered, axis=1))
    _, pattern, sizes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True)
    is_booklet = sizes >= max(SMALLEST_BOOKLET, 2 * len(group) / MOST_FORMS)
    form = np.where(is_booklet, is_booklet.cumsum() - 1, MISSING)[pattern]
    n_forms = int(is_booklet.sum())
    pending = [np.flatnonzero(form == MISSING)] if not is_booklet.all() else []
    while pending:
        persons = pending.pop(0)
        has_room = n_forms + len(pending) + 2 <= MOST_FORMS
        side = _telling_split(answered[persons], group[persons], n_groups) if has_room else None
        if side is None:
            form[persons] = n_forms
            n_forms += 1
        else:
            pending += [persons[side], persons[~side]]
    return form


def _telling_split(answered: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray | None:
    """The split most related to the group, if Pearson's χ² finds it at 0.05 after Bonferroni's correction."""
    length = answered.sum(axis=1)
    splits = np.column_stack([answered, length[:, None] > np.quantile(length, [0.1, 0.3, 0.5, 0.7, 0.9])])
    observed = tabulate(splits.view(np.int8), group, n_groups)
    expected = observed.sum(axis=0) * observed.sum(axis=1, keepdims=True) / len(group)
    pearson = ((observed - expected) ** 2 / np.maximum(expected, 1e-12)).sum(axis=(0, 1))
    best = pearson.argmax()
    return splits[:, best] if chdtrc(n_groups - 1, pearson[best]) < 0.05 / len(pearson) else None
