"""Whether persons are classified at a fit's estimates, or over draws that allow for the error in them."""

from dataclasses import replace

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.draws import MOST_DRAWS
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.hierarchical_prior import THINNING, draw_parameters
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.scoring import expected_accuracy, score

LEAST_DRAWS = 20
BUDGET = 4e10  # persons × classes × items × sweeps that a run of more than `LEAST_DRAWS` may take: some seconds

# From `LARGE_SAMPLE` persons on, the usual posteriors at the estimates are kept, and so agree with other software's,
# unless their profile accuracy is off by more than `ACCURACY_ERROR`. That error shrinks as parameters / persons, and
# with `AMPLE` persons for each parameter it is too small to be worth measuring (docs/findings/accuracy.md).
LARGE_SAMPLE, ACCURACY_ERROR, AMPLE = 1000, 0.04, 100


def choose_classifier(estimates: Calibration, solution: Solution, data: Data, seed: int) -> Calibration:
    """The `estimates`, with draws from their posterior wherever their error matters."""
    if solution.design.fixed_blocks:  # draws would move the fixed items too
        return estimates
    assert estimates.sample
    persons, parameters = estimates.sample
    affordable = int(BUDGET / (data.responses.size * solution.design.classes * THINNING * 1.25))
    is_regular = persons >= LARGE_SAMPLE and estimates.identified.all()
    if persons >= AMPLE * parameters and (is_regular or affordable < MOST_DRAWS):
        return estimates
    usual = score(estimates, data) if is_regular else None

    def with_draws(count: int) -> Calibration:
        return replace(estimates, draws=draw_parameters(solution, count, np.random.default_rng(seed)))

    def confirms_accuracy(model: Calibration, within: float) -> bool:
        return usual is not None and abs(usual.profile_accuracy - expected_accuracy(model, usual)) <= within

    if usual is not None and confirms_accuracy(with_draws(LEAST_DRAWS), ACCURACY_ERROR / 2):  # a clear case
        return estimates
    model = with_draws(min(max(affordable, LEAST_DRAWS), MOST_DRAWS))
    return estimates if confirms_accuracy(model, ACCURACY_ERROR) else model
