"""Stone's parametric bootstrap, with a refit of every resample."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.bootstrap import resample
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.itemfit.statistics import Statistic, pseudo_counts
from studyrunner.cdm.parallel import Progress

REFIT_STEPS = 1000


def stone_p_values(
    solution: Solution,
    statistics: Sequence[Statistic],
    resamples: int,
    rng: np.random.Generator,
    workers: int | None = None,
    progress: Progress | None = None,
    observe: Callable[[Solution], object] | None = None,
) -> tuple[np.ndarray, int]:
    """p-values (statistics, items), and the refits that failed to converge and are left out of them.

    `observe` is called with each refit that converged, one call at a time but in no fixed order.
    """

    def measure(fitted: Solution) -> np.ndarray:
        return np.array([statistic(*pseudo_counts(fitted)) for statistic in statistics])

    bar = measure(solution) - 1e-9
    exceeded, used, lock = np.zeros(bar.shape, dtype=np.intp), 0, threading.Lock()

    def use(_: int, responses: np.ndarray) -> None:
        nonlocal exceeded, used
        refit = estimate(
            solution.design,
            responses,
            start=solution.parameters,
            tolerance=tolerances.ROUGH,
            max_iterations=REFIT_STEPS,
        )
        if refit.converged:
            beyond = measure(refit) >= bar
            with lock:
                exceeded, used = exceeded + beyond, used + 1
                if observe:
                    observe(refit)

    resample(solution, use, resamples, rng, posterior=True, workers=workers, progress=progress)
    return (exceeded + 1) / (used + 1 if used else np.nan), resamples - used
