"""The default test of item fit, and the size of a misfit. Each item is judged with the other misfitting ones freed."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.starts import start_like
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.itemfit.bootstrap import RESAMPLES_AN_ITEM, Bootstrap, pseudo_counts
from studyrunner.cdm.itemfit.purification import RatioTest, Setting, best_alternatives, purify
from studyrunner.cdm.itemfit.rao_scott import rao_scott
from studyrunner.cdm.itemfit.sequential import sequential_test
from studyrunner.cdm.itemfit.statistics import Statistic, mad, rmsea
from studyrunner.cdm.results import ALPHA, Columns, holm
from studyrunner.phrases import joined, listed

PURIFIED = "em_purified"

# The size from which each class begins. An item with an RMSEA above 0.10 is commonly said to fit poorly (Oliveri and
# von Davier, 2011, as cited by Wang and others, 2015), and the size is what RMSEA would be if profiles were known.
# Under half of that, the model's success rates are typically off by less than five points.
MISFIT_CLASSES = {"negligible": 0.0, "moderate": 0.05, "large": 0.10}


class PurifiedTests(NamedTuple):
    methods: dict[str, Columns]
    solutions: list[Solution]  # for each item, the fit that judges it: it is as given there, and others are freed
    notes: list[str]
    failed_refits: int
    converged: bool

    @property
    def columns(self) -> Columns:
        """Those that a summary goes by: `em_purified`'s if it was run, and otherwise the first method's."""
        return self.methods.get(PURIFIED) or next(iter(self.methods.values()))


def purified_tests(fit: Fit, statistics: Mapping[str, Statistic], bootstrap: Bootstrap) -> PurifiedTests:
    """Likelihood-ratio tests of the freed items, the bootstrap of each statistic for the others, and misfits' sizes.

    Under a survey's design the only statistic is Q1, and Rao and Scott's test takes the place of the bootstrap.
    Otherwise Q1 alone gets the sequential bootstrap, unless a number of resamples was asked for. Nothing is known of
    the tail of a user's statistic, so that always gets the plain one.
    """
    setting = Setting(survey := fit.data.survey, fit.data.levels)
    purified, tests = purify(fit.solution, setting)
    if purified is not fit.solution:  # the search's tolerance is too rough for a statistic
        purified = estimate(purified.design, purified.responses, patterns=purified.patterns, start=purified.parameters)
    items, is_sequential = len(fit.data.items), bootstrap.resamples is None and list(statistics) == [PURIFIED]
    if survey:
        by_design = rao_scott(purified, survey, bootstrap.progress)
        p_values, chance, resamples, failed = by_design.p_values[None], by_design.chance, 0, 0
    elif is_sequential:
        known = {item: test.p_value for item, test in tests.items()}
        p_values, chance, resamples, failed = sequential_test(purified, bootstrap, known)
    else:
        p_values, chance, resamples, failed = bootstrap.test(purified, statistics.values(), with_chance=True)
    # (statistics + 2, items): the last two rows are RMSEA and MAD, which every method shows.
    values = np.array([statistic(*pseudo_counts(purified)) for statistic in (*statistics.values(), rmsea, mad)])
    df, solutions = np.full(items, np.nan), [purified] * items
    for item, test in tests.items():
        values[:-2, item], df[item], p_values[:, item] = test.statistic, test.df, test.p_value
        values[-2:, item] = [statistic(*pseudo_counts(test.restricted))[item] for statistic in (rmsea, mad)]
        solutions[item] = test.restricted

    is_flagged = np.array([holm(row) < ALPHA for row in p_values])
    sizes, classes = np.full(items, np.nan), np.full(items, None)
    flagged = np.flatnonzero(is_flagged.any(axis=0)).tolist()
    best = best_alternatives(purified, [item for item in flagged if item not in tests], setting) | tests
    for item in flagged:
        sizes[item] = _misfit_size(purified, item, best[item], chance[item])
        classes[item] = [name for name, least in MISFIT_CLASSES.items() if sizes[item] >= least][-1]

    methods = {}
    for name, own, p_value, shown in zip(statistics, values[:-2], p_values, is_flagged, strict=True):
        size = {"misfit_class": np.where(shown, classes, np.array(None)), "misfit_size": np.where(shown, sizes, np.nan)}
        methods[name] = {"statistic": own, "df": df, "p_value": p_value, **size, "rmsea": values[-2], "mad": values[-1]}
    names, notes = joined(statistics), by_design.notes if survey else []
    if tests:
        notes.append(
            f"So as not to distort the other items' tests, {names} freed {listed(fit.data.items[j] for j in tests)}. "
            "A freed item's statistic is a likelihood ratio, with its df. "
            + ("The others' is Q1." if names == PURIFIED else "The others' is the method's own.")
        )
    if failed:
        notes.append(f"{failed:,} of {resamples:,} refits did not converge, and are left out of {names}'s p-values.")
    if not (survey or is_sequential) and (items - len(tests)) / (resamples - failed + 1) >= ALPHA:
        cure = f"Leave their number out, or ask for {RESAMPLES_AN_ITEM * items:,}."
        notes.append(f"With so few resamples {names} can flag only the items that it frees. {cure}")
    if purified is not fit.solution and not purified.converged:
        notes.append(f"EM had not converged with the items freed, so the tests of {names} are rough.")
    return PurifiedTests(methods, solutions, notes, failed, purified.converged)


def _misfit_size(purified: Solution, item: int, test: RatioTest | None, chance: float) -> float:
    """The root mean square gap between an item's true success and the nearest that its given model allows.

    `test` is of the item as given against the item freed, or None if no alternative is expected to gain enough.
    `chance` is the mean of RMSEA² for an item that fits.

    RMSEA itself is too small where items discriminate weakly, as pseudo-counts then lean on the model under test, and
    too large where classes hold few persons. So the gap is taken between two models:

        size² = Σ_c π_c (F_c − P_c)² max(1 − df / LR, 0) + max(RMSEA² − chance, 0)

    Here π_c and F_c are a profile's probability and success in the freed fit, and P_c is the given model fitted to
    those. The factor takes out chance, which accounts for df of the likelihood ratio LR on average. The RMSEA is
    that of the freed fit, so the second term is the misfit that freeing leaves.
    """
    freed = test.freed if test else purified
    square = max(rmsea(*pseudo_counts(freed))[item] ** 2 - chance, 0.0)
    if test and test.statistic > test.df:
        given = test.restricted.design
        start = start_like(given, [freed])
        nearest = estimate(given, freed.responses, patterns=freed.patterns, start=start, max_iterations=1)
        gaps = freed.success[0, item, freed.design.class_of] - nearest.success[0, item, given.class_of]
        square += np.dot(freed.profile_probabilities[0], gaps**2) * (1 - test.df / test.statistic)
    return math.sqrt(square)
