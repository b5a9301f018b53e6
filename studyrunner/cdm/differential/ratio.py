"""The likelihood-ratio test, from fits to all groups together."""

import numpy as np
from scipy.special import chdtrc

from studyrunner.cdm.differential import wald
from studyrunner.cdm.differential.fits import EMPTY, GroupFits
from studyrunner.cdm.differential.outcome import Outcome, chi_square
from studyrunner.cdm.differential.sample import MOST_CLIMBS, Sample
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.starts import SAME_MAXIMUM

SUSPECT = 0.1  # a higher maximum of the nested model only raises a p-value, so further starts go to those under this


def compare(sample: Sample) -> Outcome:
    """What the likelihood loses when the groups must share one item's parameters as well as the anchors'.

    The other items stay free in both fits, so that their DIF does not leak into the test of this one. A nested fit
    that beats the larger shows that the larger is short of its maximum, and the tests begin again from a better one.
    """
    free = sample.fits
    statistic, df, higher = _tests(sample, free)
    for _ in range(MOST_CLIMBS):
        if higher is None:
            break
        free = sample.fits_from(higher)
        statistic, df, higher = _tests(sample, free)
    return wald.with_effects(
        chi_square(statistic, df * sample.is_maximum(free, higher)), free, free.ends(free.complete)
    )


def _tests(sample: Sample, free: GroupFits) -> tuple[np.ndarray, np.ndarray, Solution | None]:
    """Each item's statistic and df, and the best nested fit if it beats `free`."""
    n_items = len(sample.data.items)
    statistic, df, higher, height = np.zeros(n_items), np.zeros(n_items, int), None, free.loglik + SAME_MAXIMUM
    for item in np.flatnonzero(sample.tested & free.converged):
        plan = sample.joint_design(sample.tested & (np.arange(n_items) != item))
        filled = (free.persons(np.array([item]), len(plan.item_functions[item].mastered))[0] > EMPTY).astype(int)
        most = free.n_parameters[0, item]
        df[item] = np.minimum(filled.sum(axis=1), most).sum() - min(filled.any(axis=0).sum(), most)
        shared = sample.best(plan, free, starts=1)
        if chdtrc(df[item], 2 * max(free.loglik - shared.loglik, 0)) < SUSPECT:
            shared = sample.best(plan, GroupFits([shared], free.constant))
        statistic[item] = 2 * (free.loglik - shared.loglik)
        df[item] *= sample.is_maximum(GroupFits([shared]))
        if shared.loglik > height:
            higher, height = shared, shared.loglik
    return statistic, df, higher
