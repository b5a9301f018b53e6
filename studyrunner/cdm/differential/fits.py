"""The groups' item parameters side by side, whether the groups were fitted alone or together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm.differential.constant import VARIES
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import (
    complete_covariance,
    information,
    itemwise_covariance,
    probability_derivatives,
)
from studyrunner.cdm.estimation.starts import restarted, start_like
from studyrunner.cdm.models.arrays import FREE
from studyrunner.cdm.models.design import Design

Covariances = Sequence[np.ndarray]  # of each solution's item parameters
UNINFORMED = 1e4  # a variance above this belongs to a parameter that no person informs
EMPTY = 0.5  # of a person: a latent group with fewer answers informs nothing
JOINT_FLOATS = 2**25  # in the groups' information matrices of one fit


@dataclass(frozen=True)
class Estimates:
    """Some values of each item in each group."""

    values: np.ndarray  # (items, groups, n)
    covariance: np.ndarray  # (items, groups × n, groups × n)

    @property
    def variances(self) -> np.ndarray:
        return self.covariance.diagonal(axis1=1, axis2=2).reshape(self.values.shape)

    @property
    def known(self) -> np.ndarray:
        return self.variances < UNINFORMED


@dataclass(frozen=True)
class GroupFits:
    solutions: Sequence[Solution]  # one for each group, or one for all
    constant: np.ndarray | None = None  # (groups, attributes): as for `with_constant`, if any attribute is

    @property
    def loglik(self) -> float:
        return sum(solution.loglik for solution in self.solutions)

    @property
    def converged(self) -> bool:
        return all(solution.converged for solution in self.solutions)

    def climbed_from(self, nested: Solution, tolerance: float) -> "GroupFits":
        """Each fit climbed again from a `nested` model's fit to all groups, where that ends higher."""
        is_joint = len(self.solutions) == 1
        starts = (start_like(s.design, [nested], None if is_joint else [g]) for g, s in enumerate(self.solutions))
        solutions = [restarted(*pair, tolerance) for pair in zip(self.solutions, starts, strict=True)]
        return GroupFits(solutions, self.constant)

    @cached_property
    def q(self) -> np.ndarray:
        """(solutions, items, attributes)"""
        return np.array([solution.design.q for solution in self.solutions])

    @property
    def differs(self) -> np.ndarray:
        """(items,): whether groups that were fitted alone have different rows."""
        return (self.q != self.q[0]).any(axis=(0, 2))

    @cached_property
    def n_parameters(self) -> np.ndarray:
        """(groups, items)"""
        return np.concatenate([s.design.parameter_counts for s in self.solutions])

    def persons(self, items: np.ndarray, n: int) -> np.ndarray:
        """(items, groups, n): the expected persons who answered in each cell, of `items` that have n cells."""
        return np.concatenate(
            [
                s.expected.answers.sum(axis=1)[s.design.first_latent_group.T[items, :, None] + np.arange(n)]
                for s in self.solutions
            ],
            axis=1,
        )

    @cached_property
    def mastery(self) -> np.ndarray:
        """(groups, attributes): the share who master each."""
        shares = np.concatenate([s.profile_probabilities @ s.design.profiles for s in self.solutions])
        return shares if self.constant is None else np.where(self.constant == VARIES, shares, self.constant)

    @cached_property
    def complete(self) -> Covariances:
        return [complete_covariance(s, *each) for s, each in zip(self.solutions, self.information, strict=True)]

    @cached_property
    def itemwise(self) -> Covariances:
        return [itemwise_covariance(s, *each) for s, each in zip(self.solutions, self.information, strict=True)]

    @cached_property
    def information(self) -> list[list[np.ndarray]]:
        return [[information(s, g) for g in range(s.design.n_groups)] for s in self.solutions]

    def parameters(self, covariances: Covariances, items: np.ndarray, n: int) -> Estimates:
        """Of `items` that have n parameters in every group."""
        places = [s.design.first_parameter.T[items, :, None] + np.arange(n) for s in self.solutions]
        return _gather(
            [s.parameters for s in self.solutions], list(map(_informed, self.solutions, covariances)), places
        )

    def ends(self, covariances: Covariances) -> Estimates:
        """Each item's success with none of its attributes and with all: guess and 1 − slip."""
        places, of_probabilities = [], []
        for solution, covariance in zip(self.solutions, covariances, strict=True):
            places.append(solution.design.guess_slip_groups.transpose(1, 0, 2))
            slopes = None if solution.design.has_free_probabilities else probability_derivatives(solution)
            of_probabilities.append(
                _informed(solution, covariance) if slopes is None else slopes @ covariance @ slopes.T
            )
        return _gather([s.probabilities for s in self.solutions], of_probabilities, places)


def is_manageable(plan: Design) -> bool:
    return plan.n_groups * plan.n_item_parameters**2 <= JOINT_FLOATS


def _informed(solution: Solution, covariance: np.ndarray) -> np.ndarray:
    """The covariance, with an `UNINFORMED` variance for the probability of a latent group that holds no person.

    At a bound such a probability has huge scores, and the outer product alone would take it for well estimated.
    """
    plan, is_empty = solution.design, solution.expected.answers.sum(axis=1) < EMPTY
    if not is_empty[: plan.n_latent_groups].any():
        return covariance
    extra = np.zeros(len(covariance))
    for curve, cells, parameters in plan.item_blocks:
        if curve.link == FREE:
            extra[parameters] = 2 * UNINFORMED * is_empty[cells]
    return covariance + np.diag(extra)


def _gather(values: Sequence[np.ndarray], covariances: Covariances, places: Sequence[np.ndarray]) -> Estimates:
    """Pick from each solution the places (items, its groups, n). Different solutions are independent."""
    picked = np.concatenate([value[place] for value, place in zip(values, places, strict=True)], axis=1)
    joint, first = np.zeros((len(picked), picked[0].size, picked[0].size)), 0
    for covariance, place in zip(covariances, places, strict=True):
        flat = place.reshape(len(place), -1)
        last = first + flat.shape[1]
        joint[:, first:last, first:last] = covariance[flat[:, :, None], flat[:, None, :]]
        first = last
    return Estimates(picked, joint)
