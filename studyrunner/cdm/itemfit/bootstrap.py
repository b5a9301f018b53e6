"""Stone's (2000) pseudo-counts, and his parametric bootstrap of a statistic, with a refit of every resample."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.bootstrap import resample
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.itemfit.statistics import Statistic, rmsea
from studyrunner.cdm.parallel import Progress

# Holm's adjustment multiplies the smallest p-value, 1 / (B + 1), by the number of items. This lets it reach 0.025.
RESAMPLES_AN_ITEM = 40
LEAST_RESAMPLES = 1000  # a p-value near 0.05 then has a Monte Carlo error of 0.007
REFIT_ITERATIONS = 1000  # a limit on the time of one resample. No refit reached it in docs/findings/item_fit.md
TIE = 1e-9  # statistics that differ by no more are equal but for rounding
UNIT = 2.0**-36  # squared RMSEAs are summed in whole units, so that the order of threads cannot change the sum


def pseudo_counts(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """A statistic's two arguments, with Stone's (2000) pseudo-counts.

    Each person is spread over the classes by the posterior: the count of the answer x to item j in class c is
    Σ_i P(c | x_i) [x_ij = x].
    """
    return solution.counts[0], solution.success[0]


class Resampled(NamedTuple):
    """What a bootstrap found."""

    p_values: np.ndarray  # (statistics, items)
    chance: np.ndarray  # (items,): the mean of RMSEA² in the resamples, or 0 if it was not asked for
    resamples: int
    failed: int  # the refits that did not converge, and are left out


class Bootstrap(NamedTuple):
    """The settings of `item_fit`'s resampling."""

    resamples: int | None  # as the user asked
    seed: int
    workers: int | None
    progress: Progress | None

    def test(self, solution: Solution, statistics: Iterable[Statistic], *, with_chance: bool = False) -> Resampled:
        """If b of B refits give a statistic no smaller than the data's, p = (b + 1) / (B + 1)."""

        def values(fitted: Solution) -> np.ndarray:
            return np.array([statistic(*pseudo_counts(fitted)) for statistic in statistics])

        observed, items = values(solution), len(solution.design.q)
        resamples = self.resamples or max(LEAST_RESAMPLES, RESAMPLES_AN_ITEM * items)
        exceeded, squares = np.zeros(observed.shape, dtype=np.intp), np.zeros(items, dtype=np.int64)
        used, lock = 0, threading.Lock()

        def count(_: int, refit: Solution) -> None:
            nonlocal exceeded, squares, used
            exceeds = values(refit) >= observed - TIE
            square = (rmsea(*pseudo_counts(refit)) ** 2 / UNIT).astype(np.int64) if with_chance else 0
            with lock:
                exceeded, squares, used = exceeded + exceeds, squares + square, used + 1

        self.refit(solution, count, range(resamples), np.random.default_rng(self.seed))
        p_values = (exceeded + 1) / (used + 1 if used else np.nan)
        return Resampled(p_values, squares * UNIT / max(used, 1), resamples, resamples - used)

    def refit(
        self, solution: Solution, observe: Callable[[int, Solution], object], numbers: range, rng: np.random.Generator
    ) -> None:
        """Call `observe` with the number and the fit of each resample whose refit converges, from several threads.

        A resample draws each person's class from the posterior, and then the answers.
        """
        design, start = solution.design, solution.parameters

        def analyse(place: int, responses: np.ndarray) -> None:
            fit = estimate(design, responses, start=start, tolerance=tolerances.ROUGH, max_iterations=REFIT_ITERATIONS)
            if fit.converged:
                observe(numbers[place], fit)

        def advance(done: int, _: int) -> None:
            if self.progress:
                self.progress(numbers.start + done, numbers.stop)

        resample(solution, analyse, len(numbers), rng, posterior=True, workers=self.workers, progress=advance)
