"""Counts of right and wrong answers among matched persons, which are all that the score-based tests need.

A raw score means different things on different sets of items. So persons are matched only within a form.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.tallies import row_sums
from studyrunner.cdm.data import MISSING
from studyrunner.cdm.differential.forms import find_forms, group_counts, omit_alike, tabulate
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.sample import Sample, once
from studyrunner.phrases import listed

Counts = np.ndarray  # (2, forms, strata, groups, items): the numbers of right and of wrong answers

# Answers are dropped until the groups omit alike if less than this share of the variation in group is within forms,
# and if the second share of the answers to the anchors is then left. Either way of matching loses information.
LEAST_OVERLAP, LEAST_ANSWERED = 0.1, 0.2
MORE_ANCHORS = 1.25  # the groups that took an item get a matching of their own if that has so many times the anchors

# Counts that are held at once: 2 MiB. All items' would grow with the square of the test's length, as the scores do too.
BLOCK_COUNTS = 2**18


class Matching:
    """Matches persons on their score on anchor items, or on any other strata, within forms."""

    def __init__(self, responses: np.ndarray, group: np.ndarray, anchors: np.ndarray, rng: Any) -> None:
        """`responses` (persons, items) are in runs by `group` (persons,), and `anchors` are (items,), bool."""
        self.responses, self.group, self.n_groups, self.anchors = responses, group, int(group[-1]) + 1, anchors
        self.complete = responses.min() != MISSING
        self.form, self.has_dropped_answers = np.zeros(len(responses), np.intp), False
        # Plain and purified methods come upon the same anchors, so what those give is kept.
        self._counts: dict[bytes, Counts] = {}  # only if all items are one block
        self._tests: dict[object, Outcome] = {}
        if not self.complete:
            # An item that some group never saw would make that group's scores incomparable with all others.
            self.anchors = anchors & tabulate(responses, group, self.n_groups).sum(axis=0).all(axis=0)
            if self.anchors.any():
                self.form = find_forms(responses.compress(self.anchors, axis=1) != MISSING, group, self.n_groups)
            if _overlap(group_counts(self.form, group, self.n_groups)) < LEAST_OVERLAP:
                alike = omit_alike(responses, group, self.anchors, np.random.default_rng(rng))
                if (alike[:, self.anchors] != MISSING).mean() > LEAST_ANSWERED:
                    self.responses, self.form, self.has_dropped_answers = alike, np.zeros_like(self.form), True
        self.n_forms = int(self.form.max()) + 1

    def test(self, compare: Callable[[Counts], Outcome], anchors: np.ndarray, as_strata: bool = False) -> Outcome:
        """What `compare` makes of the counts `by_score`."""
        if (key := (compare, anchors.tobytes())) not in self._tests:
            self._tests[key] = Outcome.joined([compare(counts) for _, counts in self.by_score(anchors, as_strata)])
        return self._tests[key]

    def by_stratum(self, stratum: np.ndarray, n_strata: int, items: slice = slice(None)) -> Counts:
        place = (self.form * n_strata + stratum) * self.n_groups + self.group
        responses = np.ascontiguousarray(self.responses[:, items])
        counts = tabulate(responses, place, self.n_forms * n_strata * self.n_groups)
        return counts.reshape(2, self.n_forms, n_strata, self.n_groups, -1)

    def by_score(self, anchors: np.ndarray, as_strata: bool = False) -> Iterator[tuple[slice, Counts]]:
        """Blocks of items, each with its counts by the score on these anchors and the studied item.

        If scores serve only `as_strata`, a long test leaves out those that nobody can have.
        """
        if (key := anchors.tobytes()) in self._counts:
            yield slice(None), self._counts[key]
            return
        score = self.score(anchors)
        n_scores = int(score.max()) + 2
        width = max(BLOCK_COUNTS // (2 * self.n_forms * n_scores * self.n_groups), 1)
        if as_strata and width < len(anchors):
            possible = np.union1d(score, score + 1)
            score, n_scores = np.searchsorted(possible, score), len(possible)
        for items in (slice(first, first + width) for first in range(0, len(anchors), width)):
            counts = self.by_stratum(score, n_scores, items)
            # A right answer to an item that is no anchor adds one to the score in that item's own test.
            right, others = counts[0], ~anchors[items]
            right[:, 1:, :, others] = right[:, :-1, :, others]
            right[:, 0, :, others] = 0
            if width >= len(anchors):
                self._counts[key] = counts
            yield items, counts

    def score(self, anchors: np.ndarray) -> np.ndarray:
        """The number of anchors answered rightly.

        Where a form's persons answered different items, a person's lead over the average on their own items is
        rescaled to the form's average number of items, and added to its average score.
        """
        weights = np.tile(anchors.astype(float), (self.n_forms, 1))
        score = row_sums(self.responses, 1, self.form, weights)
        if not self.complete:
            answered, expected = (
                row_sums(self.responses, 0, self.form, w) for w in (weights, weights * self._easiness)
            )
            sizes = np.bincount(self.form)
            length, mean = ((np.bincount(self.form, values) / sizes)[self.form] for values in (answered, score))
            score = np.clip(np.rint(mean + (score - expected) * length / np.maximum(answered, 1)), 0, np.ceil(length))
        return score.astype(np.intp)

    @cached_property
    def _easiness(self) -> np.ndarray:
        right, wrong = tabulate(self.responses, self.form, self.n_forms)
        return right / np.maximum(right + wrong, 1)


@once
def matchings(sample: Sample) -> list[tuple[np.ndarray, Matching]]:
    """Sets of items (items,), bool, each with its matching. The first has all groups, and serves the other items.

    Persons can be matched only on items that all their groups took. In linked forms those are few or none, and an
    item is then compared among the groups that took it, on all that these share.
    """
    data, responses, group, anchors = sample.data, sample.responses, sample.group, sample.candidate_anchors
    found = [(np.ones_like(anchors), Matching(responses, group, anchors, sample.rng))]
    if not found[0][1].complete:
        took = sample.answers > 0
        for groups in np.unique(took.T[took.sum(axis=0) > 1], axis=0)[::-1]:
            if (took[groups].all(axis=0) & anchors).sum() > MORE_ANCHORS * (took.all(axis=0) & anchors).sum():
                items, names = (groups == took.T).all(axis=1), list(compress(data.groups, groups))
                persons, renumbered = groups[group], groups.cumsum()[group] - 1
                found.append((items, Matching(responses[persons], renumbered[persons], anchors, sample.rng)))
                sample.notes.append(
                    f"The matched tests compare {listed(compress(data.items, items))} among the groups "
                    f"{listed(names)}, on the items that those share, with {names[0]} as the reference."
                )
    if any(matching.has_dropped_answers for _, matching in found):
        sample.notes.append(
            "The groups omit so differently that their scores cannot be compared. For the matched tests, "
            "answers were dropped at random until the groups omitted alike."
        )
    return found


def _overlap(counts: np.ndarray) -> float:
    """The share of the variation in group that is left within forms: 0 if each form holds one group only."""
    persons = counts.sum()
    within = persons - (counts**2 / counts.sum(axis=1, keepdims=True)).sum()
    return float(within / (persons - (counts.sum(axis=0) ** 2).sum() / persons))
