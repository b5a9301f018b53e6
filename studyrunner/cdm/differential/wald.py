"""Wald tests of the difference between groups in an item's parameters."""

from dataclasses import replace

import numpy as np

from studyrunner.cdm.differential.fits import Covariances, Estimates, GroupFits
from studyrunner.cdm.differential.outcome import Outcome, chi_square, homogeneity, largest


def compare(fits: GroupFits, covariances: Covariances) -> Outcome:
    """All of an item's parameters at once, with their number of df for each focal group that informs them."""
    sizes, ends = fits.n_parameters[0], fits.ends(covariances)
    statistic, df = np.empty(len(sizes)), np.empty(len(sizes), int)
    for size in set(sizes.tolist()):
        items = sizes == size
        found = ends if size == 2 and items.all() else fits.parameters(covariances, items, size)
        statistic[items], df[items] = homogeneity(found.values, found.covariance, found.known)
    return with_effects(chi_square(statistic, df * fits.converged), fits, ends)


def with_effects(outcome: Outcome, fits: GroupFits, ends: Estimates) -> Outcome:
    """Add the focal group's guess and slip less the reference group's, for the items that were tested."""
    values = np.where(ends.known & (outcome.df > 0)[:, None, None], ends.values, np.nan).T  # (2, groups, items)
    guess, success = values[:, 1:] - values[:, :1]
    effects = {"delta_guess": largest(guess), "delta_slip": -largest(success)}
    return replace(outcome, effects=effects, fits=fits, ends=ends)
