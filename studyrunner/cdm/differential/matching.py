"""Counts of right and wrong answers among matched persons, which are all that the score-based tests need.

A raw score means different things on different sets of items. So persons are matched only within a form.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.tallies import row_sums
from studyrunner.cdm.data import MISSING
from studyrunner.cdm.differential.forms import find_forms, overlap, tabulate, thinned
from studyrunner.cdm.differential.outcome import Outcome

LEAST_OVERLAP = 0.1
LONGER = 1.25  # the groups that took an item are matched apart if that gives them so many times the anchors


@dataclass(frozen=True)
class Counts:
    right: np.ndarray  # (forms, strata, groups, items)
    wrong: np.ndarray


def linked_sets(
    responses: np.ndarray, group: np.ndarray, anchors: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Sets of items (items,), each with the groups (groups,) to match for them. The first set has all groups.

    Persons can be matched only on items that all their groups took. In linked forms those are few or none, and an
    item is then compared among the groups that took it, on all that these share.
    """
    n_groups, rest = int(group[-1]) + 1, np.ones(responses.shape[1], bool)
    sets = [(rest, np.ones(n_groups, bool))]
    if responses.min() == MISSING:
        took = tabulate(responses, group, n_groups).sum(axis=0) > 0
        usable = took if anchors is None else took[:, anchors]
        for groups in np.unique(took.T[took.sum(axis=0) > 1], axis=0)[::-1]:
            if usable[groups].all(axis=0).sum() > LONGER * usable.all(axis=0).sum():
                sets.append(((groups == took.T).all(axis=1), groups))
                rest &= ~sets[-1][0]
    return sets


class Matching:
    """Matches persons on their score on anchor items, or on any other strata, within forms."""

    def __init__(
        self, responses: np.ndarray, group: np.ndarray, n_groups: int, anchors: np.ndarray | None, rng: Any
    ) -> None:
        self.responses, self.group, self.n_groups = responses, group, n_groups
        self.anchors = np.ones(responses.shape[1], bool) if anchors is None else anchors
        self.complete = responses.min() != MISSING
        self.form = np.zeros(len(responses), np.intp)
        self.is_thinned = False
        self.tests: dict[object, Outcome] = {}  # on all anchors, by method
        if not self.complete:
            # An item that some group never saw would make that group's scores incomparable with all others.
            self.anchors = self.anchors & tabulate(responses, group, n_groups).sum(axis=0).all(axis=0)
            if self.anchors.any():
                self.form = find_forms(responses.compress(self.anchors, axis=1) != MISSING, group, n_groups)
            if overlap(self.form, group) < LEAST_OVERLAP:
                alike = thinned(responses, group, self.anchors, np.random.default_rng(rng))
                if (alike[:, self.anchors] != MISSING).mean() > 2 * LEAST_OVERLAP:
                    self.responses, self.form, self.is_thinned = alike, np.zeros_like(self.form), True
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
        row_sums(self.responses, least, self.form, weights, sums)
        return sums

    def _form_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.form, values) / np.bincount(self.form)
