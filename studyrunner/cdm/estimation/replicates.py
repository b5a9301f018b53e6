"""A model fitted again under each replicate's weights, as the jackknife and balanced repeated replication ask."""

from collections.abc import Callable, Iterator

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.parallel import run_jobs
from studyrunner.cdm.survey import Survey

LEAST_WEIGHT = 1e-12  # of a pattern, so that a group which a replicate drops whole still has a likelihood


def refit_replicates(solution: Solution, survey: Survey, analyse: Callable[[int, Solution], object]) -> None:
    """Call `analyse` with each replicate's number and fit. The `survey` is in the order of `solution.responses`.

    Each fit starts from the full sample's, so that it stays at the same maximum and keeps the attributes' labels.
    """
    patterns = solution.patterns

    def refit(number: int, weight: np.ndarray) -> Iterator[int]:
        found = estimate(
            solution.design,
            solution.responses,
            patterns=patterns._replace(weight=weight),
            start=solution.parameters,
            tolerance=tolerances.FINAL,
        )
        analyse(number, found)
        yield 1

    totals = (np.bincount(patterns.pattern, weights).clip(LEAST_WEIGHT) for weights in survey.replicate_weights())
    run_jobs((refit(*each) for each in enumerate(totals)), survey.n_replicates, None, None)
