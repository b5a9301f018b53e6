"""Refits under replicate weights, which show how a residual varies between samples once parameters are estimated."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.survey import Survey

# More clusters or persons than this are dropped several at a time. Student's t is then within 1% of the normal at 0.05.
MOST_GROUPS = 200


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
    ) -> Iterator[tuple[np.ndarray, Solution]]:
        """Each replicate's weights, and the same model fitted with them."""
        design, patterns, start = solution.design, solution.patterns, solution.parameters
        for done, weights in enumerate(self.weights(), 1):
            reweighted = patterns._replace(weight=np.bincount(patterns.pattern, weights))
            yield weights, estimate(design, solution.responses, patterns=reweighted, start=start, tolerance=tolerance)
            if progress:
                progress(done, self.size)
