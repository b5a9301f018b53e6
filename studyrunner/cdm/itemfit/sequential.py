"""The default's bootstrap of Q1, which shares resamples between the items and stops when every flag is settled.

An item's own B resamples give no p-value under 1 / (B + 1), so Holm's adjustment for J items would need dozens of
resamples an item. But the cube root of a sum of squares is nearly normal (Wilson and Hilferty, 1931), so once it is
standardised it has about the same distribution for every item. B resamples then give B × J values of that
distribution, and the share t of them that reach an item's value resolves the level α / J whatever J is.

Items' tails are not quite alike, so t is only a first estimate, which the item's own b exceedances correct:

    p = (a + b + 1) / (a / t + B + 1).

That is the plain p-value (b + 1) / (B + 1), had there been a / t more resamples with a exceedances among them. It
tends to the plain one as B grows.

The distribution of Q1 has a limit as the persons grow in number. So the resamples of a large sample need only some of
its persons, as in the m out of n bootstrap, and their time does not grow with the sample.
"""

import numpy as np

from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.itemfit.bootstrap import TIE, Bootstrap, Resampled, pseudo_counts
from studyrunner.cdm.itemfit.statistics import STATISTICS, rmsea
from studyrunner.cdm.results import ALPHA, holm

# The resamples after which the flags are looked at. At the first, a p-value near 0.05 is known to about a third of
# itself, as in the sequential test of Besag and Clifford (1991) with ten exceedances.
STAGES = 100, 150, 200, 300, 400
# A flag is settled if its adjusted p-value is this factor away from the level at the first stage, which is a little
# more than its Monte Carlo error. The factor's logarithm shrinks with the root of the resamples.
SETTLED = 3.0
# The a above. It says that an item's tail is that of all items to within about 1 / √a of itself, as 10,000 refits
# show of simulated and real tests. docs/findings/item_fit_worlds.md has the error rates at these three values.
SHARED_EXCEEDANCES = 3
LEAST_Q1 = 0.01  # an item with a parameter for each class has less, which is only the error at which EM stopped
# The answers to each item that a resample keeps at the least: in all, and for each class. With 5,000 of 20,000 persons,
# the cube root of Q1 is higher by up to 0.06 of its standard deviation, and that is up to 3% larger, if items are weak.
ENOUGH_ANSWERS, ENOUGH_ANSWERS_A_CLASS = 5000, 100


def sequential_test(solution: Solution, bootstrap: Bootstrap, known: dict[int, float]) -> Resampled:
    """Test each item's Q1. The `known` p-values of some items take the place of theirs in Holm's adjustment."""
    q1, rng, done = STATISTICS["q1"], np.random.default_rng(bootstrap.seed), 0
    observed, part = q1(*pseudo_counts(solution)), _enough_persons(solution, rng)
    values = np.full((STAGES[-1], 2, len(observed)), np.nan)  # Q1 and RMSEA², by the resample's number

    def keep(number: int, refit: Solution) -> None:
        values[number] = q1(*pseudo_counts(refit)), rmsea(*pseudo_counts(refit)) ** 2

    for stage in STAGES:
        bootstrap.refit(part, keep, range(done, stage), rng)
        done, converged = stage, values[~np.isnan(values[:, 0, 0])]
        p_values = pooled_p_values(observed, converged[:, 0])
        p_values[list(known)] = list(known.values())
        distance = np.abs(np.log(holm(p_values).clip(1e-300) / ALPHA))
        is_open = np.delete(distance, list(known)) < np.log(SETTLED) * np.sqrt(STAGES[0] / max(len(converged), 1))
        if not is_open.any():
            break
    chance = converged[:, 1].sum(axis=0) / max(len(converged), 1) * len(part.responses) / len(solution.responses)
    return Resampled(p_values[None], chance, done, done - len(converged))


def _enough_persons(solution: Solution, rng: np.random.Generator) -> Solution:
    """The same estimates, with a random part of the persons if that gives every item enough answers."""
    persons, least = len(solution.responses), solution.counts[0].sum(axis=(1, 2)).min()
    enough = max(ENOUGH_ANSWERS, ENOUGH_ANSWERS_A_CLASS * solution.design.classes)
    if round(least) <= enough:
        return solution
    rows = rng.choice(persons, round(persons * enough / least), replace=False)
    return estimate(solution.design, solution.responses[rows], start=solution.parameters, max_iterations=1)


def pooled_p_values(observed: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """(items,): the p above, for the `observed` Q1 (items,) and its values in the resamples, (resamples, items)."""
    count = len(resampled)
    if count < 3:
        return np.full(len(observed), np.nan)
    roots = np.cbrt(resampled)
    mean, deviation = roots.mean(axis=0), roots.std(axis=0, ddof=1) + 1e-12
    # The data had no part in that mean and deviation, so each resample is standardised by the others alone too.
    z = ((roots - mean) / deviation)[:, resampled.mean(axis=0) > LEAST_Q1] * count / (count - 1)
    pool = np.sort(z / np.sqrt(((count - 1) * (1 - z**2 / count) / (count - 2)).clip(1e-12)), axis=None)
    reached = len(pool) - np.searchsorted(pool, (np.cbrt(observed) - mean) / deviation)
    tail = np.where(observed > LEAST_Q1, (reached + 1) / (len(pool) + 1), 1)
    exceeded = np.count_nonzero(resampled >= observed - TIE, axis=0)
    return (SHARED_EXCEEDANCES + exceeded + 1) / (SHARED_EXCEEDANCES / tail + count + 1)
