import numpy as np
import pytest
from scipy import signal, stats

from studyrunner import cdm
from studyrunner.cdm.estimation.mcmc import Priors, effective_size, sample, split_r_hat
from studyrunner.cdm.models.design import make_design
from tests.cdm.twins import simulated


@pytest.mark.parametrize(
    ("model", "priors"), [("dina", Priors()), ("dino", Priors(guess=(2, 6), slip=(1.5, 4), profiles=2))]
)
def test_simulation_based_calibration_gives_uniform_ranks(model, priors):
    """Talts and others (2018): a truth drawn from the prior ranks uniformly among its posterior's draws."""
    rng, q = np.random.default_rng(1), np.array([[1, 0], [1, 0], [1, 1], [1, 1], [1, 0]], dtype=bool)
    plan, ranks = make_design(q, model), []
    for _ in range(400):
        guess, slip = rng.beta(*priors.guess, 200), rng.beta(*priors.slip, 200)
        guess, slip = guess[guess < 1 - slip][:5], slip[guess < 1 - slip][:5]
        shares = rng.dirichlet(np.full(4, priors.profiles))
        profiles = rng.choice(4, 30, p=shares)[:, None] >> np.array([1, 0]) & 1
        responses = cdm.simulate(profiles, q, guess, slip, model=model, rng=rng)
        responses[rng.random(responses.shape) < 0.15] = -1
        drawn = sample(plan, responses, draws=19 * 30, burn_in=100, chains=1, priors=priors, rng=rng, workers=1)
        cells = np.column_stack([guess, 1 - slip]).ravel()
        truth = [*cells, shares[2] + shares[3], *np.bincount(plan.class_of, shares)]
        ranks.append((np.delete(drawn.draws[0, ::30], 11, axis=1) < truth).sum(axis=0))
    p_values = [stats.chisquare(np.bincount(column // 2, minlength=10)).pvalue for column in np.transpose(ranks)]
    assert min(p_values) > 0.01 / len(p_values)


def test_effective_size_of_an_autoregression():
    draws = signal.lfilter([1], [1, -0.8], np.random.default_rng(2).normal(size=(4, 20_000, 3)), axis=1)
    np.testing.assert_allclose(effective_size(draws), 80_000 * 0.2 / 1.8, rtol=0.12)
    np.testing.assert_allclose(split_r_hat(draws), 1, atol=0.005)


def test_split_r_hat_sees_a_shift_within_one_chain():
    draws = np.random.default_rng(3).normal(size=(1, 40_000, 1))
    draws[0, 20_000:] += 2
    assert split_r_hat(draws)[0] == pytest.approx(np.sqrt(3), rel=0.02)


def test_a_short_chain_says_that_it_has_not_converged():
    responses, q, *_ = simulated(4, 300)
    short = cdm.fit(responses, q, estimator="mcmc", draws=12, burn_in=0, rng=1)
    assert not short.converged
    assert any("not converged" in note for note in short.notes)
    assert cdm.fit(responses, q, estimator="mcmc", draws=1000, burn_in=200, rng=1).converged
    assert not cdm.item_fit(short, ["ppmc_q1"], draws=24, burn_in=0, rng=1).converged


def test_priors_pull_the_estimates():
    priors = {"guess": (4000, 6000), "slip": (500, 9500)}
    fit = cdm.fit(*simulated(5, 100)[:2], estimator="mcmc", draws=200, burn_in=50, priors=priors, rng=1)
    np.testing.assert_allclose(fit.items[["guess", "slip"]], np.tile([0.4, 0.05], (21, 1)), atol=0.01)
    assert fit.chains["slip[item1]"].shape == (4, 200)
