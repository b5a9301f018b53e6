"""The likelihood-ratio test in a multiple-group model (Ma, Terzi and de la Torre, 2021).

    G² = 2 (ℓ_free − ℓ_shared),

where the groups share only the anchors' parameters in the free model, and also the studied item's in the other. The
other items are free in both, so that their DIF does not leak into the test. G² is χ², and its df are the parameters
that sharing saves, as far as some person informs them.

That takes a fit for each item. But where a long test leaves no doubt about persons' latent groups, the likelihood is a
product over items, so one fit that shares all such items gives each its own G².
"""

import numpy as np
from scipy.special import chdtrc

from studyrunner.cdm.differential.model_based.fits import (
    GroupFits,
    at_maximum,
    fit_jointly,
    free_fits,
    has_converged,
)
from studyrunner.cdm.differential.model_based.long_tests import EMPTY
from studyrunner.cdm.differential.model_based.wald import with_effects
from studyrunner.cdm.differential.outcome import Outcome, chi_square
from studyrunner.cdm.differential.sample import Sample, once
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import complete_covariance

# A higher maximum of the shared model can only raise a p-value, so only those under this are worth further starts.
MORE_STARTS_ALPHA = 0.1


@once
def compare(sample: Sample) -> Outcome:
    """If the free model's fit is improved on the way, the tests that follow get the better one."""
    outcome, sample.computed[free_fits] = at_maximum(sample, free_fits(sample), _tests, tolerances.WALD)
    return outcome


def _tests(sample: Sample, free: GroupFits) -> tuple[Outcome, Solution | None]:
    """The tests, and the best of the shared models' fits."""
    n_items = len(sample.data.items)
    tested = sample.tested & free.converged
    statistic, df, best = np.zeros(n_items), _df(sample, free) * tested, None
    if (alone := tested & ~free.doubtful).any():
        design = sample.joint_design(sample.tested & ~alone)
        best = fit_jointly(sample, design, free, tolerance=tolerances.STATISTIC, n_starts=1)
        statistic[alone] = _by_item(free, best)[alone]
        df[alone] *= has_converged(sample, GroupFits([best]))
    for item in np.flatnonzero(tested & free.doubtful):
        design = sample.joint_design(sample.tested & (np.arange(n_items) != item))
        shared = fit_jointly(sample, design, free, tolerance=tolerances.STATISTIC, n_starts=1)
        if chdtrc(df[item], 2 * max(free.loglik - shared.loglik, 0)) < MORE_STARTS_ALPHA:
            shared = fit_jointly(sample, design, GroupFits([shared], free.constant), tolerance=tolerances.STATISTIC)
        statistic[item] = 2 * (free.loglik - shared.loglik)
        df[item] *= has_converged(sample, GroupFits([shared]))
        best = best if best and best.loglik >= shared.loglik else shared
    return with_effects(chi_square(statistic, df), free.guess_slip(free.covariances(complete_covariance))), best


def _df(sample: Sample, free: GroupFits) -> np.ndarray:
    """(items,): the parameters that sharing saves, of those that some person informs."""
    sizes = np.array([len(function.mastered) for function in sample.design.item_functions])
    df = np.empty(len(sizes), int)
    for size in set(sizes.tolist()):
        items = sizes == size
        is_filled, most = free.persons(items, size) > EMPTY, free.n_parameters[items]
        apart = np.minimum(is_filled.sum(axis=2), most[:, None]).sum(axis=1)
        df[items] = apart - np.minimum(is_filled.any(axis=1).sum(axis=1), most)
    return df


def _by_item(free: GroupFits, shared: Solution) -> np.ndarray:
    """(items,): 2 Σ n log(P_free / P_shared), over the `free` fits' expected counts n of each answer in each class."""
    counts = np.concatenate([solution.counts for solution in free.solutions])
    success = np.concatenate([solution.success for solution in free.solutions])
    ratios = np.stack([(1 - success) / (1 - shared.success), success / shared.success], axis=2)
    return 2 * (counts * np.log(ratios)).sum(axis=(0, 2, 3))
