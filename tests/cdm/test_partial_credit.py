"""Partial credit and attributes with levels, in resampling, scoring, simulation and the checks of a model."""

import numpy as np
import pytest

from studyrunner import cdm
from studyrunner.cdm.estimation.bootstrap import later_steps, resample
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.models.design import make_design

Q = np.array([[1, 0], [0, 1], [1, 1]] * 3)
STEPS = np.array([1, 2, 3, 2, 1, 2, 3, 2, 1])


def scores_of(persons, seed):
    """Drawn without the code under test: a master passes each step with a chance of 0.85, and others with 0.25."""
    rng = np.random.default_rng(seed)
    profiles = rng.random((persons, 2)) < 0.5
    chance = np.where((profiles[:, None] >= Q).all(axis=2), 0.85, 0.25)
    return np.minimum(rng.geometric(1 - chance) - 1, STEPS).astype(float), profiles


@pytest.fixture(scope="module")
def fit():
    scores = scores_of(1500, 1)[0]
    scores[:500, 2] = np.nan
    return cdm.fit(scores, Q, partial_credit=True)


@pytest.mark.parametrize("posterior", [False, True])
def test_a_resample_redraws_which_steps_are_reached(fit, posterior):
    steps, original, drawn = fit.data.steps, fit.data.responses, []
    resample(fit.solution, lambda _, x: drawn.append(x.copy()), 20, np.random.default_rng(1), posterior=posterior)
    assert later_steps(original).tolist() == np.flatnonzero(steps.number > 1).tolist()
    for responses in drawn:
        assert (steps.split(steps.scores(responses)) == responses).all()
        assert ((responses < 0) == (original < 0))[:, steps.first].all()
        assert ((responses < 0) != (original < 0))[:, steps.number > 1].any(axis=0).all()
    assert (np.array(drawn) == 1).mean(axis=(0, 1)) == pytest.approx((original == 1).mean(axis=0), abs=0.02)


def test_a_resample_draws_each_group_from_its_own_population():
    profiles = np.vstack([cdm.draw_profiles(600, 2, mastery=rate, rng=1) for rate in (0.2, 0.8)])
    responses, design, drawn = cdm.simulate(profiles, Q, 0.1, 0.1, rng=2), make_design(Q > 0, groups=2), []
    solution = estimate(design, responses, patterns=pack(responses, design.classes, np.array([600, 600])))
    resample(solution, lambda _, x: drawn.append(x.reshape(2, -1).mean(axis=1)), 20, np.random.default_rng(1))
    assert np.mean(drawn, axis=0) == pytest.approx(responses.reshape(2, -1).mean(axis=1), abs=0.01)
