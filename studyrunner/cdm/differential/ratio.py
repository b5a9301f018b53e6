"""The likelihood-ratio test, from fits to all groups together."""

import numpy as np

from studyrunner.cdm.differential import wald
from studyrunner.cdm.differential.outcome import Outcome, chi_square
from studyrunner.cdm.differential.sample import Sample

EMPTY = 0.5  # of a person: a cell with less gives no degree of freedom


def compare(sample: Sample) -> Outcome:
    """What the likelihood loses when the groups must share one item's parameters as well as the anchors'.

    The other items stay free in both fits, so that their DIF does not leak into the test of this one.
    """
    free = sample.fits
    n_items = len(sample.data.items)
    loglik = sum(solution.loglik for solution in free.solutions)
    statistic, df = np.zeros(n_items), np.zeros(n_items, int)
    for item in np.flatnonzero(sample.tested):
        plan = sample.joint_design(sample.tested & (np.arange(n_items) != item))
        shared = sample.refit(plan, free)
        statistic[item] = 2 * (loglik - shared.loglik)
        filled = (free.persons(np.array([item]), len(plan.item_curves[item].patterns))[0] > EMPTY).astype(int)
        most = free.n_parameters[0, item]
        df[item] = np.minimum(filled.sum(axis=1), most).sum() - min(filled.any(axis=0).sum(), most)
    return wald.with_effects(chi_square(statistic, df), free, free.ends(free.complete))
