"""The likelihood-ratio test in a multiple-group model (Ma, Terzi and de la Torre, 2021).

    G² = 2 (ℓ_free − ℓ_shared),

where the groups share only the anchors' parameters in the free model, and also the studied item's in the other. The
other items are free in both, so that their DIF does not leak into the test. G² is χ², and its df are the parameters
that sharing saves, as far as some person informs them.
"""

import numpy as np
from scipy.special import chdtrc

from studyrunner.cdm.differential.model_based.fits import (
    EMPTY,
    GroupFits,
    at_maximum,
    fit_jointly,
    free_fits,
    has_converged,
)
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
    statistic, df, best = np.zeros(n_items), np.zeros(n_items, int), None
    for item in np.flatnonzero(sample.tested & free.converged):
        design = sample.joint_design(sample.tested & (np.arange(n_items) != item))
        is_filled = free.persons(np.array([item]), len(design.item_functions[item].mastered))[0] > EMPTY
        most = free.n_parameters[item]
        df[item] = np.minimum(is_filled.sum(axis=1), most).sum() - min(is_filled.any(axis=0).sum(), most)
        shared = fit_jointly(sample, design, free, tolerance=tolerances.STATISTIC, n_starts=1)
        if chdtrc(df[item], 2 * max(free.loglik - shared.loglik, 0)) < MORE_STARTS_ALPHA:
            shared = fit_jointly(sample, design, GroupFits([shared], free.constant), tolerance=tolerances.STATISTIC)
        statistic[item] = 2 * (free.loglik - shared.loglik)
        df[item] *= has_converged(sample, GroupFits([shared]))
        best = best if best and best.loglik >= shared.loglik else shared
    return with_effects(chi_square(statistic, df), free.guess_slip(free.covariances(complete_covariance))), best
