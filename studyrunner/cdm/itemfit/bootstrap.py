"""Stone's (2000) pseudo-counts, and his parametric bootstrap of a statistic, with a refit of every resample."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.bootstrap import resample
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.itemfit.statistics import Statistic
from studyrunner.cdm.parallel import Progress

# Holm's adjustment multiplies the smallest p-value, 1 / (B + 1), by the number of items. This lets it reach 0.025.
RESAMPLES_AN_ITEM = 40
REFIT_ITERATIONS = 1000  # a limit on the time of one resample. No refit reached it in docs/findings/item_fit.md
TIE = 1e-9  # statistics that differ by no more are equal but for rounding


def pseudo_counts(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """A statistic's two arguments, with Stone's (2000) pseudo-counts.

    Each person is spread over the classes by the posterior: the count of the answer x to item j in class c is
    Σ_i P(c | x_i) [x_ij = x].
    """
    return solution.expected.counts[0], solution.success[0]


class Bootstrap(NamedTuple):
    """The settings of `item_fit`'s resampling."""

    resamples: int
    seed: int
    workers: int | None
    progress: Progress | None

    def p_values(
        self, solution: Solution, statistics: Iterable[Statistic], observe: Callable[[Solution], object] | None = None
    ) -> tuple[np.ndarray, int]:
        """p-values (statistics, items), and the number of refits that did not converge and are left out of them.

        A resample draws each person's class from the posterior, and then the answers. If b of B refits give a
        statistic no smaller than the data's, p = (b + 1) / (B + 1). `observe` is called with each refit that
        converged, one call at a time but in no fixed order.
        """

        def values(fitted: Solution) -> np.ndarray:
            return np.array([statistic(*pseudo_counts(fitted)) for statistic in statistics])

        observed, design, start = values(solution), solution.design, solution.parameters
        exceeded, used, lock = np.zeros(observed.shape, dtype=np.intp), 0, threading.Lock()

        def analyse(_: int, responses: np.ndarray) -> None:
            nonlocal exceeded, used
            fit = estimate(design, responses, start=start, tolerance=tolerances.ROUGH, max_iterations=REFIT_ITERATIONS)
            if fit.converged:
                exceeds = values(fit) >= observed - TIE
                with lock:
                    exceeded, used = exceeded + exceeds, used + 1
                    if observe:
                        observe(fit)

        rng = np.random.default_rng(self.seed)
        resample(solution, analyse, self.resamples, rng, posterior=True, workers=self.workers, progress=self.progress)
        return (exceeded + 1) / (used + 1 if used else np.nan), self.resamples - used
