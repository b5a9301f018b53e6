"""Attributes as mastered or not: what the fitted cognitive diagnosis model predicts, with one prior for all."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import Patterns
from studyrunner.cdm.estimation.posteriors import posterior_tiles

SUCCESS_BOUND = 0.01  # success stays this far from 0 and 1, so that no single answer settles a profile
EVEN_SHARE = 0.01  # of persons, spread evenly over the classes, so that one which the fit emptied stays possible
UNINFORMATIVE = 0.5  # the success, in every class, of an item that is to say nothing of the class
MOST_CLASSES = 1024  # the likeliest are kept; the others cost time and move no prediction


@dataclass(frozen=True)
class ClassModel:
    patterns: Patterns  # in runs by group, if `success` has several
    success: np.ndarray  # (groups, items, classes); one group, unless some items have their own parameters in each
    shares: np.ndarray  # (groups,): of the persons
    prior: np.ndarray  # (classes,): of all groups together
    mastery: np.ndarray  # (classes, attributes)

    @classmethod
    def of(cls, solution: Solution, q: np.ndarray) -> "ClassModel":
        """With the mastery of those attributes that `q` (items, attributes) asks for."""
        members, design = solution.expected.persons, solution.design
        shares = members.sum(axis=1) / members.sum()
        prior, profiles = shares @ solution.prior, shares @ solution.profile_probabilities
        mastery = design.masters(profiles / prior[design.class_of])[:, q.any(axis=0)]
        kept = np.sort(np.argsort(-prior, kind="stable")[:MOST_CLASSES])
        success = solution.success[:, :, kept].clip(SUCCESS_BOUND, 1 - SUCCESS_BOUND)
        return cls(solution.patterns, success, shares, prior[kept] + EVEN_SHARE / len(kept), mastery[kept])

    @cached_property
    def by_group(self) -> np.ndarray:
        """(items,): those with their own parameters in each group, which classify persons though they differ."""
        return (self.success != self.success[0]).any(axis=(0, 2))

    @property
    def largest_difference(self) -> np.ndarray:
        """(items,): the root mean square, over classes, of the widest difference between the groups' success."""
        return np.sqrt(np.ptp(self.success, axis=0) ** 2 @ self.prior / self.prior.sum())

    def predict(self, anchors: np.ndarray, items: np.ndarray, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Posterior mastery (attributes, persons), and success (items, persons) as predicted from the other anchors.

        `items` are places among the `anchors` (all items,), and `responses` (items, persons) are theirs.
        Each is taken to be fair. Given an answer whose probability in each class is p, the posterior mean of 1 / p is
        one over its probability from the other items.
        """
        fair = np.tensordot(self.shares, self.success[:, items], 1)
        success = self._informative(anchors)
        success[:, items] = fair
        means = self._posterior_means(success, np.vstack([self.mastery.T, 1 / fair, 1 / (1 - fair)]))
        mastery, if_right, if_wrong = np.split(means, self.mastery.shape[1] + np.array([0, len(items)]))
        is_wrong = responses != 1
        predicted = np.where(is_wrong, if_wrong, if_right)
        predicted **= -1  # in place, since a new array of this size costs more than the arithmetic
        predicted -= is_wrong
        return mastery, np.abs(predicted, out=predicted)

    def predict_steps(self, anchors: np.ndarray, steps: np.ndarray, responses: np.ndarray) -> np.ndarray:
        """(steps, persons): success on one item's `steps`, each predicted from the other anchors and the earlier steps.

        A later step would give the answer away, as only those who passed reach it. So the posterior is divided by the
        probability of a person's answers from that step on, which depends only on the item's score.
        """
        chance, score = self.success[0, steps], (responses == 1).sum(axis=0)
        step, end = np.triu_indices(len(steps), m=len(steps) + 1)  # each step, with each score that reaches it
        stopping = np.vstack([1 - chance, np.ones(chance.shape[1])])
        onward = np.array([chance[s:y].prod(axis=0) * stopping[y] for s, y in zip(step, end, strict=True)])
        means = self._posterior_means(self._informative(anchors), np.vstack([chance[step] / onward, 1 / onward]))
        by_score = np.full((len(steps), len(steps) + 1, len(score)), UNINFORMATIVE)
        by_score[step, end] = np.divide(*np.split(means, 2))
        return by_score[:, score, np.arange(len(score))]

    def departure(self, anchors: np.ndarray, item: int, group: int) -> np.ndarray:
        """(persons,): what a `group`'s own parameters add to success on an `item`, as predicted from the others."""
        success, by_group = self._informative(anchors), self.success[:, item]
        success[:, item] = UNINFORMATIVE
        return self._posterior_means(success, (by_group[group] - self.shares @ by_group)[None])[0]

    def _informative(self, anchors: np.ndarray) -> np.ndarray:
        """`success`, in which only the anchors and the items `by_group` say anything of the class."""
        return np.where((anchors | self.by_group)[:, None], self.success, UNINFORMATIVE)

    def _posterior_means(self, success: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(n, persons), of `values` (n, classes)."""
        means = np.empty((len(values), len(self.patterns.weight)))
        for group, own in enumerate(success):
            for rows, posterior in posterior_tiles(self.patterns, own, self.prior, group):
                np.matmul(values, posterior.T, out=means[:, rows])
        return means.take(self.patterns.pattern, axis=1)
