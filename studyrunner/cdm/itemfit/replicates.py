"""Estimates under replicate weights, which show how a residual varies between samples once parameters are estimated."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.influence import Linearisation
from studyrunner.cdm.estimation.information import probability_derivatives, structure_scores
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.survey import Survey

# More clusters or persons than this are dropped several at a time. Student's t is then within 1% of the normal at 0.05.
MOST_GROUPS = 200
MOST_INFLUENCES = 2**24  # that are held at once: 128 MiB. It changes no result
MOST_PARAMETERS = 1500  # inverting the information takes their cube in time, so past this refits are quicker
STEP = 1e-6  # of a forward difference, whose error is then about a millionth

OfModel = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of success (latent groups,) and class probabilities


class Replicates(NamedTuple):
    """A statistic's variance is `factor` × Σᵣ (its change under replicate r)², on `df` degrees of freedom."""

    weight: np.ndarray  # (persons,): of the whole sample
    weights: Callable[[], Iterator[np.ndarray]]  # each replicate's
    size: int
    factor: float
    df: int

    @classmethod
    def of(cls, survey: Survey | None, persons: int) -> "Replicates":
        """The survey's own replicates, or else a jackknife that drops one group of clusters or of persons at a time.

        The weights of those who stay are not scaled up, so a statistic should not depend on their total.
        """
        if survey and survey.n_replicates:
            return cls(survey.weight, survey.replicate_weights, survey.n_replicates, survey.variance_factor, survey.df)
        weight, unit = survey.weight if survey else np.ones(persons), np.arange(persons)
        if survey and survey.cluster is not None:
            unit = np.unique(survey.cluster, return_inverse=True)[1]
        size = min(int(unit.max()) + 1, MOST_GROUPS)
        # The groups are random, since a file may be sorted, and the same on every call.
        group = np.random.default_rng(0).permutation(unit.max() + 1)[unit] % size
        return cls(weight, lambda: (weight * (group != r) for r in range(size)), size, (size - 1) / size, size - 1)

    def refits(
        self, solution: Solution, progress: Progress | None = None, tolerance: float = tolerances.FINAL
    ) -> Iterator[Solution]:
        """The same model, fitted with each replicate's weights."""
        design, patterns, start = solution.design, solution.patterns, solution.parameters
        for done, weights in enumerate(self.weights(), 1):
            reweighted = patterns._replace(weight=np.bincount(patterns.pattern, weights))
            yield estimate(design, solution.responses, patterns=reweighted, start=start, tolerance=tolerance)
            if progress:
                progress(done, self.size)

    def changes(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each replicate, the persons whose weights it changes, and by how much."""
        for weights in self.weights():
            rows = np.flatnonzero(weights != self.weight)
            yield rows, weights[rows] - self.weight[rows]

    def effects(self, solution: Solution, statistic: OfModel, progress: Progress | None = None) -> Iterator[np.ndarray]:
        """How much each replicate changes a smooth function of the model, to first order unless the model is large."""
        value, moving = statistic(solution.probabilities, solution.prior[0]), _moving_parameters(solution)
        if len(moving) > MOST_PARAMETERS:
            for refit in self.refits(solution, progress, tolerances.STATISTIC):
                yield statistic(refit.probabilities, refit.prior[0]) - value
            return
        for done, (probabilities, prior) in enumerate(zip(*self._newton_steps(solution, moving), strict=True), 1):
            yield (
                statistic(solution.probabilities + STEP * probabilities, solution.prior[0] + STEP * prior) - value
            ) / STEP
            if progress:
                progress(done, self.size)

    def _newton_steps(self, solution: Solution, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The changes in success (replicates, latent groups) and in the classes' probabilities (replicates, classes).

        The parameters change by Σᵢ (the change in wᵢ) uᵢ, where u is the influence. The information in u is scaled to
        the replicate's total weight.
        """
        linear, size, total = Linearisation(solution), solution.design.n_item_parameters, self.weight.sum()
        steps = np.zeros((self.size, len(solution.parameters)))
        for block in np.array_split(moving, 1 + len(moving) * max(len(self.weight), steps.shape[1]) // MOST_INFLUENCES):
            influence = linear.influence(1.0 * (block[:, None] == np.arange(steps.shape[1])))
            for step, (rows, change) in zip(steps, self.changes(), strict=True):
                step[block] = change @ influence[rows] / (1 + change.sum() / total)
        of_items, of_prior = steps[:, :size] @ probability_derivatives(solution).T, steps[:, size:]
        if solution.design.prior_model:
            return of_items, solution.prior * (of_prior @ structure_scores(solution).T)
        return of_items, 2 * np.sqrt(solution.prior) * of_prior


def _moving_parameters(solution: Solution) -> np.ndarray:
    """The places of all parameters but those of empty classes, which a small change of the weights leaves empty."""
    is_moving = np.ones(len(solution.parameters), bool)
    if not solution.design.prior_model:
        is_moving[solution.design.n_item_parameters :] = solution.expected.persons[0] > EMPTY
    return np.flatnonzero(is_moving)
