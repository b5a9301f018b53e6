"""Stone's parametric bootstrap, with a refit of every resample."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from studyrunner.cdm.compiled.draws import draw_classes, mixed, respond
from studyrunner.cdm.compiled.patterns import pack
from studyrunner.cdm.estimation import Solution, estimate, loaded
from studyrunner.cdm.itemfit.statistics import Statistic, pseudo_counts
from studyrunner.cdm.parallel import Progress, cores, drive
from studyrunner.cdm.simulation import by_class

REFIT_TOLERANCE = 0.1  # a test shows that p-values do not move when refits go further
REFIT_STEPS = 1000


def bootstrap(
    solution: Solution,
    statistics: Sequence[Statistic],
    resamples: int,
    rng: np.random.Generator,
    workers: int | None = None,
    progress: Progress | None = None,
    tolerance: float = REFIT_TOLERANCE,
) -> tuple[np.ndarray, int]:
    """p-values (statistics, items), and the refits that failed to converge and are left out of them.

    A resample's seeds depend only on its number, so threads can take them in any order.
    """
    design, success, prior = solution.design, solution.success[0], solution.expected.prior[0]
    observed = np.array([statistic(*pseudo_counts(solution)) for statistic in statistics])
    persons, table = pack(solution.responses, design.classes, merge=False), by_class(success)
    workers = min(workers or cores(), resamples)
    exceeded, failed = np.zeros((workers, *observed.shape), dtype=np.intp), [0] * workers
    key, numbers = int(rng.integers(2**63)), itertools.count()

    def run(worker: int) -> Iterator[int]:
        work, responses = loaded(persons, success, prior), solution.responses.copy()
        classes = np.empty(len(responses), dtype=np.intp)
        while (number := next(numbers)) < resamples:
            draw_classes(mixed(key, 2 * number), persons, work, classes)
            respond(mixed(key, 2 * number + 1), table, classes, responses)
            refit = estimate(design, responses, start=solution.theta, tolerance=tolerance, max_steps=REFIT_STEPS)
            if refit.converged:
                for row, statistic in enumerate(statistics):
                    exceeded[worker, row] += statistic(*pseudo_counts(refit)) >= observed[row] - 1e-9
            else:
                failed[worker] += 1
            yield 1

    drive(map(run, range(workers)), resamples, workers, progress)
    used = resamples - sum(failed)
    return (exceeded.sum(axis=0) + 1) / (used + 1 if used else np.nan), sum(failed)
