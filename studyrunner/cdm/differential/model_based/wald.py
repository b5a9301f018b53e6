"""Wald's test that an item's parameters δ are the same in all groups (Hou, de la Torre and Nandakumar, 2014).

For a reference group R and a focal group F that are fitted separately,

    W = (δ_F − δ_R)' (V_F + V_R)⁻¹ (δ_F − δ_R)

is χ² with as many df as the item has parameters. Each further focal group adds as many again.
"""

from dataclasses import replace

import numpy as np

from studyrunner.cdm.differential.model_based.fits import free_fits
from studyrunner.cdm.differential.outcome import Estimates, Outcome, chi_square, largest
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.estimation.information import complete_covariance, itemwise_covariance


def compare(sample: Sample, *, itemwise: bool = False) -> Outcome:
    """V is from the information on all item parameters and profile probabilities, or `itemwise` from the item's block.

    The item-wise V is too small, so that test flags too much.
    """
    fits = free_fits(sample)
    covariances = fits.covariances(itemwise_covariance if itemwise else complete_covariance, sample.notes)
    sizes, guess_slip = fits.n_parameters, fits.guess_slip(covariances)
    statistic, df = np.empty(len(sizes)), np.empty(len(sizes), int)
    for size in set(sizes.tolist()):
        items = sizes == size
        estimates = guess_slip if size == 2 and items.all() else fits.parameters(covariances, items, size)
        statistic[items], df[items] = estimates.homogeneity()
    return with_effects(chi_square(statistic, df * fits.converged), guess_slip)


def with_effects(outcome: Outcome, guess_slip: Estimates) -> Outcome:
    """Add the focal group's guess and slip less the reference group's, for the items that were tested."""
    values = np.where(guess_slip.known & (outcome.df > 0)[:, None, None], guess_slip.values, np.nan).T
    guess, success = values[:, 1:] - values[:, :1]  # each (focal groups, items)
    effects = {"delta_guess": largest(guess), "delta_slip": -largest(success)}
    return replace(outcome, effects=effects, guess_slip=guess_slip)
