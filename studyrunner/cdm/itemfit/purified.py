"""The default test of item fit: each item is judged in a model where the others that stand out are freed."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.itemfit.bootstrap import stone_p_values
from studyrunner.cdm.itemfit.purification import best_alternative, purify
from studyrunner.cdm.itemfit.size import misfit_class, misfit_size
from studyrunner.cdm.itemfit.statistics import mad, power_divergence, pseudo_counts, rmsea
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.results import ALPHA, Columns, holm
from studyrunner.phrases import listed

PURIFIED = "em_purified"

UNIT = 2.0**-36  # squared RMSEAs are summed in whole units, so that the order of threads cannot change the sum


@dataclass(frozen=True)
class PurifiedTests:
    columns: Columns
    solutions: list[Solution]  # for each item, the fit that judges it: it is as given there, and others are freed
    notes: list[str]
    failed_refits: int
    converged: bool


def purified_tests(
    fit: Fit, resamples: int, rng: np.random.Generator, workers: int | None, progress: Progress | None
) -> PurifiedTests:
    """Likelihood-ratio tests of the freed items, Stone's bootstrap of Q1 for the others, and each misfit's size."""
    purified, ratio_tests = purify(fit.solution)
    if purified is not fit.solution:  # the search's tolerance is too rough for Q1
        purified = estimate(purified.design, purified.responses, patterns=purified.patterns, start=purified.parameters)
    items, q1 = len(fit.data.items), power_divergence(1.0)
    squares = np.zeros(items, dtype=np.int64)

    def add_squares(refit: Solution) -> None:
        squares[:] += (rmsea(*pseudo_counts(refit)) ** 2 / UNIT).astype(np.int64)

    (p_value,), failed = stone_p_values(purified, [q1], resamples, rng, workers, progress, add_squares)
    statistic, rms_gap, mean_gap = (measure(*pseudo_counts(purified)) for measure in (q1, rmsea, mad))
    df, solutions = np.full(items, np.nan), [purified] * items
    for test in ratio_tests:
        item, counts = test.item, pseudo_counts(test.restricted)
        statistic[item], df[item], p_value[item] = test.statistic, test.df, test.p_value
        rms_gap[item], mean_gap[item], solutions[item] = rmsea(*counts)[item], mad(*counts)[item], test.restricted

    sizes, classes = np.full(items, np.nan), np.full(items, None)
    chance_squares, tests = squares * UNIT / max(resamples - failed, 1), {test.item: test for test in ratio_tests}
    for item in np.flatnonzero(holm(p_value) < ALPHA).tolist():
        best = tests.get(item) or best_alternative(purified, item)
        left = rmsea(*pseudo_counts(best.freed if best else purified))[item]
        sizes[item] = misfit_size(best, left, chance_squares[item])
        classes[item] = misfit_class(sizes[item])

    columns = {
        "statistic": statistic,
        "df": df,
        "p_value": p_value,
        "misfit_class": classes,
        "misfit_size": sizes,
        "rmsea": rms_gap,
        "mad": mean_gap,
    }
    notes = _notes([fit.data.items[test.item] for test in ratio_tests], items, resamples, failed)
    if purified is not fit.solution and not purified.converged:
        notes.append(f"EM had not converged with the items freed, so the tests of {PURIFIED} are rough.")
    return PurifiedTests(columns, solutions, notes, failed, purified.converged)


def _notes(freed: list[str], items: int, resamples: int, failed: int) -> list[str]:
    notes = []
    if freed:
        notes.append(
            f"So as not to distort the other items' tests, {PURIFIED} freed {listed(freed)}. "
            "A freed item's statistic is a likelihood ratio, with its df. The others' is Q1."
        )
    if failed:
        notes.append(f"{failed:,} of {resamples:,} refits did not converge, and are left out of {PURIFIED}'s p-values.")
    if (items - len(freed)) / (resamples - failed + 1) >= ALPHA:
        notes.append(f"With so few resamples {PURIFIED} can flag only the items that it frees. Ask for {40 * items:,}.")
    return notes
