"""Attributes as mastered or not: what the fitted cognitive diagnosis model predicts, blind to the groups' mastery."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import Patterns
from studyrunner.cdm.estimation.posteriors import posterior_tiles

EDGE = 0.01  # success stays this far from 0 and 1, so that no single answer settles a profile
SPREAD = 0.01  # the share of persons spread over the classes, so that one which the fit emptied can be found
SILENT = 0.5  # the success, in every class, of an item that is to say nothing of the class
MOST_CLASSES = 1024  # the likeliest are kept; the others cost time and move no prediction


@dataclass(frozen=True)
class ClassModel:
    patterns: Patterns  # in runs by group, if `success` has several
    success: np.ndarray  # (groups, items, classes); one group, unless some items have their own curves in each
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
        success = solution.success[:, :, kept].clip(EDGE, 1 - EDGE)
        return cls(solution.patterns, success, shares, prior[kept] + SPREAD / len(kept), mastery[kept])

    @cached_property
    def by_group(self) -> np.ndarray:
        """(items,): those that have their own curve in each group, and so can classify persons though they differ."""
        return (self.success != self.success[0]).any(axis=(0, 2))

    @property
    def largest_gap(self) -> np.ndarray:
        """(items,): the root mean square, over classes, of the widest difference between the groups' curves."""
        return np.sqrt(np.ptp(self.success, axis=0) ** 2 @ self.prior / self.prior.sum())

    def predict(self, anchors: np.ndarray, items: np.ndarray, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Posterior mastery (attributes, persons), and success (items, persons) as predicted from the other anchors.

        `items` are places among the `anchors` (all items,), and `responses` (items, persons) are theirs.
        Each is taken to be fair. Given an answer whose probability in each class is p, the posterior mean of 1 / p is
        one over its chance from the other items.
        """
        fair = np.tensordot(self.shares, self.success[:, items], 1)
        success = self._tables(anchors)
        success[:, items] = fair
        means = self._posterior_means(success, np.vstack([self.mastery.T, 1 / fair, 1 / (1 - fair)]))
        mastery, if_right, if_wrong = np.split(means, self.mastery.shape[1] + np.array([0, len(items)]))
        is_wrong = responses != 1
        chance = np.where(is_wrong, if_wrong, if_right)
        np.reciprocal(chance, out=chance)
        chance -= is_wrong
        return mastery, np.abs(chance, out=chance)

    def departure(self, anchors: np.ndarray, item: int, group: int) -> np.ndarray:
        """(persons,): what a `group`'s own curve adds to success on an `item`, as predicted from the other items."""
        success, curves = self._tables(anchors), self.success[:, item]
        success[:, item] = SILENT
        return self._posterior_means(success, (curves[group] - self.shares @ curves)[None])[0]

    def _tables(self, anchors: np.ndarray) -> np.ndarray:
        return np.where((anchors | self.by_group)[:, None], self.success, SILENT)

    def _posterior_means(self, success: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(n, persons), of `values` (n, classes)."""
        means = np.empty((len(values), len(self.patterns.weight)))
        for group, own in enumerate(success):
            for rows, posterior in posterior_tiles(self.patterns, own, self.prior, group):
                np.matmul(values, posterior.T, out=means[:, rows])
        return means.take(self.patterns.pattern, axis=1)
