"""The intervals of growth and of effects, where G-DINA fits the noise of poor items in a small sample."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from studyrunner import cdm
from studyrunner.cdm.estimation import louis
from studyrunner.cdm.estimation.observed import ObservedSandwich
from studyrunner.cdm.fitting.mastery import effect_interval
from studyrunner.cdm.intervals import Z_95

Q = np.tile([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]], (3, 1))


def uniforms(rng, persons):
    """For three attributes, which share theirs in two persons of five."""
    return np.where(rng.random((persons, 1)) < 0.4, rng.random((persons, 1)), rng.random((persons, 3)))


def fit_over_time(rng, pupils, noise, **options):
    """Mastery goes from 0.4 to 0.62: half of the non-masters gain it, and 0.8 of the masters keep it."""
    before = uniforms(rng, pupils) < 0.4
    after = uniforms(rng, pupils) < np.where(before, 0.8, 0.5)
    occasion, pupil = np.divmod(np.arange(2 * pupils), pupils)
    rows = pd.DataFrame(cdm.simulate(np.vstack([before, after]), Q, *noise, rng=rng), pd.Index(pupil, name="id"))
    return cdm.fit(rows, Q, model="gdina", occasion=occasion, **options)


def covers(table, truth):
    truth = np.resize(truth, len(table["lower"]))
    return ((table["lower"] <= truth) & (truth <= table["upper"]))[~np.isnan(table["lower"])]


def test_intervals_of_mastery_growth_and_transitions_cover():
    rng = np.random.default_rng(1)
    fits = [fit_over_time(rng, 200, rng.uniform(0.25, 0.4, (2, len(Q)))) for _ in range(120)]
    for name, truth in {"attributes": [0.4, 0.62], "growth": 0.22, "transitions": [0.5, 0.5, 0.2, 0.8]}.items():
        assert 0.91 < np.concatenate([covers(fit.table(name), truth) for fit in fits]).mean() < 0.98, name


def test_intervals_of_effects_cover_and_agree_with_the_tests():
    rng, covered = np.random.default_rng(1), []
    for _ in range(150):
        hours = rng.normal(size=200)
        profiles = uniforms(rng, 200) < expit(np.outer(hours, [1, 0.5, 0.8]))
        x = cdm.simulate(profiles, Q, *rng.uniform(0.25, 0.4, (2, len(Q))), rng=rng)
        table = cdm.fit(x, Q, model="gdina", covariate={"hours": hours}).table("regression")
        covered.append(covers(table, np.exp([0, 1, 0, 0.5, 0, 0.8])))
        assert (covers(table, 1) == (table["p_value"][~np.isnan(table["lower"])] > 0.05)).all()
    assert 0.91 < np.concatenate(covered).mean() < 0.98


def test_the_ends_of_an_effects_interval_solve_fiellers_equation():
    estimate, margin = np.array([-1, 0, 0.3]), np.array([0.5, 0.2, 0.4])
    for end in effect_interval(estimate, margin, 0.02).values():
        assert (estimate - end) ** 2 == pytest.approx(margin**2 + 4 * Z_95**2 * 0.02 * end**2)


@pytest.mark.parametrize("section", [louis.LONG_SECTION, 20])
def test_in_a_large_sample_the_adjusted_errors_over_time_are_the_plain_sandwich(section, monkeypatch):
    monkeypatch.setattr(louis, "LONG_SECTION", section)
    fit = fit_over_time(np.random.default_rng(1), 5000, (0.15, 0.15), starts=1)
    features = fit.joint.design.profiles
    adjusted, plain = (own.of_means(features)[0, :, 0] for own in (ObservedSandwich(fit.joint), fit.variation))
    assert np.sqrt(adjusted.diagonal()) == pytest.approx(np.sqrt(plain.diagonal()), rel=0.03)
