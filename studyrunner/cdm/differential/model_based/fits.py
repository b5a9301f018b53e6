"""The fits of the groups, made separately or in one multiple-group model, and checked to be at their maxima."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from studyrunner.cdm.differential.model_based import long_tests
from studyrunner.cdm.differential.model_based.constant_attributes import VARIES, fix_constant_attributes, with_constant
from studyrunner.cdm.differential.model_based.long_tests import EMPTY, is_long
from studyrunner.cdm.differential.outcome import UNINFORMED, Estimates, Outcome
from studyrunner.cdm.differential.sample import Sample, once
from studyrunner.cdm.estimation import starts, tolerances
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import information, itemwise_covariance, probability_derivatives
from studyrunner.cdm.models.arrays import FREE
from studyrunner.cdm.models.design import Design
from studyrunner.errors import UserError

Covariances = Sequence[Any]  # of each solution's item parameters: arrays, which are sparse in a long test
MOST_RESTARTS = 3  # of a fit from a nested one that beats it. Each repeats every test, so then the tests are given up
JOINT_FLOATS = 2**25  # in the groups' information matrices of one fit, which then take 256 MiB
TOO_MANY_PARAMETERS = (
    "The item parameters are too many for a complete covariance, so each item's own block stands in, and the Wald "
    "tests may flag fair items. Use the default method."
)
NOT_TESTED = "so the items whose tests rest on it are not tested. Try a simpler model."


@dataclass(frozen=True)
class GroupFits:
    """The groups' item parameters side by side, however the groups were fitted."""

    solutions: Sequence[Solution]  # one for each group, or one for all
    constant: np.ndarray | None = None  # (groups, attributes): as for `with_constant`, if any attribute is

    @property
    def loglik(self) -> float:
        return sum(solution.loglik for solution in self.solutions)

    @property
    def converged(self) -> bool:
        return all(solution.converged for solution in self.solutions)

    def restarted_from(self, nested: Solution, tolerance: float) -> "GroupFits":
        """Each fit, or the one that EM reaches from a `nested` model's fit to all groups if that is better."""
        is_joint = len(self.solutions) == 1
        solutions = [
            starts.restarted(s, starts.start_like(s.design, [nested], None if is_joint else [g]), tolerance)
            for g, s in enumerate(self.solutions)
        ]
        return GroupFits(solutions, self.constant)

    @property
    def n_parameters(self) -> np.ndarray:
        """(items,): in the reference group."""
        return self.solutions[0].design.parameter_counts[0]

    def persons(self, items: np.ndarray, n: int) -> np.ndarray:
        """(items, groups, n): the expected number who answered in each latent group, of `items` that have n."""
        places = ((s, s.design.first_latent_group.T[items, :, None] + np.arange(n)) for s in self.solutions)
        return np.concatenate([s.expected.answers.sum(axis=1)[place] for s, place in places], axis=1)

    def covariances(self, estimator: Callable[..., np.ndarray], notes: list[str] | None = None) -> Covariances:
        """For each solution, what an `estimator` makes of it and of its groups' information matrices.

        A long test has no such matrices, and gets `long_tests.sparse_covariance`. That may add to `notes`.
        """
        if not is_long(self.solutions[0].design):
            return [estimator(s, *matrices) for s, matrices in zip(self.solutions, self.information, strict=True)]
        is_itemwise = estimator is itemwise_covariance
        if notes is not None and not (is_itemwise or self.has_complete_covariance):
            notes.append(TOO_MANY_PARAMETERS)
        together = self.doubtful & (not is_itemwise and self.has_complete_covariance)
        return [long_tests.sparse_covariance(solution, together) for solution in self.solutions]

    @cached_property
    def has_complete_covariance(self) -> bool:
        """False if a long test has too many doubtful items for one."""
        if not (is_long(self.solutions[0].design) and self.doubtful.any()):
            return True
        return all(long_tests.has_room(solution, self.doubtful) for solution in self.solutions)

    @cached_property
    def doubtful(self) -> np.ndarray:
        """(items,), bool: those that cannot be taken alone, which are all unless the test is long."""
        if not is_long(self.solutions[0].design):
            return np.ones(len(self.n_parameters), bool)
        return np.logical_or.reduce([long_tests.doubtful_items(solution) for solution in self.solutions])

    @cached_property
    def information(self) -> list[list[np.ndarray]]:
        return [[information(s, g) for g in range(s.design.n_groups)] for s in self.solutions]

    def parameters(self, covariances: Covariances, items: np.ndarray, n: int) -> Estimates:
        """Of `items` that have n parameters in every group."""
        places = [s.design.first_parameter.T[items, :, None] + np.arange(n) for s in self.solutions]
        informed = list(map(_informed, self.solutions, covariances))
        return _gather([s.parameters for s in self.solutions], informed, places)

    def guess_slip(self, covariances: Covariances) -> Estimates:
        """Each item's success with none of its attributes and with all: guess and 1 − slip."""
        places = [s.design.guess_slip_groups.transpose(1, 0, 2) for s in self.solutions]
        of_probabilities = list(map(_probability_covariance, self.solutions, covariances))
        return _gather([s.probabilities for s in self.solutions], of_probabilities, places)


@once
def free_fits(sample: Sample) -> GroupFits:
    """The unrestricted model: each group has its own parameters for all items but the anchors."""
    if sample.anchors is None:
        return fit_separately(sample, [sample.design] * len(sample.sizes), tolerances.WALD)
    design = sample.joint_design(sample.tested)
    if not fits_in_memory(design):
        raise UserError(
            f"With anchors, the groups' {design.n_item_parameters:,} item parameters are too many for one fit. "
            "Leave the anchors out, which model-based methods do not need, or compare fewer groups at a time."
        )
    return _checked(sample, [fit_jointly(sample, design, tolerance=tolerances.WALD)], tolerances.WALD)


def fits_in_memory(design: Design) -> bool:
    return is_long(design) or design.n_groups * design.n_item_parameters**2 <= JOINT_FLOATS


def fit_separately(sample: Sample, designs: Sequence[Design], tolerance: float) -> GroupFits:
    """Each group's best fit under its own design. Where there are several starts, the pooled fit gives one more."""
    solutions, budget = [], starts.BUDGET / len(designs)
    for design, responses in zip(designs, sample.by_group, strict=True):
        solution = starts.best_of_starts(design, responses, None, 0, tolerance=tolerance, budget=budget)[0]
        if starts.needs_several_starts(design, len(responses)):
            solution = starts.restarted(solution, starts.start_like(design, [sample.pooled]), tolerance)
        solutions.append(solution)
    return _checked(sample, solutions, tolerance)


def fit_jointly(
    sample: Sample, design: Design, like: GroupFits | None = None, *, tolerance: float, n_starts: int | None = None
) -> Solution:
    """The best fit of a `Sample.joint_design`, by default from as many starts as `fit` would take.

    `like` are fits of the same groups, which give the first start. An attribute that is constant in them stays so.
    """
    first, x = None, sample.responses
    if like:
        design = with_constant(design, like.constant)
        first = starts.start_like(design, like.solutions)
    return starts.best_of_starts(design, x, n_starts, 0, patterns=sample.patterns, first=first, tolerance=tolerance)[0]


def at_maximum(
    sample: Sample,
    fits: GroupFits,
    test: Callable[[Sample, GroupFits], tuple[Outcome, Solution | None]],
    tolerance: float,
) -> tuple[Outcome, GroupFits]:
    """The outcome of a `test` that also gives the best nested model that it fitted; and the fits that it rests on.

    A nested fit with a higher likelihood shows that `fits` are at a local maximum. EM then starts again from the
    nested fit, and the test is repeated. If that does not help, no item is tested.
    """
    for restarts_left in range(MOST_RESTARTS, -1, -1):
        outcome, nested = test(sample, fits)
        is_beaten = nested is not None and nested.loglik > fits.loglik + starts.SAME_MAXIMUM
        if not (nested and is_beaten and restarts_left):
            break
        fits = fits.restarted_from(nested, tolerance)
    if has_converged(sample, fits) and is_beaten:
        sample.notes.append(f"A fit stays short of its maximum, {NOT_TESTED}")
    return outcome if fits.converged and not is_beaten else outcome.without(True), fits


def has_converged(sample: Sample, fits: GroupFits) -> bool:
    """If not, a note says that tests are missing."""
    if not fits.converged:
        sample.notes.append(f"A fit did not converge, {NOT_TESTED}")
    return fits.converged


def _checked(sample: Sample, solutions: Sequence[Solution], tolerance: float) -> GroupFits:
    """The fits with their constant attributes fixed, and the notes that they call for."""
    solutions, constant = fix_constant_attributes(sample, solutions, tolerance)
    for g, k in np.argwhere(constant != VARIES):
        sample.notes.append(
            f"Next to nobody in the group {sample.data.groups[g]} {'lacks' if constant[g, k] else 'has'} "
            f"{sample.data.attributes[k]}. The tests of item parameters leave out those that only such persons "
            "would inform."
        )
    fits = GroupFits(solutions, constant if (constant != VARIES).any() else None)
    has_converged(sample, fits)
    return fits


def _probability_covariance(solution: Solution, covariance: Any) -> Any:
    """That of the latent groups' success probabilities, from that of the parameters, by the delta method."""
    if solution.design.has_free_probabilities:
        return _informed(solution, covariance)
    derivatives = (long_tests.sparse_derivatives if is_long(solution.design) else probability_derivatives)(solution)
    return derivatives @ covariance @ derivatives.T


def _informed(solution: Solution, covariance: Any) -> Any:
    """The covariance, with an `UNINFORMED` variance for the probability of a latent group that holds no person.

    At a bound such a probability has huge scores, and the outer product alone would take it for well estimated.
    """
    design, is_empty = solution.design, solution.expected.answers.sum(axis=1) < EMPTY
    if not is_empty[: design.n_latent_groups].any():
        return covariance
    extra = np.zeros(design.n_item_parameters)
    for function, latent_groups, parameters in design.item_blocks:
        if function.link == FREE:
            extra[parameters] = 2 * UNINFORMED * is_empty[latent_groups]
    covariance, places = covariance.copy(), np.flatnonzero(extra)
    if len(places):
        covariance[places, places] += extra[places]
    return covariance


def _gather(values: Sequence[np.ndarray], covariances: Covariances, places: Sequence[np.ndarray]) -> Estimates:
    """Pick from each solution the places (items, its groups, n). Different solutions are independent."""
    picked = np.concatenate([value[place] for value, place in zip(values, places, strict=True)], axis=1)
    joint, first = np.zeros((len(picked), picked[0].size, picked[0].size)), 0
    for covariance, place in zip(covariances, places, strict=True):
        flat = place.reshape(len(place), -1)
        last = first + flat.shape[1]
        rows = flat.repeat(last - first, axis=1).reshape(len(flat), last - first, -1)  # a sparse index has one axis
        joint[:, first:last, first:last] = covariance[rows.ravel(), rows.mT.ravel()].reshape(rows.shape)
        first = last
    return Estimates(picked, joint)
