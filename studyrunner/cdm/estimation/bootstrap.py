"""The parametric bootstrap: data sets drawn again from a fitted model, with the same cells missing."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from studyrunner.cdm._kernels.draws import draw_answers, draw_classes, padded_by_class, splitmix
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import workspace_at
from studyrunner.cdm.parallel import Progress, cores, run_jobs
from studyrunner.errors import UserError

MAX_RESAMPLES = 10**7  # hours of work at the least, so more is taken for a slip of the keyboard


def check_resamples(resamples: int, least: int = 1) -> None:
    if not least <= resamples <= MAX_RESAMPLES:
        raise UserError(f"The number of resamples must be between {least} and {MAX_RESAMPLES:,}.")


def resample(
    solution: Solution,
    analyse: Callable[[int, np.ndarray], object],
    resamples: int,
    rng: np.random.Generator,
    *,
    posterior: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Call `analyse` with each resample's number and responses, which are overwritten afterwards.

    Classes are drawn from the population, or from each person's `posterior`. A resample's seeds depend only on its
    number, so threads can take them in any order.
    """
    success, prior = solution.success[0], solution.prior[0]
    evidence = solution.responses if posterior else np.full((len(solution.responses), 1), -1, dtype=np.int8)
    persons, table = pack(evidence, len(prior), merge=False), padded_by_class(success)
    key, numbers = int(rng.integers(2**63)), itertools.count()

    def run() -> Iterator[int]:
        work, responses = workspace_at(persons, success, prior), solution.responses.copy()
        classes = np.empty(len(responses), dtype=np.intp)
        while (number := next(numbers)) < resamples:
            draw_classes(splitmix(key, 2 * number), persons, work, classes)
            draw_answers(splitmix(key, 2 * number + 1), table, classes, responses)
            analyse(number, responses)
            yield 1

    run_jobs([run() for _ in range(min(workers or cores(), resamples))], resamples, workers, progress)
