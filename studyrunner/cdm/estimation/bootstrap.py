"""Data sets drawn again from a fitted model, with the same cells missing."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from studyrunner.cdm._kernels.draws import draw_classes, mixed, respond
from studyrunner.cdm._kernels.patterns import pack
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.posteriors import loaded
from studyrunner.cdm.parallel import Progress, cores, drive
from studyrunner.cdm.simulation.responses import by_class
from studyrunner.errors import UserError

MAX_RESAMPLES = 10**7


def check_resamples(resamples: int, least: int = 1) -> None:
    if not least <= resamples <= MAX_RESAMPLES:
        raise UserError(f"The number of resamples must be between {least} and {MAX_RESAMPLES:,}.")


def resample(
    solution: Solution,
    use: Callable[[int, np.ndarray], object],
    resamples: int,
    rng: np.random.Generator,
    *,
    posterior: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Call `use` with each resample's number and responses, which are overwritten afterwards.

    Classes are drawn from the population, or from each person's `posterior`. A resample's seeds depend only on its
    number, so threads can take them in any order.
    """
    success, prior = solution.success[0], solution.expected.prior[0]
    evidence = solution.responses if posterior else np.full((len(solution.responses), 1), -1, dtype=np.int8)
    persons, table = pack(evidence, len(prior), merge=False), by_class(success)
    key, numbers = int(rng.integers(2**63)), itertools.count()

    def run() -> Iterator[int]:
        work, responses = loaded(persons, success, prior), solution.responses.copy()
        classes = np.empty(len(responses), dtype=np.intp)
        while (number := next(numbers)) < resamples:
            draw_classes(mixed(key, 2 * number), persons, work, classes)
            respond(mixed(key, 2 * number + 1), table, classes, responses)
            use(number, responses)
            yield 1

    drive([run() for _ in range(min(workers or cores(), resamples))], resamples, workers, progress)
